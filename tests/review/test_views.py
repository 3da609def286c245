import base64
import io
import shutil
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from formats.writers import FPS, numbered, write, write_lerobot, write_video
from support.editing import labels_of, play, table, write_edits
from support.recordings import save_rows, tedd_rows

NAMES = ["fire", "forward", "left", "right", "turn"]


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture["url"].partition(",")[2]))))


@pytest.fixture
def shooter(project):
    random = np.random.default_rng(0)
    arrays = {
        "screen": random.integers(0, 256, (30, 6, 8, 3), np.uint8),
        "rear": random.integers(0, 256, (30, 6, 8, 3), np.uint8),
        "health": np.arange(30, dtype=np.float32),
        "action": np.float32([[row % 2, 0, 0, 0, row - 6] for row in range(30)]),
    }
    arrays["screen"][:, 0, :2] = [[0], [255]]  # With black and white in each, stretching changes nothing.
    project.record_arrays("a.npz", **arrays)
    return arrays, {"arrays": {"observations": ["screen", "rear", "health"], "action_names": NAMES}}


def test_joined_recordings_show_their_state_by_name_and_their_cameras_in_one_order(review, project, public_data):
    for name in ("joint", "camera"):
        shutil.copytree(public_data / f"misread/lerobot-{name}-order/captures/sim", project.captures / name)
    page = review()
    stretch = {"session": page.session("joint/episode-0"), "start": 0, "stop": 1}
    tracks = page.ask("tracks", **stretch)["tracks"]
    names = [each["name"] for each in tracks if each["group"] == "variables"]
    assert names == ["pan (state)", "lift (state)", "grip (state)"]
    (step,) = page.ask("steps", **stretch)
    grip, pan, lift = pq.read_table(min(project.captures.glob("joint/data/*/*")))["observation.state"][0].as_py()
    assert step["values"][-3:] == [pan, lift, grip]
    lacking, top = step["pictures"]
    assert (lacking["caption"], pixels(lacking).any(), pixels(top).any()) == ("wrist", False, True)


@pytest.mark.parametrize(("timing", "ahead"), [("same", 0), ("previous", 1)])
def test_a_step_has_every_camera_and_the_action_taken_on_seeing_it(review, shooter, timing, ahead):
    arrays, settings = shooter
    page = review(action_timing=timing, **settings)
    stretch = {"session": page.session("a.npz"), "start": 4, "stop": 30}
    names = [track["name"] for track in page.ask("tracks", **stretch)["tracks"]]
    assert names == [*NAMES, "motion", "health"]
    steps = page.ask("steps", **stretch, every=5)
    for row, step in zip(range(4, 30, 5), steps, strict=True):
        assert [picture["caption"] for picture in step["pictures"]] == ["screen", "rear"]
        for picture in step["pictures"]:
            np.testing.assert_array_equal(pixels(picture), arrays[picture["caption"]][row])
        assert step["values"][:5] == (arrays["action"][row + ahead].tolist() if row + ahead < 30 else [None] * 5)
        assert step["values"][-1] == row


def test_the_models_view_is_the_versions_own_sample(project, review, shooter):
    arrays, settings = shooter
    settings |= {"stack": 2, "recipes": {"frames": {"crop": [0, 5, 0, 7]}}}
    write_edits(project, table(recording="a.npz", rows=[8, 9]))
    project.build(**settings)
    page = review(**settings)
    kept, cut = page.ask("samples", session=page.session("a.npz"), start=7, stop=9)
    for picture, row in zip(kept["pictures"], (6, 7), strict=False):
        np.testing.assert_array_equal(pixels(picture), arrays["screen"][row, :5, :7])
    assert kept["remarks"][0] == "In train: fire=1, forward=0, left=0, right=0, turn=1"
    assert (cut["pictures"], cut["remarks"]) == ([], ["The current version has no sample of this row."])


def only_session(page):
    (recording,) = page.ask("overview")["recordings"]
    return recording["session"]


def rate_and_tracks(page):
    answer = page.ask("tracks", session=only_session(page), start=0, stop=9)
    return answer["rate"], [track["name"] for track in answer["tracks"]]


@pytest.mark.parametrize(("settings", "rate"), [({}, 60), ({"rate": 20}, 20)])
def test_a_table_with_no_times_plays_at_its_videos_rate(project, review, settings, rate):
    write_video(project.captures / "a.mkv", numbered(range(61)), milliseconds=np.rint(np.arange(61) * 1000 / 60))
    write(project.captures / "a.csv", "action\n" + "".join(f"{row // 3 % 2}\n" for row in range(61)))
    found, tracks = rate_and_tracks(review(**settings))
    assert found == pytest.approx(rate)
    assert ("ms since last step" in tracks) == bool(settings)


@pytest.mark.parametrize("dropped", [[], ["timestamp"]])
def test_a_lerobot_dataset_plays_at_its_fps(project, review, dropped):
    write_lerobot(project.captures / "set", [20])
    file = project.captures / "set/data/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(file).drop_columns(dropped), file)
    assert rate_and_tracks(review())[0] == pytest.approx(FPS)


