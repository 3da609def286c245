"""Each change against its plain formula. The draws are not given out, so the tests find them in the results."""

from itertools import product

import numpy as np
import pytest

import playmill
from loading.made import assert_same_batch, joined
from playmill import Augment
from support import reference
from support.project import Project
from support.reference import assert_same_bits

EVERYTHING = Augment(2, 0.3, 0.3, 0.5, flip=0.5, negate=["turn"], swap=[("left", "right")])
COUNT = 200


@pytest.fixture(scope="module")
def cockpit(tmp_path_factory):
    """Two cameras and a depth map, with a stick and three buttons."""
    project, random = Project(tmp_path_factory.mktemp("cockpit")), np.random.default_rng(0)
    left, right = random.integers(60, 160, (2, COUNT, 12, 16, 3), np.uint8)
    actions = np.hstack([random.normal(3, 2, (COUNT, 1)), random.integers(0, 2, (COUNT, 3))])
    depth = random.integers(300, 9000, (COUNT, 12, 16), np.uint16)
    project.record_arrays("a.npz", left=left, right=right, depth=depth, actions=actions)
    arrays = {"observations": ["left", "right", "depth"], "action_names": ["turn", "left", "right", "fire"]}
    version = project.build(
        arrays=arrays, storage="raw", dtype="uint8", recipe={"resize": [6, 10]}, action_scale="range"
    )
    return playmill.open_dataset(version, windows={"frames": [-1, 0], "action": [0, 1]})


def before_and_after(data, augment):
    return joined(data.batches(64)), joined(data.batches(64, augment=augment))


def test_one_shift_serves_every_frame_of_a_sample_and_each_is_as_likely(cockpit):
    plain, found = before_and_after(cockpit, Augment(shift=1))
    images, shifts = ("frames", "frames.right", "frames.depth"), []
    for place in range(COUNT):
        pairs = [pair for name in images for pair in zip(plain[name][place], found[name][place], strict=True)]
        (shift,) = (
            each
            for each in product([-1, 0, 1], repeat=2)
            if all(
                (reference.shifted(old.transpose(1, 2, 0), *each) == new.transpose(1, 2, 0)).all() for old, new in pairs
            )
        )
        shifts.append(shift)
    assert np.unique(shifts, axis=0, return_counts=True)[1] == pytest.approx([COUNT / 9] * 9, abs=13)
    assert_same_bits(found["action"], plain["action"])


def luma(frames):
    return np.tensordot(frames, [0.299, 0.587, 0.114], (-3, 0))[..., None, :, :]


@pytest.mark.parametrize(
    ("name", "centre"), [("brightness", lambda _: 0), ("contrast", lambda _: 128), ("saturation", luma)]
)
def test_a_colour_change_is_one_factor_about_its_centre_and_leaves_depth_alone(cockpit, name, centre):
    plain, found = before_and_after(cockpit, Augment(**{name: 0.4}))
    old, new = (np.concatenate([each["frames"], each["frames.right"]], 1).astype(float) for each in (plain, found))
    old, new = (old - centre(old)).reshape(COUNT, -1), (new - centre(old)).reshape(COUNT, -1)
    factors = (old * new).sum(axis=1) / (old * old).sum(axis=1)
    assert abs(new - factors[:, None] * old).max() <= 1
    assert np.quantile(factors, [0, 0.5, 1]) == pytest.approx([0.6, 1, 1.4], abs=0.06)
    assert_same_bits(found["frames.depth"], plain["frames.depth"])


