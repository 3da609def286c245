"""When and how the controls show in what is seen, compared between recordings so that a game's own delay cancels.

The other recordings give a matched filter, and a recording's score is that filter's output, in units of its noise.
A score counts only where the others, each scored without itself, show that the filter works.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from playmill.quality.finding import Audited
from playmill.quality.peers import FEWEST_TO_COMPARE
from playmill.quality.profile import unpacked
from playmill.tables.columns import Array

SHIFTS = range(-6, 6)
"""Of the action's row from the observation's. Most are earlier, since an effect can take a few steps to show."""
_LAGS = np.arange(-3, 4)
_NOW = 3
_ALIGNED = np.array([np.eye(len(SHIFTS) - 2, k=-lag, dtype=np.float32) for lag in _LAGS.tolist()])
"""For each lag, which of a recording's shifts lies beside which of the others'."""
_FOLDS, _MOST_SAMPLED, _RECORDINGS_AT_ONCE = 6, 96, 256
_STANDARD_ERRORS = 2.5
_MOST = 0.3  # The quantile of the others' scores that must be clear, so that a few can have the same fault.
_CLEAR, _CLEARLY_BETTER, _CLEARLY_REVERSED = 2, 2, 3
_AS_STRONG, _GONE = 0.4, 0.25  # Of the others' median score.


class Lagged(NamedTuple):
    recording: Audited
    late: int


class Remapped(NamedTuple):
    recording: Audited
    control: str
    acts_as: str | None
    """None where it does the opposite."""


def compare(scene: Sequence[Audited]) -> Iterator[Lagged | Remapped]:
    """The recordings whose controls show at another time, or in another way, than the rest's."""
    seen = [each for each in scene if each.profile.correlations]
    if len(seen) < FEWEST_TO_COMPARE:
        return
    sampled = seen[:: -(-len(seen) // _MOST_SAMPLED)]
    controls = list(dict.fromkeys(chain.from_iterable(each.profile.correlations for each in sampled)))
    sample = _Sample(_onsets(sampled, controls), seen[0].profile.sideways_features)
    folds = {each.path: fold for each, fold in zip(sampled, sample.folds.tolist(), strict=True)}
    for fold in sorted(set(folds.values())):
        standard = _Standard(sample, fold)
        judged = [each for each in seen if folds.get(each.path, 0) == fold]
        for first in range(0, len(judged), _RECORDINGS_AT_ONCE):
            some = judged[first : first + _RECORDINGS_AT_ONCE]
            yield from standard.judge(some, _onsets(some, controls), controls)


def _onsets(recordings: Sequence[Audited], controls: list[str]) -> Array:
    """The steps from one shift to the next, which stay sharp however long keys are held.

    It is (recordings, controls, shifts, features), with zeros for a class that a recording never has.
    """
    any_one = next(iter(recordings[0].profile.correlations.values()))
    blank = "".join(each if each == "=" else "A" for each in any_one)  # Zeros, in base 64.
    percents = unpacked([each.profile.correlations.get(name, blank) for each in recordings for name in controls])
    onsets = np.diff(percents.reshape(len(recordings), len(controls), len(SHIFTS), -1).astype(np.int16), axis=2)
    is_previous = np.array([each.timing == "previous" for each in recordings])[:, None, None, None]
    return np.where(is_previous, onsets[:, :, 1:], onsets[:, :, :-1]).astype(np.float32)


class _Filter:
    """Its parts are each control alone, then all the controls in sideways motion, then everything."""

    def __init__(self, weights: Array, noise: Array, sideways: int) -> None:
        self._weights = weights / noise
        is_sideways = np.arange(weights.shape[-1]) < sideways
        shifted = np.einsum("lst,ctf->clsf", _ALIGNED, self._weights, optimize=True)
        self._shifted = np.concatenate([shifted, shifted * is_sideways], axis=1).reshape(
            len(weights), len(_LAGS) * 2, -1
        )
        energy = (weights**2).sum(axis=1)
        self._sizes = np.sqrt([*energy.sum(axis=1), energy[:, is_sideways].sum(), energy.sum()]) + 1e-9

    def scores(self, onsets: Array) -> Array:
        """(recordings, parts, lags)."""
        flat = onsets.reshape(*onsets.shape[:2], -1).swapaxes(0, 1)
        whole, sideways = np.split(flat @ self._shifted.swapaxes(1, 2), 2, axis=2)
        parts = np.concatenate([whole, [sideways.sum(axis=0), whole.sum(axis=0)]])
        return np.asarray(parts.swapaxes(0, 1) / self._sizes[:, None])

    def crossed(self, onsets: Array) -> Array:
        """Each control of one recording, scored as if it were each control."""
        return np.asarray(np.tensordot(onsets, self._weights, ([1, 2], [1, 2])) / self._sizes[:-2])


class _Sample:
    def __init__(self, onsets: Array, sideways: int) -> None:
        self.onsets, self._sideways = onsets, sideways
        self.folds = np.arange(len(onsets)) % _FOLDS
        # From neighbours' differences, and by the median, so that a faulty recording does not pass for noise.
        halves = ((onsets - np.roll(onsets, 1, axis=0)) ** 2).mean(axis=2, keepdims=True) / 2
        variance = np.quantile(halves, 0.5 if len(onsets) > 2 * FEWEST_TO_COMPARE else 0.35, axis=0)
        # Half of it is pooled, since a few recordings give only a rough idea of each feature's own.
        self._noise = np.sqrt(variance + variance.mean() + 1).astype(np.float32)
        self._sums = np.array([onsets[self.folds == fold].sum(axis=0) for fold in range(_FOLDS)])

    def filter_without(self, *folds: int) -> _Filter:
        count = int((~np.isin(self.folds, folds)).sum())
        mean = np.delete(self._sums, folds, axis=0).sum(axis=0) / count / self._noise
        weights = np.sign(mean) * np.maximum(abs(mean) - _STANDARD_ERRORS / count**0.5, 0)
        return _Filter(weights, self._noise, self._sideways)


class _Standard:
    """What the recordings outside one fold agree on."""

    def __init__(self, sample: _Sample, fold: int) -> None:
        self._filter = sample.filter_without(fold)
        others = sorted(set(sample.folds.tolist()) - {fold})
        scores = np.concatenate(
            [sample.filter_without(fold, other).scores(sample.onsets[sample.folds == other]) for other in others]
        )
        self._usual = np.median(scores[..., _NOW], axis=0)
        self._is_clear = np.quantile(scores[..., _NOW], _MOST, axis=0) > _CLEAR
        margins = scores[:, -1, _NOW] - np.delete(scores[:, -1], _NOW, axis=1).max(axis=1)
        self._is_timed = self._is_clear[-1] and np.quantile(margins, _MOST) > 0

    def judge(self, recordings: Sequence[Audited], onsets: Array, controls: list[str]) -> Iterator[Lagged | Remapped]:
        scores = self._filter.scores(onsets)
        now, best = scores[..., _NOW], scores.max(axis=2)
        strong = _AS_STRONG * self._usual
        # A shift leaves a negative score too, but a larger positive one beside it.
        is_reversed = self._is_clear & (-now > np.maximum(best, np.maximum(strong, _CLEARLY_REVERSED)))
        is_gone = (self._is_clear & (now < _GONE * self._usual))[:, :-2]
        is_lagged = self._is_timed & (best[:, -1] > np.maximum(strong[-1], now[:, -1].clip(min=0) + _CLEARLY_BETTER))
        for n in np.flatnonzero(is_reversed.any(axis=1) | is_lagged | (is_gone.sum(axis=1) > 1)).tolist():
            if is_lagged[n] and best[n, -1] > -now[n].min():
                yield Lagged(recordings[n], int(_LAGS[scores[n, -1].argmax()]))
                continue
            acts_as = (self._filter.crossed(onsets[n]) > 2 * strong[:-2]) & is_gone[n]
            if len(exchanged := np.argwhere(acts_as & acts_as.T)):
                yield Remapped(recordings[n], controls[exchanged[0, 0]], controls[exchanged[0, 1]])
            elif is_reversed[n].any():
                yield Remapped(recordings[n], controls[int(now[n, :-2].argmin())], None)
