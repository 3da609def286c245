import os
import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from playmill import PlaymillError
from playmill.formats.registry import readers
from playmill.versions.manifest import read_manifest
from upkeep.tools import flip_a_byte, places, session_of

FIRST, UNDATED = "2020-04-03/0.npz", "undated.npz"


@pytest.fixture
def build(recorded):
    return partial(recorded.build, keep_missing=True, keep=1)


def paths(version):
    return {source.path for source in read_manifest(version).sources}


def test_an_emptied_folder_keeps_its_samples_also_when_its_names_are_used_again(recorded, cli, build):
    recorded.record(UNDATED, 4)
    os.utime(recorded.captures / UNDATED, (1.6e9, 1.6e9))
    before = places(build())
    shutil.rmtree(recorded.captures)
    recorded.captures.mkdir()
    assert places(build()) == before
    recorded.record(UNDATED, 5)
    build()
    assert cli("gc", "--all").exit_code == 0
    after = places(build(seed=1))
    assert (len(after), {sample: after[sample] for sample in before}) == (36, before)


@pytest.mark.parametrize("noticed", [True, False])
def test_a_run_and_a_gc_without_the_setting_lose_nothing(recorded, cli, build, noticed):
    recorded.build()
    before = places(build())
    (recorded.captures / FIRST).unlink()
    if noticed:
        build()
    assert FIRST not in paths(recorded.build())
    assert cli("gc", "--all", "--json").answer["sessions"] == []
    assert places(build()) == before


def test_a_file_that_leaves_as_the_settings_change_is_kept(recorded, build):
    before = places(build())
    (recorded.captures / FIRST).unlink()
    assert places(build(salvage=True)) == before


def test_a_file_is_kept_after_gc_took_the_session_that_it_was_last_read_into(recorded, cli, build, monkeypatch):
    build()
    with monkeypatch.context() as patch:
        patch.setitem(readers(), "tedd", replace(readers()["tedd"], revision=0))
        build()
    before = places(build())
    assert len(cli("gc", "--json").answer["sessions"]) == 4
    (recorded.captures / FIRST).unlink()
    assert places(build()) == before


def test_a_file_that_moved_and_then_changed_does_not_come_back(recorded, build):
    build()
    (recorded.captures / FIRST).rename(recorded.captures / UNDATED)
    build()
    recorded.record(UNDATED, 9)
    assert len(places(build())) == 24


def test_a_file_is_kept_as_it_last_was_and_the_copy_pinned_to_test_wins(recorded, build):
    build()
    (recorded.captures / FIRST).unlink()
    copies = ["test/2020-05-05.npz", "train/2020-05-06.npz"]
    for path in copies:
        recorded.record(path, 0)
    before = places(build())
    for path in copies:
        (recorded.captures / path).unlink()
    assert places(build()) == before


def test_exclude_and_gc_let_one_go_for_good(recorded, cli, build):
    session = session_of(recorded, build(), FIRST)
    (recorded.captures / FIRST).unlink()
    build()
    recorded.record(FIRST, 9)
    (archived,) = (path for path in paths(build()) if "~" in path)
    assert len(places(build(exclude=[archived]))) == 24
    assert cli("gc", "--json").answer["sessions"] == []
    assert cli("gc", "--set", f"exclude={archived}", "--json").answer["sessions"] == [str(session)]
    assert {verdict.status for verdict in recorded.verdicts(keep_missing=True).values()} == {"valid"}
    assert len(places(build())) == 24


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda session: (session / "session.json").write_text("{")])
def test_a_lost_session_is_reported_until_its_file_is_back(recorded, cli, build, harm):
    version = build()
    before = places(version)
    (recorded.captures / FIRST).rename(recorded.folder / "away.npz")
    build()
    harm(session_of(recorded, version, FIRST))
    assert "Bring it back" in recorded.verdicts(keep_missing=True)[FIRST].reason
    assert cli("verify", "--repair").exit_code == 1
    (recorded.folder / "away.npz").rename(recorded.captures / FIRST)
    assert cli("verify", "--repair").exit_code == 0
    assert places(build()) == before


