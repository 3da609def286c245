"""Pushed copies of the stores of formats 1 and 2 open whole, and take the version that a new recording gives.

Release 2 made the pushes in format-2-pushes/, which is frozen. The tests of each store check its own values.
"""

import shutil

import numpy as np
import pandas as pd
import pytest

import playmill
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from playmill.versions.tags import read_tags
from stores.make_format_2_pushes import HERE, STORES, versions_of
from stores.test_format_1_episodes import SHARES, episodes
from support import reference
from support.streams import STEPS, STREAMS, streams

either_release = pytest.mark.parametrize("pusher", ["release 2", "this release"])


@pytest.fixture
def url(project, cli, monkeypatch, name, pusher):
    """Copies the store `name` into the project, and returns the URL that all its versions were pushed to."""
    monkeypatch.setenv("PLAYMILL_CACHE", str(project.folder / "cache"))
    shutil.copytree(HERE / STORES[name], project.store)
    place = project.folder / "pushed"
    if pusher == "release 2":
        shutil.copytree(HERE / "format-2-pushes" / name, place)
    else:
        for version in versions_of(project.store):
            assert cli("push", place.as_uri(), "--version", version).exit_code == 0
    return place.as_uri()


def assert_serves_the_same(url, store, version):
    manifest = read_manifest(playmill.open_dataset(store, version=version).path)
    for split in (split for split, samples in manifest.samples.items() if samples):
        windows = {"label": [-1, 0]} if manifest.sample_schema.timeline else None
        pushed, own = (playmill.open_dataset(each, split, version=version, windows=windows) for each in (url, store))
        assert pushed.path.name == own.path.name
        (found,), (expected,) = pushed.batches(len(own)), own.batches(len(own))
        assert found.keys() == expected.keys()
        for tensor in expected:
            reference.assert_same_bits(found[tensor], expected[tensor])
        pd.testing.assert_frame_equal(pushed.labels, own.labels)
        pd.testing.assert_frame_equal(pushed.episodes, own.episodes)
        assert (pushed.class_names, pushed.controls) == (own.class_names, own.controls)
        assert playmill.evaluate(lambda batch: batch["label"], pushed).accuracy == 1


@pytest.mark.slow
@either_release
@pytest.mark.parametrize("name", STORES)
def test_every_version_of_a_push_opens_whole_by_its_name_and_its_tags(project, url):
    for version in [None, *versions_of(project.store), *read_tags(Store(project.store))]:
        assert_serves_the_same(url, project.store, version)


def add_a_recording(project, name):
    """Returns the settings that the store was built with, and how many samples the new recording has."""
    shutil.copytree(HERE / name / "captures", project.captures, dirs_exist_ok=True)
    if name == "format-1":
        return {"keep_missing": True}, len(project.record("new.npz", 9, shape=(4, 5, 3)))
    if name == "format-2":
        project.record_arrays("new.npz", **streams(9))
        return {"keep_missing": True, **STREAMS}, STEPS - 1
    project.record_arrays("new.npz", **(new := episodes(range(100, 110))))
    return SHARES, len(new["actions"])


def labels_at(place):
    return pd.concat(playmill.open_dataset(place, split).labels for split in ("train", "dev", "test"))


@either_release
@pytest.mark.parametrize("name", ["format-1", pytest.param("format-1-episodes", marks=pytest.mark.slow), "format-2"])
def test_the_store_takes_a_new_recording_and_its_push_takes_the_new_version(project, cli, url, name):
    before, old_versions = labels_at(url), versions_of(project.store)
    settings, samples = add_a_recording(project, name)

    project.build(**settings)
    assert cli("push", url).exit_code == 0

    after = labels_at(url)
    is_new = after.recording == "new.npz"
    assert is_new.sum() == samples
    assert np.array_equal(np.sort(after.sample_id[~is_new]), np.sort(before.sample_id))
    assert not set(after.sample_id[after.split == "train"]) & set(before.sample_id[before.split != "train"])
    assert_serves_the_same(url, project.store, None)
    shutil.rmtree(project.folder / "cache")
    for version in old_versions:
        assert_serves_the_same(url, shutil.copytree(HERE / STORES[name], project.folder / version), version)
