"""Times the first effect that the controls have on the pictures, since that is what tells the clock.

A press may have several effects: a figure turns at once, and gathers speed later. Tracking follows the strongest one.
Here the controls' *jolts*, such as presses and releases, are compared with sudden changes in the pictures.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from playmill.tables.columns import Array
from playmill.timed import inverse
from playmill.timed.signals import Inputs, Jolts, Pictures
from playmill.timed.tracking import Line, in_blocks, redrawn

_PHASES = 4
_DELAYS = np.arange(-16 * _PHASES, 6 * _PHASES + 1) / _PHASES
"""The steps after the tracked effect at which another is looked for."""
_AROUND = np.arange(-6 * _PHASES, _PHASES + 1) / _PHASES
"""The steps after the first effect's peak over which its rise is traced."""
_CHANCE = 9
"""The squared z-score that the best of a few hundred features seldom exceeds by chance."""
_CLEAR, _LEAST_SHARE = 15, 0.4
"""A clear effect has at least this score, and this share of the strongest one's."""
_QUICKEST_REPLY = 2 * _PHASES
"""A bot answers what it sees within this many delays, so a peak just before a higher one may be what it saw."""
_LEAST_FIT = 0.5
"""A real effect also lets the inverse model fit, with at least this share of its best accuracy."""
_RISE = 0.75
"""How many steps after the agreement has risen to half its peak the effect really begins."""
_WELL_BEFORE = 3
"""How many steps before the onset the pictures should not tell the controls."""


class Onset(NamedTuple):
    seconds: float
    """What to add to the line's times, for the moment at which a control first shows."""
    error: float
    """A likely bound on the error of `seconds`."""
    foresight: float
    """How well the pictures tell the controls well before that moment, as a share of the best accuracy.

    An effect cannot come before its cause. So if this is high, there is an earlier effect that is too vague to time.
    """


class _Delayed:
    """The controls that a line pairs with the sampled pieces, at any delay in `_DELAYS` or `_AROUND` one of them.

    Delays that are whole steps apart are slices of one signal, so only one is worked out for each phase of a step.
    """

    def __init__(self, pictures: Pictures, inputs: Inputs, line: Line) -> None:
        self._longest, self.pieces = float(_DELAYS[-1] + _AROUND[-1]), list(pictures.sample)
        self._surprises: dict[tuple[range, int], Array] = {}
        self._jolts: dict[tuple[range, int], Jolts] = {}
        spare = math.ceil(self._longest - _DELAYS[0] - _AROUND[0])
        for piece, phase in product(self.pieces, range(_PHASES)):
            start = line.at((piece.start - self._longest + phase / _PHASES) * pictures.step)
            steps = start, pictures.step * line.speed, len(piece) + spare
            self._surprises[piece, phase], self._jolts[piece, phase] = inputs.of(*steps), inputs.jolts(*steps)
        self.jolt_columns = self.jolts_in(self.pieces[0], 0).shape[1]

    def surprises(self, delay: float) -> Array:
        skipped, phase = self._place(delay)
        return np.vstack([self._surprises[piece, phase][skipped : skipped + len(piece)] for piece in self.pieces])

    def jolts(self, delay: float) -> Array:
        return np.vstack([self.jolts_in(piece, delay) for piece in self.pieces])

    def jolts_in(self, piece: range, delay: float) -> Array:
        skipped, phase = self._place(delay)
        return self._jolts[piece, phase].of(slice(skipped, skipped + len(piece)))

    def _place(self, delay: float) -> tuple[int, int]:
        return divmod(round((self._longest - delay) * _PHASES), _PHASES)


