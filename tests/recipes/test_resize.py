"""Resizing and `dtype=uint8`, through whole builds."""

import numpy as np
import pytest

import playmill
from playmill.model.errors import SettingsError
from playmill.normalize.cpu import CpuBackend
from playmill.normalize.picks import ArrayFrames, Picks
from playmill.normalize.program import Program
from recipes.steps import built, pixels, record
from support import atari, reference
from support.project import codes, run_stages, selection_of
from support.reference import assert_same_bits


def planes(frames):
    return np.transpose(frames, (0, 3, 1, 2))


def exact_means(frames, size):
    return planes([reference.area_sums(frame, size) / np.prod(frame.shape[:2]) for frame in frames])


@pytest.mark.parametrize("seed", range(40))
def test_any_size_is_the_exact_mean_by_area_rounded(seed):
    random = np.random.default_rng(seed)
    height, width, *size = random.integers(1, (20, 170)[seed % 2], 4).tolist()
    frames, table = pixels(1, height, width, 3, seed=seed), np.arange(256, dtype=np.uint8)[None].repeat(3, 0)
    program = Program(frames.shape[1:], range(height), range(width), (0, 1, 2), table, resize=tuple(size))
    picks = Picks(lambda _: ArrayFrames(frames), np.int32([0]), np.int32([0]), np.zeros(1, bool))
    found = CpuBackend(program).fill(picks, np.empty((1, *program.shape), np.uint8))
    assert abs(found - exact_means(frames, size)).max() <= 0.5
    assert_same_bits(found, planes([reference.resized(frames[0], size)]))


@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_it_follows_the_mask_the_crop_and_the_stride_and_comes_before_the_statistics(project, storage):
    frames = record(project, pixels(4, 30, 44, 3))[:, ::-1].copy()
    frames[:, 5:12, 7:21] = 0
    small = planes([reference.resized(frame[3:28, 2:40:2], (9, 7)) for frame in frames]) / 255
    recipe = {"mask": [5, 12, 7, 21], "crop": [3, 28, 2, 40], "stride": [1, 2], "resize": [9, 7]}
    recipe |= {"mean": "train", "std": "train"}
    found = built(project, recipe=recipe, flip_vertical=True, dtype="float64", storage=storage)[:, 0]
    mean, std = (measure(small, axis=(0, 2, 3), keepdims=True) for measure in (np.mean, np.std))
    np.testing.assert_allclose(found, (small - mean) / std, atol=1e-12)


@pytest.mark.parametrize("size", [(5, 4), (30, 17)])
def test_float_images_get_the_mean_unrounded(project, size):
    frames = record(project, np.random.default_rng(0).random((2, 13, 11, 3), np.float32))
    found = built(project, recipe={"resize": size}, dtype="float64")[:, 0]
    np.testing.assert_allclose(found, exact_means(frames, size), atol=1e-12)


def test_depth_follows_the_picture_and_keeps_to_depths_that_were_measured(project):
    depth = np.random.default_rng(0).integers(0, 1 << 16, (2, 15, 252), np.uint16)
    project.record_arrays("a.npz", screen=pixels(2, 15, 252, 3), depth=depth, actions=np.arange(2))
    settings = {"arrays": {"observations": ["screen", "depth"]}, "dtype": "uint8"}
    found = built(project, "frames.depth", recipe={"resize": [5, 504]}, **settings)
    assert_same_bits(found[:, 0, 0], np.float32(depth[:, 1::3].repeat(2, axis=2)))
    assert built(project, "frames.depth", recipe="atari", **settings).shape == (2, 1, 1, 84, 84)


def test_atari_is_within_a_level_of_the_luma_of_real_frames(project):
    screens, actions = atari.play("breakout", 10)
    project.record_arrays("a.npz", observations=screens, actions=actions)
    luma = np.tensordot(exact_means(screens, (84, 84)), [0.299, 0.587, 0.114], (1, 0))
    assert abs(built(project, recipe="atari", dtype="float64")[:, 0, 0] * 255 - luma).max() <= 0.5 + 1e-9
    assert abs(built(project, recipe="atari", dtype="uint8")[:, 0, 0] - luma).max() <= 1


def test_luma_in_a_table_is_ataris_and_has_exact_statistics(project):
    frames = record(project, pixels(2, 90, 100, 3))
    recipe = {"resize": [84, 84], "channels": "luma"}
    assert_same_bits(built(project, recipe=recipe), built(project, recipe="atari"))
    luma = np.array([reference.resized(frame, (84, 84)) @ [0.299, 0.587, 0.114] for frame in frames])
    found = built(project, recipe=recipe | {"mean": "train", "std": "train"}, dtype="float64")
    np.testing.assert_allclose(found[:, 0, 0], (luma - luma.mean()) / luma.std(), atol=1e-10)


