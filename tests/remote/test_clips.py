"""A pushed video version, whose clips are fetched as they are needed."""

import pickle
import shutil
import sys

import numpy as np
import pytest

import playmill
from formats.writers import numbered
from playmill.storage.object_store import ObjectStore
from playmill.versions.manifest import read_manifest
from safety.clips import numbers_shown
from support.project import Project
from support.tools import require_package
from upkeep.tools import flip_a_byte

STEPS = 1000
only_a_folder = pytest.mark.parametrize("remote", ["folder"], indirect=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("clips"))
    for steps in np.split(np.arange(STEPS), 2):
        project.record_arrays(f"train/{steps[0]}.npz", observations=numbered(steps), actions=steps[:, None] + 0.5)
    return project.build(storage="video", dtype="uint8")


@pytest.fixture
def version(built, project, cli, remote):
    assert cli("push", remote.url, "--store", built.parent.parent, "--version", built.name).exit_code == 0
    return built


@pytest.fixture
def fetched(monkeypatch):
    """The size of each range that is fetched."""
    sizes, real = [], ObjectStore.read_ranges

    def read_ranges(self, ranges):
        sizes.extend(map(len, found := real(self, ranges)))
        return found

    monkeypatch.setattr(ObjectStore, "read_ranges", read_ranges)
    return sizes


def as_bytes(batches):
    return [{name: np.asarray(values).tobytes() for name, values in batch.items()} for batch in batches]


def epoch(place):
    return as_bytes(playmill.open_dataset(place, windows={"frames": [-1, 0]}).batches(250))


def cached_pieces(project):
    return [each for each in (project.folder / "cache/clips").glob("*/*") if each.is_file()]


def clip_bytes(version):
    return sum(each.bytes for each in read_manifest(version).frame_files)


def test_it_serves_the_local_bits_and_a_second_epoch_needs_no_server(version, remote):
    batch = playmill.open_dataset(remote.url)[:]
    assert numbers_shown(batch["frames"][:, 0].transpose(0, 2, 3, 1)) == (batch["action"][:, 0] - 0.5).tolist()
    remote.stop()
    assert as_bytes([playmill.open_dataset(remote.url, version=version.name)[:]]) == as_bytes([batch])
    remote.start()
    assert epoch(remote.url) == epoch(version)


@pytest.mark.filterwarnings("ignore:buffer_mb=")
def test_the_first_batch_needs_a_small_share_of_the_clips(project, version, remote, fetched):
    data = playmill.open_dataset(remote.url)
    assert fetched == []
    next(data.batches(4, buffer_mb=0.3, workers=1))
    assert 0 < sum(fetched) < clip_bytes(version) / 3
    cached = {each.name for each in (project.folder / "cache").rglob("*")}
    assert not cached & {each.xxh3_128 for each in read_manifest(version).frame_files}


@pytest.mark.s3
def test_many_epochs_give_the_local_bits_also_once_neighbours_are_fetched_together(project, version, remote, fetched):
    theirs, ours = (playmill.open_dataset(place) for place in (remote.url, version))
    some = ours.labels["index"] % 32 == 0
    for _ in range(20):
        list(theirs.subset(some).batches(8, buffer_mb=0.001))
    singles = len(fetched)
    shutil.rmtree(project.folder / "cache/clips")
    assert as_bytes(theirs.batches(100, buffer_mb=0.5)) == as_bytes(ours.batches(100, buffer_mb=0.5))
    assert max(fetched[singles:]) > 4 * max(fetched[:singles])


