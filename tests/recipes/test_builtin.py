"""Each built-in recipe equals its plain formula, bit for bit."""

import numpy as np
import pytest

from playmill.config.settings import RECIPE_NAMES
from playmill.model.schema import Schema, Stream
from playmill.normalize.cpu import CpuBackend
from playmill.normalize.picks import ArrayFrames, Picks
from playmill.recipes.builtin import RECIPES
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import resolve_recipe
from recipes.steps import built, in_pairs, pixels, record
from support import atari, reference
from support.recordings import save_rows, tedd_rows
from support.reference import IMAGE_RECIPES, assert_same_bits

DTYPES = ["float16", "float32", "float64"]


def size(recipe):
    return (210, 160) if recipe in ("pong", "breakout") else (23, 37)


def expected(recipe, stacks, dtype="float16"):
    return [[reference.recipe(recipe, frame, dtype) for frame in stack] for stack in stacks]


def test_the_settings_accept_exactly_the_recipes_that_exist():
    assert set(RECIPE_NAMES) == {*RECIPES, "pendulum"} == {*IMAGE_RECIPES, "pendulum"}


@pytest.mark.parametrize("recipe", IMAGE_RECIPES)
def test_rgb_frames_and_blank_ones_equal_the_formula_in_every_type(project, recipe):
    frames = record(project, pixels(2, *size(recipe), 3))
    for dtype in DTYPES:
        assert_same_bits(built(project, recipe=recipe, dtype=dtype, stack=2), expected(recipe, in_pairs(frames), dtype))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", IMAGE_RECIPES)
def test_upside_down_bgr_frames_are_turned_and_then_hidden_before_the_formula(project, recipe):
    rgb = pixels(3, 5, *size(recipe), 3)
    keys = [row[5] for row in tedd_rows(0, 3)]
    save_rows(project.captures / "a.npz", [[*rgb[row, :, ::-1, :, ::-1].copy(), keys[row]] for row in range(3)])
    top = size(recipe)[0] // 3
    rgb[:, :, top : top + 9, 3:20] = 0
    found = built(project, recipe=recipe, flip_vertical=True, hide_map_prob=1, hide_map_box=[top, top + 9, 3, 20])
    assert_same_bits(found, expected(recipe, rgb))


@pytest.mark.parametrize(
    ("recipe", "depth"),
    [("unity-rgb", 4), ("unity-grey", 4), ("centered", 1), ("centered", 4), ("identity", 1), ("identity", 4)],
)
def test_grey_frames_and_those_with_alpha_equal_the_formula(project, recipe, depth):
    frames = record(project, pixels(2, 23, 37, depth))
    assert_same_bits(built(project, recipe=recipe), expected(recipe, frames[:, None]))


@pytest.mark.parametrize("recipe", ["unit", "centered", "grey-centered", "identity"])
def test_float_images_equal_the_formula_in_every_type(project, recipe):
    frames = record(project, np.random.default_rng(0).random((2, 23, 37, 3), np.float32))
    for dtype in DTYPES:
        found = built(project, recipe=recipe, dtype=dtype, stack=2, flip_vertical=True)
        assert_same_bits(found, expected(recipe, in_pairs(frames[:, ::-1]), dtype))


@pytest.mark.parametrize(("recipe", "shape"), [("pendulum", (1, 3, 1, 1)), ("identity", (1, 3))])
def test_vectors_are_only_reshaped(project, recipe, shape):
    vectors = record(project, np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32))
    assert_same_bits(built(project, "obs", recipe=recipe, stack=2), in_pairs(vectors).reshape(4, 2, *shape))


@pytest.mark.parametrize("game", ["pong", "breakout"])
def test_real_atari_frames_equal_the_formula_and_show_the_play(project, game):
    screens, actions = atari.play(game, 40)
    project.record_arrays("a.npz", observations=screens, actions=actions)
    found = built(project, recipe=game)
    assert_same_bits(found, expected(game, screens[:, None]))
    assert len({frame.tobytes() for frame in found}) > 10
    assert 0 < np.count_nonzero(found[-1]) < found[-1].size / 2


@pytest.mark.parametrize("recipe", ["snake", "grey-centered", "unity-grey"])
def test_a_recipe_that_mixes_channels_is_right_for_every_colour(recipe):
    frames = np.indices((256, 256, 256), np.uint8).transpose(1, 2, 3, 0).copy()
    schema = Schema(
        inputs=(Stream(name="frames", kind="image", shape=(256, 256, 3), dtype="uint8"),), targets=(), timeline=True
    )
    program = resolve_recipe(RecipeRecord(name=recipe, dtype="float32"), schema, {})["frames"].how
    picks = Picks(
        lambda _: ArrayFrames(frames), np.zeros(256, np.int32), np.arange(256, dtype=np.int32), np.zeros(256, bool)
    )
    found = CpuBackend(program).fill(picks, np.empty((256, *program.shape), np.float32))
    for result, frame in zip(found, frames, strict=True):
        assert result.tobytes() == reference.recipe(recipe, frame, "float32").tobytes()
