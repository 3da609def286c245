import json
import os
import subprocess
import sys

import numpy as np
import pytest

import playmill
from playmill.storage import object_store
from playmill.storage.object_store import ObjectStore
from playmill.storage.seals import seal, unseal
from playmill.versions import push
from playmill.versions.manifest import read_manifest
from upkeep.tools import flip_a_byte

SECRET = "playmill-secret-0123"


def record(project, path, seed):
    random = np.random.default_rng(seed)
    frames = random.integers(0, 256, (21, 8, 8, 3), np.uint8)
    project.record_arrays(path, observations=frames, actions=random.permutation(20) % 3)


@pytest.fixture
def version(project):
    for seed, path in enumerate(["train/a.npz", "train/b.npz", "train/c.npz", "test/d.npz"]):
        record(project, path, seed)
    return project.build(storage="compact")


@pytest.fixture
def one_at_a_time(monkeypatch):
    for backend in (object_store.Backend, object_store.LocalFolder):
        monkeypatch.setattr(backend, "reads_at_once", 1)
        monkeypatch.setattr(backend, "writes_at_once", 1)


def spy(monkeypatch, method, on_call=lambda names: None):
    """The names that it is called with."""
    names, real = [], getattr(ObjectStore, method)

    def call(self, name, *more):
        on_call(names)
        result = real(self, name, *more)
        names.extend([name] if isinstance(name, str) else name)
        return result

    monkeypatch.setattr(ObjectStore, method, call)
    return names


def epoch(place, **options):
    data = playmill.open_dataset(place, windows={"frames": [-1, 0, 1]}, **options)
    return [
        {name: values.tolist() for name, values in batch.items()} for batch in data.batches(16)
    ], data.episodes.to_csv()


def test_a_colleague_trains_on_the_same_batches_and_fetches_only_their_split(cli, version, remote, monkeypatch):
    written, fetched = spy(monkeypatch, "write"), spy(monkeypatch, "download")
    assert cli("push", remote.url, "--json").answer["sent"] == len(
        {each.xxh3_128 for each in read_manifest(version).files}
    )
    assert written[-2:] == [f"versions/{version.name}/manifest.json", "LATEST"]

    playmill.Preprocessor.from_dataset(remote.url)
    assert fetched == []
    assert epoch(remote.url) == epoch(version)
    cached = playmill.open_dataset(remote.url).path
    assert (len(list(cached.glob("frames/*"))), list(cached.glob("shards/test*"))) == (3, [])
    assert epoch(remote.url, split="test") == epoch(version, split="test")
    assert len(fetched) == len(set(fetched))


def test_a_new_version_sends_and_fetches_only_what_is_new(project, cli, version, remote, monkeypatch):
    cli("tag", "first")
    cli("push", remote.url)
    assert cli("push", remote.url, "--json").answer["sent"] == 0
    epoch(remote.url)
    record(project, "train/e.npz", 9)
    newer, fetched = project.build(storage="compact", mode="append"), spy(monkeypatch, "download")
    old, new = ({each.xxh3_128 for each in read_manifest(folder).files} for folder in (version, newer))
    assert cli("push", remote.url, "--json").answer["sent"] == len(new - old) < len(new) / 2 + 1
    assert epoch(remote.url) == epoch(newer)
    assert {name.removeprefix("objects/") for name in fetched} <= new - old
    assert epoch(remote.url, version="first") == epoch(remote.url, version=version.name) == epoch(version)


@pytest.mark.usefixtures("one_at_a_time")
def test_a_push_and_a_fetch_go_on_after_the_server_stops_part_way(cli, version, remote, monkeypatch):
    def stop_after_three(names):
        if len(names) == 3 and not stopped:
            stopped.append(remote.stop())

    stopped, written = [], spy(monkeypatch, "write", stop_after_three)
    result = cli("push", remote.url)
    assert (result.exit_code, "try again" in result.stderr, SECRET in result.output) == (1, True, False)
    remote.start()
    with pytest.raises(playmill.PlaymillError, match="has no LATEST"):
        playmill.open_dataset(remote.url)
    assert cli("push", remote.url).exit_code == 0
    assert len(written) == len(set(written))

    stopped, fetched = [], spy(monkeypatch, "download", stop_after_three)
    with pytest.raises(playmill.PlaymillError, match="try again"):
        playmill.open_dataset(remote.url)
    remote.start()
    assert epoch(remote.url) == epoch(version)
    assert len(fetched) == len(set(fetched))

    remote.stop()
    with pytest.warns(UserWarning, match="from the cache"):
        assert epoch(remote.url) == epoch(version)
    assert epoch(remote.url, version=version.name) == epoch(version)


@pytest.mark.parametrize("damaged", ["frames", "manifest"])
def test_a_damaged_object_is_named_and_never_trained_on(cli, version, remote, damaged):
    cli("push", remote.url)
    frames = next(each for each in read_manifest(version).files_of("train") if each.file.startswith("frames"))
    name = f"objects/{frames.xxh3_128}" if damaged == "frames" else f"versions/{version.name}/manifest.json"
    content = bytearray(remote.files.cat_file(path := f"{remote.url}/{name}"))
    content[content.find(b'"seed": 0') + 8 if damaged == "manifest" else 9] ^= 1
    remote.files.pipe_file(path, bytes(content))
    for _ in range(2):
        with pytest.raises(playmill.PlaymillError, match=f"{name}.* is damaged"):
            playmill.open_dataset(remote.url)
    remote.files.rm(path)
    cli("push", remote.url)
    assert epoch(remote.url) == epoch(version)


