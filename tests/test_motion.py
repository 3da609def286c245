import numpy as np
import pytest

from playmill import motion


def plain(a, b):
    gaps = [x - y for x, y in zip(a.ravel().tolist(), b.ravel().tolist(), strict=True)]
    return sum(gap * gap for gap in gaps) / (a.shape[0] * a.shape[1])


@pytest.mark.parametrize("shape", [(1, 1), (16, 16), (7, 37, 3), (270, 480, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16])
def test_motion_is_exactly_the_squared_difference_for_each_pixel(shape, dtype):
    a, b = np.random.default_rng(0).integers(0, 256, (2, *shape)).astype(dtype)
    assert motion(a, b) == motion(b[::-1], a[::-1]) == plain(a, b)


def test_black_against_white_does_not_wrap_around():
    black = np.zeros((270, 480, 3), np.uint8)
    assert (motion(black, black + 255), motion(black, black)) == (3 * 255**2, 0)


@pytest.mark.parametrize("shapes", [((4, 4, 3), (4, 4, 1)), ((4,), (4,)), ((5, 4, 4, 3), (5, 4, 4, 3))])
def test_anything_but_two_frames_of_one_shape_is_refused(shapes):
    with pytest.raises(ValueError, match="two frames of one shape"):
        motion(*map(np.zeros, shapes))


def test_the_column_compares_the_first_and_last_frame_as_they_were_recorded(project):
    rows = project.record("drive.npz", seed=0)
    samples = project.samples(hide_map_prob=1, hide_map_box=[0, 3, 0, 3])
    expected = {index: plain(row[0], row[4]) for index, row in enumerate(rows)}
    assert {sample["index"]: sample["motion"] for sample in samples} == expected


def test_single_steps_have_no_motion_column(project):
    project.record_arrays("play.npz", obs=np.zeros((3, 6, 8, 3), np.uint8), actions=np.arange(3))
    assert "motion" not in project.samples(stack=2)[0]
