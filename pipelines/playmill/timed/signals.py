"""Turns a video's motion and a log's controls into two signals that can be compared step by step."""

import heapq
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from playmill.tables.columns import Array
from playmill.timed.controls import MOUSE_DX, MOUSE_DY, Amounts, Axis, Control, Controls, Spans
from playmill.timed.inverse import Surprise, sharpened
from playmill.timed.motion import FEATURES, UNSIGNED, Motion

RATE = 20
"""How many frames of each second `Motion` wants."""
_PIECE_STEPS, _MOST_SAMPLED = 1400, 10
_TICKS = 60
"""How many times a second the controls are tabled."""
_MOST_CONTROLS, _SWEEP_TICKS = 10, 10
_JOLT = 6
"""The size of a press, which makes its column about as large as a surprise."""
_WARM_UP = 12
"""The steps before a stretch that its first surprises depend on."""


class Pictures:
    """The surprises in a video's motion, at even steps. They are worked out a *piece* of about a minute at a time."""

    def __init__(self, motion: Motion) -> None:
        self._motion, self._times = motion, motion.times
        self.step = max(1 / RATE, float(np.quantile(np.diff(self._times), 0.25)))
        self.seconds = float(self._times[-1])
        steps = max(1, int(self.seconds / self.step + 1e-6))
        bounds = np.linspace(0, steps, math.ceil(steps / _PIECE_STEPS) + 1).astype(int).tolist()
        self.pieces = [range(start, stop) for start, stop in pairwise(bounds)]
        self.liveliness = {piece: self._frames_that_move(piece) for piece in self.pieces}
        self.lively_seconds = float(sum(self.liveliness.values()) * self.step)
        # From each part of a long video, the piece in which most happens stands for the rest.
        parts = np.array_split(np.arange(len(self.pieces)), min(_MOST_SAMPLED, len(self.pieces)))
        sampled = [max((self.pieces[n] for n in part), key=self.liveliness.__getitem__) for part in parts]
        values = np.concatenate([self._in_steps(piece) for piece in sampled])
        by_piece = np.split(values, np.cumsum([_WARM_UP + len(piece) for piece in sampled[:-1]], dtype=int))
        self.shows_travel = any(map(_shows_travel, by_piece))
        self._surprise = Surprise.fit(values)
        self.stacked = np.empty((sum(map(len, sampled)), FEATURES), np.float32)
        """The surprises of a few pieces from all over the video, one after another."""
        views = np.split(self.stacked, np.cumsum([len(piece) for piece in sampled[:-1]], dtype=int))
        self.sample = dict(zip(sampled, views, strict=True))
        """Each of those pieces, with its rows of `stacked`."""
        for view, each in zip(views, by_piece, strict=True):
            view[:] = self._surprise.of(each)[_WARM_UP:]

    def of(self, piece: range) -> Array:
        return self._surprise.of(self._in_steps(piece))[_WARM_UP:]

    def _frames_that_move(self, piece: range) -> int:
        first, last = np.searchsorted(self._times, [piece.start * self.step, piece.stop * self.step]).tolist()
        return int((np.abs(self._motion.features(first, max(last, first + 1))).max(1) > 1).sum())

    def _in_steps(self, piece: range) -> Array:
        edges = np.arange(piece.start - _WARM_UP, piece.stop + 1) * self.step
        first, last = np.searchsorted(self._times, edges[[0, -1]]).tolist()
        first, stop = max(0, first - 1), min(len(self._times), last + 1)
        times = self._times[first:stop]
        amounts = self._motion.features(first, stop)[1:] * (np.diff(times) / self.step).astype(np.float32)[:, None]
        return _between(amounts, np.interp(edges, times, np.arange(len(times))))


class _Column(NamedTuple):
    moves: float
    """About how many presses, releases or sweeps the control has."""
    name: str
    values: Array
    """Its value at each tick, in units of its usual size."""


class Jolts(NamedTuple):
    """The sudden changes of the controls at even steps."""

    analog: Array
    keys: Array
    """A key has two columns, since a press and a release act unalike."""
    is_known: Array

    def of(self, steps: slice) -> Array:
        """Returns a row for each of these steps, in which the keys' columns are centred on zero."""
        keys = self.keys[steps]
        return np.hstack([self.analog[steps], (keys - keys.mean(0)) * self.is_known[steps]])


