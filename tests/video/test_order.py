"""The orders of an epoch, as arithmetic on many more samples than a test could decode."""

from collections import OrderedDict

import numpy as np
import pytest

from playmill.loading.order import ClipNeeds, shuffled, shuffled_by_clip, walk

FRAME_BYTES, BUFFER = 128 * 224 * 3 // 2, 1024e6
STEPS = np.random.default_rng(0).permutation(300_007)
IDS, CLIPS = STEPS * 7919, STEPS // 32


def order_of(offsets=(0,), key="0:0", weights=None, buffer=BUFFER):
    return shuffled_by_clip(IDS, CLIPS, key, weights, ClipNeeds.of([(FRAME_BYTES, offsets)]), buffer)


def decodes(steps, offsets):
    """Counts the clips that a reader decodes, if it drops the one that it used longest ago."""
    held, count = OrderedDict(), 0
    for batch in np.array_split(steps, len(steps) // 32):
        for clip in np.unique((batch[:, None] + offsets).clip(0) // 32).tolist():
            count += held.pop(clip, 1)
            held[clip] = 0
        while len(held) * 32 * FRAME_BYTES > BUFFER:
            held.popitem(last=False)
    return count


@pytest.mark.parametrize("offsets", [(0,), range(-15, 1), range(-199, 1), (-1000, 0, 8)], ids=str)
def test_each_sample_comes_once_and_each_clip_is_decoded_about_once_for_each_place_in_the_window(offsets):
    order = order_of(offsets)
    assert np.array_equal(np.sort(order), np.arange(len(IDS)))
    assert decodes(STEPS[order], np.array(offsets)) < (2.2 if -1000 in offsets else 1.3) * CLIPS.max()


@pytest.mark.parametrize("offsets", [(0,), range(-15, 1)], ids=str)
def test_a_batch_of_64_has_at_least_56_clips_and_epochs_differ(offsets):
    order = order_of(offsets)
    assert min(len(set(batch)) for batch in CLIPS[order[: len(order) // 64 * 64]].reshape(-1, 64).tolist()) >= 56
    assert abs(np.corrcoef(np.argsort(order), np.argsort(order_of(offsets, "0:1")))[0, 1]) < 0.1
    assert abs(np.corrcoef(np.argsort(order), STEPS)[0, 1]) < 0.1


def test_the_samples_of_a_clip_come_in_no_order():
    turns = np.argsort(STEPS[order_of()])
    assert 0.45 < (np.diff(turns) > 0).mean() < 0.55


@pytest.mark.parametrize("ranks", [2, 8])
def test_ranks_share_out_the_clips(ranks):
    window = range(-15, 1)
    assert decodes(STEPS[order_of(window)[1::ranks]], np.array(window)) < 1.3 * CLIPS.max() / ranks


def test_weights_draw_what_a_full_shuffle_would_and_spread_a_heavy_sample_over_the_epoch():
    weights = np.where(STEPS % 5 == 0, 0, 1.0)
    weights[STEPS == 12_346] = 5000
    order = order_of(weights=weights)
    assert np.array_equal(np.sort(order), np.sort(shuffled(IDS, "0:0", weights)))
    assert np.histogram(np.flatnonzero(STEPS[order] == 12_346), 5, (0, len(IDS)))[0].all()
    assert decodes(STEPS[order], np.array([0])) < 1.3 * CLIPS.max()


def test_a_split_that_fits_in_the_buffer_is_fully_shuffled():
    assert np.array_equal(order_of(buffer=1e12), shuffled(IDS, "0:0"))


@pytest.mark.parametrize(("stride", "lanes"), [(1, 7), (16, 32), (3, 5000)])
def test_a_walk_follows_the_play_and_says_wherever_it_does_not(stride, lanes):
    places = STEPS[(STEPS < 3000) & (STEPS % 401 != 0)]
    order, is_first, _ = walk(places, places // 250, stride, lanes, "0:0")
    assert np.array_equal(np.sort(order), np.arange(len(places)))
    now, before = places[order[lanes:]], places[order[:-lanes]]
    follows = (now - before == stride) & (now // 250 == before // 250)
    assert is_first[:lanes].all()
    assert np.array_equal(is_first[lanes:], ~follows)
    assert is_first.sum() <= lanes + 12 * stride + 7
