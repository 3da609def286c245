"""What a version folder holds, read without playmill."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xxhash
from safetensors.numpy import load_file

from support import reference
from support.project import read_samples

WHERE = ["sample_id", "split", "shard", "row", "day", "recording", "episode", "index"]
OF_EPISODE = ["episode_id", "task", "score"]
NAMES = ["none", "A", "D", "W", "S", "AW", "AS", "DW", "DS"]


def manifest_of(version):
    return json.loads((version / "manifest.json").read_bytes())


def shard_bytes(version):
    return {path.name: path.read_bytes() for path in (version / "shards").iterdir()}


def test_fresh_stores_get_the_same_version_and_bytes_wherever_they_are_and_with_any_workers(recorded):
    settings = {"shard_mb": 0.003, "hide_map_prob": 0.5, "hide_map_box": [0, 3, 0, 3]}
    first = recorded.build(workers=1, **settings)
    shutil.copytree(recorded.captures, recorded.folder / "copied")
    second = recorded.build(workers=5, captures="copied", store="other", **settings)
    assert len(shard_bytes(first)) == 12
    assert (first.name, shard_bytes(first)) == (second.name, shard_bytes(second))


def test_a_copied_version_opens_alone_and_with_only_safetensors_and_pandas(recorded):
    version = shutil.copytree(recorded.build(shard_mb=0.008), recorded.folder / "elsewhere")
    shutil.rmtree(recorded.store)
    labels = pd.concat(pd.read_parquet(version / f"labels/{split}.parquet") for split in ("train", "dev", "test"))
    assert len(labels) == 24
    for entry, sample in zip(labels.to_dict("records"), read_samples(version), strict=True):
        row = reference.load_rows(recorded.captures / entry["recording"])[entry["index"]]
        shard = load_file(version / entry["shard"])
        for frames in (shard["frames"][entry["row"]], sample["frames"]):
            reference.assert_same_bits(frames, [reference.tedd(frame) for frame in row[:5]])
        assert shard["label"][entry["row"]] == entry["label"] == reference.label(row)
        assert (entry["label_name"], entry["day"]) == (NAMES[entry["label"]], entry["recording"][:10])


@pytest.mark.parametrize(("shard_mb", "rows"), [(0.008, [5, 5, 2]), (0.0001, [1] * 12), (256, [12])])
def test_shards_hold_what_fits_in_shard_mb_and_labels_follow_their_order(recorded, shard_mb, rows):
    version = recorded.build(shard_mb=shard_mb)
    files = {f"shards/train-{number:05}.safetensors": count for number, count in enumerate(rows)}
    assert [len(load_file(version / file)["label"]) for file in files] == rows
    labels = pd.read_parquet(version / "labels/train.parquet")
    assert labels[["shard", "row"]].to_numpy().tolist() == [[file, row] for file in files for row in range(files[file])]


def test_the_manifest_gives_the_size_and_checksum_of_every_other_file(recorded):
    version = recorded.build(shard_mb=0.008)
    listed = [
        file
        for split in manifest_of(version)["splits"].values()
        for file in (split["labels"], split["timeline"], *split["shards"])
    ]
    on_disk = {path.relative_to(version).as_posix(): path.read_bytes() for path in version.glob("*/*")}
    assert {file["file"]: (file["bytes"], file["xxh3_128"]) for file in listed} == {
        name: (len(content), xxhash.xxh3_128_hexdigest(content)) for name, content in on_disk.items()
    }


def test_the_manifest_says_how_the_version_was_made_but_not_where(recorded):
    version = recorded.build(seed=7, dtype="float32", workers=1)
    manifest = manifest_of(version)
    assert (manifest["format"], manifest["version"]) == (5, version.name)
    assert manifest["settings"].items() >= {"seed": 7, "dtype": "float32", "recipe": "tedd"}.items()
    assert not manifest["settings"].keys() & {"workers", "device", "watch", "nightly", "captures", "store"}
    assert manifest["recipe"].items() >= {"name": "tedd", "dtype": "float32", "hide_map_box": None}.items()
    assert manifest["schema"]["inputs"] == [
        {"name": "frames", "shape": [6, 8, 3], "dtype": "uint8", "kind": "image", "names": [], "to_255": False}
    ]
    assert {source["path"]: source["content"] for source in manifest["sources"]} == {
        path.relative_to(recorded.captures).as_posix(): xxhash.xxh3_128_hexdigest(path.read_bytes())
        for path in recorded.captures.glob("*/*")
    }
    assert manifest["splits"]["train"]["classes"] == dict.fromkeys(NAMES[:6], 2)


def test_a_tedd_label_table_has_the_same_columns_whether_or_not_it_is_empty(project):
    project.record("a.npz", 0)
    version = project.build()
    train, dev = (pd.read_parquet(version / f"labels/{split}.parquet") for split in ("train", "dev"))
    assert list(train) == [*WHERE, "label", "label_name", "map_hidden", "motion", "weight", *OF_EPISODE]
    assert list(train.select_dtypes("int64")) == ["sample_id", "row", "episode", "index", "label", "episode_id"]
    assert (len(dev), dict(dev.dtypes)) == (0, dict(train.dtypes))


@pytest.mark.parametrize(
    ("target", "actions"),
    [
        ("label", np.int64([4, 0, 2])),
        ("action", np.float32([[0.5], [-1], [0.25]])),
        ("action", np.float32([[0.5, 1], [-1, 2], [0.25, 3]])),
        ("branches", np.int64([[0, 1], [2, 0], [1, 1]])),
    ],
)
def test_each_kind_of_target_is_in_the_shard_and_the_label_table_under_its_name(project, target, actions):
    observations, rewards = np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([0.5, 1.5, 2.5])
    project.record_arrays("a.npz", observations=observations, actions=actions, rewards=rewards)
    version = project.build()
    labels = pd.read_parquet(version / "labels/train.parquet")
    shard = load_file(version / "shards/train-00000.safetensors")
    assert (list(labels), set(shard)) == (
        [
            *WHERE,
            target,
            "reward",
            "terminated",
            "truncated",
            "next_sample_id",
            *["weight"] * (target == "label"),
            *OF_EPISODE,
        ],
        {"obs", target, "reward"},
    )
    reference.assert_same_bits(shard["obs"], observations[labels["index"], None])
    for name, values in {target: actions, "reward": rewards}.items():
        for found in (shard[name], np.stack(labels[name].to_numpy())):
            reference.assert_same_bits(found, values[labels["index"]])