def test_saturation_knows_red_from_blue_in_bgr_recordings(project):
    rgb = np.random.default_rng(0).integers(0, 256, (9, 4, 5, 3), np.uint8)
    found = []
    for order, frames in {"rgb": rgb, "bgr": rgb[..., ::-1]}.items():
        project.record_arrays("a.npz", observations=frames, actions=np.arange(9))
        plain, changed = before_and_after(
            playmill.open_dataset(project.build(storage="raw", dtype="uint8", channel_order=order)),
            Augment(saturation=1),
        )
        paler = np.ptp(changed["frames"], axis=2).sum((1, 2, 3)) < np.ptp(plain["frames"], axis=2).sum((1, 2, 3))
        found.append(abs(luma(changed["frames"][paler]) - luma(plain["frames"][paler])).max())
    assert max(found) < 1.5


def test_a_mirror_swaps_the_cameras_and_the_buttons_and_negates_the_stick_in_its_own_units(cockpit):
    plain, found = before_and_after(cockpit, Augment(flip=0.3, negate=["turn"], swap=[("left", "right")]))
    mirrored = (found["frames.depth"] != plain["frames.depth"]).any(axis=(1, 2, 3, 4))
    assert mirrored.mean() == pytest.approx(0.3, abs=0.1)
    assert_same_batch(*({name: values[~mirrored] for name, values in each.items()} for each in (found, plain)))
    plain, found = ({name: values[mirrored] for name, values in each.items()} for each in (plain, found))
    assert_same_bits(found["frames.depth"], plain["frames.depth"][..., ::-1])
    assert_same_bits(found["frames"][:, 1:], plain["frames.right"][..., ::-1])
    assert_same_bits(found["frames.right"], plain["frames"][:, 1:, ..., ::-1])
    assert_same_bits(found["action"][..., 1:], plain["action"][..., [2, 1, 3]])
    own_units = playmill.Preprocessor.from_dataset(cockpit.path).action
    np.testing.assert_allclose(own_units(found["action"])[..., 0], -own_units(plain["action"])[..., 0], atol=1e-5)


def test_padding_stays_blank(cockpit):
    data = playmill.open_dataset(cockpit.path, windows={"frames": [-COUNT], "action": [COUNT]}, pad="zeros")
    found = joined(data.batches(64, augment=EVERYTHING))
    assert (found["frames"].any(), found["action"].any()) == (False, False)


def test_tedd_knows_its_own_mirror(drives):
    data = drives[0]["raw"]
    plain, found = before_and_after(data, Augment(flip=1))
    assert_same_bits(found["frames"], plain["frames"][..., ::-1])
    names = np.array(data.class_names)
    assert names[found["label"]].tolist() == [
        each.translate(str.maketrans("AD", "DA")) for each in names[plain["label"]]
    ]


@pytest.mark.parametrize(
    ("name", "signs"), [("udacity", [-1, 1, 1]), ("donkeycar", [-1, 1]), ("tensorkart", [-1, 1, 1, 1, 1])]
)
def test_driving_recorders_know_theirs(project, public_data, name, signs):
    version = project.build(captures=str(public_data / "wild" / name), storage="raw", recipe={"resize": [8, 16]})
    plain, found = before_and_after(playmill.open_dataset(version), Augment(flip=1))
    assert plain["action"][:, 0].any()
    assert (found["action"] == plain["action"] * signs).all()
    for image, shown in {"frames": "frames", "frames.left": "frames.right", "frames.right": "frames.left"}.items():
        if image == "frames" or name == "udacity":
            assert_same_bits(found[image], plain[shown][..., ::-1])


def test_branches_and_unnamed_classes_are_swapped(project):
    frames = np.random.default_rng(0).integers(0, 256, (6, 4, 5, 3), np.uint8)
    project.record_arrays("a.npz", observations=frames, actions=np.arange(6) % 3)
    plain, found = before_and_after(playmill.open_dataset(project.build(storage="raw")), Augment(flip=1, swap=[(1, 2)]))
    assert (found["label"] == -plain["label"] % 3).all()
    project.record_arrays("a.npz", observations=frames, actions=np.arange(18).reshape(6, 3))
    data = playmill.open_dataset(project.build(storage="raw"))
    plain, found = before_and_after(data, Augment(flip=1, swap=[("branches_0", "branches_2")]))
    assert_same_bits(found["branches"], plain["branches"][:, ::-1])