@pytest.mark.parametrize(
    ("settings", "hints"),
    [
        (
            {"recipe": {"resize": [3, 4], "scale": 1}, "recipes": {"frames.depth": {"scale": 2}}},
            ["images_out_of_line"],
        ),
        ({"recipe": {"resize": [3, 4]}}, ["floats_not_scaled"]),
        ({"recipe": {"mean": 0.5}, "dtype": "uint8"}, ["values_not_mapped"]),
        ({"recipes": {"frames": {"resize": [3, 4], "scale": 1}}}, []),
    ],
)
def test_a_recipe_that_does_less_than_it_seems_to_is_told(project, settings, hints):
    seen = {"screen": np.float32(pixels(2, 6, 8, 3)), "depth": np.full((2, 6, 8), 900, np.uint16)}
    project.record_arrays("a.npz", **seen, actions=np.arange(2))
    chosen = project.settings(arrays={"observations": list(seen)}, split={"dev": 0, "test": 0}, **settings)
    built = run_stages(chosen)
    sample = playmill.open_dataset(built.version)[0]
    assert codes(selection_of(built).warnings) == hints
    assert (sample["frames"].shape[2:] == sample["frames.depth"].shape[2:]) == ("images_out_of_line" not in hints)


def test_atari_takes_frames_that_are_grey_already(project):
    frames = record(project, pixels(2, 210, 160, 1))
    found = built(project, recipe="atari", dtype="uint8")[:, 0]
    assert_same_bits(found, planes([reference.resized(frame, (84, 84)) for frame in frames]))


@pytest.mark.parametrize("storage", ["normalized", "raw"])
@pytest.mark.parametrize(
    ("recipe", "formula"),
    [
        ("tedd", planes),
        ("tedd-legacy", lambda x: planes(x[..., ::-1])),
        ("pong", lambda x: x[:, None, 35:195:2, ::2, 0]),
        ("unity-grey", lambda x: np.uint8(np.rint(x.mean(axis=3, keepdims=True)))),
        ("grey-centered", lambda x: np.uint8(np.rint(x.mean(axis=3)))[:, None]),
        ({"crop": [1, 9, 2, 7], "channels": "gr", "mean": 0.5}, lambda x: planes(x[:, 1:9, 2:7, [1, 0]])),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_uint8_has_the_recipes_geometry_and_channels_and_no_value_map(project, storage, recipe, formula):
    frames = record(project, pixels(2, 210, 160, 3))
    assert_same_bits(built(project, recipe=recipe, dtype="uint8", storage=storage)[:, 0], formula(frames))


def test_uint8_takes_floats_only_if_they_are_pixels(project):
    frames = pixels(2, 6, 8, 3)
    record(project, np.float32(frames))
    found = built(project, recipe={"resize": [3, 4]}, dtype="uint8")[:, 0]
    assert_same_bits(found, planes([reference.resized(frame, (3, 4)) for frame in frames]))
    record(project, np.float32(frames / 255))
    with pytest.raises(SettingsError, match="dtype=uint8 needs pixels from 0 to 255"):
        project.build(dtype="uint8")


def test_uint8_wraps_no_value_of_a_function(project):
    record(project, pixels(2, 6, 8, 3))
    (project.folder / "mine.py").write_text("def doubled(x):\n    return x * 2.0\n")
    with pytest.raises(SettingsError, match="whole numbers from 0 to 255"):
        project.build(dtype="uint8", recipe="mine.py:doubled")


def test_a_map_is_hidden_before_resizing_or_not_at_all(project):
    frames = record(project, pixels(1, 12, 16, 3))
    frames[:, 5:, :7] = 0
    settings = {"recipe": {"resize": [5, 5]}, "dtype": "uint8", "hide_map_box": [5, 12, 0, 7]}
    (batch,) = playmill.open_dataset(project.build(storage="raw", **settings)).batches(1, hide_map_prob=1)
    assert_same_bits(batch["frames"][0], planes([reference.resized(frames[0], (5, 5))]))
    with pytest.raises(playmill.PlaymillError, match="after resizing: build with storage=raw"):
        playmill.open_dataset(project.build(**settings)).batches(1, hide_map_prob=1)
