"""`Dataset.show` gives back the colours that were recorded, whatever the storage and the recipe did to them."""

import numpy as np
import pytest

import playmill
from support.project import Project

TOP, BOTTOM, SIDE = (200, 60, 20), (30, 90, 180), (40, 220, 120)
GREY = round(sum(TOP) / 3)
NAMES = ["w", "mouse_dx"]


def frames(top=TOP, bottom=BOTTOM):
    """Four frames of 24×24, with one colour above another."""
    return np.tile(np.repeat(np.uint8([top, bottom]), 12, axis=0)[None, :, None], (4, 1, 24, 1))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shown"))
    actions = np.float32([[0, 0], [1, -12], [0, 3], [1, 40]])
    project.record_arrays("a.npz", frames=frames(), actions=actions, action_names=NAMES)
    return project


def in_order(version, **options):
    data = playmill.open_dataset(version, **options)
    return data.episode(data.episodes.episode_id[0])


def colours(picture, left=100):
    return np.array([picture.getpixel((left, top)) for top in (10, 200 if picture.height < 400 else 400)])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (TOP, BOTTOM)),
        ({"recipe": "tedd", "storage": "raw"}, (TOP, BOTTOM)),
        ({"recipe": "tedd-legacy"}, (TOP, BOTTOM)),
        ({"recipe": "identity", "storage": "compact"}, (TOP, BOTTOM)),
        ({"recipe": "centered", "dtype": "uint8", "storage": "video"}, (TOP, BOTTOM)),
        ({"recipe": {"channels": "bgr", "mean": "train", "std": "train", "resize": [12, 12]}}, (TOP, BOTTOM)),
        ({"channel_order": "bgr", "flip_vertical": True}, (BOTTOM[::-1], TOP[::-1])),
        ({"recipe": {"channels": "grey", "mask": [12, 24, 0, 24], "scale": -2}}, ([GREY] * 3, [0] * 3)),
    ],
    ids=str,
)
def test_the_colours_are_the_recorded_ones(recorded, settings, expected):
    shown = colours(in_order(recorded.build(**settings)).show(0))
    assert abs(shown - expected).max() <= (4 if settings.get("storage") == "video" else 1)


def test_the_action_is_in_its_recorded_units_though_it_is_binned_or_scaled(recorded):
    for settings in ({"action_scale": "standard"}, {"action_bins": {"mouse_dx": 3}}):
        text = in_order(recorded.build(**settings)).show([1, 2]).info["Description"]
        assert [line.partition(": ")[2] for line in text.splitlines()[1::2]] == ["w=1, mouse_dx=-12", "mouse_dx=3"]


def test_each_camera_and_step_is_drawn_in_its_place(project):
    front = np.stack([frames(top=(60 * step, 0, 0))[0] for step in range(4)])
    project.record_arrays("a.npz", front=front, side=frames(SIDE), actions=[0, 1, 0, 1])
    version = project.build(stack=3, **{"arrays.observations": ["front", "side"]})
    for options, reds in (({}, [60, 120, 180]), ({"windows": {"frames": [-3, 0]}}, [0, 180])):
        picture = in_order(version, **options).show(3)
        assert [picture.getpixel((100 + 248 * place, 10)) for place in range(len(reds))] == [
            (red, 0, 0) for red in reds
        ]
        assert picture.getpixel((100, 300)) == SIDE


def test_what_a_python_recipe_gives_is_stretched(recorded):
    (recorded.folder / "own.py").write_text("def blue(frame):\n    return frame[..., 2] * 1e-3\n")
    assert colours(in_order(recorded.build(recipe="own.py:blue")).show(0)).tolist() == [[0] * 3, [255] * 3]


def test_a_sample_without_frames_is_written_out(steps):
    position = int(np.flatnonzero(steps.labels["index"] == 97)[0])
    picture = steps.show(position)
    assert picture.info["Description"].splitlines()[1:] == ["action: 3", "obs: 97, -97"]
    assert np.asarray(picture).min() < 128


def test_five_frames_of_a_row_are_drawn_side_by_side(drives):
    both, rows = drives
    for data in both.values():
        picture, row = data.show(0), rows[data.labels.sample_id[0]]
        for step in range(4):
            assert abs(np.subtract(picture.getpixel((264 * step + 5, 5)), row[step][0, 0, ::-1])).max() <= 1
