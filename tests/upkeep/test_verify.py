import shutil
from pathlib import Path

import pytest

from support.columns import ALL_IN_TRAIN, record
from support.recordings import save_rows, tedd_rows
from upkeep.tools import contents, flip_a_byte, session_of

FIRST, SHARD, LABELS = "2020-04-03/0.npz", "shards/train-00000.safetensors", "labels/train.parquet"
SMALL = {"shard_mb": 0.02}


def assert_repairs(cli, project, harm, files):
    before = contents(project.store / "datasets") | contents(project.store / "sessions")
    for file in files:
        harm(file)
    found = cli("verify", "--json")
    assert found.exit_code == 1
    assert set(found.answer["damaged"]) >= set(map(str, files))
    mended = cli("verify", "--repair", "--json")
    assert (mended.exit_code, mended.answer["damaged"]) == (0, []), mended.stderr
    assert mended.answer["repaired"] == found.answer["damaged"]
    assert contents(project.store / "datasets") | contents(project.store / "sessions") == before


def assert_leaves_alone(cli, project, reason):
    before = contents(project.store)
    result = cli("verify", "--repair", "--json")
    assert (result.exit_code, result.answer["repaired"]) == (1, [])
    assert reason in result.stderr
    assert contents(project.store) == before


def test_a_sound_store_passes_and_a_damaged_file_is_named(recorded, cli):
    version = recorded.build()
    assert cli("verify").exit_code == 0
    flip_a_byte(version / SHARD)
    result = cli("verify")
    assert result.exit_code == 1
    assert [line.split() for line in result.stdout.splitlines()[:-1]] == [["damaged", str(version / SHARD)]]


@pytest.mark.slow
@pytest.mark.parametrize("harm", [flip_a_byte, Path.unlink])
@pytest.mark.parametrize(
    "settings",
    [
        {"storage": "raw"},
        {"recipe": {"mean": "train", "std": "train"}, "hide_map_prob": 0.5, "hide_map_box": [0, 2, 0, 2]},
        {"drop": ["repeats", "black"], "flip_vertical": True, "recipe": "tedd-legacy"},
    ],
)
def test_every_file_of_old_appended_and_current_versions_comes_back(recorded, cli, harm, settings):
    save_rows(recorded.captures / "train/repeats.npz", tedd_rows(0) + tedd_rows(9))
    recorded.build(**SMALL, **settings)
    cli("tag", "old")
    for seed in (4, 5):
        recorded.record(f"train/{seed}.npz", seed)
        recorded.build(mode="append", **SMALL, **settings)
    files = [path for path in contents(recorded.store / "datasets") if path.suffix not in ("", ".json", ".md")]
    if harm is flip_a_byte:
        files = {path.stat().st_ino: path for path in files}.values()
    assert_repairs(cli, recorded, harm, files)


@pytest.mark.parametrize(("harm", "storage"), [(flip_a_byte, "raw"), (Path.unlink, "normalized")])
def test_a_session_is_read_again_even_if_its_file_has_moved(recorded, cli, harm, storage):
    version = recorded.build(storage=storage)
    (recorded.captures / FIRST).rename(recorded.captures / "moved.npz")
    session = session_of(recorded, version, FIRST)
    assert_repairs(cli, recorded, harm, [version / SHARD, *session.glob("*.bin")])
    assert_repairs(cli, recorded, harm, [session / "session.json"])


def test_a_shard_that_versions_share_is_shared_again(recorded, cli):
    old = recorded.build()
    recorded.record("new.npz", 4)
    new = recorded.build(mode="append")
    assert_repairs(cli, recorded, flip_a_byte, [new / SHARD])
    assert (old / SHARD).samefile(new / SHARD)


def test_a_shard_needs_either_its_sessions_or_its_recordings(recorded, cli):
    shard = recorded.build() / SHARD
    before = shard.read_bytes()
    for folder in (recorded.store / "sessions", recorded.captures):
        shutil.rmtree(folder)
        shard.unlink()
        assert cli("verify", "--repair").exit_code == 0
        assert shard.read_bytes() == before


def test_an_archived_session_takes_its_frames_back_from_a_raw_version(recorded, cli):
    session = session_of(recorded, recorded.build(storage="raw", keep_missing=True), FIRST)
    (recorded.captures / FIRST).unlink()
    assert_repairs(cli, recorded, Path.unlink, list(session.glob("frames.bin")))


@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_damage_with_no_recording_behind_it_is_said_and_left_alone(recorded, cli, storage):
    version = recorded.build(storage=storage)
    recorded.record(FIRST, 9)
    flip_a_byte(session_of(recorded, version, FIRST) / "frames.bin")
    flip_a_byte(version / SHARD)
    assert_leaves_alone(cli, recorded, f"It needs {FIRST} as it then was")


def test_an_appended_label_table_cannot_come_back_without_its_base(recorded, cli):
    recorded.build()
    recorded.record("train/new.npz", 4)
    flip_a_byte(recorded.build(mode="append", keep=1) / LABELS)
    assert_leaves_alone(cli, recorded, "the version it was appended to has gone")


@pytest.mark.parametrize("harm", [lambda version: (version / "manifest.json").write_text("{"), shutil.rmtree])
def test_a_tagged_version_without_its_manifest_is_named(recorded, cli, harm):
    old = recorded.build()
    cli("tag", "old")
    recorded.build(seed=1)
    harm(old)
    assert_leaves_alone(cli, recorded, f"{old.name} cannot be repaired without its manifest")


def test_a_version_with_a_mended_lag_and_labels_comes_back_after_the_edits_have_changed(project, cli):
    record(project, "a.npz", 100)
    edits = project.folder / "edits.toml"
    edits.write_text('[[sync]]\nrecording = "a.npz"\naction_lag = 1\n[[label]]\nrecording = "a.npz"\nboss = true\n')
    version = project.build(**ALL_IN_TRAIN)
    edits.unlink()
    assert_repairs(cli, project, flip_a_byte, [version / LABELS, version / SHARD, version / "episodes.parquet"])
