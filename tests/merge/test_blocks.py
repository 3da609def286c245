"""Long episodes are dealt in blocks, whose steps keep their splits whatever happens to the files."""

import shutil
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest

import playmill
from playmill.formats.registry import readers
from playmill.model.errors import SettingsError
from playmill.versions.manifest import read_manifest
from support.project import codes

RATE, GAP = 2, 6  # Three seconds.
BLACK, MENU = -1, -2
MOVES = {"episodes_moved", "held_out_episodes_replaced", "held_out_steps_in_train", "blocks_kept_by_position"}


class Clip(NamedTuple):
    """Some steps of an endless play, which `seed` names."""

    seed: int
    start: int
    stop: int


def pictures(clip, stills):
    """Each step shows its play and its number, but for a black screen and a menu that all plays have now and then."""
    steps = np.arange(clip.start, clip.stop)
    shown = np.column_stack([np.full(len(steps), clip.seed), steps])
    if stills:
        phase = steps % (150 + 17 * clip.seed)
        shown[phase < 50] = MENU
        shown[phase < 20] = BLACK
    return shown.astype(np.float32)


class Folder:
    """Saves clips as NPZ files with times, and knows the play and the step of every sample of a version."""

    def __init__(self, project, *, stills=False, **settings):
        self.project, self.stills, self.settings, self.clips = project, stills, settings, {}
        self.warnings = []

    def save(self, path, *clip, unfinished=0):
        self.clips[path] = clip = Clip(*clip)
        shown = pictures(clip, self.stills)
        shown[len(shown) - unfinished :] += 0.25
        keys = shown[:, 1:] % 3 + 0.5
        self.project.record_arrays(path, obs=shown, actions=keys, time=np.arange(len(shown)) / RATE, other=-keys)

    def remove(self, path):
        (self.project.captures / path).unlink()
        return self.clips.pop(path)

    def rename(self, path, new):
        (self.project.captures / new).parent.mkdir(exist_ok=True)
        (self.project.captures / path).rename(self.project.captures / new)
        self.clips[new] = self.clips.pop(path)

    def build(self, **settings):
        """Returns the split of each published (play, step), and checks that the splits are apart in every file."""
        self.version, warnings = self.project.build_and_warn(**(self.settings | settings))
        self.warnings = set(codes(warnings)) - {"arrays_left_unread"}
        self.manifest, splits, rows = read_manifest(self.version), {}, []
        for file in (self.version / "labels").iterdir():
            rows += zip(*pq.read_table(file, columns=["recording", "index", "split"]).to_pydict().values(), strict=True)
        rows.sort()
        for (path, row, split), before in zip(rows, [None, *rows], strict=False):
            clip = self.clips[path]
            assert splits.setdefault((clip.seed, clip.start + row), split) == split
            assert not before or before[0] != path or before[2] == split or row - before[1] > GAP
        return splits


@pytest.fixture
def folder(project):
    return Folder(project, split={"block_seconds": 20})


@pytest.fixture
def as_screen(monkeypatch):
    """Has NPZ files read as screen recordings are, since videos of hours would be slow. `<group>+` starts a group."""
    reader = readers()["arrays"]

    def read(source, sink):
        recording = reader.read(source, sink)
        update = {"is_from_events": True, "group": source.files.location.name.rpartition("+")[0]}
        return replace(recording, conventions=recording.conventions.model_copy(update=update))

    monkeypatch.setitem(readers(), "arrays", replace(reader, read=read))


def shares(splits):
    counts = Counter(splits.values())
    return [counts[name] / len(splits) for name in ("train", "dev", "test")]


def moved(before, after):
    return [step for step in before.keys() & after.keys() if before[step] != after[step]]


def forget_store(project):
    shutil.rmtree(project.store)


