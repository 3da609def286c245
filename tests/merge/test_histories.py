"""Random histories of a capture folder, against a model that knows which play each step came from."""

import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

from merge.tools import announced_moves, steps_by_split
from playmill.edits.file import Edit
from playmill.merge.kinship import find_relatives
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import work_left
from playmill.steps.index import StepIndex
from playmill.versions.manifest import read_manifest
from support.editing import add_edit, labels_of, table, with_anchor
from support.project import run_stages, selection_of
from support.recordings import save_arrays

SPLITS = ("train", "dev", "test")
BUILDS = 8


class Piece(NamedTuple):
    """An episode: some steps of a play.

    Two cases are left out, since content cannot decide them. A play always goes on in the same way, as two copies that
    grew differently are just like two games that open alike. And no trim takes steps 0 and 1, as pieces that share
    less than two steps are just like two games that meet by chance.
    """

    play: int
    start: int
    stop: int


class Folder:
    def __init__(self, captures, seed):
        self.captures, self.random, self.numbers = captures, random.Random(seed), itertools.count()
        self.files, self.deleted, self.compressed, self.written = {}, {}, set(), {}
        self.shares = {"dev": 0.25, "test": 0.25}
        for _ in range(3):
            self.files[self.new_path()] = [self.new_play() for _ in range(3)]

    def new_path(self, folder=""):
        return f"{folder}{self.random.choice('abc')}{next(self.numbers)}.npz"

    def new_play(self):
        return Piece(next(self.numbers), -self.random.randrange(6), 2 + self.random.randrange(6))

    def change(self):
        change = self.random.choice(self.CHANGES)
        path = self.random.choice(sorted(self.files))
        change(self, path, self.files[path])
        return f"{change.__name__} {path}"

    def record(self, path, pieces):
        self.files[self.new_path()] = [self.new_play() for _ in range(self.random.randint(1, 3))]

    def add_episode(self, path, pieces):
        pieces.insert(self.random.randint(0, len(pieces)), self.new_play())

    def remove_episode(self, path, pieces):
        if len(pieces) > 1:
            self.deleted[self.new_path()] = [pieces.pop(self.random.randrange(len(pieces)))]

    def grow(self, path, pieces):
        self._move_ends(pieces, 1)

    def trim(self, path, pieces):
        self._move_ends(pieces, -1)

    def _move_ends(self, pieces, sign):
        for place in self.random.sample(range(len(pieces)), self.random.randint(1, len(pieces))):
            play, start, stop = pieces[place]
            before, after = (sign * self.random.randint(1, 4) * n for n in self.random.choice([(1, 0), (0, 1), (1, 1)]))
            pieces[place] = Piece(play, min(start - before, 0), max(stop + after, 2))

    def reorder(self, path, pieces):
        self.random.shuffle(pieces)

    def split(self, path, pieces):
        if len(pieces) > 1:
            cut = self.random.randrange(1, len(pieces))
            self.files[path], self.files[self.new_path()] = pieces[:cut], pieces[cut:]

    def join(self, path, pieces):
        if (other := self.random.choice(sorted(self.files))) != path:
            pieces += self.files.pop(other)

    def copy(self, path, pieces):
        self.files[self.new_path()] = list(pieces)

    def copy_while_sliding(self, path, pieces):
        """As a rolling buffer that is saved every so often."""
        for by in range(1, self.random.randint(2, 5)):
            self.files[self.new_path()] = [Piece(play, min(start + by, 0), stop + by) for play, start, stop in pieces]

    def rename(self, path, pieces):
        self.files[self.new_path("".join(path.rpartition("/")[:2]))] = self.files.pop(path)

    def recompress(self, path, pieces):
        self.compressed ^= {path}

    def pin(self, path, pieces):
        self.files[self.new_path(f"{self.random.choice(SPLITS)}/")] = self.files.pop(path)

    def unpin(self, path, pieces):
        for pinned in [each for each in self.files if "/" in each]:
            self.files[self.new_path()] = self.files.pop(pinned)

    def delete(self, path, pieces):
        if len(self.files) > 1:
            self.deleted[path] = self.files.pop(path)

    def bring_back(self, path, pieces):
        if self.deleted:
            back = self.random.choice(sorted(self.deleted))
            self.files[back] = self.deleted.pop(back)

    def change_shares(self, path, pieces):
        self.shares = self.shares | {self.random.choice(["dev", "test"]): self.random.choice([0, 0.1, 0.25, 0.4])}

    CHANGES = (
        *(record, add_episode, remove_episode, grow, grow, trim, trim, reorder, split, join, copy, copy),
        *(copy_while_sliding, rename, recompress, pin, unpin, delete, bring_back, change_shares),
    )

    def write(self):
        while len({piece.play for piece in self.pieces()}) < 3:  # Fewer are not dealt at all.
            self.record(None, None)
        wanted = {path: (tuple(pieces), path in self.compressed) for path, pieces in self.files.items()}
        for path in self.written.keys() - wanted.keys():
            (self.captures / path).unlink()
        for path, (pieces, compress) in wanted.items() - self.written.items():
            steps = np.array([(play, step) for play, start, stop in pieces for step in range(start, stop)])
            ends = np.array([step == stop - 1 for _, start, stop in pieces for step in range(start, stop)])
            arrays = {"observations": steps.astype(np.float32), "actions": steps[:, 1] % 3, "terminals": ends}
            save_arrays(self.captures / path, compress=compress, **arrays)
        self.written = wanted

    def pieces(self):
        """Files with the same bytes count once."""
        distinct = {(tuple(pieces), path in self.compressed) for path, pieces in self.files.items()}
        return [piece for pieces, _ in distinct for piece in pieces]

    def pins(self):
        """Test beats dev, which beats train."""
        return {
            piece.play: split
            for split in SPLITS
            for path, pieces in self.files.items()
            for piece in pieces
            if path.startswith(f"{split}/")
        }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_no_history_puts_a_play_in_two_splits_or_moves_one_without_a_cause_and_a_warning(project, seed):
    folder, last_splits, last_shares, last_content = Folder(project.captures, seed), {}, None, None
    for build in range(BUILDS):
        changes = [folder.change() for _ in range(folder.random.randint(1, 5))]
        folder.write()
        mode = folder.random.choice(["full", "append"])
        built = run_stages(project.settings(split=folder.shares, mode=mode, workers=1))
        version = built.version
        announced = announced_moves(selection_of(built).warnings)
        print(build, mode, changes, folder.shares, folder.files, announced)  # Shown only if the test fails.

        found, held = steps_by_split(version), defaultdict(set)
        assert Counter(tuple(step) for steps in found.values() for step in steps) == Counter(
            (play, step) for play, start, stop in folder.pieces() for step in range(start, stop)
        )
        for split, steps in found.items():
            for play, _ in steps:
                held[play].add(split)
        assert {play: splits for play, splits in held.items() if len(splits) > 1} == {}
        splits = {play: split for play, (split,) in held.items()}
        assert folder.pins().items() <= splits.items()

        moved = {play: (last_splits[play], now) for play, now in splits.items() if last_splits.get(play, now) != now}
        if folder.shares == last_shares:
            assert moved.keys() <= folder.pins().keys()
        if (content := read_manifest(version).content) != last_content:  # Else the last warnings still stand.
            assert announced.keys() == set(moved.values())
        for move, plays in Counter(moved.values()).items():
            assert plays <= announced[move] <= sum(moved.get(piece.play) == move for piece in folder.pieces())
        last_splits, last_shares, last_content = last_splits | splits, folder.shares, content


