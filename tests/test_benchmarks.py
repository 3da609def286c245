import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from benchmarks import baseline, frames, gpu, made_up_sessions, merging

from normalize.fake_card import FakeCard
from playmill.normalize.cpu import CpuBackend
from playmill.storage import codecs
from support import reference


def test_the_kernel_benchmarks_run_the_real_recipe_and_the_baseline_its_legacy_form():
    stored, picks = frames.shuffled_windows(1, distinct=6)
    out = CpuBackend(frames.TEDD).fill(picks, np.empty((len(picks), *frames.TEDD.shape), np.float16))
    reference.assert_same_bits(out, [reference.tedd(frame) for frame in stored[picks.slots]])
    reference.assert_same_bits(baseline.normalized(stored[0]), reference.tedd_legacy(stored[0]))


def test_the_gpu_benchmarks_works_give_the_cpus_bits_on_a_simulated_card(host_compiler, monkeypatch):
    for name in ("compress", "decompress"):  # So that they are put back.
        monkeypatch.setattr(codecs, name, getattr(codecs, name))
    picks, card = frames.shuffled_windows(1, distinct=6)[1], FakeCard(host_compiler)
    works = gpu.training_works(picks, distinct=6)
    for name, (program, source) in works.items():
        found = card.gpu.GpuBackend(program, 20_000_000, 1).on_device(source(picks)).get()
        reference.assert_same_bits(found, CpuBackend(program).fill(source(picks), np.empty_like(found)))
        if name == "from compact":
            reference.assert_same_bits(found, [reference.tedd(list(frames.filmed(6))[slot]) for slot in picks.slots])


@pytest.mark.slow
def test_the_gpu_benchmark_needs_no_install(repository):
    absent = "import sys; sys.modules.update(dict.fromkeys(['pydantic', 'pyarrow', 'simplejpeg', 'xxhash', 'pandas']))"
    work = "from benchmarks import frames, gpu; gpu.training_works(frames.shuffled_windows(1, 6)[1], 6)"
    subprocess.run([sys.executable, "-c", f"{absent}; {work}"], cwd=repository, check=True)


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
