import json
import pickle
import shutil

import numpy as np
import pytest

import playmill
from loading.made import numbered_steps
from support.project import Project


def record_steps(project):
    """Step i shows [i, -i] and has the label i."""
    steps = np.arange(10)
    project.record_arrays("a.npz", observations=np.stack([steps, -steps], 1), actions=steps)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Ten samples, three to a shard."""
    project = Project(tmp_path_factory.mktemp("built"))
    record_steps(project)
    project.build(shard_mb=0.00005)
    return playmill.open_dataset(str(project.store))


@pytest.fixture
def version(project):
    record_steps(project)
    return project.build()


def test_a_dataset_has_a_length_and_a_label_row_for_each_sample(data):
    assert (len(data), data.labels["shard"].nunique()) == (10, 4)
    assert sorted(data.labels["index"]) == list(range(10))
    assert [sample["label"] for sample in data] == data.labels["index"].tolist()
    assert "train: 10 samples" in repr(data)


@pytest.mark.parametrize(
    "index",
    [
        *(0, 3, 9, -1, -10, np.int64(4), np.uint8(5)),
        *(slice(None), slice(2, 8), slice(None, None, -3), slice(8, 99), slice(5, 5)),
        *([7, 0, 7, -2], [], range(1, 5), np.array([9, 1], np.uint64), np.arange(10) % 3 == 0),
    ],
    ids=repr,
)
def test_indexing_picks_what_it_would_from_a_numpy_array(data, index):
    steps = data.labels["index"].to_numpy()
    whole = {
        "obs": np.stack([steps, -steps], 1)[:, None].astype(np.float32),
        "label": steps,
        "sample_id": data.labels["sample_id"].to_numpy(),
    }
    found = data[index]
    assert found.keys() == whole.keys()
    for name, values in whole.items():
        np.testing.assert_array_equal(found[name], values[index], strict=True)


def test_a_condition_on_the_labels_is_an_index(data):
    assert sorted(data[data.labels["label"] > 6]["label"]) == [7, 8, 9]


@pytest.mark.parametrize("index", [10, -11, [0, 10]])
def test_a_position_out_of_range_is_an_index_error(data, index):
    with pytest.raises(IndexError, match="has 10 samples"):
        data[index]


@pytest.mark.parametrize("index", ["obs", 1.0, None, True, [[0]], [True, False], (0, 1)], ids=repr)
def test_any_other_index_is_a_type_error_that_shows_the_right_call(data, index):
    with pytest.raises(TypeError, match=r"as in data\[0\]"):
        data[index]


def test_a_sample_is_the_callers_to_change(data):
    data[0]["obs"][:] = 99
    assert data[0]["obs"][0, 0] == data.labels["index"][0]


def test_a_pickled_dataset_is_small_and_keeps_its_version_and_split(project, monkeypatch):
    project.record("test/a.npz", 0)
    project.build()
    monkeypatch.chdir(project.folder)
    data = playmill.open_dataset("store", split="test")
    frames = data[:]["frames"]
    pickled = pickle.dumps(data)
    assert len(pickled) < frames[0].nbytes

    project.build(dtype="float32")
    monkeypatch.chdir(project.captures)
    np.testing.assert_array_equal(pickle.loads(pickled)[:]["frames"], frames, strict=True)
    assert playmill.open_dataset(project.store, "test")[0]["frames"].dtype == np.float32


@pytest.mark.parametrize(("split", "message"), [("dev", "dev split .* is empty"), ("val", "from train, dev, test")])
def test_an_empty_or_unknown_split_is_refused(data, split, message):
    with pytest.raises(playmill.PlaymillError, match=message):
        playmill.open_dataset(data.path, split)


@pytest.mark.parametrize("folder", ["captures", "absent"])
def test_a_folder_without_a_dataset_is_refused(project, folder):
    with pytest.raises(playmill.PlaymillError, match="holds no dataset"):
        playmill.open_dataset(project.folder / folder)


def test_a_store_whose_current_version_was_deleted_holds_no_dataset(project, version):
    shutil.rmtree(version)
    with pytest.raises(playmill.PlaymillError, match="holds no dataset"):
        playmill.open_dataset(project.store)


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps({"format": 6}), "format 6, which is newer: upgrade"), ('{"format": 1}', "damaged"), ("{", "damaged")],
)
def test_a_manifest_that_is_newer_or_damaged_is_refused(version, text, message):
    (version / "manifest.json").write_text(text)
    with pytest.raises(playmill.PlaymillError, match=message):
        playmill.open_dataset(version)


@pytest.mark.parametrize("kept_bytes", [None, 0, 20, -4])
@pytest.mark.parametrize(
    ("file", "read"),
    [
        ("shards/train-00000.safetensors", lambda data: data[0]),
        ("labels/train.parquet", lambda data: data[0]),
        ("labels/train.parquet", lambda data: data.labels),
    ],
)
def test_a_file_that_is_missing_or_cut_short_is_named(data, tmp_path, file, read, kept_bytes):
    path = shutil.copytree(data.path, tmp_path / "copy") / file
    content = path.read_bytes()
    path.unlink()
    if kept_bytes is not None:
        path.write_bytes(content[:kept_bytes])
    with pytest.raises(playmill.PlaymillError, match=f"{path.name} is missing or cut short"):
        read(playmill.open_dataset(tmp_path / "copy"))


def test_episodes_are_those_of_the_split_or_the_subset_with_their_returns(project):
    for number, path in enumerate(["train/maze/a.npz", "train/maze/b.npz", "train/race/c.npz", "dev/maze/d.npz"]):
        project.record_arrays(path, **numbered_steps([number] * 3), rewards=np.full(3, number))
    data = playmill.open_dataset(project.build())
    assert data.episodes[["task", "return"]].values.tolist() == [["maze", 0], ["maze", 3], ["race", 6]]
    best = data.subset(data.labels.episode_id.isin(data.episodes.query("`return` > 2").episode_id))
    assert best.episodes.recording.tolist() == ["train/maze/b.npz", "train/race/c.npz"]
    assert sorted(best[:]["label"]) == [1, 1, 1, 2, 2, 2]


def test_a_file_that_was_cut_short_and_replaced_opens_anew_while_another_dataset_has_it_mapped(project):
    project.record_arrays("a.npz", observations=np.arange(40_000.0).reshape(-1, 8), actions=np.arange(5000) % 2)
    earlier = playmill.open_dataset(version := project.build())
    expected, (shard,) = earlier[:]["obs"], version.glob("shards/*")
    content = shard.read_bytes()
    shard.write_bytes(b"")
    shard.unlink()
    shard.write_bytes(content)
    assert np.array_equal(playmill.open_dataset(version)[:]["obs"], expected)
