"""Every value in a dataset is what the plain formula gives."""

import numpy as np
import pytest

from support import reference
from support.reference import assert_same_bits

DTYPES = ["float16", "float32", "float64"]
FORMULAS = {"tedd": reference.tedd, "tedd-legacy": reference.tedd_legacy}


def pixels(*shape):
    return np.random.default_rng(0).integers(1, 256, shape, np.uint8)


def record_steps(project, observations, **others):
    project.record_arrays("steps.npz", observations=observations, actions=np.arange(len(observations)), **others)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("recipe", FORMULAS)
def test_full_size_samples_equal_the_reference_with_and_without_the_map(project, recipe, dtype):
    paths = ["train/a.npz", "test/b.npz"]
    rows = {path: project.record(path, seed, count=3, shape=(270, 480, 3)) for seed, path in enumerate(paths)}
    samples = project.samples(recipe=recipe, dtype=dtype, hide_map_prob=1)
    assert len(samples) == 6
    for sample in samples:
        row, hidden = rows[sample["recording"]][sample["index"]], sample["split"] == "train"
        frames = [reference.without_map(frame) if hidden else frame for frame in row[:5]]
        assert_same_bits(sample["frames"], [FORMULAS[recipe](frame, dtype) for frame in frames])
        assert (sample["label"], sample["map_hidden"]) == (reference.label(row), hidden)


@pytest.mark.parametrize(
    ("settings", "formula"), [({}, reference.tedd), ({"recipe": "unit"}, lambda bgr: reference.unit(bgr[..., ::-1]))]
)
def test_tedd_frames_become_rgb_in_float16_by_default_and_through_unit(project, settings, formula):
    rows = project.record("a.npz", 0)
    for sample in project.samples(**settings):
        assert_same_bits(sample["frames"], [formula(frame) for frame in rows[sample["index"]][:5]])


@pytest.mark.parametrize("recipe", FORMULAS)
def test_rgb_frames_give_what_the_same_picture_gives_from_a_bgr_recorder(project, recipe):
    rgb = pixels(3, 6, 8, 3)
    record_steps(project, rgb)
    for sample in project.samples(recipe=recipe):
        assert_same_bits(sample["frames"], [FORMULAS[recipe](rgb[sample["index"], ..., ::-1])])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_other_images_are_divided_by_255(project, channels, dtype):
    images = np.arange(3 * 17 * 19 * channels).astype(np.uint8).reshape(3, 17, 19, channels)
    record_steps(project, images)
    for sample in project.samples(dtype=dtype):
        assert_same_bits(sample["frames"], [reference.unit(images[sample["index"]], dtype)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_float_images_pass_unchanged(project, dtype):
    images = np.random.default_rng(0).normal(0, 300, (3, 6, 8, 3)).astype(np.float32)
    record_steps(project, images)
    for sample in project.samples(dtype=dtype):
        assert_same_bits(sample["frames"], [images[sample["index"]].transpose(2, 0, 1).astype(dtype)])


@pytest.mark.parametrize("recorded", [np.uint8, np.float32])
def test_hide_map_box_zeroes_that_box_in_every_step_of_the_samples_marked_hidden(project, recorded):
    images = pixels(20, 6, 8, 3).astype(recorded)
    record_steps(project, images)
    samples = project.samples(hide_map_prob=0.5, hide_map_box=[2, 5, 1, 4], stack=2)
    assert {sample["map_hidden"] for sample in samples} == {True, False}
    padded = np.concatenate([np.zeros_like(images[:1]), images]).astype(float) / 255
    for sample in samples:
        expected = padded[sample["index"] : sample["index"] + 2].astype(np.float16)
        if sample["map_hidden"]:
            expected[:, 2:5, 1:4] = 0
        assert_same_bits(sample["frames"], expected.transpose(0, 3, 1, 2))


def test_a_stack_is_oldest_first_with_raw_zeros_through_the_recipe_before_an_episode(project):
    rgb = pixels(6, 6, 8, 3)
    record_steps(project, rgb, terminals=np.arange(6) == 3)
    steps = [[None, None, 0], [None, 0, 1], [0, 1, 2], [1, 2, 3], [None, None, 4], [None, 4, 5]]
    samples = project.samples(recipe="tedd", stack=3)
    assert len(samples) == 6
    for sample in samples:
        raw = [np.zeros_like(rgb[0]) if step is None else rgb[step] for step in steps[sample["index"]]]
        assert_same_bits(sample["frames"], [reference.tedd(frame[..., ::-1]) for frame in raw])


def test_vectors_stack_too_and_are_float32_whatever_the_dtype(project):
    record_steps(project, np.array([[0.1], [0.2], [0.3]]), terminals=[False, True, False])
    samples = sorted(project.samples(stack=2, dtype="float64"), key=lambda sample: sample["index"])
    expected = np.float32([[[0], [0.1]], [[0.1], [0.2]], [[0], [0.3]]])
    assert_same_bits(np.stack([sample["obs"] for sample in samples]), expected)
