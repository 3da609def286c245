"""An episode is known by its content, wherever it lies and however it has been cut."""

import re
import shutil
from collections import Counter, defaultdict

import numpy as np
import pytest

from merge.tools import announced_moves, copy_project, texts_of
from playmill.model.errors import PlaymillError
from support.project import ANOTHER_PROJECT, Project, codes, read_samples
from support.recordings import save_rows, tedd_rows

FORTY = range(40)
SHARES = {"train": 32, "dev": 4, "test": 4}


def plays(numbers, start=0, stop=15):
    """Each step shows the number of its play, and its own."""
    return [[(number, step) for step in range(start, stop)] for number in numbers]


def arrays_of(episodes):
    steps = np.concatenate(episodes)
    ends = np.isin(np.arange(1, len(steps) + 1), np.cumsum([len(each) for each in episodes]))
    return {"observations": steps.astype(np.float32), "actions": steps[:, 1] % 3, "terminals": ends}


def save(project, path, episodes, **more):
    project.record_arrays(path, **arrays_of(episodes) | more)


def remove(project, path):
    (project.captures / path).unlink()


def publish(project, **settings):
    version, warnings = project.build_and_warn(workers=1, **settings)
    return read_samples(version), warnings


def one_split_each(samples, key):
    found = defaultdict(set)
    for sample in samples:
        found[key(sample)].add(sample["split"])
    assert {name: splits for name, splits in found.items() if len(splits) > 1} == {}
    return {name: split for name, (split,) in found.items()}


def play_of(sample):
    return int(sample["obs"].flat[0])


def place_of(sample):
    return sample["recording"], sample["episode"]


def changes(before, after):
    return Counter((split, after[name]) for name, split in before.items() if after.get(name, split) != split)


def build(project, key=play_of, **settings):
    """The split of each play, from a build that announces no move."""
    samples, warnings = publish(project, **settings)
    assert announced_moves(warnings) == {}
    return one_split_each(samples, key)


def build_announcing(project, before, **settings):
    """From a build whose warnings count exactly the plays that have moved since `before`."""
    samples, warnings = publish(project, **settings)
    after = one_split_each(samples, play_of)
    assert announced_moves(warnings) == changes(before, after)
    return after


@pytest.fixture(scope="module")
def forty_plays(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("forty"))
    save(project, "a.npz", plays(FORTY))
    splits = build(project)
    assert Counter(splits.values()) == SHARES
    return project, splits


@pytest.fixture
def first(project, forty_plays):
    """The splits of forty plays, which the project has built from a.npz."""
    copy_project(forty_plays[0], project)
    return forty_plays[1]


