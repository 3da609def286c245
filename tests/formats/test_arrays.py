import numpy as np
import pytest

from formats.handmade import steps
from support import reference

VECTORS = np.arange(14, dtype=np.float64).reshape(7, 2)
STEPS = {"observations": VECTORS, "actions": np.arange(7) + 10, "rewards": np.arange(7) / 4}


def column(samples, name):
    return np.array([sample[name] for sample in samples]).tolist()


def at(*places):
    return np.isin(np.arange(7), places)


@pytest.mark.parametrize(
    ("ends", "episodes"),
    [
        ({}, [0, 0, 0, 0, 0, 0, 0]),
        ({"terminals": at(2, 6)}, [0, 0, 0, 1, 1, 1, 1]),
        ({"timeouts": at(0, 1)}, [0, 1, 2, 2, 2, 2, 2]),
        ({"terminals": at(1, 4), "timeouts": at(3, 4)}, [0, 0, 1, 1, 2, 3, 3]),
        ({"terminals": at(2).astype(np.float32)[:, None]}, [0, 0, 0, 1, 1, 1, 1]),
    ],
)
def test_an_episode_ends_after_a_terminal_or_a_timeout(project, ordered, ends, episodes):
    project.record_arrays("a.npz", **STEPS, **ends)
    assert column(ordered(), "episode") == episodes


@pytest.mark.parametrize(
    ("settings", "observed", "acted"),
    [
        ({}, range(7), range(7)),
        ({"action_timing": "same"}, range(7), range(7)),
        ({"action_timing": "previous"}, [0, 1, 3, 4, 5], [1, 2, 4, 5, 6]),
    ],
)
def test_action_timing_pairs_rows_within_an_episode(project, ordered, settings, observed, acted):
    project.record_arrays("a.npz", **STEPS, terminals=at(2))
    samples = ordered(**settings)
    assert project.verdicts(**settings)["a.npz"].samples == len(observed)
    assert column(samples, "index") == list(observed)
    assert column(samples, "obs") == [[[2 * row, 2 * row + 1]] for row in observed]
    assert column(samples, "label") == [row + 10 for row in acted]
    assert column(samples, "reward") == [row / 4 for row in acted]


def test_episodes_of_one_step_have_no_sample_when_actions_come_late(project, rejection):
    project.record_arrays("a.npz", **STEPS, terminals=np.ones(7, bool))
    rejection("no_samples", "7 rows", action_timing="previous")


def test_spare_actions_are_left_unread(project, ordered):
    project.record_arrays("a.npz", observations=VECTORS, actions=[0.0, 1, 2, 3, 4, 5, 6, 7, np.nan])
    assert column(ordered(), "action") == [[0], [1], [2], [3], [4], [5], [6]]
    assert column(ordered(action_timing="previous"), "action") == [[1], [2], [3], [4], [5], [6]]


def test_spare_actions_give_a_warning_until_action_timing_is_set(project):
    project.record_arrays("spare.npz", observations=VECTORS, actions=np.ones(9))
    project.record_arrays("exact.npz", observations=VECTORS, actions=np.ones(7))
    (warning,) = project.verdicts()["spare.npz"].warnings
    assert warning.code == "spare_actions"
    assert all(each in warning.text for each in ("9 actions", "7 observations", "action_timing=previous"))
    assert project.verdicts()["exact.npz"].warnings == ()
    assert project.verdicts(action_timing="same")["spare.npz"].warnings == ()


@pytest.mark.parametrize(
    ("shape", "to_channels_first"),
    [
        ((6, 8), lambda images: images[:, None]),
        *((shape, lambda images: images.transpose(0, 3, 1, 2)) for shape in [(6, 8, 1), (6, 8, 3), (3, 8, 4)]),
        ((16, 16, 12), lambda images: images.transpose(0, 3, 1, 2)),
        *((shape, lambda images: images) for shape in [(1, 6, 8), (3, 8, 6), (12, 16, 16)]),
    ],
)
def test_images_come_out_channels_first_whichever_way_they_went_in(project, ordered, shape, to_channels_first):
    arrays = steps(shape=shape)
    project.record_arrays("a.npz", **arrays)
    expected = (to_channels_first(arrays["observations"]) / 255).astype(np.float16)
    reference.assert_same_bits(np.array([sample["frames"][0] for sample in ordered()]), expected)


