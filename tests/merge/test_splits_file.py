"""Splits travel with the project: a colleague gets the files beside the edits, and never the store."""

import errno
import random
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from merge.tools import announced_moves, copy_project, steps_by_split, texts_of
from playmill.model.errors import PlaymillError
from playmill.pipeline import stages
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import settings_name
from support.project import ANOTHER_PROJECT, Project

FILE = "playmill-splits.txt"
STEPS = 60
SHARES = {"dev": 0.2, "test": 0.2}


def record(project, path, plays, steps=range(STEPS), opening=0):
    """Each step shows its play and its number, but for the first few, which are alike in every play."""
    rows = np.float32([(play if step >= opening else -1, step) for play in plays for step in steps])
    arrays = {"observations": rows, "other": rows + 0.5, "actions": np.int64(rows[:, 1]) % 3}
    project.record_arrays(path, **arrays, terminals=rows[:, 1] == steps[-1])


def build(project, **settings):
    """Returns the split of each play, and keeps the build's warnings in `project.warnings`."""
    version, project.warnings = project.build_and_warn(**{"split": SHARES, "workers": 1} | settings)
    found = {(play, split) for split, steps in steps_by_split(version).items() for play, _ in steps if play >= 0}
    assert len(found) == len(dict(found))
    return dict(found)


def work_left(project, **settings):
    return project.work_left(**{"split": SHARES, "workers": 1} | settings)


def pull(source, destination):
    for file in (each for each in source.folder.iterdir() if each.is_file()):
        shutil.copy(file, destination.folder)


def move(project, old, new):
    (project.captures / new).parent.mkdir(exist_ok=True)
    (project.captures / old).rename(project.captures / new)


@pytest.fixture
def colleague(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("colleague"))


@pytest.fixture(scope="module")
def twenty_plays(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("twenty"))
    record(project, "a.npz", range(10))
    build(project)
    record(project, "b.npz", range(10, 20))
    return project, build(project)


@pytest.fixture
def dealt(project, colleague, twenty_plays):
    """The splits of twenty plays. They came on two days, so a fresh deal would differ."""
    built, splits = twenty_plays
    copy_project(built, project)
    pull(project, colleague)
    return splits


def plays_in(splits, name):
    return [play for play, split in splits.items() if split == name]


def test_a_fresh_store_of_the_same_recordings_has_the_same_splits_and_changes_no_line(project, colleague, dealt):
    shutil.copytree(project.captures, colleague.captures, dirs_exist_ok=True)
    assert build(colleague) == dealt != build(colleague, **ANOTHER_PROJECT)
    assert (colleague.folder / FILE).read_bytes() == (project.folder / FILE).read_bytes()


@pytest.mark.parametrize(
    "steps",
    [range(STEPS), range(-9, 200), range(20), range(41, STEPS), range(26, 30), range(45, 90), range(-40, 10)],
    ids=["joined", "grown", "head", "tail", "a fifteenth", "later", "earlier"],
)
def test_grown_and_trimmed_episodes_under_other_names_keep_their_splits(colleague, dealt, steps):
    record(colleague, "theirs.npz", range(19, -1, -1), steps)
    assert build(colleague) == dealt


def test_every_clip_of_an_episode_keeps_its_split(colleague, dealt):
    for start in range(0, STEPS, 10):
        record(colleague, f"{start}.npz", range(20), range(start, start + 10))
    assert build(colleague) == dealt


def test_fewer_and_more_recordings_keep_their_splits_and_new_ones_fill_the_shares(project, colleague, dealt):
    record(colleague, "some.npz", kept := plays_in(dealt, "train")[:6])
    assert build(colleague) == dict.fromkeys(kept, "train")
    record(colleague, "new.npz", range(100, 114))
    theirs = build(colleague)
    assert Counter(theirs.values()) == {"train": 12, "dev": 4, "test": 4}
    assert {theirs[play] for play in kept} == {"train"}
    assert set((project.folder / FILE).read_text().splitlines()) < set(
        (colleague.folder / FILE).read_text().splitlines()
    )


