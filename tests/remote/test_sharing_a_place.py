"""Pushes that meet other pushers, other files, and stores that are not like S3."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import playmill
from playmill.storage.object_store import ObjectStore
from support.project import Project

S3, SFTP = (pytest.param(kind, marks=pytest.mark.s3) for kind in ("s3", "sftp"))


def built(project, seed, recordings=1):
    random = np.random.default_rng(seed)
    for number in range(recordings):
        frames = random.integers(0, 256, (6, 8, 8, 3), np.uint8)
        project.record_arrays(f"train/{seed}-{number}.npz", observations=frames, actions=np.arange(6) % 3)
    return project.build(storage="compact")


def frames_of(place, **options):
    return playmill.open_dataset(place, **options)[:]["frames"].tolist()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rival_tags_after_the_first_look(monkeypatch, url, name):
    """The worst moment: the pusher has just seen that there is no such tag."""
    read = ObjectStore.read

    def read_then_lose_the_race(self, wanted):
        found = read(self, wanted)
        if wanted == "tags/paper":
            import fsspec

            monkeypatch.setattr(ObjectStore, "read", read)
            files, path = fsspec.url_to_fs(f"{url}/tags/paper", skip_instance_cache=True)
            with suppress(OSError):
                files.makedirs(path.rpartition("/")[0], exist_ok=True)
            files.pipe_file(path, name.encode())
        return found

    monkeypatch.setattr(ObjectStore, "read", read_then_lose_the_race)


def without_hard_links(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)


@pytest.mark.parametrize(
    ("remote", "has_links"),
    [("folder", True), ("folder", False), ("hub", True)]
    + [pytest.param(kind, True, marks=pytest.mark.s3) for kind in ("s3", "sftp")],
    indirect=["remote"],
)
def test_a_tag_that_a_rival_has_just_pushed_stays(project, cli, remote, monkeypatch, has_links):
    first = built(project, 0)
    cli("tag", "first")
    cli("push", remote.url)
    second = built(project, 1)
    cli("tag", "paper")
    cli("tag", "second")
    if not has_links:
        without_hard_links(monkeypatch)
    rival_tags_after_the_first_look(monkeypatch, remote.url, first.name)
    result = cli("push", remote.url)
    assert playmill.open_dataset(remote.url, version="paper").path.name == first.name
    assert playmill.open_dataset(remote.url, version="second").path.name == second.name
    assert (result.exit_code, "tag paper names another version" in result.stderr) == (0, True)


@pytest.mark.parametrize("remote", ["folder", "hub", S3, SFTP], indirect=True)
def test_of_pushers_that_write_a_tag_at_once_all_are_told_the_same_winner(remote):
    together = threading.Barrier(4, timeout=60)

    def claim(number):
        store, told = ObjectStore(remote.url), []
        for tag in range(5):
            together.wait()
            told.append(store.write_once(f"tags/{tag}", b"%d" % number))
        return told

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(claim, range(4)))
    assert answers == [[ObjectStore(remote.url).read(f"tags/{tag}") for tag in range(5)]] * 4
    assert None not in answers[0]


@pytest.mark.parametrize("remote", [S3], indirect=True)
def test_an_s3_server_without_conditional_writes_still_takes_tags(project, cli, remote, monkeypatch):
    import s3fs

    call = s3fs.S3FileSystem._call_s3

    async def refuse_conditions(self, method, *arguments, **options):
        if "IfNoneMatch" in options:
            raise OSError(errno.ENOSYS, "NotImplemented")
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", refuse_conditions)
    version = built(project, 0)
    cli("tag", "paper")
    assert cli("push", remote.url).exit_code == 0
    assert frames_of(remote.url, version="paper") == frames_of(version)


@pytest.mark.parametrize("place", ["", "datasets", "datasets/new", "datasets/{version}", "sessions"])
def test_a_push_into_another_store_changes_nothing(project, cli, place):
    built(project, 0)
    other = Project(project.folder / "other")
    version, before = built(other, 1), contents(other.store)
    result = cli("push", (other.store / place.format(version=version.name)).as_uri())
    assert contents(other.store) == before
    assert (result.exit_code, "not a place for pushes" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "files",
    [
        {"LATEST": b"v1.2"},
        {"LATEST": b"0123456789abcdef0123\n"},
        {"0123456789abcdef0123/manifest.json": b"{}"},
        {"objects/ab/cdef": b"Git's"},
        {"tags/paper": b"mine"},
        {"versions/notes.txt": b"mine"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_push_into_a_folder_that_uses_its_names_changes_nothing(project, cli, remote, files):
    built(project, 0)
    store = remote.files
    for name, content in files.items():
        path = store._strip_protocol(f"{remote.url}/{name}")
        store.makedirs(path.rpartition("/")[0], exist_ok=True)
        store.pipe_file(path, content)
    result = cli("push", remote.url)
    assert [store.cat_file(path) for path in store.find(remote.url)] == list(files.values())
    assert (result.exit_code, "not a place for pushes" in result.stderr) == (2, True)


@pytest.mark.parametrize("remote", ["folder"], indirect=True)
def test_a_place_takes_pushes_beside_other_files_and_after_versions_were_deleted(project, cli, remote):
    (place := project.folder / "remote").mkdir()
    (place / "README.md").write_text("Mazes")
    built(project, 0)
    assert cli("push", remote.url).exit_code == 0
    shutil.rmtree(place / "versions")
    newer = built(project, 1)
    assert cli("push", remote.url).exit_code == 0
    assert (frames_of(remote.url), (place / "README.md").read_text()) == (frames_of(newer), "Mazes")


@pytest.mark.parametrize("remote", ["folder"], indirect=True)
def test_a_push_that_fills_the_disk_leaves_no_unfinished_file(project, cli, remote, monkeypatch):
    def fill(self, source, destination):
        shutil.copyfile(source, destination)
        raise OSError(errno.ENOSPC, "No space left on device")

    built(project, 0)
    monkeypatch.setattr(type(remote.files), "put_file", fill)
    assert "free some space" in cli("push", remote.url).stderr
    assert contents(project.folder / "remote") == {}


@pytest.mark.parametrize("remote", [SFTP], indirect=True)
def test_sftp_takes_one_connection_and_a_fresh_one_after_the_server_hangs_up(project, cli, remote):
    version = built(project, 0, recordings=12)
    assert cli("push", remote.url).exit_code == 0
    assert len(remote.server.connections) == 1
    remote.server.hang_up()
    assert frames_of(remote.url) == frames_of(version)
    refused = cli("push", remote.url.replace("@", "-wrong@"))
    assert ("check your credentials" in refused.stderr, "secret" in refused.output) == (True, False)


@pytest.mark.parametrize("remote", ["hub"], indirect=True)
def test_the_hub_gets_a_few_commits_however_many_files_there_are(project, cli, remote):
    version = built(project, 0, recordings=12)
    cli("tag", "paper")
    assert cli("push", remote.url, "--json").answer["sent"] > 12
    assert remote.hub.commits == len(["objects", "block checksums", "manifest", "tag", "LATEST"])
    assert frames_of(remote.url, version="paper") == frames_of(version)
    newer = built(project, 1)
    cli("push", remote.url)
    assert (frames_of(remote.url), remote.hub.files["README.md"]) == (frames_of(newer), b"Mazes")


@pytest.mark.parametrize("remote", ["hub"], indirect=True)
def test_a_missing_repository_gets_the_remedy(project, cli, remote):
    built(project, 0)
    assert "create it" in cli("push", f"{remote.url}-absent").stderr
