import subprocess
import sys

import numpy as np

from support import reference


def test_the_kernel_benchmarks_run_the_real_recipe_and_the_baseline_its_legacy_form(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository)
    from benchmarks import baseline, frames

    from playmill.normalize.cpu import CpuBackend

    stored, picks = frames.shuffled_windows(1, distinct=6)
    out = CpuBackend(frames.TEDD).fill(picks, np.empty((len(picks), *frames.TEDD.shape), np.float16))
    reference.assert_same_bits(out, [reference.tedd(frame) for frame in stored[picks.slots]])
    reference.assert_same_bits(baseline.normalized(stored[0]), reference.tedd_legacy(stored[0]))


def test_the_floor_writes_two_bytes_for_each_inflated_one(project, repository):
    project.record("a.npz", seed=0, shape=(60, 80, 3))
    out = project.folder / "out"
    subprocess.run([sys.executable, "-m", "benchmarks.floor", project.captures, out], cwd=repository, check=True)
    assert 1 < (out / "0.bin").stat().st_size / (2 * 6 * 5 * 60 * 80 * 3) < 1.01
