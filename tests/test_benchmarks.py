import subprocess
import sys

import numpy as np
import pandas as pd
from benchmarks import baseline, frames, made_up_sessions, merging

from playmill.normalize.cpu import CpuBackend
from support import reference


def test_the_kernel_benchmarks_run_the_real_recipe_and_the_baseline_its_legacy_form():
    stored, picks = frames.shuffled_windows(1, distinct=6)
    out = CpuBackend(frames.TEDD).fill(picks, np.empty((len(picks), *frames.TEDD.shape), np.float16))
    reference.assert_same_bits(out, [reference.tedd(frame) for frame in stored[picks.slots]])
    reference.assert_same_bits(baseline.normalized(stored[0]), reference.tedd_legacy(stored[0]))


def test_the_floor_writes_two_bytes_for_each_inflated_one(project, repository):
    project.record("a.npz", seed=0, shape=(60, 80, 3))
    out = project.folder / "out"
    subprocess.run([sys.executable, "-m", "benchmarks.floor", project.captures, out], cwd=repository, check=True)
    assert 1 < (out / "0.bin").stat().st_size / (2 * 6 * 5 * 60 * 80 * 3) < 1.01


def test_the_merge_benchmark_labels_every_made_up_sample_that_does_not_leak(project):
    project.record("a.npz", seed=0, count=20)
    made_up_sessions.make_up(project.settings(), 30)
    counted = merging.merge_and_label(project.settings(storage="raw"), 30)["samples"]
    labels = pd.concat(map(pd.read_parquet, project.store.glob("datasets/*/labels/*")))
    assert labels["recording"].nunique() == 30
    assert 600 - 6 * 8 <= labels["sample_id"].nunique() == counted < 600  # Six files can lose four rows at each end.
