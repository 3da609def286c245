"""Every later release must pass these on the committed store, without making it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash

import playmill
from stores.make_format_3 import SETTINGS, SPLIT_OF, STEPS, recorded
from support.editing import part
from support.project import read_samples

SERVED = [(path, row) for path in SPLIT_OF for row in range(STEPS) if path != "b.npz" or row not in (1, 2)]


@pytest.fixture(autouse=True)
def _copy(project):
    shutil.copytree(Path(__file__).parent / "format-3", project.folder, dirs_exist_ok=True)


def assert_holds(samples, served):
    assert sorted((each["recording"], each["index"]) for each in samples) == served
    for sample in samples:
        path, row = sample["recording"], sample["index"]
        assert np.array_equal(sample["frames"][0].transpose(1, 2, 0), recorded(path)["observations"][row])
        assert (sample["split"], sample["label"]) == (SPLIT_OF[path], row)


@pytest.mark.parametrize("version", ["normalized", "raw", None])
def test_its_versions_open_with_the_right_values(project, version):
    assert_holds(read_samples(playmill.open_dataset(project.store, version=version).path), SERVED)


def test_it_verifies_and_has_no_garbage(cli):
    assert cli("verify").exit_code == 0
    assert cli("gc", "--all", "--json").answer["bytes"] == 0


def test_a_new_build_keeps_its_splits_its_cut_and_its_archived_samples(project):
    (project.folder / "playmill-splits.txt").unlink()
    assert_holds(project.samples(seed=1, **SETTINGS), SERVED)


def test_its_cut_follows_a_trimmed_file(project):
    project.record_arrays("b.npz", **part(recorded("b.npz"), slice(1, None)))
    assert sorted(each["label"] for each in project.samples(**SETTINGS) if each["recording"] == "b.npz") == [3, 4]


def test_a_fresh_store_follows_its_splits_file(project):
    shutil.rmtree(project.store)
    assert_holds(project.samples(**SETTINGS), [each for each in SERVED if each[0] != "a.npz"])


def test_the_checksums_of_a_new_version_are_as_the_manual_says(project):
    frames = np.random.default_rng(0).integers(0, 256, (STEPS, 200, 200, 3), np.uint8)
    project.record_arrays("large.npz", observations=frames, actions=np.arange(STEPS))
    version = project.build(storage="raw", include=["large.npz"])
    manifest = json.loads(content := (version / "manifest.json").read_bytes())
    assert manifest["#checksum"] == "xxh3_128=" + xxhash.xxh3_128_hexdigest(content.split(b'"', 4)[4])
    shards = [each for split in manifest["splits"].values() for each in split["shards"] + split["last_observations"]]
    files = [(version / each["file"]).read_bytes() for each in shards + manifest["frame_files"]]
    blocks = [file[start : start + 2**18] for file in files for start in range(0, len(file), 2**18)]
    assert len(blocks) > len(files)
    assert (version / "checksums.bin").read_bytes() == b"".join(map(xxhash.xxh3_128_digest, blocks))
