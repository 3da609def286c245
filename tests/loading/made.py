"""What the loader's tests record, and how they compare what comes back."""

import numpy as np

from support.reference import assert_same_bits

BOX = [3, 6, 0, 3]


def numbered_steps(actions):
    steps = np.arange(len(actions))
    return {"observations": np.stack([steps, -steps], 1), "actions": np.asarray(actions)}


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def ids(batches):
    return [each for batch in batches for each in batch["sample_id"].tolist()]


def assert_same_batch(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert_same_bits(found[name], values)