def test_a_colleague_who_lacks_a_tasks_test_episodes_holds_out_no_others(project, colleague):
    by_task = {"split": SHARES | {"by": "task"}}
    record(project, "maze/a.npz", range(10))
    trained_on = plays_in(build(project, **by_task), "train")
    pull(project, colleague)
    record(colleague, "maze/a.npz", trained_on)
    for seed in range(2):
        assert set(build(colleague, seed=seed, **by_task).values()) == {"train"}


def test_the_same_files_read_as_other_steps_keep_their_splits(project, colleague, dealt):
    shutil.copy(project.captures / "a.npz", colleague.captures / "z.npz")
    shutil.copy(project.captures / "b.npz", colleague.captures / "y.npz")
    assert build(colleague, arrays={"observations": ["other"]}) == dealt


def test_an_episode_that_was_altered_in_place_keeps_its_split(project, colleague, dealt):
    for path in ("a.npz", "b.npz"):
        arrays = dict(np.load(project.captures / path))
        colleague.record_arrays(path, **arrays | {"observations": arrays["other"]})
    assert build(colleague) == dealt


def test_a_fixed_opening_gives_no_new_episode_a_split(project, colleague):
    record(project, "a.npz", range(10), range(600), opening=20)
    record(project, "test/aborted.npz", [99], range(10), opening=20)
    build(project)
    pull(project, colleague)
    record(colleague, "new.npz", range(100, 120), range(30), opening=20)
    assert Counter(build(colleague).values()) == {"train": 12, "dev": 4, "test": 4}