SAVED_AGAIN = {
    "with one more, renamed": {"b.npz": plays(range(41))},
    "with one more in front": {"a.npz": plays([40, *FORTY])},
    "without its first": {"a.npz": plays(FORTY[1:])},
    "in another order": {"a.npz": plays(FORTY[::-1])},
    "as a file an episode": {f"{39 - number}.npz": plays([number]) for number in FORTY},
    "grown at the end": {"b.npz": plays(FORTY[::-1], stop=40)},
    "grown at the start": {"b.npz": plays(FORTY[::-1], start=-20)},
    "trimmed to one step": {"b.npz": plays(FORTY[::-1], 4, 5)},
    "beside copies trimmed at either end": {
        "0.npz": plays(FORTY[::-1], stop=5),
        "a.npz": plays(FORTY),
        "b.npz": plays(FORTY[::-1], start=9),
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_episodes_keep_their_splits_however_they_are_saved_again(project, first, how):
    remove(project, "a.npz")
    for path, episodes in SAVED_AGAIN[how].items():
        save(project, path, episodes, compress=False)
    found = build(project)
    assert found.keys() == {episode[0][0] for episodes in SAVED_AGAIN[how].values() for episode in episodes}
    assert changes(first, found) == {}


def test_episodes_trimmed_and_grown_and_renamed_at_once_are_known_without_their_sessions(project, first):
    remove(project, "a.npz")
    shutil.rmtree(project.store / "sessions")
    save(project, "b.npz", plays(FORTY[:19:-1], 10, 30) + plays(FORTY[19::-1], -10, 3))
    assert build(project) == first


def test_a_larger_copy_shares_the_splits_and_is_announced(project, first):
    save(project, "b.npz", plays(range(50)))
    samples, warnings = publish(project)
    found = one_split_each(samples, play_of)
    assert first.items() < found.items()
    assert len(samples) == 90 * 15
    (warning,) = warnings
    assert warning.code == "copied_episodes"
    assert "40 episodes" in warning.text
    assert "episode 0 of b.npz" in warning.text


def test_copies_and_parts_that_arrive_together_share_a_split(project):
    save(project, "a.npz", plays(FORTY))
    save(project, "b.npz", plays(FORTY[::-1]))
    save(project, "c.npz", plays(FORTY, 3, 6) + plays(FORTY, 12, 20))
    assert Counter(build(project).values()) == SHARES


def test_copies_of_one_step_with_a_small_image_share_a_split(project):
    images = np.random.default_rng(0).integers(0, 256, (50, 6, 8, 3), np.uint8)

    def record(path, frames):
        project.record_arrays(path, obs=frames, actions=np.zeros(len(frames), int), terminals=np.ones(len(frames)))

    def picture(sample):
        return sample["frames"].tobytes()

    record("a.npz", images[:40])
    before = build(project, picture)
    record("b.npz", images[::-1])
    after = build(project, picture)
    assert (Counter(before.values()), len(after)) == (SHARES, 50)
    assert before.items() < after.items()


def test_tedd_files_keep_their_splits_when_copied_trimmed_or_grown(project):
    rows = [tedd_rows(seed, count=12) for seed in range(10)]

    def seed_of(sample):
        return int(sample["recording"][-5])

    for seed in range(10):
        save_rows(project.captures / f"a{seed}.npz", rows[seed][2:8])
    before = build(project, seed_of)
    assert Counter(before.values()) == {"train": 8, "dev": 1, "test": 1}
    for seed in range(10):
        remove(project, f"a{seed}.npz")
        for name, part in {"copy": slice(2, 8), "trimmed": slice(3, 7), "grown": slice(0, 12)}.items():
            save_rows(project.captures / f"{name}{seed}.npz", rows[seed][part], compress=False)
    assert build(project, seed_of) == before


def test_a_rolling_buffer_that_moves_by_one_episode_does_not_fill_up_with_one_split(project):
    # Each new episode lies where the last one lay, and must not take its split for that.
    for oldest in range(4):
        save(project, "a.npz", plays(range(oldest, oldest + 3)))
        assert sorted(build(project).values()) == ["dev", "test", "train"]


def test_episodes_keep_their_splits_as_a_rolling_buffer_slides_along_them(project, first):
    # Each saving overlaps every earlier one, and lies within none. The order changes, so that places tell nothing.
    for start in range(1, 5):
        save(project, "a.npz", plays(np.roll(FORTY, start), start, start + 15))
        assert build(project) == first


def test_many_overlapping_parts_of_one_episode_share_a_split(project):
    for start in range(6):
        save(project, f"{start}.npz", plays(FORTY, start, start + 15))
    assert Counter(build(project).values()) == SHARES


def test_drop_keeps_the_pinned_copies_of_repeated_rows(project):
    save(project, "a.npz", plays(FORTY, stop=25))
    before = build(project)
    held = [number for number in FORTY if before[number] == "train"][:5]
    save(project, "test/held.npz", plays(held, stop=25))
    samples, warnings = publish(project, drop=["repeats"])
    assert one_split_each(samples, play_of) == before | dict.fromkeys(held, "test")
    assert Counter(sample["recording"] for sample in samples if play_of(sample) in held) == {"test/held.npz": 5 * 25}
    assert announced_moves(warnings) == {("train", "test"): 5}


def test_of_copies_pinned_to_different_splits_the_most_held_out_wins(project):
    save(project, "train/a.npz", plays(range(6)))
    save(project, "dev/a.npz", plays(range(4), stop=8))
    save(project, "test/a.npz", plays(range(2)))
    samples, warnings = publish(project)
    assert one_split_each(samples, play_of) == dict(enumerate(["test", "test", "dev", "dev", "train", "train"]))
    assert ["6 episodes" in text for text in texts_of(warnings, "conflicting_pins")] == [True]


def test_a_part_that_was_away_while_its_episode_moved_comes_back_to_the_new_split(project):
    save(project, "train/others.npz", plays(range(1, 4)))
    save(project, "test/a.npz", plays([0]) + plays([0], stop=5))
    before = build(project)
    remove(project, "test/a.npz")
    save(project, "train/a.npz", plays([0]))
    moved = build_announcing(project, before)
    remove(project, "train/a.npz")
    save(project, "a.npz", plays([0], stop=5))
    assert build(project) == moved == dict.fromkeys(range(4), "train")


@pytest.mark.parametrize("only_the_opening", ["never", "from the start", "later", "first"])
def test_episodes_of_a_deterministic_game_that_open_alike_stay_independent(project, only_the_opening):
    (opening,) = plays([99], stop=30)
    if only_the_opening in ("from the start", "first"):
        save(project, "opening.npz", [opening])
    if only_the_opening == "first":
        save(project, "test/b.npz", plays([50], stop=2))
        save(project, "train/b.npz", plays([51], stop=2))
        build(project, place_of)
    save(project, "a.npz", [opening + rest for rest in plays(FORTY, stop=5)])
    found = build(project, place_of)
    if only_the_opening == "later":
        save(project, "opening.npz", [opening])
        assert found.items() < build(project, place_of).items()
    counts = Counter(split for (path, _), split in found.items() if path == "a.npz")
    assert counts == pytest.approx(SHARES, abs=0 if only_the_opening in ("never", "later") else 1)


@pytest.mark.parametrize(("states", "shortest", "longest"), [(2, 30, 60), (4, 2, 30), (16, 2, 30)])
def test_a_game_with_few_states_is_not_lumped_together(project, states, shortest, longest):
    rng = np.random.default_rng(0)
    lengths = rng.integers(shortest, longest + 1, 200)
    save(project, "a.npz", [[(0, state) for state in rng.integers(0, states, length)] for length in lengths])
    held = Counter(sample["split"] for sample in publish(project)[0])
    expected = {split: count / 40 * lengths.sum() for split, count in SHARES.items()}
    assert held == pytest.approx(expected, abs=2 * longest)


def test_a_file_that_joins_episodes_without_flags_is_announced_and_can_be_undone(project, first):
    remove(project, "a.npz")
    save(project, "joined.npz", [[step for episode in plays(FORTY) for step in episode]])
    save(project, "others.npz", plays(range(40, 50)))
    samples, warnings = publish(project)
    joined = one_split_each(samples, play_of)
    assert {joined[number] for number in FORTY} == {"test"}
    assert announced_moves(warnings).keys() == {("train", "test"), ("dev", "test")}

    remove(project, "joined.npz")
    save(project, "a.npz", plays(FORTY))
    assert first.items() < build_announcing(project, joined).items()


def test_other_observations_of_the_same_files_keep_the_splits(project):
    other = np.random.default_rng(0).random((40 * 15, 3))
    save(project, "a.npz", plays(FORTY[:20]), other=other[:300])
    build(project)
    # Dealt in two goes, the splits are not those that a fresh deal would give.
    save(project, "b.npz", plays(FORTY[20:]), other=other[300:])
    before = build(project, place_of)
    assert build(project, place_of, **ANOTHER_PROJECT) != before
    for observations in ("other", ["observations", "other"]):
        assert build(project, place_of, arrays={"observations": observations}) == before


@pytest.mark.parametrize(
    ("dev", "there", "back"),
    [(0.25, {("train", "dev"): 6}, {("dev", "train"): 6}), (0.05, {("dev", "train"): 2}, {("train", "dev"): 2})],
)
def test_another_dev_share_moves_as_few_as_it_needs_and_can_be_undone(project, first, dev, there, back):
    changed = build_announcing(project, first, split={"dev": dev})
    assert changes(first, changed) == there
    assert build_announcing(project, changed) == first
    assert changes(changed, first) == back


def test_the_dev_share_goes_up_and_down_and_back_without_touching_test(project, first):
    before = first
    for dev in (0.3, 0, 0.2, 0.1):
        after = build_announcing(project, before, split={"dev": dev})
        assert Counter(after.values()) == Counter(train=36 - round(40 * dev), dev=round(40 * dev), test=4)
        assert list(changes(before, after)) in ([("train", "dev")], [("dev", "train")])
        before = after
    assert before == first


def test_a_merge_that_is_never_published_changes_no_memory(project, merged, first):
    memory = {path: path.read_bytes() for path in (project.store / "splits").iterdir()}
    save(project, "test/held.npz", plays(range(60)))
    assert merged(split={"dev": 0.3}).summary.samples == {"train": 0, "dev": 0, "test": 100 * 15}
    assert {path: path.read_bytes() for path in (project.store / "splits").iterdir()} == memory
    remove(project, "test/held.npz")
    assert build(project) == first


@pytest.fixture
def tasks(project):
    """The task of each play."""
    numbers = {"maze": range(30), "race": range(30, 40), "duel": range(40, 43), "boss": range(43, 45)}
    for task, some in numbers.items():
        save(project, f"{task}/a.npz", plays(some))
    return {number: task for task, some in numbers.items() for number in some}


def counts_by_task(splits, tasks):
    held = Counter((tasks[number], split) for number, split in splits.items())
    return {task: [held[task, split] for split in SHARES] for task in tasks.values()}


def tasks_named(warnings, split):
    lacking = [each.text for each in warnings if each.code.startswith("task_") and f" {split} " in each.text]
    return set(re.findall(r'"(\w+)"', "".join(lacking)))


def test_by_task_each_task_with_three_episodes_gets_its_share_of_each_split(project, tasks):
    samples, warnings = publish(project, split={"by": "task"})
    found = counts_by_task(one_split_each(samples, play_of), tasks)
    assert found == {"maze": [24, 3, 3], "race": [8, 1, 1], "duel": [1, 1, 1], "boss": [2, 0, 0]}
    assert tasks_named(warnings, "dev") == tasks_named(warnings, "test") == {"boss"}
    assert set(codes(warnings)) == {"task_too_small"}


def test_a_task_that_dev_or_test_lacks_gets_a_warning_whose_advice_works(project, tasks):
    samples, warnings = publish(project)
    before = one_split_each(samples, play_of)
    for split in ("dev", "test"):
        lacking = set(tasks.values()) - {tasks[number] for number in before if before[number] == split}
        assert tasks_named(warnings, split) == lacking != set()
    assert ["split.by=task" in text for text in texts_of(warnings, "task_missing_from_split")] == [True] * len(warnings)

    found = counts_by_task(build_announcing(project, before, split={"by": "task"}), tasks)
    assert (found["maze"], found["race"], found["duel"]) == ([24, 3, 3], [8, 1, 1], [1, 1, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("ledger.json", lambda path: path.write_bytes(path.read_bytes()[:-10])),
        ("ledger.json", lambda path: path.write_text(path.read_text().replace('"ids":[', '"ids":[7,'))),
        ("steps-*.bin", lambda path: path.write_bytes(path.read_bytes()[::-1])),
        ("steps-*.bin", lambda path: path.write_bytes(b"")),
        ("steps-*.bin", lambda path: path.unlink()),
    ],
    ids=["cut short", "with columns that differ in length", "steps changed", "steps emptied", "steps missing"],
)
def test_a_damaged_ledger_is_named_and_a_copy_mends_it(project, first, pattern, harm):
    (file,) = (project.store / "splits").glob(pattern)
    sound = file.read_bytes()
    harm(file)
    save(project, "a.npz", plays(FORTY[::-1]))
    with pytest.raises(PlaymillError, match=re.escape(str(file))):
        project.build()
    file.write_bytes(sound)
    assert build(project) == first
