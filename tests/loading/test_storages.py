"""Raw and lossless compact storage give the bits of normalized storage."""

import json
import runpy
import shutil

import numpy as np
import pytest
import xxhash
from safetensors.numpy import load_file

import playmill
from formats import demos
from loading.made import BOX, assert_same_batch, joined
from support import reference

OWN = {"crop": [1, 6, 1, 8], "stride": 2, "mask": [0, 2, 4, 8], "channels": "grey", "mean": "train", "std": "train"}


def record_images(project, dtype="uint8"):
    for seed in range(2):
        random = np.random.default_rng(seed)
        images = random.integers(0, 256, (9, 6, 8, 3)) if dtype == "uint8" else random.random((9, 6, 8, 3))
        project.record_arrays(f"{seed}.npz", observations=images.astype(dtype), actions=np.arange(9) % 3)


def record_images_and_vectors(project):
    random = np.random.default_rng(0)
    seen = [
        (demos.camera(random.integers(0, 256, (6, 8, 3), np.uint8)), demos.sensor(random.random(4))) for _ in range(9)
    ]
    records = [demos.record(*sensors, continuous=random.random(2), reward=random.random()) for sensors in seen]
    (project.captures / "a.demo").write_bytes(demos.demo(demos.brain(continuous=2), records))


CASES = {
    "tedd": (lambda project: [project.record(f"{seed}.npz", seed) for seed in range(2)], {}),
    "legacy": (lambda project: project.record("a.npz", 0), {"recipe": "tedd-legacy", "dtype": "float64"}),
    "stacked": (record_images, {"stack": 3, "recipe": "centered", "dtype": "float32"}),
    "mixed and flipped": (record_images, {"recipe": "unity-grey", "flip_vertical": True}),
    "identity": (record_images, {"recipe": "identity"}),
    "train statistics": (record_images, {"recipe": OWN, "stack": 2}),
    "floats": (lambda project: record_images(project, "float32"), {"recipe": OWN, "stack": 2, "flip_vertical": True}),
    "beside vectors": (record_images_and_vectors, {"recipe": OWN, "stack": 2}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_storage_gives_the_same_bits_whether_mapped_or_read(project, monkeypatch, case):
    record, settings = CASES[case]
    record(project)
    settings = settings | {"hide_map_prob": 0.4, "hide_map_box": BOX, "shard_mb": 0.004}
    normalized, *others = (project.build(storage=storage, **settings) for storage in ("normalized", "raw", "compact"))
    shards = [load_file(file) for file in sorted(normalized.glob("shards/train-*"))]
    assert ("obs" in shards[0]) == (case == "beside vectors")
    epochs = []
    for most_mapped in (128, 1):
        monkeypatch.setattr("playmill.storage.frames._MOST_MAPS", most_mapped)
        for data in map(playmill.open_dataset, (normalized, *others)):
            assert 0 < data.labels.map_hidden.mean() < 1
            assert_same_batch(data[:], joined(shards) | {"sample_id": data.labels.sample_id.to_numpy()})
            epochs.append(joined(data.batches(5, hide_map_prob=0.5)))
    for epoch in epochs[1:]:
        assert_same_batch(epoch, epochs[0])


@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_maps_are_hidden_afresh_each_epoch_and_in_all_frames_of_a_sample(drives, storage):
    both, rows = drives

    def hidden(chance, epoch):
        batch, found = joined(both[storage].batches(16, epoch=epoch, hide_map_prob=chance)), set()
        for sample_id, frames in zip(batch["sample_id"], batch["frames"], strict=True):
            recorded = np.stack(rows[sample_id][:5])
            if not np.array_equal(frames[0], reference.tedd(recorded[0])):
                found.add(sample_id)
                recorded[:, 3:6, 0:3] = 0
            reference.assert_same_bits(frames, [reference.tedd(frame) for frame in recorded])
        return frozenset(found)

    epochs = [hidden(0.25, epoch) for epoch in range(10)]
    assert len(set(epochs)) == 10
    assert sum(map(len, epochs)) == pytest.approx(100, abs=25)
    assert (hidden(0.25, 0), hidden(1, 0), hidden(0, 0)) == (epochs[0], set(rows), set())


def test_the_motion_column_compares_the_first_and_last_recorded_frame(drives):
    both, rows = drives
    labels = both["raw"].labels
    wanted = [((rows[each][0].astype(float) - rows[each][4]) ** 2).sum() / (6 * 8) for each in labels.sample_id]
    assert labels.motion.tolist() == pytest.approx(wanted)


def test_a_python_recipe_comes_from_the_caller(project):
    record_images(project)
    file = project.folder / "mine.py"
    file.write_text("def red(frame):\n    return frame[::2, :, 0] / 7\n")
    settings = {"recipe": "mine.py:red", "stack": 2, "hide_map_prob": 0.5, "hide_map_box": BOX}
    normalized, raw = playmill.open_dataset(project.build(**settings)), project.build(storage="raw", **settings)
    data = playmill.open_dataset(raw, recipe=runpy.run_path(file)["red"])
    assert_same_batch(joined(data.batches(5)), joined(normalized.batches(5)))
    assert not joined(data.batches(5, hide_map_prob=1))["frames"][..., 2:, :3].any()
    with pytest.raises(playmill.PlaymillError, match="pass it as recipe="):
        playmill.open_dataset(raw)
    with pytest.raises(playmill.PlaymillError, match=r"gives shape \(8, 3\), but this version has \(3, 8\)"):
        playmill.open_dataset(raw, recipe=lambda frame: frame[0])
    with pytest.raises(playmill.PlaymillError, match="storage=raw"):
        normalized.batches(5, hide_map_prob=0.5)


def test_raw_frames_are_hard_links_to_each_distinct_frame_with_right_checksums(drives):
    version = drives[0]["raw"].path
    listed = json.loads((version / "manifest.json").read_bytes())["frame_files"]
    assert len(listed) == 2
    for entry in listed:
        file = version / entry["file"]
        assert any(file.samefile(other) for other in version.parents[1].glob("sessions/*/*"))
        assert entry["bytes"] == file.stat().st_size == 24 * 6 * 8 * 3
        assert entry["xxh3_128"] == xxhash.xxh3_128_hexdigest(file.read_bytes())
    stored = load_file(version / "shards/train-00000.safetensors")
    assert stored.keys() == {"frame_file", "frame_numbers", "map_hidden", "label"}


def test_a_raw_version_opens_when_copied_and_its_store_is_gone(project):
    project.record("a.npz", 0)
    wanted = joined(playmill.open_dataset(project.build()).batches(4))
    copy = shutil.copytree(project.build(storage="raw"), project.folder / "copy")
    shutil.rmtree(project.store)
    assert_same_batch(joined(playmill.open_dataset(copy).batches(4)), wanted)


@pytest.mark.parametrize("kept_bytes", [None, 0, 5, 6 * 8 * 3])
def test_a_file_of_frames_that_is_missing_or_cut_short_is_named(drives, tmp_path, kept_bytes):
    file = min(shutil.copytree(drives[0]["raw"].path, tmp_path / "copy").glob("frames/*"))
    file.unlink() if kept_bytes is None else file.write_bytes(bytes(kept_bytes))
    with pytest.raises(playmill.PlaymillError, match=f"{file.name} is missing or cut short"):
        list(playmill.open_dataset(tmp_path / "copy").batches(8))
