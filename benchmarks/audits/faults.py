"""Plants one fault in a game's recordings. Whether a fault applies depends only on what the data is.

Most faults have a plain form and a mild one: shorter, fainter, or in one recording where the plain one has a folder.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.audits.play import Game, Play
from playmill.quality.finding import Finding
from playmill.tables.columns import Array

_SHORTEST, _LONGEST, _LONGEST_MILD = 20, 120, 25
_ROWS_FOR_HABITS = 100  # In fewer, a player has no usual way to use a key.
_PEERS = 3


@dataclass
class Planted:
    kinds: tuple[str, ...]
    changed: dict[int, Play]
    """The recordings that have the fault, by their numbers."""
    rows: slice | None = None
    words: str = ""
    """What the evidence must say."""
    folder: str = "usual"

    def is_found_by(self, finding: Finding) -> bool:
        overlaps = not self.rows or (finding.start < self.rows.stop and self.rows.start < finding.stop)
        return finding.kind in self.kinds and overlaps and self.words in finding.evidence


def _stretch(kind: str, game: Game, rng: Generator, mild: bool) -> Planted | None:
    number, play = _one(game, rng)
    if (kind == "black" and not _has_frames(game)) or len(play.seen) < _SHORTEST:
        return None
    rows = _somewhere(play, rng, _length(play, rng, mild))
    still = play.seen[rows.start, -1] if _is_driving(game) else play.seen[rows.start]
    level = 1 if play.seen.dtype == np.uint8 else 1 / 255 if _has_frames(game) else play.seen.std(axis=0) / 500
    shown = np.zeros(play.seen[rows].shape) + (rng.integers(13) * level if kind == "black" else still)
    if noise := rng.choice([2, 3, 4] if mild else [0, 0, 1, 2]):
        shown += rng.integers(-noise, noise + 1, shown.shape) * level
    play.seen[rows] = shown.clip(0, 255) if _has_frames(game) else shown
    if kind == "idle":
        play.actions[rows] = 0
    return Planted((kind,), {number: play}, rows)


def _key(kind: str, game: Game, rng: Generator, mild: bool) -> Planted | None:
    """Holds or kills a key for 3 to 8 times its longest clean run, or mildly 1.5 to 3. A shorter pause is no fault."""
    number, play = _one(game, rng)
    stuck, classes, count = kind == "stuck_key", play.actions.ndim == 1, len(play.actions)
    if count < _ROWS_FOR_HABITS:
        return None
    least, most = (1.5, 3) if mild else (3, 8)
    keys = np.unique(play.actions[play.actions > 0]) if classes else np.flatnonzero(play.actions.any(axis=0))
    usual = {
        key: max(_longest(each.actions == key if classes else each.actions[:, key], stuck) for each in game.plays)
        for key in keys
    }
    if not (fitting := [key for key in keys if least * usual[key] <= count]):
        return None
    key = int(rng.choice(fitting))
    rows = _somewhere(play, rng, min(count, max(_SHORTEST, round(usual[key] * rng.uniform(least, most)))))
    actions = play.actions[rows]
    if classes:
        actions[(actions == key) | stuck] = key * stuck
    else:
        actions[:, key] = rng.choice(play.actions[play.actions[:, key] != 0, key]) if stuck else 0
    if stuck and _is_driving(game):
        actions[:, key ^ 1] = 0  # Opposite keys together have no class.
    # With only two classes, killing one is the same as holding the other.
    is_either = classes and max(each.actions.max() for each in game.plays) == 1
    return Planted(("dead_key", "stuck_key") if is_either else (kind,), {number: play}, rows)


def _lag(game: Game, rng: Generator, mild: bool) -> Planted | None:
    number, play = _one(game, rng)
    if len(play.actions) < _ROWS_FOR_HABITS:
        return None
    late = int(rng.choice([-1, 1] if mild else [-3, -2, -1, 1, 2, 3]))
    play.actions = np.roll(play.actions, late, axis=0)
    words = f"{abs(late)} step{'s' * (abs(late) > 1)} {'late' if late > 0 else 'early'}"
    return Planted(("action_lag",), {number: play}, words=words)


def _look(kind: str, game: Game, rng: Generator, mild: bool) -> Planted | None:
    if not _has_frames(game) or len(game.plays) < _PEERS:
        return None
    number, play = _one(game, rng)
    if kind in ("swapped_channels", "upside_down"):
        if mild:
            return None
        play.seen = np.flip(play.seen, -3 if kind == "upside_down" else -1).copy()
    else:
        gain = (rng.uniform(1.2, 1.5) if mild else rng.uniform(1.5, 3)) ** (1 if kind == "brighter" else -1)
        play.seen = (np.arange(256) * gain).clip(0, 255).astype(np.uint8)[play.seen]
    return Planted((kind,), {number: play})


def _labels(kind: str, game: Game, rng: Generator, mild: bool) -> Planted | None:
    """Changes the labels of a third of the recordings, in a folder of their own, or mildly of one among the rest."""
    if len(game.plays) < _PEERS or (kind == "label_range" and _is_driving(game)):
        return None
    numbers = rng.choice(len(game.plays), 1 if mild else len(game.plays) // 3, replace=False)
    changed, turn = {int(number): game.plays[number].rows() for number in numbers}, game.turn
    if game.plays[0].actions.ndim > 1 and not all(play.actions[:, turn].any() for play in changed.values()):
        return None  # Nothing steers.
    offset, scale = rng.random() < 0.5, rng.choice([2, 3, 10])
    for play in changed.values():
        if kind == "label_range" and play.actions.ndim == 1:
            play.actions = play.actions + 1 if offset else play.actions * scale
        elif kind == "label_range":
            amounts = play.actions[:, turn]
            amounts[:] = amounts * rng.uniform(1.3, 2) if mild else (amounts + 1) / 2 if offset else amounts * scale
        elif _is_driving(game):
            play.actions = play.actions[:, [1, 0, 2, 3]]
        elif play.actions.ndim == 1:
            play.actions = np.array(game.mirror)[play.actions]
        else:
            play.actions[:, turn] *= -1
    return Planted((kind,), changed, folder="usual" if mild else "other")


def _repeat(across: bool, game: Game, rng: Generator, mild: bool) -> Planted | None:
    if len(game.plays) <= across or min(len(play.seen) for play in game.plays) < 2 * _SHORTEST:
        return None
    # The copy comes after what it copies, since the first of two is the one to keep.
    number = int(rng.integers(int(across), len(game.plays)))
    play, source = game.plays[number].rows(), game.plays[rng.integers(number) if across else number]
    count = min(len(play.seen), len(source.seen))
    length = min(_length(play, rng, mild), count // 2)
    start = int(rng.integers(count - length * (1 if across else 2) + 1))
    to = int(rng.integers(0 if across else start + length, count - length + 1))
    rows, copied = slice(to, to + length), source.rows(slice(start, start + length))
    play.seen[rows], play.actions[rows], play.starts[rows] = copied.seen, copied.actions, copied.starts
    return Planted(("repeats",), {number: play}, rows)


def _dropped(game: Game, rng: Generator, mild: bool) -> Planted | None:
    """Drops a third to a half of a stretch's frames. Mildly, it drops 3 to 5 frames together, or 3 to 5% of all."""
    number, play = _one(game, rng)
    count = len(play.seen)
    if play.times is None or count < 2 * _SHORTEST:
        return None
    if not mild:
        rows, share = _somewhere(play, rng, _length(play, rng, mild)), rng.uniform(1 / 3, 1 / 2)
    elif rng.random() < 0.5:
        rows, share = _somewhere(play, rng, int(rng.integers(3, 6))), 1
    else:
        rows, share = slice(0, count), rng.uniform(0.03, 0.05)
    lost = rng.choice(np.arange(count)[rows], round(share * (rows.stop - rows.start)), replace=False)
    kept = np.union1d(np.delete(np.arange(count), lost), np.flatnonzero(play.starts))
    return Planted(("dropped_frames",), {number: play.rows(kept)}, slice(rows.start - 1, rows.stop - len(lost) + 1))