@pytest.mark.parametrize("keep_missing", [True, False])
def test_no_version_goes_while_an_archived_session_is_lost(recorded, cli, build, monkeypatch, keep_missing):
    holder = build()
    (recorded.captures / FIRST).unlink()
    (session_of(recorded, holder, FIRST) / "session.json").write_text("{")
    assert FIRST not in paths(build(keep_missing=keep_missing))
    assert holder.exists()

    refused = cli("gc", "--all", "--json")
    assert (refused.answer["versions"], FIRST in refused.stderr) == ([], True)
    with monkeypatch.context() as patch:  # Removing that version would make the room.
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0 if holder.exists() else 10**12))
        patch.setattr("playmill.versions.retention.bytes_freed_by", lambda folders: 10**12 * len(folders))
        with pytest.raises(PlaymillError, match="needs"):
            build(seed=1)

    assert cli("gc", "--all", "--set", f"exclude={FIRST}", "--json").answer["versions"] == [str(holder)]
    older = build()
    recorded.record("new.npz", 9)
    build()
    assert not older.exists()


def test_builds_remove_versions_again_once_a_lost_recording_is_excluded(recorded, build):
    holder = build()
    (recorded.captures / FIRST).unlink()
    (session_of(recorded, holder, FIRST) / "session.json").write_text("{")
    build()
    assert holder.exists()
    build(exclude=[FIRST])
    assert not holder.exists()


def test_a_new_reading_never_pushes_out_published_recordings_that_an_archived_one_no_longer_matches(project):
    for seed in range(4):
        random = np.random.default_rng(seed)
        seen = {"obs": random.random((10, 3)), "frames": random.integers(0, 256, (10, 8, 8, 3), np.uint8)}
        project.record_arrays(f"{seed}.npz", **seen, actions=np.arange(10) % 3)
    as_before = {"keep_missing": True, "arrays": {"observations": "obs"}}
    version = project.build(**as_before)
    (project.captures / "0.npz").unlink()
    with pytest.raises(PlaymillError, match=r"arrays\.observations.*schema_from"):
        project.build(keep_missing=True)
    assert project.look().latest.folder == version
    assert len(paths(project.build(**as_before))) == 4
    assert len(paths(project.build(keep_missing=True, schema_from="1.npz"))) == 3


def test_no_version_goes_while_an_archived_session_lacks_its_frames(recorded, cli):
    version = recorded.build(keep_missing=True, storage="raw")
    (recorded.captures / FIRST).unlink()
    recorded.build(storage="raw")
    next(session_of(recorded, version, FIRST).glob("frames.bin")).unlink()
    assert cli("gc", "--all", "--json").answer["versions"] == []
    assert cli("verify", "--repair").exit_code == 0
    assert recorded.build(keep_missing=True, storage="raw") == version


def test_the_exact_frames_of_an_archived_recording_are_missed_and_brought_back(recorded, cli):
    exact = recorded.build(keep_missing=True, storage="compact")
    (recorded.captures / FIRST).unlink()
    recorded.build(keep_missing=True, storage="compact", compact={"quality": 50})
    (spare,) = (file for file in session_of(recorded, exact, FIRST).glob("frames.pack*") if "-q" not in file.name)
    spare.unlink()
    assert cli("verify", "--json").answer["damaged"] == [str(spare.with_name("frames.pack"))]
    assert cli("gc", "--all", "--json").answer["versions"] == []
    repaired = cli("verify", "--repair")
    assert (repaired.exit_code, "cannot be repaired" in repaired.output) == (0, False)
    assert recorded.build(keep_missing=True, storage="compact") == exact


def test_gc_keeps_the_last_sound_copy_of_an_archived_recording_whose_frames_have_rotted(recorded, cli):
    sound = recorded.build(keep_missing=True)
    (recorded.captures / FIRST).unlink()
    recorded.build(keep_missing=True, storage="compact")
    assert cli("gc", "--all", "--dry-run", "--json").answer["versions"] == [str(sound)]
    flip_a_byte(next(session_of(recorded, sound, FIRST).glob("frames.pack*")))
    collected = cli("gc", "--all", "--json")
    assert (collected.answer["versions"], FIRST in collected.stderr) == ([], True)