def first_effect(pictures: Pictures, inputs: Inputs, line: Line) -> Onset:
    """Returns when the controls first show, given a `line` that pairs them with any of their effects."""
    step, surprises, delayed = pictures.step * line.speed, pictures.stacked, _Delayed(pictures, inputs, line)

    # Find the first delay at which jolts coincide with changes, and at which the inverse model fits too.
    coarse = _DELAYS[:: 2 * _PHASES]
    accuracies = _accuracies(surprises, np.hstack([delayed.surprises(delay) for delay in coarse]), len(coarse))
    fits, changes = np.interp(_DELAYS, coarse, accuracies) / max(*accuracies, 1), inverse.sharpened(surprises)
    scores, is_fit = np.zeros(len(_DELAYS)), fits >= _LEAST_FIT
    if is_fit.any():
        scores[is_fit] = _jolt_scores(changes, delayed, _DELAYS[is_fit])
    if not scores.any():
        return Onset(0, math.inf, 0)
    # Long before any effect, the score shows what chance does. That grows if the same play comes again and again.
    floor = np.median(_jolt_scores(changes, delayed, coarse[:5]))
    peak = _DELAYS[_first_peak(np.convolve(scores, [0.25, 0.5, 0.25], "same"), max(_CLEAR, 2 * float(floor)))]

    # Fit two models there, since one suits a sudden effect and the other a gradual one, and time their agreement.
    sudden = inverse.predict_unseen(changes, delayed.jolts(peak))
    gradual = inverse.sharpened(inverse.predict_unseen(surprises, delayed.surprises(peak)))
    products = [
        np.einsum("tc,tc->t", sudden, delayed.jolts(delay))
        + np.einsum("tc,tc->t", gradual, inverse.sharpened(delayed.surprises(delay)))
        for delay in peak + _AROUND
    ]
    agreement = in_blocks(np.stack(products, 1))
    rises = [_half_rise(curve) for curve in redrawn(len(agreement)) @ agreement]
    low, onset, high = (peak + np.quantile(rises, [0.1, 0.5, 0.9]) + _RISE).tolist()
    return Onset(-onset * step, (high - low) / 2 * step, float(fits[onset - _WELL_BEFORE > _DELAYS].max(initial=0)))


def _accuracies(features: Array, controls: Array, sets: int) -> list[float]:
    """Returns how well the inverse model predicts each of several sets of controls, which lie side by side."""
    predicted = inverse.predict_unseen(features, controls)
    return list(map(inverse.accuracy, np.hsplit(predicted, sets), np.hsplit(controls, sets)))


def _jolt_scores(changes: Array, delayed: _Delayed, delays: Array) -> Array:
    """Returns each delay's sum of each jolt's strongest link with any feature, as squared z-scores beyond chance.

    Half of each link's spread is what unrelated signals would have, since a key's few presses estimate it poorly.
    """
    sums, spread = np.zeros((2, changes.shape[1], len(delays) * delayed.jolt_columns), np.float32)
    usual, first = np.einsum("tc,tc->c", changes, changes) / len(changes), 0
    for piece in delayed.pieces:  # A piece at a time, since all the delays of all the steps would take much memory.
        own, first = changes[first : first + len(piece)], first + len(piece)
        jolts = np.hstack([delayed.jolts_in(piece, delay) for delay in delays])
        sums += own.T @ jolts
        spread += (own**2 + usual).T @ np.square(jolts, out=jolts) / 2
    links = (sums**2 / (spread + 10)).max(0)
    return np.asarray(np.maximum(links - _CHANCE, 0).reshape(len(delays), -1).sum(1))


def _first_peak(scores: Array, clear: float) -> int:
    """Returns the index of the first peak that reaches `clear`, or else the highest. A higher one next to it wins."""
    peak = int(np.argmax(scores >= min(scores.max(), max(_LEAST_SHARE * scores.max(), clear))))
    while peak + 1 < len(scores) and scores[peak + 1] > scores[peak]:
        peak += 1
    return peak + int(np.argmax(scores[peak : peak + _QUICKEST_REPLY]))


def _half_rise(curve: Array) -> float:
    """Returns the place in `_AROUND` at which `curve` rises through half of its peak, which lies within a step of 0."""
    top = int(np.argmax(np.where(np.abs(_AROUND) <= 1, curve, -np.inf)))
    below = np.flatnonzero(curve[:top] < curve[top] / 2)
    if not len(below):
        return float(_AROUND[0])
    return float(np.interp(curve[top] / 2, curve[below[-1] : below[-1] + 2], _AROUND[below[-1] : below[-1] + 2]))
