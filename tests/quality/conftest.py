import numpy as np
import pyarrow.parquet as pq
import pytest

from playmill.quality.finding import Finding
from playmill.versions.manifest import read_manifest

ROWS = 200


def play(seed):
    """Under a blue sky, class 1 turns a wave to the left and class 2 to the right."""
    rng = np.random.default_rng(seed)
    actions = np.repeat(rng.permuted(np.tile([0, 1, 2], (ROWS, 1)), axis=1), rng.integers(1, 4, 3 * ROWS))[:ROWS]
    phases = np.cumsum([0, *np.array([0, -0.6, 0.6])[actions[:-1]]])
    frames = np.full((ROWS, 8, 16, 3), (90.0, 80, 40))
    frames[:, :4] = (70, 110, 170)
    frames[:, 4:] += 30 * np.sin(np.arange(16) * np.pi / 4 - phases[:, None])[:, None, :, None]
    return {"obs": (frames + rng.integers(-4, 5, frames.shape)).astype(np.uint8), "actions": actions}


@pytest.fixture
def plays():
    """Five clean recordings by path, for a test to spoil."""
    return {f"day/{seed}.npz": play(seed) for seed in range(5)}


@pytest.fixture
def build(project):
    """Saves any recordings, builds, and returns the version and the findings that its table holds."""

    def build(plays=None, **settings):
        for path, arrays in (plays or {}).items():
            project.record_arrays(path, compress=False, **arrays)
        version = project.build(**settings)
        table = pq.read_table(version / read_manifest(version).findings.file)
        return version, [Finding(**row) for row in table.to_pylist()]

    return build
