"""Checks the roles, names and depth of LeRobot's features, and what happens when its metadata contradicts itself."""

import json

import av
import numpy as np
import pandas as pd
import pytest

from formats.writers import CAMERA, FPS, numbers_in, picture, write, write_lerobot

TABLE, INDEX = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"
RANGE = "observation.images.range"
STEPS = np.arange(4, dtype=np.float32)


def describe(root, features):
    """Adds to what `meta/info.json` says of some features."""
    info = json.loads((root / "meta/info.json").read_text())
    for name, added in features.items():
        info["features"].setdefault(name, {}).update(added)
    write(root / "meta/info.json", json.dumps(info))


def edit_table(path, change):
    change(pd.read_parquet(path)).to_parquet(path)


def add_columns(root, columns):
    edit_table(root / TABLE, lambda table: table.assign(**{name: list(each) for name, each in columns.items()}))


def pairs(first):
    return np.stack([first + STEPS, -STEPS], axis=1)


@pytest.mark.parametrize(
    ("written", "names"),
    [
        (["pan", "grip"], ("pan", "grip")),
        ({"motors": ["pan", "grip"]}, ("pan", "grip")),
        ({"grip": 1, "pan": 0}, ("pan", "grip")),
        (["state"], ()),
        (["joint", "joint"], ()),
        (None, ()),
    ],
)
def test_the_state_has_names_only_if_each_entry_has_its_own(project, written, names):
    write_lerobot(project.captures, [4], storage="pictures")
    describe(project.captures, {"observation.state": {"names": written}})
    assert project.read().selection.schema.input("obs").names == names


def test_every_observed_vector_is_input_but_for_clocks_and_copies_of_the_action(project, columns):
    write_lerobot(project.captures, [4], storage="pictures")
    inputs = {"observation.velocity": STEPS + 20, "observation.environment_state": pairs(10)}
    clocks = ["observation.timestamp", "observation.timestamps.top", "observation.camera_time", "observation.frame_id"]
    others = dict.fromkeys((*clocks, "observation.leader_action", "observation.language.tokens"), STEPS)
    add_columns(project.captures, inputs | others)
    np.testing.assert_array_equal(columns()["obs"][:, 0], np.c_[STEPS, 0 * STEPS, pairs(10), STEPS + 20])


@pytest.mark.parametrize("further", ["action.base", "action_base", "base_action"])
def test_further_actions_follow_action_with_their_own_names(project, columns, further):
    write_lerobot(project.captures, [4], storage="pictures")
    add_columns(project.captures, {further: pairs(10), "action.timestamp": STEPS, "action_is_pad": STEPS < 0})
    describe(project.captures, {further: {"names": ["drive", "turn"]}})
    np.testing.assert_array_equal(columns()["action"], np.c_[pairs(0), pairs(10)])
    assert project.read().selection.schema.controls["action"] == ["push", "pull", "drive", "turn"]
    for chosen, controls in {further: ["drive", "turn"], "action": ["push", "pull"]}.items():
        assert project.read(arrays={"actions": [chosen]}).selection.schema.controls["action"] == controls


def add_depth_video(root, values, pixel_format="gray12le", **info):
    """Adds a depth camera before the others, with the given (n, H, W) values in a lossless video."""
    (path := root / f"videos/{RANGE}/chunk-000/file-000.mp4").parent.mkdir(parents=True)
    with av.open(str(path), "w", format="matroska") as video:
        stream = video.add_stream("ffv1", FPS, height=values.shape[1], width=values.shape[2], pix_fmt=pixel_format)
        for each in values:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(each, pixel_format)))
        video.mux(stream.encode())
    edit_table(root / INDEX, lambda table: table.join(table.filter(like=CAMERA).rename(columns=_of_the_depth)))
    described = json.loads((root / "meta/info.json").read_text())
    described["features"] = {RANGE: {"dtype": "video", "info": {"is_depth_map": True} | info}} | described["features"]
    write(root / "meta/info.json", json.dumps(described))


def _of_the_depth(column):
    return column.replace(CAMERA, RANGE)


CODES = np.arange(4096, dtype=np.uint16).reshape(4, 32, 32)


@pytest.mark.parametrize("storage", ["normalized", "video"])
@pytest.mark.parametrize(
    ("info", "metres"),
    [
        ({}, lambda share: 3.51 * (13.5 / 3.51) ** share - 3.5),
        ({"video.depth_min": 0.2, "video.depth_max": 4, "video.shift": 1}, lambda share: 1.2 * (5 / 1.2) ** share - 1),
        ({"video.use_log": False, "depth_unit": "m"}, lambda share: 0.01 + 9.99 * share),
    ],
    ids=["defaults", "own range", "linear"],
)
def test_a_depth_video_gives_millimetres(project, columns, info, metres, storage):
    write_lerobot(project.captures, [1, 3])
    add_depth_video(project.captures, CODES, **info)
    found = columns(storage=storage)
    np.testing.assert_allclose(found["frames.range"][:, 0, 0], 1000 * metres(CODES / 4095), rtol=0, atol=0.51)
    assert numbers_in(found["frames"]) == [0, 1, 2, 3]


def test_depth_is_read_again_when_its_range_is_mended(project, columns):
    write_lerobot(project.captures, [4])
    add_depth_video(project.captures, CODES)
    assert columns()["frames.range"].max() == 10_000
    describe(project.captures, {RANGE: {"info": {"is_depth_map": True, "video.depth_max": 2}}})
    assert columns()["frames.range"].max() == 2000


