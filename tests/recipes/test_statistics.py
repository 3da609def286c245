"""`mean="train"` and `std="train"`, against the standard library's exact arithmetic."""

import json
import shutil
import statistics
from fractions import Fraction

import numpy as np
import pytest

from playmill.model.errors import SettingsError
from recipes.steps import built, pixels, record
from support.reference import assert_same_bits

TRAIN = {"mean": "train", "std": "train"}


def recorded(project, keys=None, **settings):
    manifest = project.build(recipe=TRAIN | (keys or {}), **settings) / "manifest.json"
    return json.loads(manifest.read_text())["recipe"]["statistics"]


def assert_measures(found, values, divisor=1):
    """Whole numbers are summed exactly, so only the square root may round differently."""
    columns = [[Fraction(x) / divisor for x in column] for column in values.reshape(-1, values.shape[-1]).T.tolist()]
    exact = values.dtype.kind == "u"
    assert found["mean"] == pytest.approx(
        [float(statistics.mean(x)) for x in columns], rel=0 if exact else 1e-12, abs=0
    )
    assert found["std"] == pytest.approx([statistics.pstdev(x) for x in columns], rel=3e-16 if exact else 1e-12, abs=0)


@pytest.mark.parametrize(
    ("tensor", "observations", "divisor"),
    [
        ("frames", pixels(12, 6, 8, 3), 255),
        ("frames", pixels(12, 6, 8, 1), 255),
        ("frames", np.float32(pixels(12, 6, 8, 3)) / 7, 1),
        ("obs", np.float32(pixels(12, 4)) / 7 + 1e6, 1),
    ],
    ids=["colour", "grey", "float", "vectors far from zero"],
)
def test_statistics_are_of_train_alone_and_are_applied_to_every_split(
    project, monkeypatch, tensor, observations, divisor
):
    monkeypatch.setattr("playmill.normalize.picks._BLOCK_BYTES", 50)
    monkeypatch.setattr("playmill.normalize.cpu._CHUNK_BYTES", 600)
    dev = record(project, observations[:3], "dev/a.npz")
    # Repeated observations are stored once, and count each time.
    first = record(project, observations[[3, 4, 4, 4, 5, 6]], "train/a.npz")
    second = record(project, observations[6:], "train/b.npz")
    found = recorded(project)[tensor]
    assert_measures(found, np.concatenate([first, second]), divisor)

    expected = (np.float64(np.concatenate([dev, first, second])) / divisor - found["mean"]) / found["std"]
    results = built(project, tensor, recipe=TRAIN, dtype="float32")[:, 0]
    assert_same_bits(np.moveaxis(results, 1, -1), np.float32(expected))

    record(project, observations[:3] // 2, "dev/a.npz")
    assert recorded(project, stack=3)[tensor] == found
    record(project, observations[7:], "train/b.npz")
    assert recorded(project)[tensor] != found


@pytest.mark.parametrize(("stored", "whole"), [("uint8", np.uint64), ("float32", np.float64)])
def test_statistics_follow_the_flip_mask_crop_stride_grey_and_scale_but_not_hidden_maps(project, stored, whole):
    x = record(project, pixels(4, 9, 10, 3).astype(stored))[:, ::-1].astype(whole)
    keys = {"mask": [0, 2, 0, 5], "crop": [1, 8, 0, 9], "stride": 2, "channels": "grey", "scale": "1/10"}
    found = recorded(project, keys, flip_vertical=True, hide_map_prob=1, hide_map_box=[3, 9, 0, 10])
    x[:, :2, :5] = 0
    assert_measures(found["frames"], x[:, 1:8:2, :9:2].sum(axis=3, keepdims=True), 30)


def test_a_tedd_frame_counts_in_rgb_once_for_each_sample_that_shows_it(project):
    bgr = np.array([row[:5] for row in project.record("a.npz", 0)])
    assert_measures(recorded(project)["frames"], bgr[..., ::-1], 255)


@pytest.mark.parametrize("constant", [pixels(5, 6, 8, 3), np.float32(pixels(5, 6, 8, 3)), np.float32(pixels(5, 3))])
def test_a_constant_channel_becomes_zero(project, constant):
    constant[..., 1] = 77.7
    record(project, constant)
    found = built(project, "frames" if constant.ndim > 2 else "obs", recipe=TRAIN, dtype="float64")
    assert (found[:, 0, 1] == 0).all()
    assert found[:, 0, 0].std() == pytest.approx(1)


def test_one_of_the_two_can_be_given(project):
    record(project, np.float32([[1], [5]]))
    assert built(project, "obs", recipe={"mean": "train", "std": 4}).ravel().tolist() == [-0.5, 0.5]
    assert built(project, "obs", recipe={"mean": 1, "std": "train"}).ravel().tolist() == [0, 2]


def test_a_scale_that_overflows_only_before_it_is_standardised_is_accepted(project):
    record(project, pixels(4, 6, 8, 3))
    assert np.float64(built(project, recipe=TRAIN | {"scale": 1000})).std() == pytest.approx(1, abs=1e-3)


def test_vectors_beside_images_take_train_statistics_but_not_the_images_numbers(project, public_data):
    shutil.copy(public_data / "ml-agents/testhybridvis.demo", project.captures)
    frames, vectors = built(project, recipe="identity", dtype="float64")[:, 0, 0], built(project, "obs")
    found = recorded(project, {"stride": 9, "scale": 2})
    assert_measures(found["frames"], np.uint64(frames[:, ::9, ::9] * 2))
    assert_measures(found["obs"], vectors)
    centred = built(project, "obs", recipe={"mean": "train", "std": 5})
    assert_same_bits(centred, np.float32(np.float64(vectors) - found["obs"]["mean"]))
    assert_same_bits(built(project, "obs", recipe={"mean": 1, "std": 5}), vectors)


def test_statistics_of_an_empty_train_split_are_refused(project):
    record(project, pixels(2, 6, 8, 3), "dev/a.npz")
    with pytest.raises(SettingsError, match="need a train split"):
        project.build(recipe=TRAIN)
