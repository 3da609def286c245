"""Frames from other sources, episodes, and who owns the memory."""

import shutil

import numpy as np
import pytest

from playmill import Preprocessor
from support import reference
from support.reference import assert_same_bits

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), np.uint8)
BLANK = np.zeros_like(FRAMES[0])


@pytest.fixture
def build(project):
    project.record_arrays("play.npz", obs=FRAMES, actions=np.arange(3))
    return lambda **settings: project.build(recipe="centered", stack=2, **settings)


def stacked(*frames):
    return np.stack([reference.recipe("centered", frame) for frame in frames])


@pytest.mark.parametrize("built_flipped", [False, True])
@pytest.mark.parametrize("flip", [None, False, True])
def test_frames_lie_as_the_recorders_did_unless_the_caller_says(build, built_flipped, flip):
    live = Preprocessor.from_dataset(build(flip_vertical=built_flipped), flip_vertical=flip)
    upside_down = built_flipped if flip is None else flip
    assert_same_bits(live.push(FRAMES[0][::-1] if upside_down else FRAMES[0]), stacked(BLANK, FRAMES[0]))


def test_bgr_frames_can_feed_an_rgb_dataset(build):
    live = Preprocessor.from_dataset(build(), channel_order="bgr")
    assert_same_bits(live.push(FRAMES[0][..., ::-1]), stacked(BLANK, FRAMES[0]))


@pytest.mark.parametrize("recipe", ["tedd", "tedd-legacy"])
def test_rgb_frames_can_feed_a_bgr_dataset(project, recipe):
    project.record("drive.npz", seed=0)
    live = Preprocessor.from_dataset(project.build(recipe=recipe), channel_order="rgb")
    assert_same_bits(live.push(FRAMES[0])[-1], reference.recipe(recipe, FRAMES[0]))


def test_an_unknown_channel_order_is_refused(build):
    with pytest.raises(ValueError, match="not 'BGRA'"):
        Preprocessor.from_dataset(build(), channel_order="BGRA")


def test_the_minimap_is_never_hidden_in_play(project):
    project.record("drive.npz", seed=0)
    live = Preprocessor.from_dataset(project.build(hide_map_prob=1, hide_map_box=[0, 3, 0, 3]))
    assert_same_bits(live.push(FRAMES[0])[-1], reference.tedd(FRAMES[0]))


def test_reset_forgets_the_earlier_steps(build):
    live = Preprocessor.from_dataset(build())
    live.push(FRAMES[0])
    assert_same_bits(live.push(FRAMES[1]), stacked(*FRAMES[:2]))
    live.reset()
    assert_same_bits(live.push(FRAMES[2]), stacked(BLANK, FRAMES[2]))


def test_the_manifest_alone_is_enough(build, tmp_path):
    shutil.copy(build() / "manifest.json", tmp_path)
    assert_same_bits(Preprocessor.from_dataset(tmp_path).push(FRAMES[0]), stacked(BLANK, FRAMES[0]))


def test_out_fills_one_row_of_a_batch_and_is_not_kept(build):
    live, batch = Preprocessor.from_dataset(build()), np.full((3, 2, 3, 6, 8), 9, np.float16)
    row = batch[1]
    assert live.push(FRAMES[0], out=row) is row
    assert_same_bits(row, stacked(BLANK, FRAMES[0]))
    assert (batch[[0, 2]] == 9).all()
    batch[:] = 9
    assert_same_bits(live.push(FRAMES[1]), stacked(*FRAMES[:2]))


@pytest.mark.parametrize("out", [np.empty((1, 2, 3, 6, 8), np.float16), np.empty((2, 3, 6, 8), np.float32), []])
def test_a_wrong_out_is_told_the_right_shape_and_type(build, out):
    with pytest.raises(ValueError, match=r"shape \(2, 3, 6, 8\) and type float16"):
        Preprocessor.from_dataset(build()).push(FRAMES[0], out=out)


def test_the_caller_may_reuse_its_observation_and_keep_or_change_each_result(project):
    project.record_arrays("play.npz", obs=np.float32([[0], [1]]), actions=np.arange(2))
    live, reused = Preprocessor.from_dataset(project.build(stack=2)), np.float32([1])
    live.push(reused)[:] = -1
    reused[:] = 2
    kept = live.push(reused)
    assert live.push([3]).tolist() == [[2], [3]]
    assert (kept.tolist(), reused.tolist()) == ([[1], [2]], [2])
    live.reset()
    assert live.push([4]).tolist() == [[0], [4]]


def test_a_recipe_that_changes_its_input_leaves_the_callers_frame_alone(project):
    project.record_arrays("play.npz", obs=FRAMES, actions=np.arange(3))
    (project.folder / "mine.py").write_text("def half(frame):\n    return frame // 2\n")
    live = Preprocessor.from_dataset(project.build(recipe="mine.py:half"), recipe=lambda x: np.right_shift(x, 1, out=x))
    frame = FRAMES[0].copy()
    assert_same_bits(live.push(frame), np.float16(FRAMES[:1] // 2))
    assert_same_bits(frame, FRAMES[0])