@pytest.mark.parametrize("dtype", [np.float16, ">f4", np.float64, bool])
def test_float_and_boolean_images_keep_their_values(project, ordered, dtype):
    images = (np.random.default_rng(0).integers(0, 4, (7, 3, 6, 8)) / 4).astype(dtype)
    project.record_arrays("a.npz", observations=images, actions=np.arange(7))
    reference.assert_same_bits(np.array([sample["frames"][0] for sample in ordered()]), images.astype(np.float16))


@pytest.mark.parametrize(
    ("actions", "name", "dtype", "expected"),
    [
        (np.array([2, 0], np.uint8), "label", np.int64, [2, 0]),
        ([[2], [0]], "label", np.int64, [2, 0]),
        ([True, False], "label", np.int64, [1, 0]),
        ([2.0, 0.0], "action", np.float32, [[2], [0]]),
        ([[0.5, -1], [0, 1]], "action", np.float32, [[0.5, -1], [0, 1]]),
        ([[2, 1], [0, 3]], "branches", np.int64, [[2, 1], [0, 3]]),
    ],
)
def test_one_integer_is_a_label_and_floats_are_continuous(project, ordered, actions, name, dtype, expected):
    project.record_arrays("a.npz", observations=VECTORS[:2], actions=actions)
    samples = ordered()
    assert samples[0].keys() & {"label", "action", "branches", "reward"} == {name}
    reference.assert_same_bits(np.array([sample[name] for sample in samples]), np.array(expected, dtype))


def test_one_class_is_enough_unless_min_classes_says_otherwise(project, rejection):
    project.record_arrays("a.npz", observations=VECTORS, actions=np.full(7, 4))
    assert project.verdicts()["a.npz"].samples == 7
    rejection("too_few_classes", "7 samples", "1 of the 2", "(4)", min_classes=2)


@pytest.mark.parametrize(
    ("member", "shape", "value", "called"),
    [
        ("observations", (3,), np.nan, "a NaN"),
        ("observations", (3,), 1e300, "an infinity"),  # As float32, it is one.
        ("observations", (3, 128, 128), np.nan, "a NaN"),  # Step 5 is not in the first block.
        ("actions", (2,), -np.inf, "an infinity"),
        ("rewards", (), np.nan, "a NaN"),
    ],
)
def test_a_value_that_is_not_finite_is_named_with_its_step(project, rejection, member, shape, value, called):
    values = np.zeros((7, *shape))
    values.reshape(7, -1)[5:, -1] = value
    project.record_arrays("a.npz", **STEPS | {member: values})
    rejection("not_finite", member, called, "step 5")


@pytest.mark.parametrize(
    ("member", "values", "fault"),
    [
        ("actions", np.ones(6), ("unequal_lengths", "rewards (7,) float64", "actions (6,) float64")),
        ("rewards", np.ones(8), ("unequal_lengths", "rewards (8,) float64", "observations (7, 2) float64")),
        ("terminals", np.ones(6, bool), ("unequal_lengths", "terminals (6,) bool", "observations (7, 2) float64")),
        ("actions", np.int64([0, 1, 0, -1, 0, 0, 0]), ("negative_label", "actions", "-1", "step 3")),
        ("actions", np.ones((7, 0)), ("no_rows", "actions (7, 0) float64")),
        ("observations", np.ones((0, 2)), ("no_rows", "observations (0, 2) float64")),
        ("observations", np.float64(1), ("not_numbers", "observations () float64")),
        ("observations", np.array([None, {}, 1, 1, 1, 1, 1]), ("not_numbers", "observations (7,) object")),
        ("observations", np.ones((7, 2, 4, 6, 8, 3)), ("too_many_axes", "(2, 4, 6, 8, 3)")),
        ("observations", np.full((7, 6, 8), 256), ("not_pixels", "observations")),
        ("reset", at(3), ("ambiguous", 'arrays.episode_starts = "reset"')),
        ("obs", VECTORS, ("ambiguous", 'arrays.observations = "observations"')),
    ],
)
def test_a_member_that_does_not_fit_is_named(project, rejection, member, values, fault):
    project.record_arrays("a.npz", **STEPS | {member: values})
    rejection(*fault)


@pytest.mark.parametrize(("saved", "channels"), [((8, 8, 19), 19), ((19, 8, 8), 19), ((5, 5, 8), 8), ((6, 9, 12), 6)])
def test_a_board_may_have_more_planes_than_squares_a_side(project, saved, channels):
    project.record_arrays("a.npz", observations=np.zeros((3, *saved), np.float32), actions=np.arange(3))
    assert project.samples()[0]["frames"].shape[1] == channels
