"""Every later release must pass these on the committed store, without making it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import playmill
from playmill.model.errors import PlaymillError
from playmill.versions.tags import find_version
from support import reference
from support.project import read_samples
from upkeep.tools import contents, flip_a_byte

SPLIT_OF = {"a.npz": "train", "b.npz": "test", "c.npz": "test", "d.npz": "dev"}


@pytest.fixture(autouse=True)
def _copy(project):
    shutil.copytree(Path(__file__).parent / "format-1", project.folder, dirs_exist_ok=True)


def assert_holds_the_four_recordings(samples):
    assert sorted((each["recording"], each["index"]) for each in samples) == [
        (path, index) for path in SPLIT_OF for index in range(3)
    ]
    for sample in samples:
        path, index = sample["recording"], sample["index"]
        # This generator's stream is the same in every NumPy.
        frames = np.random.RandomState(list(SPLIT_OF).index(path)).randint(0, 256, (7, 4, 5, 3), np.uint8)
        reference.assert_same_bits(sample["frames"], [reference.tedd(frame) for frame in frames[index : index + 5]])
        assert (sample["split"], sample["label"], sample["day"]) == (SPLIT_OF[path], index, "2020-04-03")


@pytest.mark.parametrize(("version", "raw"), [("first", False), (None, True)])
def test_its_versions_open_with_the_right_values(project, version, raw):
    folder = playmill.open_dataset(project.store, version=version).path
    assert (folder / "frames").exists() == raw
    assert_holds_the_four_recordings(read_samples(folder))


def test_it_becomes_compact_with_its_archived_samples(project):
    version = project.build(keep_missing=True, storage="compact")
    assert {file.suffix for file in version.glob("frames/*")} == {".pack"}
    assert_holds_the_four_recordings(read_samples(version))


def test_it_verifies_and_has_no_garbage(cli):
    assert cli("verify").exit_code == 0
    assert cli("gc", "--all", "--json").answer["bytes"] == 0


def test_a_new_build_keeps_its_splits_its_days_and_its_archived_samples(project):
    project.record("e.npz", 9, shape=(4, 5, 3))
    samples = project.samples(keep_missing=True, seed=1)
    assert len(samples) == 18
    assert_holds_the_four_recordings([each for each in samples if each["recording"] != "e.npz"])


def test_a_newer_format_is_refused_with_advice_to_upgrade(project, cli):
    manifest = find_version(project.store) / "manifest.json"
    manifest.write_text(json.dumps({"format": 999}))
    for use in (lambda: playmill.open_dataset(project.store), project.build):
        with pytest.raises(PlaymillError, match="upgrade playmill"):
            use()
    for command in ("status", "verify", "gc"):
        result = cli(command)
        assert (result.exit_code, "upgrade playmill" in result.stderr) == (1, True)
    assert json.loads(manifest.read_text()) == {"format": 999}


def test_the_next_build_adds_the_timeline_and_makes_the_same_shards(project):
    old, before = find_version(project.store, "first"), contents(project.store / "datasets")
    new = project.build(keep_missing=True)
    assert all(shard.read_bytes() == (old / "shards" / shard.name).read_bytes() for shard in new.glob("shards/*"))
    assert pd.read_parquet(new / "episodes.parquet").split.tolist() == list(SPLIT_OF.values())
    assert pd.read_parquet(new / "timeline/test.parquet")["index"].tolist() == [0, 1, 2] * 2
    del before[project.store / "datasets/LATEST"]
    assert before.items() <= contents(project.store / "datasets").items()


def test_each_file_of_its_versions_can_be_repaired(project, cli):
    before = contents(project.store / "datasets")
    for file in before:
        if file.suffix in (".parquet", ".safetensors", ".bin"):
            flip_a_byte(file)
    assert cli("verify", "--repair").exit_code == 0
    assert contents(project.store / "datasets") == before


def test_a_session_that_is_restored_from_a_backup_after_the_upgrade_is_upgraded_by_a_repair(project, cli):
    (session,) = (project.store / "sessions").iterdir()
    backup = shutil.copytree(session, project.folder / "backup")
    project.build(keep_missing=True)
    shutil.rmtree(session)
    backup.rename(session)
    assert cli("verify", "--repair").exit_code == 0
    assert_holds_the_four_recordings(project.samples(keep_missing=True, seed=1))
