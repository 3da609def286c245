"""Every later release must pass these on the committed store, without making it again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import playmill
from playmill.versions.manifest import read_manifest
from support import reference
from support.project import read_samples
from support.streams import STEPS, STREAMS, streams

SPLIT_OF = {"maze/a.npz": "train", "maze/b.npz": "test", "maze/c.npz": "test", "maze/d.npz": "dev"}


@pytest.fixture(autouse=True)
def _copy(project):
    shutil.copytree(Path(__file__).parent / "format-2", project.folder, dirs_exist_ok=True)


def assert_holds_the_four_recordings(samples):
    assert sorted((each["recording"], each["index"]) for each in samples) == [
        (path, index) for path in SPLIT_OF for index in range(STEPS - 1)
    ]
    for sample in samples:
        path, index = sample["recording"], sample["index"]
        recorded = streams(list(SPLIT_OF).index(path))
        reference.assert_same_bits(sample["frames"][0], np.float16(recorded["screen"][index].transpose(2, 0, 1) / 255))
        reference.assert_same_bits(sample["frames.depth"][0, 0], np.float32(recorded["depth"][index]))
        reference.assert_same_bits(sample["obs"][0], recorded["variables"][index])
        facts = [sample[name] for name in ("split", "label", "day", "task", "time")]
        assert facts == [SPLIT_OF[path], index + 1, "2020-04-03", "maze", index / 4]


@pytest.mark.parametrize(("version", "raw"), [("first", False), (None, True)])
def test_its_versions_open_with_the_right_values(project, version, raw):
    folder = playmill.open_dataset(project.store, version=version).path
    assert (folder / "frames").exists() == raw
    assert_holds_the_four_recordings(read_samples(folder))
    assert pd.read_parquet(folder / "episodes.parquet")["return"].tolist() == [STEPS - 1] * 4


def test_it_verifies_and_has_no_garbage(cli):
    assert cli("verify").exit_code == 0
    assert cli("gc", "--all", "--json").answer["bytes"] == 0


def test_a_new_build_keeps_its_splits_its_days_its_episode_ids_and_its_archived_samples(project):
    before = {each["sample_id"]: each["episode_id"] for each in read_samples(playmill.open_dataset(project.store).path)}
    samples = project.samples(keep_missing=True, seed=1, **STREAMS)
    assert_holds_the_four_recordings(samples)
    assert {each["sample_id"]: each["episode_id"] for each in samples} == before


def test_its_ledger_knows_a_part_of_an_episode_whose_file_and_session_have_gone(project):
    (project.captures / "maze/b.npz").unlink()
    project.record_arrays("part.npz", **{name: column[1:3] for name, column in streams(1).items()})
    assert [each["split"] for each in project.samples(**STREAMS) if each["recording"] == "part.npz"] == ["test"]


def test_frames_that_a_killed_conversion_left_without_a_checksum_are_never_used(project, cli):
    (session,) = (project.store / "sessions").iterdir()
    (session / "frames.pack").write_bytes(b"not checked by anything")
    assert cli("verify").exit_code == 0
    assert_holds_the_four_recordings(project.samples(keep_missing=True, storage="compact", **STREAMS))


def test_it_can_be_appended_to_in_the_order_that_it_had(project):
    before = playmill.open_dataset(project.store).labels.sample_id.tolist()
    project.record_arrays("train/e.npz", **streams(9))
    version = project.build(keep_missing=True, storage="raw", mode="append", **STREAMS)
    assert read_manifest(version).version != read_manifest(version).content
    assert playmill.open_dataset(version).labels.sample_id.tolist()[: len(before)] == before
    assert_holds_the_four_recordings([each for each in read_samples(version) if each["recording"] in SPLIT_OF])