def test_the_rate_of_times_ignores_their_rounding_and_a_pause(project, review):
    times = np.round(np.arange(62) / 60, 3)
    project.record_arrays("a.npz", **play(0, (62,)), timestamp=np.append(-0.2, times[:-1]))
    assert rate_and_tracks(review())[0] == pytest.approx(60)


def test_no_rate_is_made_up(project, review):
    project.record_arrays("a.npz", **play(0))
    assert rate_and_tracks(review())[0] is None


@pytest.mark.parametrize(
    ("settings", "shrunk_by"),
    [
        ({"storage": "raw"}, 1),
        ({"storage": "compact", "channel_order": "bgr", "flip_vertical": True}, 1),
        ({"storage": "compact", "compact": {"size": [360, 640]}}, 2),
    ],
)
def test_large_frames_are_shrunk_for_play_and_exact_otherwise(project, review, settings, shrunk_by):
    colours = np.random.default_rng(0).integers(0, 256, (16, 9, 16, 3), np.uint8)
    project.record_arrays("a.npz", observations=colours.repeat(80, 1).repeat(80, 2), actions=np.arange(16) % 2)
    if "channel_order" in settings:
        colours = colours[:, ::-1, :, ::-1]
    page = review(**settings)
    stretch = {"session": page.session("a.npz"), "start": 1, "stop": 16, "every": 2}
    for row, step in zip(range(1, 16, 2), page.ask("steps", **stretch, width=300), strict=True):
        (picture,) = step["pictures"]
        assert (picture["is_exact"], pixels(picture).shape) == (False, (180, 320, 3))
        np.testing.assert_allclose(pixels(picture)[10::20, 10::20], colours[row].astype(int), atol=24)
    (picture,) = page.ask("steps", **stretch | {"stop": 2})[0]["pictures"]
    assert picture["is_exact"]
    np.testing.assert_array_equal(pixels(picture), colours[1].repeat(80 // shrunk_by, 0).repeat(80 // shrunk_by, 1))


def test_small_frames_are_exact_in_play_too(review, shooter):
    arrays, settings = shooter
    page = review(**settings)
    picture = page.ask("steps", session=page.session("a.npz"), start=3, stop=4, width=2)[0]["pictures"][0]
    assert picture["is_exact"]
    np.testing.assert_array_equal(pixels(picture), arrays["screen"][3])


def test_a_caption_names_the_controls_in_use(review, shooter):
    page = review(**shooter[1])
    card = page.ask("card", session=page.session("a.npz"), start=0, stop=1, kind="frozen")
    assert [still["caption"] for still in card["stills"]] == ["row 0: turn=-6", "row 1: fire=1, turn=-5"]


def test_a_bin_sums_up_all_of_its_rows(project, review):
    arrays = play(0, (9000,))
    arrays["actions"] = np.arange(9000) % 2
    arrays["observations"][4321, 1] = 99
    project.record_arrays("a.npz", **arrays)
    page = review()
    answer = page.ask("tracks", session=page.session("a.npz"), start=0, stop=9000)
    assert answer["classes"]["bins"] == [[[0, 0.5], [1, 0.5]]] * 900
    track = next(each for each in answer["tracks"] if each["name"] == "observations[1]")
    by_bin = arrays["observations"][:, 1].reshape(900, 10)
    for name, expected in {"low": by_bin.min(1), "mean": by_bin.mean(1), "high": by_bin.max(1)}.items():
        np.testing.assert_allclose(track[name], expected, atol=0.06)


def test_rows_with_no_class_or_no_action_are_no_class_of_the_dataset(project, review):
    rows = tedd_rows(0, 6)
    rows[2][5] = np.array([1, 1, 0, 0])
    save_rows(project.captures / "a.npz", rows)
    arrays = play(0, (5,))
    project.record_arrays("b.npz", observations=arrays["observations"], actions=np.array([1, 0, 1, 0]))
    page = review(schema_from="a.npz")
    driving, other = (page.ask("tracks", session=page.session(f"{n}.npz"), start=0, stop=9)["classes"] for n in "ab")
    assert (driving["bins"][2], driving["names"][0]) == ([[-1, 1]], [-1, "no class"])
    assert other["bins"] == [[[1, 1]], [[0, 1]], [[1, 1]], [[0, 1]], []]


def test_days_and_recordings_count_what_the_label_tables_hold(project, review):
    for seed in range(4):
        arrays = play(seed, (100,))
        arrays["observations"][20:50] = arrays["observations"][20]
        arrays["actions"] = np.random.default_rng(seed).permutation(100) % 50
        project.record_arrays(f"2020-04-0{1 + seed % 2}/{seed}.npz", **arrays)
    write_edits(project, table(recording="2020-04-01/0.npz", rows=[70, 90]))
    labels = labels_of(project.build(drop=["frozen"]))
    overview = review(drop=["frozen"]).ask("overview")
    assert len(labels) == 4 * 70 - 20
    assert {each["path"]: each["samples"] for each in overview["recordings"]} == Counter(r["recording"] for r in labels)
    for day in overview["days"]:
        own = [str(row["label"]) for row in labels if row["day"] == day["day"]]
        assert (day["samples"], day["classes"]) == (len(own), Counter(own))
    assert len(overview["classes"]) == len({row["label"] for row in labels}) > 40