HARMS = {
    "first byte": lambda content: bytes([content[0] ^ 1]) + content[1:],
    "last byte": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "half": lambda content: content[: len(content) // 2],
    "missing": None,
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("kind", ["clips", "shard"])
def test_a_damaged_or_missing_object_is_named_until_it_is_pushed_again(cli, version, remote, kind, harm):
    manifest = read_manifest(version)
    name = manifest.frame_files[-1].xxh3_128 if kind == "clips" else f"{manifest.shards[0].xxh3_128}.zst"
    content = remote.files.cat_file(path := f"{remote.url}/objects/{name}")
    remote.files.pipe_file(path, HARMS[harm](content)) if HARMS[harm] else remote.files.rm(path)
    for _ in range(2):
        with pytest.raises(playmill.PlaymillError, match=f"{name}.* is {'damaged' if HARMS[harm] else 'missing'}"):
            playmill.open_dataset(remote.url)[:]
    if HARMS[harm]:
        remote.files.rm(path)
    assert cli("push", remote.url, "--store", version.parent.parent, "--json").answer["sent"] == 1
    assert as_bytes([playmill.open_dataset(remote.url)[:]]) == as_bytes([playmill.open_dataset(version)[:]])


@only_a_folder
def test_damaged_cached_pieces_are_fetched_again_and_no_others(project, version, remote, fetched):
    right = as_bytes([playmill.open_dataset(remote.url)[:]])
    damaged = sorted(cached_pieces(project))[::3]
    for piece in damaged:
        flip_a_byte(piece)
    fetched.clear()
    for _ in range(2):
        assert as_bytes([playmill.open_dataset(remote.url)[:]]) == right
    assert sorted(fetched) == sorted(each.stat().st_size for each in damaged)


@only_a_folder
@pytest.mark.parametrize("readers", [1, 4])
def test_the_cache_stays_within_its_size(project, version, remote, monkeypatch, readers):
    most = clip_bytes(version) * 0.6
    monkeypatch.setenv("PLAYMILL_CACHE_GB", str(most / 1e9))
    local, opened = playmill.open_dataset(version), [playmill.open_dataset(remote.url) for _ in range(readers)]
    sizes = []
    for turn, position in enumerate(np.flatnonzero(local.labels["index"] % 32 == 0)):
        assert as_bytes([opened[turn % readers][position]]) == as_bytes([local[position]])
        sizes.append(sum(each.stat().st_size for each in cached_pieces(project)))
    assert most / 2 < max(sizes) <= most


@only_a_folder
def test_a_size_of_zero_keeps_nothing_and_one_that_is_no_number_is_refused(project, version, remote, monkeypatch):
    monkeypatch.setenv("PLAYMILL_CACHE_GB", "0")
    assert as_bytes([playmill.open_dataset(remote.url)[:3]]) == as_bytes([playmill.open_dataset(version)[:3]])
    assert cached_pieces(project) == []
    monkeypatch.setenv("PLAYMILL_CACHE_GB", "10 GB")
    with pytest.raises(playmill.PlaymillError, match="PLAYMILL_CACHE_GB"):
        playmill.open_dataset(remote.url)[0]


@pytest.mark.parametrize("way", ["pickle", "path"])
def test_a_dataset_that_is_opened_anew_still_reaches_its_clips(version, remote, way):
    data = playmill.open_dataset(remote.url)
    again = pickle.loads(pickle.dumps(data)) if way == "pickle" else playmill.open_dataset(data.path)
    assert as_bytes([again[:5]]) == as_bytes([playmill.open_dataset(version)[:5]])


@pytest.mark.s3
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_fetch_for_themselves_and_leave_the_parent_its_connection(project, version, remote):
    require_package("torch")
    from torch.utils.data import DataLoader

    from playmill.torch import MapDataset

    data, local = playmill.open_dataset(remote.url), playmill.open_dataset(version)
    data[0]
    loader = DataLoader(
        MapDataset(data), batch_size=10, sampler=range(20), num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert as_bytes(loader) == as_bytes([local[:10], local[10:20]])
    shutil.rmtree(project.folder / "cache/clips")
    assert as_bytes([data[:]]) == as_bytes([local[:]])


@pytest.mark.parametrize("use", ["labels", "controls", "terminated"])
def test_the_label_tables_are_fetched_only_when_they_are_needed(version, remote, use):
    data, local = playmill.open_dataset(remote.url), playmill.open_dataset(version)
    assert data[:]["sample_id"].tolist() == local.labels.sample_id.tolist()
    assert not (data.path / "labels").exists()
    if use == "terminated":
        ends = playmill.open_dataset(remote.url, windows={use: [0]})[:][use]
        assert ends[:, 0].tolist() == local.labels.terminated.tolist()
    else:
        assert str(getattr(data, use)) == str(getattr(local, use))
