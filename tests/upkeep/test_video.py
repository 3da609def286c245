"""Repairing, collecting, archiving and converting a store whose frames are clips."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import playmill
from compact.pictures import filmed
from faults.screen import SYNC, record_screen
from playmill.config.stages import ReadSettings
from playmill.sessions.session import require_session
from playmill.storage.store import Store
from support.editing import table, write_edits
from support.project import Project, read_samples
from upkeep.test_verify import assert_repairs
from upkeep.tools import contents, flip_a_byte, places

VIDEO = {"storage": "video"}
OTHERS = {
    "normalized": {"storage": "normalized"},
    "raw": {"storage": "raw"},
    "jpeg": {"storage": "compact", "compact": {"quality": 80}},
    "finer": VIDEO | {"video": {"quality": 80}},
    "smaller": VIDEO | {"video": {"size": [24, 40]}},
}
KINDS = ["steps", "screen"]


@pytest.fixture(params=KINDS)
def recorded(project, request):
    """Its commands use video storage. `cut` cuts some rows across two clips."""
    (project.folder / "playmill.toml").write_text('device = "cpu"\nwatch.settle_seconds = 0\nstorage = "video"\n')
    if request.param == "screen":
        record_screen(project)
        project.cut = lambda: write_edits(project, SYNC, table(recording="play.csv", rows=[30, 35]))
    else:
        for seed in range(3):
            project.record_arrays(f"{seed}.npz", observations=filmed(seed, 40), actions=np.arange(40) % 3)
        project.cut = lambda: write_edits(project, table(recording="0.npz", rows=[30, 35]))
    return project


def distinct(files):
    return list({path.stat().st_ino: path for path in files}.values())


def data_files(folder):
    return [path for path in contents(folder) if path.suffix not in ("", ".json", ".md")]


def frames_of(version):
    return {each["sample_id"]: each["frames"].tobytes() for each in read_samples(version)}


@pytest.mark.parametrize("harm", [flip_a_byte, pytest.param(Path.unlink, marks=pytest.mark.slow)])
def test_every_file_of_a_session_and_of_versions_with_and_without_a_cut_comes_back(recorded, cli, harm):
    recorded.build()
    recorded.cut()
    assert len(places(recorded.build())) in (80 - 5, 3 * 40 - 5)
    files = data_files(recorded.store / "datasets") + data_files(recorded.store / "sessions")
    assert {"changes.bin", "frames.clips-q50"} <= {each.name for each in files}
    assert_repairs(cli, recorded, harm, distinct(files) if harm is flip_a_byte else files)


@pytest.mark.slow
@pytest.mark.parametrize("also_the_current", [False, True])
@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize(("old", "new"), [*((each, "") for each in OTHERS), ("", "raw"), ("", "jpeg")])
def test_an_old_version_with_other_settings_is_repaired(recorded, cli, old, new, is_cut, also_the_current):
    if is_cut:
        recorded.cut()
    versions = [recorded.build(**OTHERS.get(each, VIDEO)) for each in (old, new)]
    before = contents(recorded.store / "datasets")
    for file in distinct(file for each in versions[: 1 + also_the_current] for file in data_files(each)):
        flip_a_byte(file)
    current = {"": [], "raw": ["--set=storage=raw"], "jpeg": ["--set=storage=compact", "--set=compact.quality=80"]}
    result = cli("verify", "--repair", *current[new])
    assert result.exit_code == 0, result.output
    assert contents(recorded.store / "datasets") == before
    reading, store = ReadSettings.of(recorded.settings(**OTHERS.get(new, VIDEO))), Store(recorded.store)
    assert all(require_session(store, each.name).can_give(each, reading) for each in store.sessions.iterdir())
    assert recorded.build(**OTHERS.get(new, VIDEO)) == versions[1]
    assert cli("verify").exit_code == 0


def test_clips_with_no_recording_behind_them_are_left_alone(recorded, cli):
    version = recorded.build(keep_missing=True)
    shutil.rmtree(recorded.captures)
    recorded.captures.mkdir()
    flip_a_byte(min(version.glob("frames/*")))
    before = contents(recorded.store)
    assert cli("verify", "--repair").exit_code == 1
    assert contents(recorded.store) == before


@pytest.mark.slow
def test_archived_clips_outlast_gc_take_a_cut_and_refuse_another_form(recorded, cli):
    before = frames_of(recorded.build(keep_missing=True))
    for file in recorded.captures.iterdir():
        file.unlink()
    recorded.cut()
    cut = frames_of(version := recorded.build(keep_missing=True))
    assert (len(cut), cut.items() < before.items()) == (len(before) - 5, True)
    for other in OTHERS.values():
        with pytest.raises(playmill.PlaymillError, match=r"video\.quality=50"):
            recorded.build(keep_missing=True, **other)
    (recorded.captures / "notes.npz").write_text("gc does nothing while the folder is empty")
    assert recorded.build(keep_missing=True) == version
    collected = cli("gc", "--all", "--set=keep_missing=true", "--json").answer
    assert (len(collected["versions"]), collected["sessions"]) == (1, [])
    assert frames_of(recorded.build(keep_missing=True, seed=1)) == cut


@pytest.mark.slow
def test_an_archived_recording_keeps_its_exact_frames_through_video(recorded):
    exact = frames_of(recorded.build(keep_missing=True, storage="raw"))
    for file in recorded.captures.iterdir():
        file.unlink()
    lossy = frames_of(recorded.build(keep_missing=True))
    assert (lossy.keys() == exact.keys(), lossy == exact) == (True, False)
    assert frames_of(recorded.build(keep_missing=True, storage="compact")) == exact


@pytest.mark.parametrize("recorded", ["screen"], indirect=True)
def test_gc_takes_saved_pieces_and_the_clips_of_an_old_quality(recorded, cli):
    old = recorded.build(**OTHERS["finer"])
    before = frames_of(version := recorded.build())
    (saved := Store(recorded.store).partly_read).mkdir()
    (saved / "piece").write_bytes(bytes(100))
    collected = cli("gc", "--all", "--json").answer
    assert [collected[kind] for kind in ("versions", "sessions", "leftovers")] == [[str(old)], [], [str(saved)]]
    assert {each.suffix for each in recorded.store.rglob("*.clips*")} == {".clips-q50"}
    assert frames_of(version) == before


@pytest.mark.slow
@pytest.mark.parametrize("other", OTHERS)
def test_switching_to_and_from_video_changes_no_sample_and_gives_a_fresh_stores_frames(recorded, other):
    recorded.cut()
    fresh = Project(recorded.folder / "fresh")
    shutil.copy(recorded.folder / "edits.toml", fresh.folder)
    first = recorded.build(**OTHERS[other])
    before, frames = places(first), frames_of(first)
    video = recorded.build()
    assert places(video) == before
    assert frames_of(video) == frames_of(fresh.build(captures=str(recorded.captures), **VIDEO)) != frames
    shutil.rmtree(first)
    back = recorded.build(**OTHERS[other])
    assert (places(back), frames_of(back)) == (before, frames)
