"""Array files whose frames are in a video beside them."""

import h5py
import numpy as np
import pytest

from formats.writers import numbered, numbers_in, write, write_video

STEPS = 12
SEEN, MOVES = np.random.default_rng(0).normal(size=(2, STEPS, 3)).astype(np.float32)


@pytest.mark.parametrize("seen", [{}, {"obs": SEEN}], ids=["alone", "with a state"])
@pytest.mark.parametrize("frames", [STEPS - 1, STEPS, STEPS + 1])
def test_frames_pair_with_rows_from_the_first_on(project, columns, warned, seen, frames):
    project.record_arrays("ep1.npz", actions=MOVES + 1, **seen)
    write_video(project.captures / "ep1.mp4", numbered(range(frames)))
    found, count = columns(), min(frames, STEPS)
    assert (numbers_in(found["frames"]), found["action"].tolist()) == (list(range(count)), (MOVES + 1)[:count].tolist())
    assert list(warned()) == ["video_one_frame_short"] * (frames < STEPS)


@pytest.mark.parametrize("has_metadata", [True, False])
def test_minerls_video_ends_on_the_frame_after_the_last_action(project, columns, rejection, has_metadata):
    project.record_arrays("run/rendered.npz", action_camera=MOVES[:, :2], action_jump=np.arange(STEPS) % 2)
    write_video(project.captures / "run" / "recording.mp4", numbered(range(STEPS + 6)))
    if has_metadata:
        write(project.captures / "run" / "metadata.json", '{"true_video_frame_count": 18}')
        assert numbers_in(columns()["frames"]) == list(range(5, STEPS + 5))
    else:
        rejection("video_length_differs", "recording.mp4", "18 frames")


def test_the_videos_under_a_folders_only_file_are_its_cameras(project, columns):
    (project.captures / "run" / "recordings" / "MP4").mkdir(parents=True)
    with h5py.File(project.captures / "run" / "trajectory.h5", "w") as file:
        file.update({"observation/joints": SEEN, "action/velocity": MOVES})
    for camera, first in (("1001", 0), ("2002", 20)):
        write_video(project.captures / f"run/recordings/MP4/{camera}.mp4", numbered(range(first, first + STEPS)))
    found = columns()
    assert [numbers_in(found[name])[0] for name in ("frames", "frames.2002")] == [0, 20]


def test_a_video_that_only_shows_the_game_is_named_and_left_out(project, columns, warned):
    project.record_arrays("a.npz", obs=SEEN, actions=MOVES)
    write_video(project.captures / "best.mp4", numbered(range(5)))
    assert "frames" not in columns()
    assert "best.mp4" in warned()["footage_left_out"]


def test_a_file_with_frames_of_its_own_needs_no_video(project, columns, warned):
    project.record_arrays("a.npz", obs=numbered(range(STEPS)), actions=MOVES)
    write_video(project.captures / "a.mp4", numbered(range(20, 20 + STEPS)))
    assert ([name for name in columns() if name.startswith("frames")], warned()) == (["frames"], {})


def test_a_video_that_comes_later_changes_no_sample_id_and_no_split(project):
    for number in range(8):
        project.record_arrays(f"{number}.npz", obs=SEEN + number, actions=MOVES)
    before = {each["sample_id"]: each["split"] for each in project.samples()}
    for number in range(8):
        write_video(project.captures / f"{number}.mp4", numbered(range(number, number + STEPS)))
    after = project.samples()
    assert ({each["sample_id"]: each["split"] for each in after}, "frames" in after[0]) == (before, True)
    assert len(set(before.values())) == 3


def test_a_video_beside_only_one_of_several_whole_files_sets_none_apart(project, warned):
    for number in range(3):
        project.record_arrays(f"{number}.npz", obs=SEEN + number, actions=MOVES)
    write_video(project.captures / "0.mp4", numbered(range(STEPS)))
    assert ([each.samples for each in project.verdicts().values()], list(warned())) == ([STEPS] * 3, ["unpaired_files"])