def _rate(game: Game, rng: Generator, mild: bool) -> Planted | None:
    """Keeps every second or third frame. Mildly, it only makes the clock 1.15 to 1.5 times as fast or slow."""
    number, play = _one(game, rng)
    if play.times is None or len(game.plays) < _PEERS:
        return None
    if mild:
        play.times *= rng.uniform(1.15, 1.5) ** rng.choice([-1, 1])
        return Planted(("other_rate",), {number: play})
    kept = slice(None, None, int(rng.integers(2, 4)))
    slower = play.rows(kept)
    slower.starts = np.diff(play.starts.cumsum()[kept], prepend=-1) != 0
    return Planted(("other_rate",), {number: slower})


def _one(game: Game, rng: Generator) -> tuple[int, Play]:
    number = int(rng.integers(len(game.plays)))
    return number, game.plays[number].rows()


def _length(play: Play, rng: Generator, mild: bool) -> int:
    longest = np.clip(len(play.seen) // 2, _SHORTEST, _LONGEST_MILD if mild else _LONGEST)
    return int(rng.integers(_SHORTEST, longest + 1))


def _somewhere(play: Play, rng: Generator, length: int) -> slice:
    start = int(rng.integers(len(play.seen) - length + 1))
    return slice(start, start + length)


def _longest(column: Array, held: bool) -> int:
    return max((len(list(run)) for value, run in itertools.groupby(column.tolist()) if bool(value) == held), default=0)


def _has_frames(game: Game) -> bool:
    return game.plays[0].seen.ndim > 2


def _is_driving(game: Game) -> bool:
    return game.plays[0].seen.ndim == 5


FAULTS: dict[str, Callable[[Game, Generator, bool], Planted | None]] = {
    **{kind: partial(_stretch, kind) for kind in ("frozen", "black", "idle")},
    **{kind: partial(_key, kind) for kind in ("dead_key", "stuck_key")},
    "action_lag": _lag,
    **{kind: partial(_look, kind) for kind in ("swapped_channels", "upside_down", "darker", "brighter")},
    **{kind: partial(_labels, kind) for kind in ("label_range", "label_meaning")},
    "repeats within": partial(_repeat, False),
    "repeats across": partial(_repeat, True),
    "dropped_frames": _dropped,
    "other_rate": _rate,
}
