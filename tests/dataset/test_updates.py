"""A build does only what is new, and follows the capture folder."""

import shutil
from pathlib import Path

import pytest

from playmill.model.errors import PlaymillError
from playmill.sessions import ingest
from support import reference
from support.project import read_samples, run_stages


@pytest.fixture
def opened(monkeypatch):
    """The recordings that builds have opened."""
    paths, real = [], ingest.guarded_ingest

    def noting(store, settings, capture, advance):
        paths.append(capture.path)
        return real(store, settings, capture, advance)

    monkeypatch.setattr(ingest, "guarded_ingest", noting)
    return paths


def latest(project):
    return (project.store / "datasets/LATEST").read_text().strip()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def linked(old, new):
    return {path.name for path in (old / "shards").iterdir() if path.samefile(new / "shards" / path.name)}


@pytest.mark.parametrize("change", [{"recipe": "tedd-legacy"}, {"dtype": "float32"}, {"seed": 1}])
def test_a_change_of_settings_reads_no_recording_and_moves_latest_there_and_back(recorded, opened, change):
    first = recorded.build()
    published = contents(first)
    assert len(opened) == 4
    second = recorded.build(**change)
    assert latest(recorded) == second.name != first.name
    assert not linked(first, second)
    assert recorded.build().name == latest(recorded) == first.name
    assert (len(opened), contents(first)) == (4, published)


def test_settings_that_name_nothing_and_defaults_spelled_out_give_the_same_version(recorded):
    first = recorded.build()
    unnamed = {"workers": 3, "gpu_memory_mb": 64, "nightly.cron": "0 3 * * *", "watch.build_after_seconds": 1}
    assert recorded.build(**unnamed, recipe="tedd", shard_mb=256, hide_map_prob=0) == first


def test_a_new_day_reads_only_that_day(recorded, opened):
    recorded.build()
    opened.clear()
    recorded.record("2020-04-05/training_data0.npz", 9)
    assert len(recorded.samples()) == 30
    assert opened == ["2020-04-05/training_data0.npz"]


def test_a_changed_file_and_a_removed_file_are_so_in_the_next_version_only(project):
    for seed, path in enumerate(["changed.npz", "removed.npz"]):
        project.record(path, seed)
    first = project.build()
    published = contents(first)
    rows = project.record("changed.npz", 9, count=4)
    (project.captures / "removed.npz").unlink()
    samples = project.samples()
    assert [sample["recording"] for sample in samples] == ["changed.npz"] * 4
    for sample in samples:
        reference.assert_same_bits(sample["frames"], [reference.tedd(frame) for frame in rows[sample["index"]][:5]])
    assert contents(first) == published


def test_shards_that_a_new_recording_leaves_equal_are_hard_links(recorded):
    first = recorded.build()
    recorded.record("train/new.npz", 9)
    assert linked(first, recorded.build()) == {"dev-00000.safetensors", "test-00000.safetensors"}


def test_hiding_maps_rewrites_train_alone(recorded):
    plain = recorded.build()
    one, other = (recorded.build(hide_map_prob=1, hide_map_box=[0, bottom, 0, 3]) for bottom in (2, 3))
    assert linked(plain, one) == linked(one, other) == {"dev-00000.safetensors", "test-00000.safetensors"}


def test_a_renamed_recording_gets_new_labels_and_the_same_shards(project):
    project.record("a.npz", 0)
    first = project.build()
    (project.captures / "a.npz").rename(project.captures / "b.npz")
    second = project.build()
    assert {sample["recording"] for sample in read_samples(second)} == {"b.npz"}
    assert linked(first, second) == {"train-00000.safetensors"}


def test_shards_are_copied_on_a_disk_without_hard_links(recorded, monkeypatch):
    def refuse(*_):
        raise OSError("not supported")

    expected = contents(recorded.build(store="linking") / "shards")
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert contents(recorded.build() / "shards") == expected


def test_with_no_valid_recording_nothing_is_published_and_latest_stays(project):
    project.record("a.npz", 0)
    version = project.build()
    project.record("a.npz", 0, count=2)
    with pytest.raises(PlaymillError, match=r"is valid \(1 rejected\), so nothing was published"):
        project.build()
    assert {path.name for path in version.parent.iterdir()} == {"LATEST", version.name}
    assert latest(project) == version.name


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"cut")], ids=["deleted", "cut"])
@pytest.mark.parametrize("file", ["shards/train-00000.safetensors", "labels/dev.parquet"])
def test_a_file_lost_from_the_version_is_made_again(recorded, file, damage):
    version = recorded.build()
    whole = (version / file).read_bytes()
    damage(version / file)
    assert recorded.build() == version
    assert (version / file).read_bytes() == whole


def test_deleted_sessions_are_made_again_when_they_are_needed(recorded):
    expected = contents(recorded.build(store="other", seed=1) / "shards")
    recorded.build()
    shutil.rmtree(recorded.store / "sessions")
    assert contents(recorded.build(seed=1) / "shards") == expected


def test_shards_written_before_a_run_stopped_are_taken_up_by_the_next(recorded):
    assert len(recorded.write_shards().written) == 3
    assert not (recorded.store / "datasets").exists()
    *_, shards, version = run_stages(recorded.settings())
    assert shards.written == []
    assert set(recorded.store.rglob("*.safetensors")) == set(version.glob("shards/*"))


def test_a_build_leaves_the_captures_alone_and_the_users_own_files_in_the_store(recorded):
    own = [recorded.store / folder / "notes.json" for folder in ("shards", "merged")]
    for path in own:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    before = contents(recorded.captures)
    recorded.build()
    assert contents(recorded.captures) == before
    assert [path.read_text() for path in own] == ["mine", "mine"]


def test_mending_a_version_keeps_what_the_user_put_in_it(project):
    project.record("a.npz", seed=0)
    version = project.build()
    (version / "checkpoint.pt").write_text("mine")
    (version / "shards/train-00000.safetensors").unlink()
    assert len(project.samples()) == 6
    assert (version / "checkpoint.pt").read_text() == "mine"