OPENING = 12


@dataclass(eq=False)
class Take:
    """An episode of a game with a fixed opening. It carries what the user cut of it wherever it goes."""

    play: int
    start: int
    stop: int
    cut: set = field(default_factory=set)
    is_cut_whole: bool = False
    may_be_cut: set = field(default_factory=set)
    """The steps that a hand-written cut may as well have been written for."""
    altered: frozenset = frozenset()

    def copy(self, stop):
        return Take(self.play, self.start, stop, altered=self.altered)


@dataclass(eq=False)
class File:
    serial: int
    """It is stored as the rewards, which are no part of a step, so that no two files have the same bytes."""
    takes: list
    is_cut_whole: bool = False

    def rows(self):
        return [(take, step) for take in self.takes for step in range(take.start, take.stop)]


class CutFolder:
    """Recordings that a user cuts, copies and changes.

    Content cannot decide four cases, so they are left out. Between two builds a play meets one change at most, since
    copying an episode and deleting it is just like moving it. No two aborted episodes are equal. And only an aborted
    episode or a short copy ends within the opening, and neither of those grows. Only a play that was never copied is
    altered, since two copies that part ways are just like two games with a longer opening.
    """

    def __init__(self, project, seed):
        self.project, self.random, self.numbers = project, random.Random(seed), itertools.count()
        self.files, self.deleted, self.removed, self.written, self.tables = {}, {}, [], {}, set()
        self.copied, self.built, self.in_doubt = set(), {}, []
        self.short_lengths = self.random.sample(range(3, OPENING), OPENING - 3)
        self.files["kept.npz"] = self.new_file([self.new_take(), self.new_take()])
        for _ in range(3):
            self.record(None, None)

    def new_path(self):
        return f"{self.random.choice('abc')}{next(self.numbers)}.npz"

    def new_file(self, takes):
        return File(next(self.numbers), takes)

    def new_take(self, *, may_abort=False):
        is_aborted = may_abort and self.short_lengths and self.random.random() < 0.3
        return Take(next(self.numbers), 0, self.short_lengths.pop() if is_aborted else self.random.randint(45, 70))

    def paths(self):
        return sorted(self.files.keys() - {"kept.npz"})

    def change(self, count):
        touched, done = set(), []
        for _ in range(count):
            if not self.paths():
                self.record(None, None)
            path, change = self.random.choice(self.paths()), self.random.choice(self.CHANGES)
            if touched.isdisjoint(plays := {take.play for take in self.files[path].takes}):
                before = self._contents()
                change(self, path, self.files[path], *[touched] * (change in self.WITH_OTHERS))
                touched |= plays | {take.play for _, takes in before ^ self._contents() for take in takes}
                done.append(f"{change.__name__} {path}")
        return done

    def _contents(self):
        return {(path, tuple(file.takes)) for path, file in self.files.items()}

    def record(self, path, file):
        takes = [self.new_take(may_abort=True) for _ in range(self.random.randint(1, 3))]
        self.files[self.new_path()] = self.new_file(takes)

    def record_over(self, path, file):
        self.files[path] = self.new_file([self.new_take()])

    def add_episode(self, path, file):
        file.takes.insert(self.random.randint(0, len(file.takes)), self.new_take())

    def replace_episode(self, path, file):
        if len(file.takes) > 1:
            file.takes[self.random.randrange(len(file.takes))] = self.new_take()

    def remove_episode(self, path, file):
        if len(file.takes) > 1:
            self.removed.append((file, file.takes.pop(self.random.randrange(len(file.takes)))))

    def move_ends(self, path, file):
        """Trims or restores either end, or both, and keeps the steps 25 to 35."""
        for take in (each for each in file.takes if each.stop >= 35 and self.random.random() < 0.7):
            take.start = self.random.choice([take.start, 0, self.random.randint(0, 25)])
            take.stop = self.random.choice([take.stop, self.random.randint(35, 80)])

    def alter_a_step(self, path, file):
        for take in self._alterable(file):
            take.altered ^= {self.random.choice([take.stop - 1, self.random.randrange(36, take.stop)])}

    def rewrite_the_tail(self, path, file):
        """Leaves the first cut step as it is, since a cut whose own steps have all changed is rightly lost."""
        for take in self._alterable(file):
            first_cut = min((step for step in take.cut if step >= take.start), default=0)
            if first_cut < take.stop - 1 and not take.altered:
                take.altered = frozenset(range(self.random.randrange(max(36, first_cut + 1), take.stop), take.stop))

    def _alterable(self, file):
        return [each for each in file.takes if each.stop >= 45 and each.start == 0 and each.play not in self.copied]

    def reorder(self, path, file):
        self.random.shuffle(file.takes)

    def split(self, path, file):
        if len(file.takes) > 1:
            at = self.random.randrange(1, len(file.takes))
            file.takes, self.files[self.new_path()] = file.takes[:at], self.new_file(file.takes[at:])

    def copy(self, path, file):
        self.files[self.new_path()] = self.new_file([each.copy(each.stop) for each in file.takes])
        self.copied |= {each.play for each in file.takes}

    def copy_a_start(self, path, file):
        take = self.random.choice(file.takes)
        if take.start == 0 and take.stop >= 35:
            stop = self.short_lengths.pop() if self.short_lengths and self.random.random() < 0.3 else 35
            self.files[self.new_path()] = self.new_file([take.copy(stop)])
            self.copied.add(take.play)

    def rename(self, path, file):
        self.files[self.new_path()] = self.files.pop(path)

    def delete(self, path, file):
        self.deleted[path] = self.files.pop(path)

    def join(self, path, file, touched):
        other, plays = self.random.choice(self.paths()), touched | {take.play for take in file.takes}
        if plays.isdisjoint(take.play for take in self.files[other].takes):
            file.takes += self.files.pop(other).takes

    def bring_back(self, path, file, touched):
        for back in [each for each, gone in self.deleted.items() if touched.isdisjoint(t.play for t in gone.takes)][:1]:
            self.files[back] = self.deleted.pop(back)

    def put_back(self, path, file, touched):
        for entry in [each for each in self.removed if each[0] is file and each[1].play not in touched][:1]:
            self.removed.remove(entry)
            file.takes.append(entry[1])

    WITH_OTHERS = (join, bring_back, put_back)
    CHANGES = (
        *(record, record_over, add_episode, replace_episode, remove_episode, move_ends, move_ends, move_ends),
        *(reorder, split, copy, copy_a_start, copy_a_start, rename, delete, delete, *WITH_OTHERS),
        *(alter_a_step, alter_a_step, rewrite_the_tail, rewrite_the_tail),
    )

    def cut(self, recordings=None):
        """Cuts some rows, an episode or a recording: on the page if it is given the `recordings`, or else by hand."""
        if not self.paths():
            return
        file = self.files[path := self.random.choice(self.paths())]
        rows, number = file.rows(), self.random.randrange(len(file.takes))
        start = self.random.randrange(len(rows))
        stop = min(start + self.random.randint(1, 60), len(rows))
        scope = self.random.choice([{"rows": (start, stop)}] * 4 + [{"episode": number}] * 3 + [{}])
        if (text := table(recording=path, **scope)) in self.tables:  # It would be the same edit, and not a new one.
            return
        self.tables.add(text)
        self._forget_absent_copies({take.play for take in file.takes})
        print("on the page" if recordings else "by hand", path, scope)
        edit = Edit(decision="cut", recording=path, **scope)
        add_edit(with_anchor(edit, recordings) if recordings else edit, self.project.settings())
        if not recordings and self.built.get(path) != self.written[path]:
            self.in_doubt.append((path, scope, self.built.get(path), len(rows)))
        for take, step in rows[start:stop] if "rows" in scope else ():
            take.cut.add(step)
        file.takes[number].is_cut_whole |= "episode" in scope
        file.is_cut_whole |= not scope
        self._spread_whole_cuts()

    def _forget_absent_copies(self, plays):
        """A copy that no build saw beside the cut is, on its return, just like the cut episode on its own return."""
        self.deleted = {
            path: file for path, file in self.deleted.items() if plays.isdisjoint(t.play for t in file.takes)
        }
        self.removed = [(file, take) for file, take in self.removed if take.play not in plays]

    def _spread_whole_cuts(self):
        for take in (take for file in self.files.values() if file.is_cut_whole for take in file.takes):
            take.is_cut_whole = True

    def write(self):
        self._spread_whole_cuts()
        wanted = {
            path: (file.serial, tuple((each.play, each.start, each.stop, each.altered) for each in file.takes))
            for path, file in self.files.items()
        }
        for path in self.written.keys() - wanted.keys():
            (self.project.captures / path).unlink()
        for path, (serial, _) in wanted.items() - self.written.items():
            rows = self.files[path].rows()
            self.project.record_arrays(
                path,
                observations=np.float32([(take.play if step >= OPENING else -1, step) for take, step in rows]),
                actions=np.array([(step + 1 + (step in take.altered)) % 3 for take, step in rows]),
                rewards=np.full(len(rows), float(serial)),
                terminals=np.array([step == take.stop - 1 for take, step in rows]),
            )
        self.built, self.written = self.written, wanted
        self._take_doubtful_cuts_as_written()

    def _take_doubtful_cuts_as_written(self):
        """A hand-written cut of a file that no build had seen may be about the file before, or about a longer one."""
        for path, scope, earlier, count in (each for each in self.in_doubt if each[0] in self.files):
            file = self.files[path]
            if self.written[path] == earlier or len(file.rows()) > count:
                for take, step in file.rows()[slice(*scope["rows"])] if "rows" in scope else ():
                    take.may_be_cut.add(step)
                for take in file.takes[scope["episode"] :][:1] if "episode" in scope else ():
                    take.may_be_cut.update(range(100))

    def doubtful_rows(self):
        return {
            (path, index)
            for path, file in self.files.items()
            for index, (take, step) in enumerate(file.rows())
            if step in take.may_be_cut
        }

    def uncut_rows(self):
        return {
            (path, index)
            for path, file in self.files.items()
            for index, (take, step) in enumerate(file.rows())
            if not take.is_cut_whole and step not in take.cut
        }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_history_serves_a_cut_row_or_loses_another(project, seed):
    folder = CutFolder(project, seed)
    for build in range(BUILDS + 4):
        changes = folder.change(folder.random.randint(1, 4))
        folder.write()
        if folder.random.random() < 0.5:
            folder.cut()
        print(build, changes, folder.written)  # Shown only if the test fails.
        settings = project.settings(mode=folder.random.choice(["full", "append"]), workers=1)
        built = run_stages(settings)
        served = {(row["recording"], row["index"]) for row in labels_of(built.version)}
        assert sorted(served - folder.uncut_rows()) == [], "cut rows are served"
        assert sorted(folder.uncut_rows() - folder.doubtful_rows() - served) == [], "other rows are lost"
        assert work_left(Snapshot.take(settings)).build == "nothing"
        if folder.random.random() < 0.5:
            folder.cut(built.snapshot.hashed_recordings)


