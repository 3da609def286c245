"""Near copies are found by their signatures, and different play is not."""

import io

import numpy as np
import pytest
from PIL import Image

from playmill.steps.near_alignment import overlaps
from playmill.steps.signatures import (
    EXACT_STATE,
    PICTURES,
    STATES,
    Signatures,
    picture_signatures,
    state_signatures,
    state_slack,
)


def walk(seed, count=120):
    return np.random.default_rng(seed).normal(0, 0.2, (count, 6)).cumsum(axis=0).astype(np.float32)


def between(*episodes):
    """The overlap of each pair of these states that has one."""
    signed = Signatures.of(STATES, [state_signatures(each) for each in episodes], list(map(state_slack, episodes)))
    return {(one, other): found for one, other, found in overlaps(signed, signed, np.less)}


@pytest.mark.parametrize("seed", range(10))
def test_the_pieces_of_a_cut_copy_are_the_rows_that_it_kept(seed):
    start, stop, restart, end = np.cumsum(np.random.default_rng(seed).integers(15, 30, 4)).tolist()
    copy = walk(seed)[[*range(start, stop), *range(restart, end)]].round(3)
    ((pair, found),) = between(walk(seed), walk(seed + 100), copy).items()
    kept = stop - start
    assert (pair, found.is_copy, found.is_whole) == ((0, 2), True, (False, True))
    assert found.pieces.tolist() == [[start, stop, 0, kept], [restart, end, kept, kept + end - restart]]


@pytest.mark.parametrize("step", [0.5, 1.5, 2, 3])
@pytest.mark.parametrize("is_interpolated", [False, True])
def test_a_copy_at_another_rate_holds_all_of_its_original(step, is_interpolated):
    original, times = walk(0), np.arange(0, 119, step)
    copy = np.column_stack(
        [np.interp(times if is_interpolated else times // 1, range(120), each) for each in original.T]
    )
    found = between(original, copy)[0, 1]
    assert (found.is_copy, found.is_whole) == (True, (True, True))


@pytest.mark.parametrize(("alike", "is_long"), [(range(300), False), (range(50, 200), False), (range(50, 300), True)])
def test_play_that_forks_is_no_copy_and_only_a_long_stretch_after_the_opening_counts(alike, is_long):
    one, other = walk(0, 320), walk(1, 400)
    other[np.add(alike, 20 * (alike.start > 0))] = one[alike]
    found = between(one, other)[0, 1]
    assert (found.is_copy, found.has_long_stretch, found.pieces[0, :2].tolist()) == (
        False,
        is_long,
        [alike.start, alike.stop],
    )


def test_states_that_differ_by_more_than_their_rounding_are_different_play():
    assert between(walk(0), walk(0) + np.float32(0.001)) == {}


def test_a_loop_of_a_few_states_is_no_evidence():
    loop = np.tile(walk(0, 8), (3, 1))
    assert between(loop, loop.round(3)) == {}


def test_slack_follows_the_digits_that_a_state_has():
    slacks = [state_slack(each) for each in (walk(0), walk(0).round(), walk(0).round(2), walk(0).round(4))]
    assert slacks == pytest.approx([EXACT_STATE, EXACT_STATE, 1e-2, 1e-4])


def test_a_pictures_signature_follows_its_content_and_not_its_size_coding_or_colour_order():
    rng = np.random.default_rng(0)
    picture, other = (Image.fromarray(each).resize((301, 203)) for each in rng.integers(0, 256, (2, 9, 9, 3), np.uint8))
    picture.save(jpeg := io.BytesIO(), "jpeg", quality=60)
    variants = [other, picture.resize((84, 84)), Image.open(jpeg), np.asarray(picture)[..., ::-1], picture]
    *signatures, own = (picture_signatures(np.asarray(each)[None]).astype(float) for each in variants)
    far, *near = (np.linalg.norm(each - own) for each in signatures)
    assert max(near) < far / 50
    assert own.shape == (1, PICTURES.seen)


def test_a_pictures_signature_does_not_depend_on_the_frames_beside_it():
    frames = np.random.default_rng(0).integers(0, 256, (40, 50, 60, 3), np.uint8)
    assert np.array_equal(picture_signatures(frames), np.vstack([picture_signatures(each[None]) for each in frames]))


def test_a_cut_copy_is_whole_though_all_that_it_kept_before_the_cut_is_a_still_screen():
    original = 10 * np.random.default_rng(0).normal(size=(120, PICTURES.width)).astype(np.float16)
    original[:50] = original[0]
    signed = Signatures.of(PICTURES, [original, np.delete(original, range(30, 70), axis=0)], [0, 0])
    ((_, _, found),) = overlaps(signed, signed, np.less)
    assert (found.is_copy, found.is_whole[1], found.pieces.tolist()) == (True, True, [[70, 120, 30, 80]])


@pytest.mark.parametrize("steps_for_fewest_bits", [1, 1 << 21])
def test_noisy_copies_at_half_the_rate_are_found_with_the_keys_of_a_large_dataset(monkeypatch, steps_for_fewest_bits):
    monkeypatch.setattr("playmill.steps.near_keys._STEPS_FOR_FEWEST_BITS", steps_for_fewest_bits)
    rng = np.random.default_rng(0)
    originals = 15 * np.sin(rng.normal(0, 0.2, (8, 200, PICTURES.width)).cumsum(axis=1))
    copies = originals[:, ::2] + rng.normal(0, 0.2, (8, 100, PICTURES.width)) + 2
    signed = Signatures.of(PICTURES, [each.astype(np.float16) for each in (*originals, *copies)], [0] * 16)
    found = {(one, other) for one, other, overlap in overlaps(signed, signed, np.less) if overlap.is_copy}
    assert found == {(number, number + 8) for number in range(8)}