def test_a_lone_camera_of_near_depth_is_not_taken_for_pixels(project, columns):
    write_lerobot(project.captures, [4])
    add_depth_video(project.captures, CODES * 0)
    assert np.unique(columns(arrays={"observations": [RANGE]})["frames"]).tolist() == [10]


def test_a_depth_video_of_16_bits_keeps_its_values(project, columns):
    write_lerobot(project.captures, [4])
    add_depth_video(project.captures, CODES * 16 + 1, "gray16le")
    np.testing.assert_array_equal(columns()["frames.range"][:, 0, 0], CODES * 16 + 1)


def test_a_depth_video_of_8_bits_is_said_to_be_only_a_picture(project, warned):
    write_lerobot(project.captures, [4])
    describe(project.captures, {CAMERA: {"info": {"video.is_depth_map": True}}})
    assert CAMERA in warned()["depth_as_picture"]


def test_a_depth_range_that_cannot_be_is_rejected(project, rejection):
    write_lerobot(project.captures, [4])
    add_depth_video(project.captures, CODES, **{"video.shift": -1})
    rejection("bad_depth_range", RANGE)


@pytest.mark.parametrize(
    ("unit", "saved", "millimetres"),
    [
        ("mm", CODES * 16 + 1, CODES * 16 + 1),
        ("mm", (CODES * 16 + 1).astype(">u2"), CODES * 16 + 1),
        ("m", np.float32(CODES / 1024), CODES * (1000 / 1024)),
        (None, np.float32(CODES / 1024), CODES / 1024),
    ],
)
def test_depth_in_tiff_pictures_keeps_every_digit(project, columns, unit, saved, millimetres):
    write_lerobot(project.captures, [4], storage="pictures")
    add_columns(project.captures, {RANGE: [{"bytes": picture(each, "TIFF"), "path": None} for each in saved]})
    describe(project.captures, {RANGE: {"dtype": "image", "info": {"is_depth_map": True, "depth_unit": unit}}})
    np.testing.assert_array_equal(columns()["frames.range"][:, 0, 0], millimetres)


def claim(root, episode, first_frame, stop_frame):
    def change(table):
        times = [f"videos/{CAMERA}/{end}_timestamp" for end in ("from", "to")]
        table.loc[episode, times] = first_frame / FPS, stop_frame / FPS
        return table

    edit_table(root / INDEX, change)


@pytest.mark.parametrize(
    ("frames", "rivals"),
    [
        ((20, 30), {0: 2, 2: 0}),
        ((1, 11), {0: 1, 1: 0}),
        ((15, 25), {0: 1, 1: 0, 2: 0}),
        ((0, 14), {}),
        ((0.3, 10.3), {}),
    ],
    ids=["all frames", "one frame", "of two episodes", "only unused frames", "rounding"],
)
def test_episodes_that_claim_the_same_frames_are_rejected_and_name_each_other(project, frames, rivals):
    write_lerobot(project.captures, [10] * 4)
    project.read()
    claim(project.captures, 0, *frames)
    rejected = {path: each for path, each in project.verdicts().items() if each.status == "rejected"}
    assert {path: each.code for path, each in rejected.items()} == {f"episode-{n}": "shared_video" for n in rivals}
    assert all(f"episode-{other}" in rejected[f"episode-{n}"].reason for n, other in rivals.items())


def test_episodes_with_the_same_frames_return_once_mended_or_without_that_camera(project, columns):
    write_lerobot(project.captures, [10] * 3)
    claim(project.captures, 0, 20, 30)
    assert numbers_in(columns()["frames"]) == list(range(10, 20))
    assert len(columns(arrays={"observations": ["observation.state"]})["obs"]) == 30
    claim(project.captures, 0, 0, 10)
    assert numbers_in(columns()["frames"]) == list(range(30))


def test_an_episode_that_is_listed_twice_is_read_only_if_its_entries_agree(project):
    write_lerobot(project.captures, [10, 10, 10])
    edit_table(project.captures / INDEX, lambda table: table.iloc[[0, 1, 2, 0, 1]].reset_index(drop=True))
    claim(project.captures, 4, 30, 40)
    found = [(each.path, each.samples, each.code or None) for each in project.read().selection.verdicts]
    assert found == [("episode-0", 10, None), ("episode-1", 0, "episode_listed_twice"), ("episode-2", 10, None)]


def test_rows_that_are_out_of_order_are_not_paired_with_the_video(project, rejection):
    write_lerobot(project.captures, [4])
    add_columns(project.captures, {"frame_index": [2, 3, 0, 1]})
    rejection("rows_out_of_order", "frame_index")


def test_a_task_that_the_metadata_lacks_gets_a_warning(project, warned):
    write_lerobot(project.captures, [4], storage="pictures")
    assert "unlisted_task" not in warned()
    add_columns(project.captures, {"task_index": [7] * 4})
    assert "unlisted_task" in warned()


def test_mended_names_are_read_again_and_change_no_sample_id(project, columns):
    write_lerobot(project.captures, [4], storage="pictures")
    describe(project.captures, {"observation.state": {"names": ["pan", "grip"]}})
    before = columns()["sample_id"].tolist()
    describe(project.captures, {"observation.state": {"names": ["grip", "pan"]}})
    assert columns()["sample_id"].tolist() == before
    assert project.read().selection.schema.input("obs").names == ("grip", "pan")