@pytest.mark.parametrize("remote", ["folder"], indirect=True)
def test_a_cached_file_that_was_written_to_is_fetched_again(cli, version, remote):
    cli("push", remote.url)
    flip_a_byte(playmill.open_dataset(remote.url).path / "shards/train-00000.safetensors")
    assert epoch(remote.url) == epoch(version)


@pytest.mark.parametrize("remote", ["folder"], indirect=True)
def test_offline_a_split_opens_as_it_last_came_whole(project, cli, version, remote):
    cli("push", remote.url)
    epoch(remote.url)
    record(project, "train/e.npz", 9)
    project.build(storage="compact")
    cli("push", remote.url)
    playmill.open_dataset(remote.url, "test")
    playmill.Preprocessor.from_dataset(remote.url)
    remote.stop()
    with pytest.warns(UserWarning, match=version.name):
        assert epoch(remote.url) == epoch(version)


@pytest.mark.parametrize(
    "url", ["a://me:{}@b/c", "a://b/c?user=me@d.e&token={}", "a://me:x?{}@b", "cache::a://me:{}@b", "a://b?sig={}"]
)
def test_a_urls_secret_is_in_no_message(url):
    assert SECRET not in str(ObjectStore(url.format(SECRET)))
    with pytest.raises(playmill.PlaymillError, match="knows no") as raised:
        playmill.open_dataset(url.format(SECRET))
    assert SECRET not in str(raised.value)


def test_damage_in_the_store_is_not_pushed(cli, version, remote):
    flip_a_byte(version / "labels/train.parquet")
    assert "verify --repair" in cli("push", remote.url).stderr
    assert not remote.files.exists(f"{remote.url}/LATEST")


@pytest.mark.parametrize("remote", [pytest.param("s3", marks=pytest.mark.s3)], indirect=True)
def test_ranks_that_start_together_fetch_each_file_once(project, cli, version, remote):
    script = """
import os, sys, playmill
from playmill.storage.object_store import ObjectStore
download = ObjectStore.download
# One write for each line, since several threads download at once.
ObjectStore.download = lambda self, name, to: os.write(1, f"{name}\\n".encode()) and download(self, name, to)
for batch in playmill.open_dataset(sys.argv[1]).batches(8, rank=int(sys.argv[2]), world_size=3):
    print(*batch["sample_id"], sep="\\n")
"""
    cli("push", remote.url)
    ranks = [
        subprocess.Popen([sys.executable, "-c", script, remote.url, str(rank)], stdout=subprocess.PIPE, text=True)
        for rank in range(3)
    ]
    printed = [line for rank in ranks for line in rank.communicate()[0].split()]
    objects = {f"objects/{each.xxh3_128}" for each in read_manifest(version).files_of("train")}
    assert sorted(printed) == sorted([*objects, *map(str, playmill.open_dataset(version).labels.sample_id)])


@pytest.mark.parametrize("remote", [pytest.param("s3", marks=pytest.mark.s3)], indirect=True)
def test_no_credential_is_shown_or_stored(project, cli, version, remote):
    def run(url, **environment):
        command = [sys.executable, "-m", "playmill_cli", "push", url, "--json"]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)

    refused = [
        run(remote.url, AWS_SECRET_ACCESS_KEY=f"{SECRET}-wrong", PLAYMILL_DEBUG="1"),
        run(remote.url.replace("://", f"://me:{SECRET}@") + f"?token={SECRET}", PLAYMILL_DEBUG="1"),
    ]
    assert [each.returncode for each in refused] == [1, 1]
    assert "check your credentials" in refused[0].stderr
    said = "".join(each.stdout + each.stderr for each in [*refused, run(remote.url)])
    epoch(remote.url)
    stored = b"".join(file.read_bytes() + bytes(file) for file in project.folder.rglob("*") if file.is_file())
    assert SECRET.encode() not in said.encode() + stored


@pytest.mark.parametrize("remote", ["folder"], indirect=True)
@pytest.mark.parametrize("file", ["../../../../escaped", "/tmp/escaped", "labels/../../escaped", "C:\\escaped"])
def test_a_manifest_cannot_put_a_file_outside_the_cache(cli, version, remote, file):
    cli("push", remote.url)
    content = unseal((version / "manifest.json").read_bytes())
    content = seal(content.replace(b'"labels/train.parquet"', json.dumps(file).encode()))
    remote.files.pipe_file(f"{remote.url}/versions/{version.name}/manifest.json", content)
    remote.files.pipe_file(f"{remote.url}/{push.voucher_of(version.name, content)}", b"")
    with pytest.raises(playmill.PlaymillError, match="outside its version"):
        playmill.open_dataset(remote.url)


@pytest.mark.usefixtures("version")
def test_a_wrong_place_is_told(project, cli):
    for url, cause in [
        ("folder", "Give a URL"),
        ("s4://a", "knows no s4"),
        ((project.captures / "a").as_uri(), "inside the captures"),
    ]:
        result = cli("push", url)
        assert (result.exit_code, cause in result.stderr) == (2, True)