def test_a_branchs_choices_are_swapped_every_epoch_even_if_given_by_an_iterator(project):
    frames, turns = np.random.default_rng(0).integers(0, 256, (6, 4, 5, 3), np.uint8), np.arange(6) % 3 - 1
    project.record_arrays("a.npz", observations=frames, actions=np.stack([turns, turns], axis=1))
    data = playmill.open_dataset(project.build(storage="raw", arrays={"action_names": ["turn", "walk"]}))
    augment = Augment(flip=1, swap=zip(["turn=-1"], ["turn=1"], strict=True))
    for _ in range(2):
        plain, found = before_and_after(data, augment)
        assert_same_bits(found["branches"], plain["branches"] * [-1, 1])
    assert playmill.evaluate(lambda batch: batch["branches"], data).accuracy == 1


def test_a_samples_draw_hangs_only_on_the_seed_the_epoch_and_its_id(cockpit):
    def by_id(data, size=16, **options):
        batch = joined(data.batches(size, augment=EVERYTHING, **options))
        return {
            each: b"".join(values[at].tobytes() for values in batch.values())
            for at, each in enumerate(batch["sample_id"])
        }

    whole = by_id(cockpit, workers=1)
    assert by_id(cockpit, 7, workers=4) == whole
    assert by_id(cockpit, rank=0, world_size=2) | by_id(cockpit, rank=1, world_size=2) == whole
    assert by_id(cockpit.subset(cockpit.labels["index"] > 90), start=20).items() <= whole.items()
    for other in ({"seed": 1}, {"epoch": 1}):
        assert not by_id(cockpit, **other).items() & whole.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shift": 0.1}, "whole number of pixels"),
        ({"brightness": 1.5}, "from 0 to 1"),
        ({"contrast": (0.8, 1.2)}, "from 0 to 1"),
        ({"flip": True, "swap": []}, "such as 0.5"),
        ({"flip": 0.5}, "needs to know what a mirror changes among turn, left, right, fire"),
        ({"negate": ["turn"]}, "need flip"),
        ({"flip": 0.5, "negate": "turn"}, "list of names"),
        ({"flip": 0.5, "negate": ["trun"]}, "Did you mean turn"),
        ({"flip": 0.5, "negate": ["fire"]}, "not among the continuous controls"),
        ({"flip": 0.5, "swap": [("turn", "fire")]}, "only one is a button"),
        ({"flip": 0.5, "swap": ("AW", "DW")}, "list of pairs"),
        ({"flip": 0.5, "swap": [("fire", "depth")]}, "not two names of one kind"),
        ({"flip": 0.5, "swap": [("frames", "depth")]}, "recorded alike"),
        ({"flip": 0.5, "swap": [("left", "right"), ("left", "fire")]}, "another pair too"),
    ],
)
def test_a_wrong_augment_says_how_to_mend_it(cockpit, arguments, message):
    with pytest.raises((ValueError, playmill.PlaymillError), match=message):
        cockpit.batches(8, augment=Augment(**arguments))


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((4,), {}, "this dataset has none"),
        ((4, 5, 3), {"storage": "normalized"}, "storage=raw"),
        ((4, 5, 1), {}, "needs uint8 colour frames"),
        ((6, 5, 4), {}, "needs uint8 colour frames"),
        ((4, 5, 3), {"recipe": "snake"}, "would hide the exact colours"),
    ],
)
def test_what_cannot_be_done_is_never_skipped_in_silence(project, shape, settings, message):
    project.record_arrays("a.npz", observations=np.ones((2, *shape), np.uint8), actions=np.arange(2))
    data = playmill.open_dataset(project.build(**{"storage": "raw"} | settings))
    with pytest.raises(playmill.PlaymillError, match=message):
        data.batches(2, augment=Augment(brightness=0.1))