class Inputs:
    """The surprises in a log's busiest controls, at any steps. They are zero wherever the log does not show play."""

    def __init__(self, controls: Controls, start: float, stop: float, step: float) -> None:
        self.start, self.stop = start, stop
        edges = start + np.arange(math.ceil((stop - start) * _TICKS) + 1) / _TICKS
        self._is_play = np.ones(len(edges) - 1, bool)
        for spans in controls.left_out.values():
            self._is_play &= ~spans.in_steps(edges)
        columns = (_column(name, controls.streams[name], edges, self._is_play) for name in controls.names)
        busiest = heapq.nlargest(_MOST_CONTROLS, filter(None, columns), key=lambda column: column.moves)
        self.names, self.moves = [each.name for each in busiest], sum(each.moves for each in busiest)
        self._columns = [each.values for each in busiest] or [np.zeros(len(edges) - 1, np.float16)]
        self._mouse = [n for n, name in enumerate(self.names) if name in (MOUSE_DX, MOUSE_DY)]
        self.steering = self._mouse + [
            n for n, name in enumerate(self.names) if isinstance(controls.streams[name], Axis)
        ]
        """The columns of the mouse and the sticks."""
        self._keys = [n for n, name in enumerate(self.names) if isinstance(controls.streams[name], Spans)]
        firsts = np.arange(start, stop, _PIECE_STEPS * step)
        count = min(_PIECE_STEPS, math.ceil((stop - start) / step))
        pieces = [self._in_steps(first, step, count) for first in firsts]
        self._surprise = Surprise.fit(np.concatenate([piece for piece in pieces if np.ptp(piece, 0).any()] or pieces))

    def of(self, start: float, step: float, count: int) -> Array:
        """Returns a row for each of `count` steps of `step` seconds, from the log's time `start`."""
        surprises = self._surprise.of(self._in_steps(start - _WARM_UP * step, step, count + _WARM_UP))[_WARM_UP:]
        return np.asarray(surprises * self._is_known(start, step, count))

    def jolts(self, start: float, step: float, count: int) -> Jolts:
        """Returns the same steps' sudden changes."""
        analog = np.delete(sharpened(self.of(start - step, step, count + 1))[1:], self._keys, 1)
        changes = np.diff(self._in_steps(start - step, step, count + 1)[:, self._keys], axis=0) * np.float32(_JOLT)
        return Jolts(analog, np.hstack([changes.clip(0), -changes.clip(None, 0)]), self._is_known(start, step, count))

    def _is_known(self, start: float, step: float, count: int) -> Array:
        ticks = np.floor((start - self.start + (np.arange(count) + 0.5) * step) * _TICKS).astype(int)
        is_known = (ticks >= 0) & (ticks < len(self._is_play)) & self._is_play.take(ticks, mode="clip")
        return np.asarray(is_known[:, None])

    def _in_steps(self, start: float, step: float, count: int) -> Array:
        ticks = ((start - self.start + np.arange(count + 1) * step) * _TICKS).clip(0, len(self._is_play))
        table = np.stack([column[int(ticks[0]) : int(ticks[-1]) + 1] for column in self._columns], 1)
        values = _between(table, ticks - int(ticks[0])) / np.float32(step * _TICKS)
        if not self._mouse:
            return values
        # How much the picture changes follows the mouse's speed, whichever way it goes.
        values = np.column_stack([values, np.linalg.norm(values[:, self._mouse], axis=1)])
        values[:, [*self._mouse, -1]] = np.arcsinh(2 * values[:, [*self._mouse, -1]])
        return values


def _column(name: str, control: Control, edges: Array, is_play: Array) -> _Column | None:
    """Returns a control's column, or None if it never changes in play."""
    values = _spread(control, edges) if isinstance(control, Amounts) else control.in_steps(edges)
    values = np.where(is_play & np.isfinite(values), values, 0).clip(-1e30, 1e30).astype(np.float32)
    if not (changes := np.count_nonzero(np.diff(values))):
        return None
    usual = np.quantile(np.abs(values[values != 0]), 0.6 if isinstance(control, Amounts) else 0.9)
    moves = changes if isinstance(control, Spans) else np.count_nonzero(values) / _SWEEP_TICKS
    return _Column(float(moves), name, (values.clip(-1000 * usual, 1000 * usual) / usual).astype(np.float16))


def _spread(control: Amounts, edges: Array) -> Array:
    """Returns each tick's amount, with every event shared among the ticks around it.

    Plain sums would beat with the rate of the mouse's reports, and that beat can match the one in the frames' times.
    """
    totals = np.zeros(len(edges) + 1)
    for times, amounts in control.blocks():
        places = (times - edges[0]) * _TICKS + 0.5
        if (inside := (places >= 0) & (places < len(edges))).any():
            ticks, later = np.divmod(places[inside], 1)
            first, count = int(ticks.min()), int(np.ptp(ticks)) + 1
            for start, share in ((first, 1 - later), (first + 1, later)):
                totals[start : start + count] += np.bincount(ticks.astype(int) - first, amounts[inside] * share)
    return np.convolve(totals, [0.25, 0.5, 0.25], "valid")


def _shows_travel(features: Array) -> bool:
    """Tells whether anything keeps moving one way for a while, unlike noise, flicker or a counter that goes round."""
    signed = np.delete(features - features.mean(0), UNSIGNED, 1)
    signed = signed[:, signed.std(0) > 0.15]
    alike = np.fft.irfft(np.abs(np.fft.rfft(signed, 2 * len(signed), 0)) ** 2, axis=0)[: 2 * RATE + 1]
    alike /= alike[0]
    comeback = (alike - np.minimum.accumulate(alike)).max(0)
    return bool(np.any((alike[2] > 0.25) & (comeback < 0.4)))


def _between(amounts: Array, edges: Array) -> Array:
    """Returns the sums of the rows between `edges`, which are row numbers with fractions."""
    from playmill.timed.signal_kernels import sum_between  # Numba takes half a second to import.

    sums = np.zeros((len(edges) - 1, amounts.shape[1]), np.float32)
    sum_between(np.ascontiguousarray(amounts, np.float32), edges, sums)
    return sums
