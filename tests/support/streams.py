"""Episodes with a screen, a depth map and variables, whose values are the same in every NumPy."""

import numpy as np

STEPS = 4
STREAMS = {"arrays": {"observations": ["screen", "depth", "variables"]}, "action_timing": "previous"}


def streams(seed):
    random = np.random.RandomState(seed)
    return {
        "screen": random.randint(0, 256, (STEPS, 4, 5, 3), np.uint8),
        "depth": random.randint(0, 1 << 16, (STEPS, 4, 5), np.uint16),
        "variables": random.random_sample((STEPS, 2)).astype(np.float32),
        "actions": np.arange(STEPS),
        "rewards": np.ones(STEPS),
        "timestamp": np.arange(STEPS) / 4,
    }


def record_streams(project, path, seed):
    project.record_arrays(path, **streams(seed))
