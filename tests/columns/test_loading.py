"""Columns in windows, without the frames, and in exports."""

import io
import json
import pickle
import tarfile

import h5py
import numpy as np
import pandas as pd
import pytest

import playmill
from playmill.model.errors import PlaymillError
from support.columns import ALL_IN_TRAIN, labels_of, record, write_functions
from support.editing import table, write_edits
from support.tools import require_package
from upkeep.tools import flip_a_byte

COLUMNS = {"columns": {name: f"own.py:{name}" for name in ("vector", "caption", "odd")}}


@pytest.mark.parametrize("seed", range(6))
def test_windows_of_columns_equal_numpy_indexing(project, seed):
    random = np.random.default_rng(seed)
    write_functions(project)
    lengths = {f"{number}.npz": random.integers(2, 9, 3) for number in range(3)}
    for number, (path, own) in enumerate(lengths.items()):
        record(project, path, 100 * number, own, time=np.arange(own.sum()) / 8)
    write_edits(project, table(recording="0.npz", rows=[cut := int(random.integers(1, 5)), cut + 1]))
    version = project.build(seed=seed, shard_mb=1e-4, **COLUMNS)
    labels, pad = labels_of(version), ["repeat", "zeros"][seed % 2]
    numbers = (100 * labels.recording.str[0].astype(int) + labels["index"]).to_numpy()
    wanted = {
        "vector": numbers[:, None] * [1, 2, 3],
        "caption": np.array([f"row {each}" for each in numbers], object),
        "odd": numbers % 2 == 1,
        "time": labels["index"].to_numpy() / 8,
        "sample_id": labels.sample_id.to_numpy(),
    }
    windows = {name: random.integers(-6, 7, random.integers(1, 5)) for name in wanted}
    runs = np.cumsum((np.diff(numbers, prepend=0) != 1) | (labels.episode.diff() != 0).to_numpy())
    data = playmill.open_dataset(version, windows=windows, pad=pad)
    places, batch = pd.Index(labels.sample_id).get_indexer(data.labels.sample_id), data[:]
    firsts, stops = (np.searchsorted(runs, runs[places], side)[:, None] for side in ("left", "right"))
    for name, offsets in windows.items():
        reached = np.clip(places[:, None] + offsets, firsts, stops - 1)
        values, is_pad = wanted[name][reached], reached != places[:, None] + offsets
        if pad == "zeros":
            values[is_pad] = "" if name == "caption" else 0
        assert np.array_equal(batch[name], values), name
        assert np.array_equal(batch[f"{name}_is_pad"], is_pad)


@pytest.mark.parametrize("storage", ["normalized", "video"])
def test_only_leaves_the_frames_out_and_never_reads_them(project, storage):
    frames = np.uint8(np.arange(40) * 5).repeat(96 * 96 * 3).reshape(40, 96, 96, 3)
    project.record_arrays("a.npz", frames=frames, actions=np.arange(40) % 3)
    write_functions(project, "def light(batch):\n    return batch['frames'].mean(axis=(1, 2))")
    version = project.build(columns={"light": "own.py:light"}, storage=storage, **ALL_IN_TRAIN)
    flip_a_byte(next(version.glob("frames/*" if storage == "video" else "shards/*")))
    data = playmill.open_dataset(version, only=["light", "label", "task"], windows={"label": [0, 1]})
    (batch,) = pickle.loads(pickle.dumps(data.subset(data.labels["index"] < 39))).batches(64)
    assert batch.keys() == {"sample_id", "light", "label", "label_is_pad", "task"}
    rows = data.labels.set_index("sample_id")["index"][batch["sample_id"]].to_numpy()
    assert np.abs(batch["light"] - 5 * rows[:, None]).max() <= 2
    assert np.array_equal(batch["label"], (rows[:, None] + [0, 1]) % 3)


def test_a_column_that_the_version_lacks_is_refused(project):
    record(project, "a.npz", 100)
    version = project.build(**ALL_IN_TRAIN)
    with pytest.raises(ValueError, match="only names 'vector'"):
        playmill.open_dataset(version, only="vector")
    with pytest.raises(PlaymillError, match="no column time"):
        playmill.open_dataset(version, windows={"time": [0]})


def test_every_export_has_the_columns(project, cli):
    write_functions(project)
    numbers = record(project, "a.npz", 100, lengths=[9])
    project.build(**COLUMNS, **ALL_IN_TRAIN)
    captions, vectors = [f"row {each}" for each in numbers], numbers[:, None] * [1, 2, 3]
    for layout in ("lerobot", "minari", "webdataset"):
        assert cli("export", layout, layout).exit_code == 0

    steps = pd.read_parquet(project.folder / "lerobot/data")
    assert (steps.caption.tolist(), np.stack(steps.vector).tolist()) == (captions, vectors.tolist())
    features = json.loads((project.folder / "lerobot/meta/info.json").read_text())["features"]
    assert (features["caption"]["dtype"], features["vector"]["shape"]) == ("string", [3])
    with h5py.File(project.folder / "minari/data/main_data.hdf5") as file:
        infos = file["episode_0/infos"]
        assert (infos["caption"].asstr()[:9].tolist(), infos["vector"][:9].tolist()) == (captions, vectors.tolist())
    with tarfile.open(project.folder / "webdataset/train-000000.tar") as archive:
        for key in (name.removesuffix(".json") for name in archive.getnames() if name.endswith(".json")):
            row = json.load(archive.extractfile(f"{key}.json"))
            assert row["caption"] == captions[row["index"]]
            assert np.array_equal(
                np.load(io.BytesIO(archive.extractfile(f"{key}.vector.npy").read())), vectors[row["index"]]
            )


def test_a_mirror_is_refused_beside_a_column_that_was_made_from_the_frames(project):
    project.record_arrays(
        "a.npz", frames=np.random.default_rng(0).integers(0, 256, (9, 8, 8, 3), "u1"), actions=np.arange(9) % 2
    )
    write_functions(project, "def left(batch):\n    return batch['frames'][:, 0, 0]")
    version, flip = project.build(columns={"left": "own.py:left"}, storage="raw"), playmill.Augment(flip=1, swap=[])
    with pytest.raises(PlaymillError, match="cannot mirror left"):
        playmill.open_dataset(version).batches(4, augment=flip)
    assert len(next(playmill.open_dataset(version, only=["frames"]).batches(4, augment=flip))["frames"]) == 4


def test_pytorch_collates_a_window_of_text_by_sample(project):
    require_package("torch")
    from torch.utils.data import DataLoader

    from playmill.torch import MapDataset

    write_functions(project)
    record(project, "a.npz", 100)
    data = playmill.open_dataset(project.build(**COLUMNS, **ALL_IN_TRAIN), windows={"caption": [0, 1]})
    assert next(iter(DataLoader(MapDataset(data), 4)))["caption"] == data[:4]["caption"].tolist()
