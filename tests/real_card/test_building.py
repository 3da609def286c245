"""Builds, `playmill.tedd` and `playmill doctor` on a real card."""

import numpy as np
import pytest

from normalize.tools import require_gpu
from support import reference
from support.recordings import object_table, save_rows, tedd_rows

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _card():
    require_gpu()


@pytest.fixture
def recorded(project):
    for seed in range(4):
        project.record(f"2020-04-03/{seed}.npz", seed, count=24, shape=(270, 480, 3))
    return project


def build_as_the_cpu_would(project, device, **settings):
    """Checks the shards' bytes against a build on the CPU, and returns the device that was used and the notes."""
    from faults.running import contents
    from playmill.runtime.progress import LoggedProgress
    from playmill.versions.manifest import device_of, read_manifest
    from support.project import ANOTHER_PROJECT, run_stages

    notes = []
    version = run_stages(project.settings(device=device, **settings), LoggedProgress(notes.append)).version
    assert contents(version / "shards") == contents(project.build(**ANOTHER_PROJECT, **settings) / "shards")
    return device_of(read_manifest(version).shards), [note for note in notes if "GPU" in note]


@pytest.mark.parametrize(
    "settings",
    [{}, {"gpu_memory_mb": 3}, {"dtype": "float32", "hide_map_prob": 0.5}, {"recipe": {"resize": [96, 160]}}],
    ids=str,
)
def test_many_threads_write_the_cpus_bytes(recorded, settings):
    assert build_as_the_cpu_would(recorded, "cuda", workers=8, shard_mb=30, **settings) == ("cuda", [])


def test_a_card_that_is_short_of_memory_takes_smaller_chunks(recorded, pool):
    pool.set_limit(size=20_000_000)
    assert build_as_the_cpu_would(recorded, "auto") == ("cuda", [])


def test_under_auto_a_card_with_no_memory_hands_over(recorded, pool):
    pool.set_limit(size=1)
    device, (warning,) = build_as_the_cpu_would(recorded, "auto")
    assert (device, "Out of memory" in warning) == ("cpu", True)


def test_tedds_functions_give_the_plain_formulas_bits(tmp_path):
    from playmill import tedd

    rows = tedd_rows(0, 60, (270, 480, 3))
    expected = [reference.tedd_legacy(frame, np.float16) for row in rows for frame in row[:5]]
    reference.assert_same_bits(tedd.reshape_x_cupy(object_table(rows)), expected)
    reference.assert_same_bits(tedd.load_file(save_rows(tmp_path / "a.npz", rows), device="cuda")[0], expected)


def test_doctor_finds_the_card_sound(cli):
    answer = cli("doctor", "--json").answer
    assert (answer["error"], answer["no_gpu"], bool(answer["cards"])) == (None, None, True)
    assert all(each["gpu_speed"] for each in answer["recipes"])