def relatives_by_brute_force(episodes):
    nested, chained = set(), set()
    for (a, one), (b, other) in itertools.permutations(enumerate(episodes), 2):
        if one and any(other[start : start + len(one)] == one for start in range(len(other))):
            nested.add((a, b))
        # An overlap that shows only one step, once or over and over, can be chance.
        if any(one[-n:] == other[:n] and len(set(other[:n])) > 1 for n in range(1, min(len(one), len(other)))):
            chained.add((a, b))
    return nested, chained


@pytest.mark.parametrize("states", [3, 6, 1000])
def test_the_relatives_found_are_those_that_trying_every_alignment_finds(states):
    draw, pairs = random.Random(states), Counter()
    for _ in range(150):
        hashes = [draw.getrandbits(64) for _ in range(states)]
        play = draw.choices(hashes, k=14)
        starts = draw.choices(range(len(play)), k=draw.randint(1, 6))
        cuts = [
            play[start : start + draw.randint(1, 7)] + draw.choices(hashes, k=draw.random() < 0.3) for start in starts
        ]
        episodes = list(dict.fromkeys(map(tuple, cuts)))
        episodes.insert(draw.randint(0, len(episodes)), ())  # As one with no action is.
        flat = [step for episode in episodes for step in episode]
        index = StepIndex.of([np.array(each, np.uint64) for each in episodes])

        nested, chained = (set(map(tuple, each.tolist())) for each in find_relatives(index)[:2])

        expected_nested, expected_chained = relatives_by_brute_force(episodes)
        assert nested == expected_nested
        # A short overlap of very common steps is rightly taken for chance too.
        assert chained == expected_chained if max(Counter(flat).values()) <= 16 else chained <= expected_chained
        pairs.update(nested=len(nested), chained=len(chained))
    assert min(pairs.values()) > 50
