"""The check that shards match their labels finds each kind of mismatch."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from playmill.versions.verify import mismatches

SHARD, LABELS = "shards/train-00001.safetensors", "labels/train.parquet"


@pytest.fixture
def version(recorded):
    version = recorded.build(shard_mb=0.008)
    assert mismatches(version) == []
    return version


@pytest.mark.parametrize(
    ("tensor", "change", "problem"),
    [
        ("label", lambda labels: labels + (np.arange(5) == 3), "label differs from the label table"),
        ("frames", lambda frames: frames[:-1], "frames has the wrong shape"),
        ("frames", lambda frames: frames.astype(np.float32), "frames has the wrong type"),
    ],
)
def test_a_changed_tensor_is_reported(version, tensor, change, problem):
    tensors = {name: values.copy() for name, values in load_file(version / SHARD).items()}
    save_file(tensors | {tensor: change(tensors[tensor])}, version / SHARD)
    assert mismatches(version) == [f"{SHARD}: {problem}"]


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (range(11), f"{LABELS} does not have a row for each sample in the shards"),
        ([0, 1, 2, 3, 4, 6, 5, 7, 8, 9, 10, 11], f"{SHARD}: its label rows are out of order"),
    ],
)
def test_lost_or_reordered_label_rows_are_reported(version, rows, problem):
    pd.read_parquet(version / LABELS).iloc[list(rows)].to_parquet(version / LABELS, index=False)
    assert problem in mismatches(version)


@pytest.mark.parametrize("file", [SHARD, LABELS])
@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_file_that_is_missing_or_cut_short_is_reported(version, file, damage):
    damage(version / file)
    (problem,) = mismatches(version)
    assert problem.startswith(f"{file}: it cannot be read")


def test_actions_rewards_and_empty_splits_pass(project):
    steps = np.arange(6.0)
    project.record_arrays("a.npz", observations=steps, actions=np.stack([steps, -steps], 1), rewards=steps)
    assert mismatches(project.build()) == []
