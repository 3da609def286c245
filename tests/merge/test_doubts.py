"""What content cannot settle is said, and what has been said is not said again."""

import numpy as np
import pytest

from merge.tools import announced_moves, copy_project, texts_of
from playmill.model.errors import PlaymillError
from playmill.model.messages import Message
from support.editing import labels_of
from support.project import Project, codes, read_samples
from upkeep.tools import contents, flip_a_byte

SHARES = {"split": {"dev": 0.2, "test": 0.2}}


def play(number, rows=range(30)):
    """An observation is its play's number and its step."""
    seen = np.float32([(number, row) for row in rows])
    return {"observations": seen, "other": -seen, "actions": np.array(rows) % 3}


def build(project, **settings):
    """The split of each recording, and the build's warnings."""
    version, warnings = project.build_and_warn(**SHARES | settings)
    return {each["recording"]: each["split"] for each in labels_of(version)}, warnings


@pytest.fixture(scope="module")
def ten_plays(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ten"))
    for number in range(10):
        project.record_arrays(f"{number}.npz", **play(number))
    return project, build(project)[0]


@pytest.fixture
def held_out(project, ten_plays):
    """The number of a play in test, of ten that have been built."""
    built, splits = ten_plays
    copy_project(built, project)
    return next(int(path[0]) for path, split in splits.items() if split == "test")


def test_files_that_change_just_as_their_streams_do_get_a_warning(project, held_out):
    for number in range(10):
        (project.captures / f"{number}.npz").unlink()
        project.record_arrays(f"new{number}.npz", compress=False, **play(number))
    (text,) = texts_of(build(project, arrays={"observations": "other"})[1], "held_out_episodes_replaced")
    assert "4 episodes" in text


def test_an_episode_that_is_only_deleted_or_relabelled_in_place_gets_none(project, held_out):
    project.record_arrays(f"{held_out}.npz", **play(held_out) | {"actions": np.arange(30) % 3 + 1})
    splits, warnings = build(project)
    assert (splits[f"{held_out}.npz"], "held_out_episodes_replaced" in codes(warnings)) == ("test", False)
    (project.captures / f"{held_out}.npz").unlink()
    assert "held_out_episodes_replaced" not in codes(build(project)[1])


def test_a_train_episode_that_differs_from_a_held_out_one_only_in_its_middle_is_named(project, held_out):
    project.record_arrays("train/cut.npz", **play(held_out, [*range(12), 50, 51, 52, *range(15, 30)]))
    (text,) = texts_of(build(project)[1], "held_out_steps_in_train")
    assert ("1 episode " in text, "episode 0 of train/cut.npz" in text) == (True, True)


def test_repeats_are_dropped_from_the_newer_recording_whatever_its_name(project, held_out, cli):
    edited = play(held_out)
    edited["actions"][2] += 1
    project.record_arrays("0/train/edited.npz", **edited)
    samples = read_samples(project.build(drop="repeats", **SHARES))
    rows = {
        path: sum(each["recording"] == path for each in samples) for path in (f"{held_out}.npz", "0/train/edited.npz")
    }
    assert list(rows.values()) == [30, 3]
    before = contents(project.store / "datasets")
    for file in (each for each in before if each.suffix == ".parquet"):
        flip_a_byte(file)
    assert (cli("verify", "--repair").exit_code, contents(project.store / "datasets")) == (0, before)


def test_a_move_is_announced_by_the_build_that_makes_it_and_then_only_by_status(project, held_out, cli):
    more = {"split": {"dev": 0.4, "test": 0.2}}
    assert announced_moves(build(project, **more)[1]) == {("train", "dev"): 2}
    assert announced_moves(build(project, shard_mb=1, **more)[1]) == {}
    answer = cli("status", "--json", "--set", "split.dev=0.4", "--set", "split.test=0.2").answer
    assert announced_moves(map(Message, answer["warning_codes"], answer["warnings"])) == {("train", "dev"): 2}


def test_files_that_are_sorted_into_tasks_later_still_give_each_task_each_split(project, held_out):
    by_task = {"split": SHARES["split"] | {"by": "task"}}
    (project.captures / "maze").mkdir()
    for path in [path for path, split in build(project, **by_task)[0].items() if split == "train"][:3]:
        (project.captures / path).rename(project.captures / "maze" / path)
    splits, warnings = build(project, **by_task)
    assert sorted(split for path, split in splits.items() if path.startswith("maze")) == ["dev", "test", "train"]
    assert ("train", "test") in announced_moves(warnings)


def test_damaged_rows_are_never_published(project, held_out):
    flip_a_byte(next(project.store.glob("sessions/*/rows.bin")))
    with pytest.raises(PlaymillError, match="playmill verify --repair"):
        project.build(seed=1)


def test_a_damaged_merged_set_is_made_again(project, held_out):
    version = project.build(**SHARES)
    next(project.store.glob(".playmill-merged/*/summary.json")).write_text("{")
    assert project.build(**SHARES) == version


@pytest.mark.parametrize(
    "lost", ["summary.json", "checksums.json", "splits-update.json", "splits/ledger.json", "episodes/split.npy"]
)
def test_a_merged_set_that_a_power_cut_left_with_an_empty_file_is_made_again(project, held_out, lost):
    """The merged set is not synced, so a file may be in place before its content is."""
    version = project.build(**SHARES)
    (file,) = project.store.glob(f".playmill-merged/*/{lost}")
    file.unlink()  # It may be a hard link to the store's own file.
    file.touch()
    assert project.build(**SHARES) == version
    assert file.stat().st_size
