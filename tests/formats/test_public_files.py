"""Files that other people's programs wrote."""

import numpy as np
import pytest

from support import reference


def test_car_racing_rollouts_equal_a_plain_numpy_reading(copy, ordered):
    paths = copy("carracing/*.npz")
    samples = ordered(action_timing="previous", stack=4)
    assert len(samples) == 900
    for path in paths:
        with np.load(path) as rollout:
            frames, actions = rollout["observations"], rollout["actions"]
        padded = np.array([reference.unit(frame) for frame in [*np.zeros_like(frames[:3]), *frames]])
        own = [sample for sample in samples if sample["recording"] == path.name]
        assert [sample["index"] for sample in own] == list(range(300))
        for step, sample in enumerate(own):
            reference.assert_same_bits(sample["frames"], padded[step : step + 4])
            reference.assert_same_bits(sample["action"], actions[step + 1].astype(np.float32))


def test_a_car_racing_rollout_warns_of_its_timing(project, copy):
    copy("carracing/rollout_0.npz")
    verdict = project.verdicts()["rollout_0.npz"]
    assert verdict.samples == 301
    assert [each.code for each in verdict.warnings] == ["spare_actions"]
    assert "1001 actions" in verdict.warnings[0].text


def test_tedd_files_from_numpy_1_18_give_nine_samples_and_two_rejections(project, copy, ordered):
    good, _, _ = copy("tedd-2020/*.npz")
    valid, no_key, empty = project.verdicts().values()
    assert (valid.status, no_key.status, empty.status) == ("valid", "rejected", "rejected")
    assert valid.session.kept == {"frames": 13}
    assert (no_key.code, "6 samples" in no_key.reason, empty.code) == ("too_few_classes", True, "no_rows")
    samples = ordered()
    assert [sample["label"] for sample in samples] == list(range(9))
    for sample, row in zip(samples, reference.load_rows(good), strict=True):
        reference.assert_same_bits(sample["frames"], [reference.tedd(frame) for frame in row[:5]])


@pytest.mark.filterwarnings("ignore:.*created on Python 2")
@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("numpy/python3.npy", ("lone_array", "arr_0 (2,) float64")),
        ("numpy/win64python2.npy", ("lone_array", "arr_0 (2,) float64")),
        ("numpy/py2-np0-objarr.npy", ("unsafe_pickle", "range")),
        ("numpy/py2-objarr.npy", ("unsafe_pickle", "range")),
        ("numpy/py2-objarr.npz", ("unsafe_pickle", "range")),
        ("numpy/py3-objarr.npy", ("unsafe_pickle", "range")),
        ("numpy/py3-objarr.npz", ("unsafe_pickle", "range")),
        ("imitation/lfs_pointer.npz", ("lfs_pointer", "git lfs pull")),
    ],
)
def test_files_that_are_not_recordings_say_what_they_are(copy, rejection, path, fault):
    copy(path)
    rejection(*fault)
