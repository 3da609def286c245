"""Exports that run out of room, are killed, or are of very long play."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import av
import minari
import numpy as np
import pyarrow.parquet as pq
import pytest

import playmill
from formats.handmade import alphacats, flat_npz
from support.project import Project

ALL_TRAIN = {"dev": 0, "test": 0}
LAYOUTS = ["minari", "lerobot", "webdataset"]
LONG_PLAY, SLOW_FPS = [2000, 2000, 5001, 1, 4300, 5], 7
"""Half an hour in few steps. Sevenths of a second round badly in float32, and two episodes exceed ten minutes."""
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX's limits and signals")

# A limit on the size of files fails a write just as a full disk does. The first export compiles what the others need.
UNDER_LIMITS = """
import gc, json, resource, shutil, sys
from pathlib import Path
from typer.testing import CliRunner
from playmill_cli.main import app

def export(out):
    return CliRunner().invoke(app, ["export", sys.argv[1], out])

assert export("whole").exit_code == 0
sizes = {file.stat().st_size for file in Path("whole").rglob("*") if file.is_file()}
for limit in sorted({0, *(size - 1 for size in sizes), *range(100, max(sizes), max(sizes) // 12)}):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    result = export("exports/out")
    print(json.dumps([result.exit_code, result.stderr, [each.name for each in Path("exports").iterdir()]]))
    del result
    gc.collect()
"""
PAUSED_BEFORE_THE_RENAME = """
import os, sys
from playmill_cli.main import main

def pause(descriptor):
    print("written", flush=True)
    sys.stdin.readline()

os.fsync = pause
main()
"""


def play(project, lengths, width=2, size=(16, 16), **settings):
    random = np.random.default_rng(0)
    played = []
    for number, steps in enumerate(lengths):
        seen = {"speed": random.standard_normal((steps, width), np.float32)}
        seen |= {"screen": random.integers(0, 256, (steps, *size, 3), np.uint8)} if size else {}
        project.record_arrays(f"{number:02}.npz", compress=False, **seen, actions=random.normal(size=(steps, 2)))
        played.append(seen)
    project.build(split=ALL_TRAIN, storage="raw", arrays={"observations": list(seen)}, **settings)
    return played


def require_clear_errors_under_limits(project, layout):
    run = subprocess.run(
        [sys.executable, "-c", UNDER_LIMITS, layout], cwd=project.folder, capture_output=True, text=True
    )
    assert (run.returncode, run.stderr) == (0, "")
    results = list(map(json.loads, run.stdout.splitlines()))
    assert len(results) > 10
    for code, said, left in results:
        assert (code, left) == (1, [])
        assert "ulimit -f" in said


@posix
@pytest.mark.crashes
@pytest.mark.parametrize(
    ("layout", "size"), [*((layout, (64, 64)) for layout in LAYOUTS), ("minari", None), ("lerobot", None)]
)
def test_a_write_that_fails_at_any_point_is_a_clear_error_and_leaves_nothing(project, layout, size):
    play(project, [40] * 6, width=200, size=size)
    require_clear_errors_under_limits(project, layout)


@posix
@pytest.mark.crashes
def test_a_write_of_alphacats_batches_that_fails_is_a_clear_error_too(project):
    (project.captures / "a.npz").write_bytes(flat_npz(alphacats(25)))
    project.build()
    require_clear_errors_under_limits(project, "alphacats")


@posix
@pytest.mark.crashes
def test_the_next_export_clears_what_a_killed_one_left_and_spares_a_running_one(project, cli):
    def paused(out):
        command = [sys.executable, "-c", PAUSED_BEFORE_THE_RENAME, "export", "minari", out]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert process.stdout.readline() == "written\n"
        return process

    play(project, [5], size=None)
    with paused("exports/running") as running, paused("exports/killed") as killed:
        killed.send_signal(signal.SIGKILL)
        killed.wait()
        assert len(list(project.folder.glob("exports/**/*.hdf5"))) == 2
        assert cli("export", "lerobot", "exports/next").exit_code == 0
        assert len(list(project.folder.glob("exports/**/*.hdf5"))) == 1
        running.communicate()
    assert sorted(each.name for each in (project.folder / "exports").iterdir()) == ["next", "running"]
    assert minari.MinariDataset(project.folder / "exports/running/data").total_steps == 5


@pytest.fixture(scope="module")
def long_episode(tmp_path_factory):
    """A store with one episode of 160 MB, and what was played. Exports only read the store, so tests share it."""
    project = Project(tmp_path_factory.mktemp("long"))
    (played,) = play(project, [40_000], width=1000, size=None, recipe={"mean": "train", "std": "train"})
    return project.store, played


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["minari", "lerobot"])
def test_a_long_episode_is_never_held_whole(project, cli, long_episode, layout):
    store, played = long_episode
    tracemalloc.start()
    try:
        assert cli("export", layout, "out", "--store", store).exit_code == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.6 * played["speed"].nbytes
    if layout == "minari":
        found = minari.MinariDataset(project.folder / "out/data")[0].observations[:-1]
    else:
        steps = pq.read_table(project.folder / "out/data/chunk-000/file-000.parquet")
        found = np.stack(steps["observation.state"].to_numpy())
        assert steps["frame_index"].to_pylist() == steps["index"].to_pylist() == list(range(40_000))
        measured = json.loads((project.folder / "out/meta/stats.json").read_text())["observation.state"]
        np.testing.assert_allclose(measured["std"], played["speed"].std(axis=0, dtype=float), atol=1e-5)
        np.testing.assert_allclose(measured["q90"], np.quantile(played["speed"], 0.9, axis=0), atol=0.2)
    np.testing.assert_allclose(found, played["speed"], atol=1e-5)


@pytest.mark.slow
def test_lerobot_can_find_every_frame_however_large_the_files_may_be(project, cli):
    """The search is LeRobot 0.6's, in its float32."""
    play(project, LONG_PLAY)
    assert cli("export", "lerobot", "out", "--samples-per-file", 100_000, "--fps", SLOW_FPS).exit_code == 0
    out, key = project.folder / "out", "observation.images.screen"
    (table,) = out.glob("data/*/*")
    times = pq.read_table(table)["timestamp"].to_numpy()
    for episode in pq.read_table(out / "meta/episodes/chunk-000/file-000.parquet").to_pylist():
        with av.open(out / f"videos/{key}/chunk-000/file-{episode[f'videos/{key}/file_index']:03}.mp4") as video:
            shown = np.float32(sorted(float(each.pts * each.time_base) for each in video.demux() if each.size))
        own = times[episode["dataset_from_index"] : episode["dataset_to_index"]]
        wanted = episode[f"videos/{key}/from_timestamp"] + own.astype(float)
        assert abs(np.float32(wanted) - shown[np.round(wanted * SLOW_FPS).astype(int)]).max() < 1e-4

    back = Project(project.folder / "back")
    out.rename(back.captures / "out")
    assert sorted(playmill.open_dataset(back.build(split=ALL_TRAIN, storage="raw")).episodes.steps) == sorted(LONG_PLAY)


@pytest.mark.lerobot
def test_the_real_lerobot_reads_every_step_of_long_play_in_one_table(project, cli):
    key = "observation.images.frames"
    shades = np.random.default_rng(0).integers(0, 16, sum(LONG_PLAY)) * 16
    for number, own in enumerate(np.split(shades, np.cumsum(LONG_PLAY)[:-1])):
        screen = np.uint8(own[:, None, None, None] + np.zeros((16, 16, 3)))
        project.record_arrays(f"dev/{number:02}.npz", screen=screen, actions=np.column_stack([own, own / 7 + number]))
    project.build(storage="raw", action_timing="same")
    options = "--split", "dev", "--samples-per-file", 100_000, "--fps", SLOW_FPS
    assert cli("export", "lerobot", "out", *options).exit_code == 0
    script = Path(__file__).with_name("open_with_lerobot.py")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(project.folder / "hf")}
    command = [os.environ["PLAYMILL_LEROBOT_PYTHON"], script, "out", "found.npz", json.dumps({"action": [0, 1]}), "1"]
    subprocess.run(command, check=True, env=os.environ | offline)
    found = np.load("found.npz")
    np.testing.assert_array_equal(found["action"][:, 0, 0], shades)
    np.testing.assert_allclose(found[key].mean(axis=(1, 2, 3)), shades, atol=6)


@pytest.mark.parametrize(("split", "name"), [("train", "train"), ("dev", "val"), ("test", "test")])
def test_a_lerobot_export_names_its_split_as_lerobot_does(project, cli, split, name):
    for number in range(2):
        project.record_arrays(f"{split}/{number}.npz", obs=np.float32([[number], [5], [7]]), actions=np.arange(3))
    project.build()
    cli("export", "lerobot", "out", "--split", split)
    assert json.loads((project.folder / "out/meta/info.json").read_text())["splits"] == {name: "0:2"}
