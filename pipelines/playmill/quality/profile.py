"""All that the audits need of one recording, worked out once, when it is read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playmill.columns import Array, Columns
from playmill.formats.reader import EPISODE, HAS_TARGET
from playmill.hashing import row_hashes, scramble
from playmill.quality import controls, lag, stretches
from playmill.quality.runs import runs_of
from playmill.records import Record
from playmill.schema import ACTION, FRAMES, LABEL, NO_CLASS, Schema

# Columns that the audits add to a session's index.
FAULT = "fault"
ROW_HASH = "row_hash"

_TIMELINE_BINS = 100
_BLOCK_ROWS = 8192
_LOOK_ROWS = 500


class Stretch(NamedTuple):
    kind: str
    start: int
    stop: int


class Longest(NamedTuple):
    """Of the runs in which a key is down, or of those in which it is up."""

    start: int
    stop: int
    runner_up: int
    runs: int


class Profile(Record):
    rows: int
    stretches: list[Stretch]
    held: dict[str, Longest]
    released: dict[str, Longest]
    explained_by_shift: list[float]
    look: list[list[list[float]]] | None
    """The mean picture, very small, as it is stored."""
    effects: list[dict[str, list[float]]]
    """How the observations change with each control, for a shift of 0 and of 1."""
    ranges: dict[str, tuple[float, float]]
    motion_timeline: list[float]
    action_timeline: list[float]


@dataclass(frozen=True)
class Glimpses:
    """By input, a row for each stored observation."""

    small: Columns
    hashes: Columns


def profile_of(rows: Columns, schema: Schema, glimpses: Glimpses) -> tuple[Profile, Columns]:
    """The profile, and the columns for the index."""
    view = _View(rows, schema, glimpses)
    count, acted = len(rows[EPISODE]), np.flatnonzero(view.acted)
    ordered = schema.timeline or schema.window > 1
    change, contrast = view.change_and_contrast()
    same = np.append(False, view.newest_hashes[1:] == view.newest_hashes[:-1])
    # Without an order, rows that are alike say nothing, but a black one is still black.
    fault = stretches.faults(change if ordered else change * 0, same & ordered, contrast, controls.no_key(rows, count))
    keys = (
        controls.keys_of({name: column[acted] for name, column in rows.items()}, schema)
        if ordered and len(acted)
        else {}
    )
    explained, effects = view.responses(fault == 0) if ordered and len(acted) else ([], [])
    profile = Profile(
        rows=count,
        stretches=[
            Stretch(kind, start, stop)
            for number, kind in enumerate(stretches.KINDS, 1)
            for start, stop in np.transpose(runs_of(fault == number)).tolist()
        ],
        held={name: _longest(down, acted) for name, down in keys.items()},
        released={name: _longest(~down, acted) for name, down in keys.items()},
        explained_by_shift=explained,
        look=view.look(fault == 0),
        effects=effects,
        ranges=_ranges(rows, acted),
        motion_timeline=_rounded(change[_bins(count)]),
        action_timeline=_rounded(_main_action(rows, schema)[_bins(count)]),
    )
    return profile, {FAULT: fault, ROW_HASH: view.row_hashes()}


class _View:
    """A recording through its glimpses of the images, or else of its first input."""

    def __init__(self, rows: Columns, schema: Schema, glimpses: Glimpses) -> None:
        self._rows, self._schema, self._hashes = rows, schema, glimpses.hashes
        name = FRAMES if FRAMES in rows else schema.inputs[0].name
        self._is_image, self._slots, self._small = name == FRAMES, rows[name], glimpses.small[name]
        self.acted = rows[HAS_TARGET] & (rows[LABEL] != NO_CLASS) if LABEL in rows else rows[HAS_TARGET]
        self.newest_hashes = glimpses.hashes[name][self._slots[:, -1]]
        spread = (
            1 if self._is_image else self._small[:: max(1, len(self._small) // 10_000)].std(axis=0, dtype=np.float64)
        )
        self._scale = np.where(spread == 0, 1, spread).astype(np.float32)

    def change_and_contrast(self) -> tuple[Array, Array | None]:
        count = len(self._slots)
        change, contrast = np.zeros(count, np.float32), np.zeros(count, np.float32)
        for start in range(0, count, _BLOCK_ROWS):
            first, block = max(start - 1, 0), slice(start, start + _BLOCK_ROWS)
            seen = self._seen(slice(first, block.stop))
            change[first + 1 : block.stop] = abs(np.diff(seen.reshape(len(seen), -1), axis=0)).mean(axis=1)
            if self._is_image:
                pixels = np.ascontiguousarray(seen.reshape(len(seen), -1, seen.shape[-1]).swapaxes(1, 2))
                contrast[first : block.stop] = np.ptp(pixels, axis=2).max(axis=1)
        change[0] = change[min(1, count - 1)]
        return change, contrast if self._is_image and self._small[0, ..., 0].size > 1 else None

    def look(self, sound: Array) -> list[list[list[float]]] | None:
        rows = np.flatnonzero(sound)
        if not (self._is_image and len(rows)):
            return None
        mean = self._seen(rows[:: -(-len(rows) // _LOOK_ROWS)]).mean(axis=0, dtype=np.float64)
        bands = np.array_split(mean, min(4, mean.shape[1]), axis=1)
        return list(np.stack([band.mean(axis=1) for band in bands], axis=1).round(3).tolist())

    def responses(self, sound: Array) -> tuple[list[float], list[dict[str, list[float]]]]:
        """What the actions explain at each shift, and the effect of each control."""
        episodes, shifts = self._rows[EPISODE], np.array(lag.SHIFTS)
        rows = np.arange(-shifts[0], len(episodes) - shifts[-1])[: 10 * lag.MOST_ROWS]
        around = rows[:, None] + shifts
        usable = (episodes[around] == episodes[rows, None]) & self.acted[around] & sound[around]
        rows = rows[usable.all(axis=1)][: lag.MOST_ROWS]
        head = {name: column[: rows.max(initial=0) + shifts[-1] + 1] for name, column in self._rows.items()}
        numbers = controls.numbers_of(head, self._schema) if len(rows) else {}
        if not numbers:
            return [], []
        features = self._features(rows)
        actions = np.stack(list(numbers.values()), axis=1).astype(np.float64)[rows[:, None] + shifts]
        explained = lag.explained_by_shift(features / (1 if self._is_image else features.std(axis=0) + 1e-9), actions)
        if not explained:
            return [], []
        # Covariances, in the observations' own units, so that recordings can be compared.
        unscaled = features if self._is_image else features * self._scale
        effects = [
            dict(zip(numbers, map(_rounded, actions[:, lag.SHIFTS.index(shift)].T @ unscaled / len(rows)), strict=True))
            for shift in (0, 1)
        ]
        return explained, effects

    def row_hashes(self) -> Array:
        """Of everything that a row shows, and its action."""
        combined = np.zeros(len(self._slots), np.uint64)
        for tensor in self._schema.inputs:
            for slots in self._rows[tensor.name].T:
                combined = scramble(combined ^ self._hashes[tensor.name][slots])
        for tensor in self._schema.targets:
            combined = scramble(combined ^ row_hashes(self._rows[tensor.name]))
        return combined

    def _features(self, rows: Array) -> Array:
        """What follows each row's action. A window has no next step, so its newest frame stands in."""
        features = self._seen(rows + 1) - self._seen(rows) if self._schema.timeline else self._seen(rows)
        flat = (features.mean(axis=3) if self._is_image else features).reshape(len(rows), -1).astype(np.float64)
        return np.asarray(flat - flat.mean(axis=0))

    def _seen(self, rows: Array | slice) -> Array:
        return np.asarray(self._small[self._slots[rows, -1]].astype(np.float32) / self._scale)


def _longest(mask: Array, rows: Array) -> Longest:
    starts, stops = runs_of(mask)
    if not len(starts):
        return Longest(0, 0, 0, 0)
    lengths = stops - starts
    best = int(lengths.argmax())
    runner_up = int(np.delete(lengths, best).max(initial=0))
    return Longest(int(rows[starts[best]]), int(rows[stops[best] - 1]) + 1, runner_up, len(starts))


def _ranges(rows: Columns, acted: Array) -> dict[str, tuple[float, float]]:
    columns = {"the label": rows[LABEL]} if LABEL in rows else {}
    columns |= {
        f"control {number}": column for number, column in enumerate(rows[ACTION].T[:32] if ACTION in rows else [])
    }
    return {
        name: (column[acted].min().item(), column[acted].max().item()) for name, column in columns.items() if len(acted)
    }


def _main_action(rows: Columns, schema: Schema) -> Array:
    column = rows[schema.targets[0].name]
    return column.reshape(len(column), -1)[:, 0]


def _bins(count: int) -> Array:
    return np.linspace(0, count - 1, min(count, _TIMELINE_BINS)).astype(np.int64)


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.3g}") for value in np.nan_to_num(values).tolist()]
