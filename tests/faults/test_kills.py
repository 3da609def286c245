"""SIGKILL at seeded moments, each just before one of the changes that a clean run makes to the store."""

import json
import os
import random
import shutil
import signal
from functools import cache
from typing import NamedTuple
from unittest import mock

import dagster as dg
import numpy as np
import pytest

from compact.pictures import filmed
from faults.running import contents, flags, invoke, posix_only, signalled
from faults.screen import SYNC, record_screen
from formats.writers import write_tub
from playmill.sessions import ingest
from playmill.storage.files import file_hash
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from support.editing import table, write_edits
from support.project import Project

pytestmark = [pytest.mark.crashes, posix_only]

KILLS = int(os.environ.get("PLAYMILL_KILLS", "20"))
TARGETS = [
    ("first", "history"),
    ("first", "ingest"),
    ("first", "publish"),
    ("append", "ingest"),
    ("append", "merge"),
    ("append", "shards"),
    ("append", "publish"),
    ("append", "bookkeeping"),
    ("gc", "gc"),
    ("convert", "convert"),
    ("edited", "ingest"),
    ("edited", "merge"),
    ("edited", "publish"),
    ("clipped", "ingest"),
    ("clipped", "convert"),
    ("clipped", "publish"),
    ("screen", "ingest"),
    ("screen", "merge"),
    ("screen", "publish"),
]
SMALL_SHARDS = {"shard_mb": 0.006}


class Scene(NamedTuple):
    """A store as it is before a command. Its copies share one capture folder."""

    project: Project
    command: list[str]
    settings: dict

    def copy_to(self, store):
        """Returns the command's arguments for the copy."""
        if self.project.store.exists():
            shutil.copytree(self.project.store, store, ignore=shutil.ignore_patterns("*.held"))
            if store.parent != self.project.folder:
                shutil.copy(self.project.folder / "playmill-splits.txt", store.parent)
        return [*self.command, *flags(self.project.captures, store, **SMALL_SHARDS, **self.settings)]


def first(project):
    return Scene(project, ["run"], {})


def append(project):
    assert invoke("run", *flags(project.captures, project.store, **SMALL_SHARDS)).exit_code == 0
    for seed in (3, 4):
        project.record(f"2020-04-04/{seed}.npz", seed)
    return Scene(project, ["run"], {"mode": "append", "keep": 1})


def convert(project):
    assert invoke("run", *flags(project.captures, project.store, storage="raw", **SMALL_SHARDS)).exit_code == 0
    return Scene(project, ["run"], {"storage": "compact"})


def edited(project):
    """A folder format in compact storage, which gains a drive and a cut."""
    settings = {"storage": "compact", "edits": project.folder / "edits.toml"}
    shutil.rmtree(project.captures)
    write_tub(project.captures / "2020-04-03/tub", [6, 5, 7])
    assert invoke("run", *flags(project.captures, project.store, **SMALL_SHARDS, **settings)).exit_code == 0
    write_tub(project.captures / "2020-04-04/tub", [9])
    write_edits(project, table(recording="2020-04-03/tub/drive-1", rows=[1, 3]))
    return Scene(project, ["run", "--strict"], settings)


def clipped(project):
    """Raw steps that become clips, as they gain a recording and a cut."""
    settings = {"edits": project.folder / "edits.toml"}
    shutil.rmtree(project.captures)
    for seed in range(3):
        project.record_arrays(f"2020-04-03/{seed}.npz", observations=filmed(seed, 40), actions=np.arange(40) % 3)
    assert invoke("run", *flags(project.captures, project.store, storage="raw", **settings)).exit_code == 0
    project.record_arrays("2020-04-04/3.npz", observations=filmed(3, 40), actions=np.arange(40) % 3)
    write_edits(project, table(recording="2020-04-03/0.npz", rows=[30, 35]))
    return Scene(project, ["run"], settings | {"storage": "video"})


def screen(project):
    shutil.rmtree(project.captures)
    record_screen(project, 300)
    write_edits(project, SYNC, table(recording="play.csv", rows=[30, 35]))
    return Scene(project, ["run"], {"storage": "video", "edits": project.folder / "edits.toml"})


def gc(project):
    project.build(**SMALL_SHARDS)
    project.build(storage="raw")
    (project.captures / "2020-04-03/0.npz").unlink()
    project.build(**SMALL_SHARDS)
    return Scene(project, ["gc", "--all"], {})


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """For a scene's name: the scene, each phase's count of changes, and the store that a clean run leaves."""

    @cache
    def play(name):
        project = Project(tmp_path_factory.mktemp(name))
        for seed in range(3):
            project.record(f"2020-04-03/{seed}.npz", seed)
        scenes = {each.__name__: each for each in (first, append, convert, edited, clipped, screen, gc)}
        scene, store = scenes[name](project), project.folder / "clean"
        result = signalled(store, scene.copy_to(store))
        assert result.returncode == 0, result.stderr
        return scene, json.loads(result.stdout.splitlines()[-1]), state_of(store), contents(project.captures)

    return play


def state_of(store):
    """Every file outside Dagster's folder, with the checksums of those that hold no time."""
    return {
        name: checksum if name.startswith(("datasets/", "sessions/")) and not name.endswith("manifest.json") else None
        for name, checksum in contents(store).items()
        if not name.startswith("dagster/") and not name.endswith(".lock")
    }


def identities(paths):
    return {(path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def assert_whole(version):
    files = read_manifest(version).files
    assert {each.file: file_hash(version / each.file) for each in files} == {each.file: each.xxh3_128 for each in files}


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_kill_tears_nothing_and_the_next_run_finishes_the_job(undisturbed, tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    name, phase = TARGETS[seed % len(TARGETS)]
    scene, changes, expected, recordings = undisturbed(name)
    store = Store(tmp_path / "store")
    arguments = scene.copy_to(store.root)
    killed = signalled(store.root, arguments, "SIGKILL", phase, random.Random(seed).randint(1, changes[phase]))
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    assert store.latest() or name in ("first", "screen")
    for version in {store.latest(), *store.datasets.glob("*/")} - {None}:
        assert_whole(version)
    sessions = set(store.sessions.glob("*"))
    shards = identities(path.with_suffix(".safetensors") for path in store.unpublished_shards.glob("*.json"))

    with mock.patch.object(ingest, "read", wraps=ingest.read) as read:
        result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    assert state_of(store.root) == expected
    assert not store.was_interrupted()
    assert read.call_count <= len(set(store.sessions.glob("*")) - sessions)
    assert shards <= identities(store.latest().glob("shards/*"))
    assert contents(scene.project.captures) == recordings
    if name != "gc":
        with dg.DagsterInstance.from_config(str(store.dagster)) as instance:
            assert {each.status.value for each in instance.get_runs()} - {"FAILURE"} == {"SUCCESS"}