def test_only_the_start_of_a_block_after_another_split_is_left_out_and_counted(folder):
    folder.save("a.npz", 0, 0, 800)
    splits = folder.build()
    of_blocks = [splits[0, start + 39] for start in range(0, 800, 40)]
    assert Counter(of_blocks) == {"train": 16, "dev": 2, "test": 2}
    changes = [40 * block for block in range(1, 20) if of_blocks[block] != of_blocks[block - 1]]
    gaps = {start + step for start in changes for step in range(GAP)}
    assert splits == {(0, step): of_blocks[step // 40] for step in range(800) if step not in gaps}
    assert folder.manifest.dropped["between_splits"] == len(gaps)

    (source,) = folder.manifest.sources
    starts, stops = [0, *(each + GAP for each in changes)], [*changes, 800]
    parts = [(start, stop, splits[0, start]) for start, stop in zip(starts, stops, strict=True)]
    assert (list(source.parts), source.episodes) == (parts, {"train": [0], "dev": [0], "test": [0]})
    episodes = pq.read_table(folder.version / "episodes.parquet").to_pylist()
    listed = [(each["episode"], each["steps"], each["split"], each["dropped"]) for each in episodes]
    assert listed == [(0, stop - start, split, 0) for start, stop, split in parts]
    assert not folder.warnings


@pytest.mark.parametrize("timing", ["same", "previous"])
def test_windows_stacks_and_transitions_join_the_blocks_of_a_split_and_cross_no_gap(folder, timing):
    folder.save("a.npz", 0, 0, 400)
    splits = folder.build(stack=3, action_timing=timing)
    assert len(splits) + folder.manifest.dropped["between_splits"] == 400 - (timing == "previous")
    for split in ("train", "dev", "test"):
        own = {step for (_, step), name in splits.items() if name == split}
        seen = own | {step + 1 for step in own if timing == "previous"}  # Its action is in the next row.
        data = playmill.open_dataset(folder.version, split)
        windows = playmill.open_dataset(folder.version, split, windows={"obs": [-1, 1], "action": [-1, 1]})[:]
        steps = data.labels["index"].tolist()
        assert set(data[:]["obs"][..., 1].ravel().tolist()) <= own | {0}
        assert set(windows["obs"][..., 1].ravel().tolist()) <= seen
        assert (~windows["action_is_pad"]).tolist() == [[step - 1 in own, step + 1 in own] for step in steps]
        assert (data.labels["next_sample_id"] >= 0).tolist() == [step + 1 in own for step in steps]


def test_a_growing_file_loses_no_step_and_gets_neither_tiny_nor_endless_blocks(folder):
    folder.save("a.npz", 0, 0, 165)
    splits = folder.build()
    assert splits[0, 164] == splits[0, 159]
    for stop in range(184, 290, 19):
        folder.save("a.npz", 0, 0, stop)
        before, splits = splits, folder.build()
        assert before.items() <= splits.items()
        assert not folder.warnings
    lengths = [int(line.split()[3]) for line in splits_file(folder)]
    assert max(lengths) < 100


def splits_file(folder):
    return (folder.project.folder / "playmill-splits.txt").read_text().splitlines()[1:]


@pytest.mark.parametrize(("start", "in_new_store"), [(1, False), (39, True), (78, False), (100, True)])
def test_a_trimmed_and_renamed_copy_keeps_its_splits(folder, start, in_new_store):
    folder.save("a.npz", 0, 0, 240)
    before = folder.build(split={"block_seconds": 20, "dev": 0.33, "test": 0.33})
    folder.remove("a.npz")
    folder.save("b.npz", 0, start, 201)
    if in_new_store:
        forget_store(folder.project)
    after = folder.build(split={"block_seconds": 20, "dev": 0.33, "test": 0.33})
    assert not moved(before, after)
    assert {step for step in before if start <= step[1] < 201} <= after.keys()


@pytest.mark.parametrize("keeps_copy", [False, True])
def test_the_gap_before_play_that_a_trimmed_copy_published_lies_in_the_new_play(folder, keeps_copy):
    folder.save("test/b.npz", 0, 70, 200)
    before = folder.build(split={"block_seconds": 20, "dev": 0})
    folder.rename("test/b.npz", "b.npz")
    if not keeps_copy:
        folder.remove("b.npz")
    folder.save("a.npz", 0, 0, 200)
    for _ in range(2):
        after = folder.build(split={"block_seconds": 20, "dev": 0})
        assert before.items() <= after.items()
        assert max(step for (_, step), split in after.items() if split == "train") == 70 - GAP - 1
        forget_store(folder.project)


def test_a_file_whose_last_steps_read_otherwise_once_it_is_finished_keeps_its_last_block(folder):
    settings = {"block_seconds": 20, "dev": 0.33, "test": 0.33}
    for seed in range(3):
        folder.save(f"{seed}.npz", seed, 0, 80, unfinished=5)
    before = folder.build(split=settings)
    for seed in range(3):
        folder.remove(f"{seed}.npz")
        folder.save(f"finished {seed}.npz", seed, 0, 200)
    assert before.items() <= folder.build(split=settings).items()


def test_a_new_block_that_ends_in_the_menu_with_which_others_start_joins_none_of_them(project):
    folder = Folder(project, stills=True, split={"block_seconds": 25})
    folder.save("train/a.npz", 0, 0, 200)
    folder.save("test/b.npz", 2, 0, 200)
    before = folder.build()
    folder.save("c.npz", 1, 60, 530)
    assert before.items() <= folder.build().items()


def test_in_a_new_store_a_copy_that_starts_in_a_menu_follows_its_original(project, as_screen):
    folder = Folder(project, stills=True, split={"block_seconds": 12, "dev": 0.33, "test": 0.33})
    for seed in range(3):
        folder.save(f"{seed}.npz", seed, 0, 100)
    before = folder.build()
    for seed in range(3):
        folder.save(f"copy {seed}.npz", seed, 35, 100)
    forget_store(project)
    assert folder.build() == before


def test_copies_that_arrive_together_are_divided_alike(folder):
    folder.save("clip.npz", 0, 79, 250)
    folder.save("more.npz", 0, 333, 600)
    folder.save("whole.npz", 0, 0, 400)
    assert shares(folder.build()) == pytest.approx([0.8, 0.1, 0.1], abs=0.07)


@pytest.mark.parametrize("in_new_store", [False, True])
def test_a_file_that_reads_as_other_steps_keeps_its_blocks(folder, in_new_store):
    folder.save("a.npz", 0, 0, 250)
    folder.build()
    folder.save("a.npz", 0, 0, 400)
    before = folder.build()
    if in_new_store:
        forget_store(folder.project)
    assert folder.build(arrays={"actions": "other"}, split={"block_seconds": 33}) == before
    assert not folder.warnings & MOVES


def test_an_altered_file_of_another_length_keeps_its_blocks_by_position_with_a_warning(folder):
    folder.save("a.npz", 0, 0, 400)
    before = folder.build()
    folder.save("a.npz", 1, 0, 480)
    after = folder.build()
    assert all(after[1, step] == split for (_, step), split in before.items())
    assert folder.warnings == {"blocks_kept_by_position"}


def test_another_length_applies_to_new_play_and_a_new_seed_to_all(folder):
    folder.save("a.npz", 0, 0, 400)
    before = folder.build()
    for length in (50, None):
        assert folder.build(split={"block_seconds": length}) == before
        assert folder.warnings == {"blocks_kept"}
    folder.build(split={"block_seconds": 50, "seed": 1})
    assert "episodes_moved" in folder.warnings
    assert {line.split()[3] for line in splits_file(folder) if "seed=1" in line} == {"100"}
    assert folder.build() == before


def test_episodes_that_were_too_few_to_deal_are_divided_with_a_warning(folder):
    folder.save("a.npz", 0, 0, 200)
    folder.save("b.npz", 1, 0, 200)
    assert shares(folder.build(split={})) == [1, 0, 0]
    assert all(shares(folder.build()))
    assert "episodes_moved" in folder.warnings


def test_pins_and_shares_move_blocks_as_they_move_episodes(folder, monkeypatch):
    monkeypatch.setattr("playmill.merge.rows._BATCH_ROWS", 30)
    folder.save("a.npz", 0, 0, 400)
    folder.save("b.npz", 1, 0, 400)
    before = folder.build()
    more = folder.build(split={"block_seconds": 20, "test": 0.3})
    assert shares(more)[2] == pytest.approx(0.3, abs=0.03)
    assert {(before[step], more[step]) for step in moved(before, more)} == {("train", "test")}
    assert "episodes_moved" in folder.warnings
    assert folder.build() == before
    folder.rename("b.npz", "test/b.npz")
    pinned = folder.build()
    assert [pinned[1, step] for step in range(400)] == ["test"] * 400
    assert all(seed == 1 for seed, _ in moved(before, pinned))


def test_each_episode_of_a_file_is_divided_and_the_version_can_be_repaired(project, cli):
    starts = np.isin(np.arange(500), [0, 30, 300])
    arrays = {"obs": pictures(Clip(0, 0, 500), False), "actions": np.arange(500) % 3, "rewards": np.ones(500)}
    project.record_arrays("a.npz", **arrays, episode_starts=starts, time=np.arange(500) / RATE)
    project.record_arrays("b.npz", obs=np.eye(2), actions=np.arange(2), rewards=np.ones(2))
    version, warnings = project.build_and_warn(split={"block_seconds": 20})
    assert codes(warnings) == ["blocks_need_times"]
    assert {30, 300, 500} < {each.stop for each in read_manifest(version).sources[0].parts}
    files = {file: file.read_bytes() for file in version.rglob("*") if file.suffix in (".parquet", ".safetensors")}
    for file in files:
        file.unlink()
    assert cli("verify", "--repair").exit_code == 0
    assert {file: file.read_bytes() for file in files} == files


def test_the_setting_needs_times(project):
    project.record_arrays("a.npz", obs=np.eye(6), actions=np.arange(6) % 2)
    with pytest.raises(SettingsError, match=r"arrays\.time"):
        project.build(split={"block_seconds": 20})


@pytest.mark.parametrize("seconds", [[3600, 3600], [120, 120], [140, 160], [120], [70, 70, 70]])
def test_by_default_few_screen_recordings_fill_every_split(project, as_screen, seconds):
    folder = Folder(project)
    for seed, each in enumerate(seconds):
        folder.save(f"{seed}.npz", seed, 0, each * RATE)
    assert shares(folder.build()) == pytest.approx([0.8, 0.1, 0.1], abs=0.04)


@pytest.mark.parametrize(("count", "seconds"), [(1, 55), (6, 125)])
def test_by_default_one_very_short_screen_recording_or_many_keep_every_step(project, as_screen, count, seconds):
    folder = Folder(project)
    for seed in range(count):
        folder.save(f"{seed}.npz", seed, 0, seconds * RATE)
    assert len(folder.build()) == count * seconds * RATE


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("was_divided", [False, True])
def test_short_recordings_are_divided_only_in_the_first_deal(project, as_screen, monkeypatch, count, was_divided):
    folder = Folder(project)
    for seed in range(count):
        folder.save(f"{seed}.npz", seed, 0, 70 * RATE)
    with monkeypatch.context() as patch:
        patch.setattr("playmill.merge.blocks._LEAST_SECONDS_TO_SHARE", 60 if was_divided else np.inf)
        before = folder.build()
    assert (len(before) < count * 70 * RATE) == was_divided
    assert folder.build(seed=1) == before
    assert not folder.warnings & MOVES


def test_a_first_session_stays_in_train_when_more_play_arrives(project, as_screen):
    folder = Folder(project)
    folder.save("a.npz", 0, 0, 110)
    before = folder.build()
    folder.save("b.npz", 1, 0, 240)
    after = folder.build()
    assert before.items() <= after.items()
    assert set(after.values()) == {"train", "dev", "test"}
    assert not folder.warnings


@pytest.mark.parametrize("in_new_store", [False, True])
def test_the_files_of_a_group_stay_whole_and_share_a_split_even_once_some_have_gone(project, as_screen, in_new_store):
    folder = Folder(project, split={"block_seconds": 20})
    for seed in range(6):
        folder.save(f"{seed // 2}+{seed}.npz", seed, 0, 100)
    before = folder.build()
    of_groups = [before[seed, 0] for seed in (0, 2, 4)]
    assert sorted(of_groups) == ["dev", "test", "train"]
    assert before == {(seed, step): of_groups[seed // 2] for seed in range(6) for step in range(100)}
    for seed in range(6):
        folder.remove(f"{seed // 2}+{seed}.npz")
        folder.save(f"{seed // 2}+{seed + 6}.npz", seed + 6, 0, 90)
    if in_new_store:
        forget_store(project)
    assert folder.build() == {(seed + 6, step): of_groups[seed // 2] for seed in range(6) for step in range(90)}


def change_something(folder, random, number):
    """Makes one change of a kind that must move no step."""
    path = str(random.choice(sorted(folder.clips)))
    seed, start, stop = folder.clips[path]
    trimmed = int(random.integers(start, (start + stop) // 2)), int(random.integers((start + stop) // 2, stop)) + 1
    match random.choice(
        ["add", "grow", "grow", "rename", "trim", "copy", "untrim", "actions", "cut", "store", "length"]
    ):
        case "add":
            folder.save(f"{number}.npz", 10 + number, 0, int(random.integers(100, 900)))
        case "grow":
            folder.save(path, seed, start, stop + int(random.choice([3, 30, 300])))
        case "rename":
            folder.rename(path, f"{number}.npz")
        case "trim" if trimmed[1] - trimmed[0] > 120:
            folder.save(path, seed, *trimmed)
        case "copy" if trimmed[1] - trimmed[0] > 120:
            folder.save(f"{number}.npz", seed, *trimmed)
        case "untrim":
            folder.save(path, seed, 0, stop)
        case "actions":
            folder.settings["arrays"] = {"actions": str(random.choice(["actions", "other"]))}
        case "cut":
            first = int(random.integers(stop - start - 60))
            cut = f'[[cut]]\nrecording = "{path}"\nrows = [{first}, {first + 60}]\n'
            (folder.project.folder / "edits.toml").write_text(cut)
        case "store":
            shutil.rmtree(folder.project.store, ignore_errors=True)
        case "length":
            folder.settings["split"] = {"block_seconds": [None, 15, 40][random.integers(3)]}


@pytest.mark.parametrize("seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in range(1, 12))])
def test_no_step_changes_split_in_a_seeded_history(project, as_screen, seed):
    random, folder = np.random.default_rng(seed), Folder(project, stills=True)
    folder.save("a.npz", 0, 0, 700)
    folder.save("b.npz", 1, 0, 500)
    known = folder.build()
    for number in range(12 if seed else 5):
        for change in range(random.integers(1, 3)):
            change_something(folder, random, 2 * number + change)
        splits = folder.build()
        assert not moved(known, splits)
        assert not folder.warnings & MOVES - {"held_out_episodes_replaced"}  # Trimming one file and adding another.
        known |= splits
    assert all(shares(known))