def test_the_file_is_small_sorted_and_untouched_by_builds_that_move_nothing(project, dealt):
    file = project.folder / FILE
    text, before = file.read_text(), file.stat()
    _, *lines = text.splitlines()
    assert lines == sorted(lines)
    assert Counter(line.split()[1] for line in lines) == Counter(dealt.values())
    assert max(map(len, lines)) < 200
    assert "a.npz" not in text
    move(project, "a.npz", "c.npz")
    build(project, seed=1, exclude="b.npz")
    assert (file.stat().st_ino, file.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert {each.name for each in project.folder.iterdir()} == {"captures", "store", FILE}


@pytest.mark.parametrize("has_grown", [False, True])
def test_a_store_that_disagrees_follows_a_pulled_file_and_says_so(project, colleague, dealt, has_grown):
    (colleague.folder / FILE).unlink()
    record(colleague, "all.npz", range(20))
    own = build(colleague)
    if has_grown:
        record(colleague, "all.npz", range(20), range(70))
        build(colleague)
    assert work_left(colleague).build == "nothing"
    pull(project, colleague)
    assert work_left(colleague).build == "reshuffle"
    assert build(colleague) == dealt != own
    moved = Counter((own[play], dealt[play]) for play in dealt if own[play] != dealt[play])
    (text,) = texts_of(colleague.warnings, "moved_by_splits_file")
    assert (f"{moved.total()} episodes" in text, FILE in text) == (True, True)
    assert announced_moves(colleague.warnings) == moved
    assert work_left(colleague)[1:] == ("nothing", False, False, False)


@pytest.mark.parametrize(("before", "after"), [("train", "test"), ("test", "train")])
def test_a_pin_beats_the_file_with_a_warning_and_then_travels(project, colleague, dealt, before, after):
    play = plays_in(dealt, before)[0]
    record(colleague, f"{after}/one.npz", [play])
    record(colleague, "others.npz", sorted(dealt.keys() - {play}))
    assert build(colleague) == dealt | {play: after}
    assert announced_moves(colleague.warnings) == {(before, after): 1}
    pull(colleague, project)
    assert build(project) == dealt | {play: after}


def test_two_stores_whose_pins_disagree_stop_rewriting_the_file(project):
    stores = [{"captures": f"captures/{name}", "store": name} for name in ("one", "two")]
    record(project, "one/train/a.npz", range(3))
    record(project, "two/test/a.npz", range(3))
    record(project, "two/train/b.npz", range(3, 6))
    texts = []
    for settings in stores * 3:
        build(project, **settings)
        texts.append((project.folder / FILE).read_text())
    assert len(set(texts[1:])) == 1
    assert [work_left(project, **settings).build for settings in stores] == ["nothing"] * 2


@pytest.mark.parametrize("store", ["store", "experiment"])
@pytest.mark.parametrize("split", [{"dev": 0, "test": 0}, {"dev": 0.2, "test": 0.5}, SHARES | {"seed": 1}])
def test_a_build_with_other_split_settings_leaves_the_projects_splits_alone(project, colleague, dealt, store, split):
    project.read()  # The copied files have new stamps, so the store has to see them again.
    other = build(project, store=store, split=split)
    assert other != dealt
    assert Counter(other.values())["test"] == 20 * split["test"]
    if store == "experiment":
        assert work_left(project).build == "nothing"
    pull(project, colleague)
    record(colleague, "all.npz", range(20))
    assert build(colleague) == build(project) == dealt
    assert build(colleague, split=split) == other


def test_a_fresh_store_with_a_larger_share_moves_as_few_as_it_must(colleague, dealt):
    record(colleague, "all.npz", range(20))
    theirs = build(colleague, split={"dev": 0.2, "test": 0.3})
    assert [(dealt[play], theirs[play]) for play in dealt if theirs[play] != dealt[play]] == [("train", "test")] * 2
    assert announced_moves(colleague.warnings) == {("train", "test"): 2}


def test_new_episodes_that_a_store_without_shares_saw_first_still_fill_the_projects_shares(project, dealt):
    record(project, "c.npz", range(20, 30))
    build(project, store="everything", split={"dev": 0, "test": 0})
    splits = build(project)
    assert dealt.items() < splits.items()
    assert Counter(splits.values()) == {"train": 18, "dev": 6, "test": 6}


def test_a_deleted_file_is_written_again_by_the_next_build(project, dealt):
    build(project)
    assert not work_left(project).touched
    text = (project.folder / FILE).read_text()
    (project.folder / FILE).unlink()
    assert work_left(project).touched
    assert build(project) == dealt
    assert (project.folder / FILE).read_text() == text


def test_a_build_that_dies_before_it_writes_the_file_leaves_that_to_the_next(project, dealt, monkeypatch):
    def replace(path, target, sound=Path.replace):
        if target.name == FILE:
            raise KeyboardInterrupt
        return sound(path, target)

    before = (project.folder / FILE).read_text()
    move(project, "a.npz", "train/a.npz")
    with monkeypatch.context() as dying:
        dying.setattr(Path, "replace", replace)
        with pytest.raises(KeyboardInterrupt):
            build(project)
    assert (project.folder / FILE).read_text() == before
    assert work_left(project).touched
    build(project)
    move(project, "train/a.npz", "a.npz")
    assert build(project, store="another") == dealt | dict.fromkeys(range(10), "train")


def test_a_build_that_does_not_publish_writes_nothing(project, merged):
    record(project, "a.npz", range(5))
    merged()
    assert not (project.folder / FILE).exists()


def test_a_file_that_is_pulled_during_a_build_loses_no_line_and_is_then_followed(project, colleague, dealt):
    (colleague.folder / FILE).unlink()
    record(colleague, "all.npz", range(5, 25))

    def pull_and_publish(*artefacts):
        pull(project, colleague)
        return publish(*artefacts)

    with pytest.MonkeyPatch.context() as patch:
        publish = stages.publish
        patch.setattr(stages, "publish", pull_and_publish)
        colleague.build(split=SHARES, workers=1)
    assert set((project.folder / FILE).read_text().splitlines()) < set(
        (colleague.folder / FILE).read_text().splitlines()
    )
    assert work_left(colleague).build == "reshuffle"
    assert all(dealt.get(play, split) == split for play, split in build(colleague).items())


def test_a_folder_that_cannot_be_written_gives_a_warning_and_the_file_comes_later(project, cli, monkeypatch):
    def write_bytes(path, content, sound=Path.write_bytes):
        if path.parent == project.folder:
            raise OSError(errno.EROFS, "Read-only file system")
        return sound(path, content)

    record(project, "a.npz", range(5))
    with monkeypatch.context() as read_only:
        read_only.setattr(Path, "write_bytes", write_bytes)
        result = cli("run", "--set", "watch.settle_seconds=0")
    assert result.exit_code == 0
    assert "cannot be written (Read-only file system)" in " ".join(result.stderr.split())
    assert cli("status", "--json").answer["current"]
    assert "Nothing new" in cli("run", "--set", "watch.settle_seconds=0").stdout
    assert len((project.folder / FILE).read_text().splitlines()) == 1 + 5


def test_nothing_is_written_inside_the_captures(project):
    record(project, "a.npz", range(5))
    assert len(build(project, edits="captures/edits.toml")) == 5
    assert [each.name for each in project.captures.iterdir()] == ["a.npz"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_colleagues_who_pull_before_they_build_never_disagree(tmp_path, seed):
    """Each has some of the plays, grown or trimmed in their own way, and now and then loses their store."""
    draw, team, known = random.Random(seed), [Project(tmp_path / name) for name in "abc"], {}
    last = team[0]
    for turn in range(12):
        member = draw.choice([each for each in team if each is not last])
        pull(last, member)
        if draw.random() < 0.3:
            shutil.rmtree(member.store, ignore_errors=True)
        for file in member.captures.iterdir():
            file.unlink()
        for play in draw.sample(range(8 + 2 * turn), 8):
            steps = range(draw.randrange(20), draw.randrange(40, 100))
            record(member, f"{draw.getrandbits(32)}.npz", [play], steps, opening=5)
        splits, last = build(member), member
        assert {play: known.setdefault(play, split) for play, split in splits.items()} == splits
    assert set(known.values()) == {"train", "dev", "test"}


def test_windows_line_endings_and_a_byte_order_mark_are_read_and_the_endings_kept(colleague, dealt):
    file = colleague.folder / FILE
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    record(colleague, "all.npz", range(21))
    assert dealt.items() < build(colleague).items()
    assert file.read_bytes().count(b"\r\n") == file.read_bytes().count(b"\n") == 1 + 21


@pytest.mark.skipif(not shutil.which("git"), reason="Git is not installed")
def test_a_conflict_is_refused_and_keeping_both_sides_mends_it(project, colleague, dealt):
    base = shutil.copy(project.folder / FILE, project.folder / "base")
    record(project, "c.npz", range(20, 50))
    record(colleague, "d.npz", range(45, 70))
    ours, theirs = build(project), build(colleague)
    merging = ["git", "merge-file", project.folder / FILE, base, colleague.folder / FILE]
    assert subprocess.run(merging, check=False).returncode > 0
    with pytest.raises(PlaymillError, match="merge conflict at line"):
        build(project)

    lines = (project.folder / FILE).read_text().splitlines(keepends=True)
    (project.folder / FILE).write_text("".join(line for line in lines if line[0] not in "<=>"))
    record(project, "d.npz", range(50, 70))
    ranks = ["train", "dev", "test"]
    assert build(project) == {
        play: max(ours.get(play, "train"), theirs.get(play, "train"), key=ranks.index) for play in range(70)
    }


def test_a_flipped_bit_is_an_error_that_names_the_file_or_changes_nothing(project, dealt):
    file, settings = project.folder / FILE, project.settings(split=SHARES, workers=1)
    sound, name, refused = file.read_bytes(), settings_name(Snapshot.take(settings)), 0
    header, first, *_ = sound.splitlines(keepends=True)
    around_line_breaks = [len(header) - 1, len(header), len(header + first) - 1, len(header + first), len(sound) - 1]
    bits = [8 * byte + bit for byte in around_line_breaks for bit in range(8)]
    for bit in [*bits, *random.Random(0).sample(range(8 * len(sound)), 200)]:
        damaged = bytearray(sound)
        damaged[bit // 8] ^= 1 << bit % 8
        file.write_bytes(damaged)
        try:
            assert settings_name(Snapshot.take(settings)) == name
        except PlaymillError as error:
            refused += FILE in str(error)
    assert refused > 200


@pytest.mark.parametrize("command", ["run", "status"])
def test_an_edited_split_stops_the_commands(project, cli, dealt, command):
    file = project.folder / FILE
    file.write_text(file.read_text().replace(" test ", " train ", 1))
    result = cli(command)
    assert result.exit_code != 0
    assert "is damaged or was edited" in " ".join(result.stderr.split())
