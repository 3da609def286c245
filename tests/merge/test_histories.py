"""Random histories of a capture folder, against a model that knows which play each step came from."""

import itertools
import random
import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pytest

import playmill
from playmill.merge.episodes import EpisodeSteps, find_relatives
from playmill.pipeline import Pipeline
from playmill.versions.manifest import read_manifest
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


def steps_by_split(version):
    return {
        split: playmill.open_dataset(version, split)[:]["obs"].reshape(-1, 2).astype(int).tolist()
        for split, count in read_manifest(version).samples.items()
        if count
    }


def announced_moves(warnings):
    found = (re.match(r"(\d+) episodes? left (\w+) for (\w+)\.", warning) for warning in warnings)
    return {(each[2], each[3]): int(each[1]) for each in found if each}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_no_history_puts_a_play_in_two_splits_or_moves_one_without_a_cause_and_a_warning(project, seed):
    folder, last_splits, last_shares, last_content = Folder(project.captures, seed), {}, None, None
    for build in range(BUILDS):
        changes = [folder.change() for _ in range(folder.random.randint(1, 5))]
        folder.write()
        mode = folder.random.choice(["full", "append"])
        with Pipeline.writing(project.settings(split=folder.shares, mode=mode, workers=1)) as pipeline:
            version = pipeline.publish()
            announced = announced_moves(pipeline.selection_with_warnings().warnings)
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
        steps = EpisodeSteps(np.array(flat, np.uint64), np.array(list(map(len, episodes))), np.arange(len(episodes)))

        nested, chained = (set(map(tuple, each.tolist())) for each in find_relatives(steps, threads=1)[:2])

        expected_nested, expected_chained = relatives_by_brute_force(episodes)
        assert nested == expected_nested
        # A short overlap of very common steps is rightly taken for chance too.
        assert chained == expected_chained if max(Counter(flat).values()) <= 16 else chained <= expected_chained
        pairs.update(nested=len(nested), chained=len(chained))
    assert min(pairs.values()) > 50
