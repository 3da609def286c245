"""A recording pushed through a Preprocessor gives the bits in its shards."""

import shutil

import numpy as np
import pytest

from live import unity_readings
from playmill import PlaymillError, Preprocessor
from support import reference
from support.project import read_samples
from support.reference import assert_same_bits


def by_index(version):
    return {sample["index"]: sample for sample in read_samples(version)}


@pytest.mark.parametrize(("recipe", "storage"), [("tedd", "normalized"), ("tedd-legacy", "raw")])
def test_a_tedd_recording_is_replayed_one_frame_at_a_time(project, recipe, storage):
    rows = project.record("drive.npz", seed=0)
    version = project.build(recipe=recipe, storage=storage)
    live, samples = Preprocessor.from_dataset(project.store), by_index(version)
    for frame in rows[0][:4]:
        live.push(frame)
    for index, row in enumerate(rows):
        found = live.push(row[4])
        assert_same_bits(found, samples[index]["frames"])
        assert_same_bits(found, [reference.recipe(recipe, frame[..., ::-1]) for frame in row[:5]])


def test_car_racing_is_replayed_with_its_stack_and_the_blanks_before_it(project, public_data):
    path = shutil.copy(public_data / "carracing/rollout_0.npz", project.captures)
    version = project.build(stack=4, recipe="grey-centered", action_timing="previous")
    live, samples = Preprocessor.from_dataset(version), by_index(version)
    with np.load(path) as recording:
        frames = recording["observations"]
    padded = [reference.recipe("grey-centered", frame) for frame in (*np.zeros_like(frames[:3]), *frames)]
    for index in range(300):
        found = live.push(frames[index])
        assert_same_bits(found, samples[index]["frames"])
        assert_same_bits(found, padded[index : index + 4])


@pytest.mark.parametrize(
    ("name", "count", "inputs"), [("RevLeft", 417, ["obs"]), ("testhybridvis", 24, ["frames", "obs"])]
)
def test_a_unity_demo_is_replayed_from_named_sensors_with_train_statistics(project, public_data, name, count, inputs):
    demo = public_data / f"ml-agents/{name}.demo"
    shutil.copy(demo, project.captures)
    version = project.build(stack=3, recipe={"mean": "train", "std": "train"})
    live, samples = Preprocessor.from_dataset(version), by_index(version)
    replayed = {}
    for index, (readings, done) in enumerate(unity_readings.steps(demo)):
        found = live.push(dict(reversed(readings.items())))  # The names decide the offsets, and not the order.
        replayed[index] = found if len(inputs) > 1 else {"obs": found}
        if done:
            live.reset()
    assert len(samples) == count
    for index, sample in samples.items():
        assert list(replayed[index]) == inputs
        for each in inputs:
            assert_same_bits(replayed[index][each], sample[each])


def test_only_the_train_split_decides_the_statistics(project):
    train, dev = np.float32(np.random.default_rng(0).normal([[[1]], [[9]]], 2, (2, 20, 3)))
    project.record_arrays("train/a.npz", obs=train, actions=np.arange(20) % 2)
    project.record_arrays("dev/b.npz", obs=dev, actions=np.arange(20) % 2)
    version = project.build(recipe={"mean": "train", "std": "train"})
    live = Preprocessor.from_dataset(version)
    found = np.concatenate([live.push(step) for step in dev])
    np.testing.assert_allclose(found, (dev - train.mean(axis=0)) / train.std(axis=0), rtol=1e-5)
    stored = {sample["index"]: sample["obs"][0] for sample in read_samples(version) if sample["split"] == "dev"}
    assert_same_bits(found, [stored[index] for index in range(20)])


def test_a_python_recipe_comes_from_the_caller_and_never_from_the_manifest(project):
    rows = project.record("drive.npz", seed=0)
    (project.folder / "mine.py").write_text("def red(frame):\n    return frame[..., 0] / 7\n")
    version = project.build(recipe="mine.py:red")
    with pytest.raises(PlaymillError, match="pass it as recipe="):
        Preprocessor.from_dataset(version)
    live = Preprocessor.from_dataset(version, recipe=lambda frame: frame[..., 0] / 7)
    *_, found = map(live.push, rows[0][:5])
    assert_same_bits(found, by_index(version)[0]["frames"])
    assert_same_bits(found, np.float16(np.stack(rows[0][:5])[..., 2] / 7))


def test_a_function_is_refused_where_the_version_had_none(project):
    project.record("drive.npz", seed=0)
    with pytest.raises(PlaymillError, match="leave out recipe="):
        Preprocessor.from_dataset(project.build(), recipe=np.abs)


def test_an_alphacats_sample_keeps_its_names_and_has_no_stack_axis(project, public_data):
    path = shutil.copy(public_data / "alphacats/batch_00000000.npz", project.captures)
    version = project.build()
    with np.load(path) as batch:
        flat = {name: batch[name].reshape(40, -1)[7] for name in batch if name.startswith("X_")}
    found, sample = Preprocessor.from_dataset(version).push(flat), by_index(version)[7]
    assert found.keys() == flat.keys()
    for name, values in found.items():
        assert_same_bits(values, sample[name])
