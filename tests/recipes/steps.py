"""One recording of single steps, and what a build makes of it."""

import numpy as np

_SPECIAL_VALUES = np.uint8([0, 1, 109, 144, 254, 255])


def pixels(*shape, seed=0):
    """Half of the values are those that `pong` and `snake` look for."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < 0.5, rng.choice(_SPECIAL_VALUES, shape), rng.integers(0, 256, shape, np.uint8))


def record(project, observations, path="steps.npz"):
    project.record_arrays(path, observations=observations, actions=np.arange(len(observations)))
    return observations


def built(project, tensor="frames", **settings):
    """As (samples, stack, ...), in the order of the recordings."""
    samples = sorted(project.samples(**settings), key=lambda sample: (sample["recording"], sample["index"]))
    return np.stack([sample[tensor] for sample in samples])


def in_pairs(observations):
    """The raw steps of each sample when `stack` is 2."""
    return np.stack([np.concatenate([np.zeros_like(observations[:1]), observations[:-1]]), observations], axis=1)
