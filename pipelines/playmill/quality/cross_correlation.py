"""Compares when and how the controls show in the observations, between recordings, so a game's own delay cancels.

The other recordings give a matched filter, and a recording's score is that filter's output, in units of its noise.
A score counts only where the others, each scored without itself, show that the filter works.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from playmill.quality.finding import MEND_THE_CONTROLS, Finding
from playmill.quality.peers import FEWEST_TO_COMPARE
from playmill.quality.profile import Profile, unpacked
from playmill.tables.columns import Array

SHIFTS = range(-6, 6)
"""The offsets, action's row minus observation's, at which controls are correlated with what is seen.

Most are negative, since an effect takes some steps to show.
"""
_LAGS = np.arange(-3, 4)
_NO_LAG = 3  # Its position in _LAGS.
_ALIGNED = np.array([np.eye(len(SHIFTS) - 2, k=-lag, dtype=np.float32) for lag in _LAGS.tolist()])
"""A matrix for each lag in `_LAGS`, which shifts a filter's weights along the axis of `SHIFTS` by that lag."""
_FOLDS, _MOST_SAMPLED, _RECORDINGS_AT_ONCE = 6, 96, 256
_EACH_CONTROL, _ALL_CONTROLS = slice(-2), -1  # Among the parts of a _MatchedFilter.
_STANDARD_ERRORS = 2.5  # A weight is shrunk by this many, so that chance correlations count for nothing.
_LOW_QUANTILE = 0.3  # The others' scores must be clear from here up, so that a few of them can have the same fault.
_CLEAR, _CLEARLY_BETTER, _CLEARLY_REVERSED = 2, 2, 3  # In units of a score's noise.
_AS_STRONG, _GONE = 0.4, 0.25  # Of the others' median score.


class Lagged(NamedTuple):
    recording: Profile
    late: int


def compare(scene: Sequence[Profile]) -> Iterator[Lagged | Finding]:
    """Compares how the controls affect the observations across recordings of one place, and yields the odd ones out.

    A recording whose effects come earlier or later gives a `Lagged`, for `lag` to judge. One with a control that is
    reversed, or swapped with another, gives a finding. With fewer than three to compare, it yields nothing.
    """
    seen = [each for each in scene if each.correlations]
    if len(seen) < FEWEST_TO_COMPARE:
        return
    sampled = seen[:: -(-len(seen) // _MOST_SAMPLED)]
    controls = list(dict.fromkeys(chain.from_iterable(each.correlations for each in sampled)))
    sample = _Sample(_onsets(sampled, controls), seen[0].sideways_features)
    folds = {each.path: fold for each, fold in zip(sampled, sample.folds.tolist(), strict=True)}
    for fold in sorted(set(folds.values())):
        consensus = _Consensus(sample, fold)
        judged = [each for each in seen if folds.get(each.path, 0) == fold]
        for first in range(0, len(judged), _RECORDINGS_AT_ONCE):
            some = judged[first : first + _RECORDINGS_AT_ONCE]
            yield from consensus.judge(some, _onsets(some, controls), controls)


def _onsets(recordings: Sequence[Profile], controls: list[str]) -> Array:
    """Returns how each control's correlation with the observations changes from one time shift to the next.

    That stays sharp however long keys are held. The shape is (recordings, controls, shifts, features), with zeros for a
    control that a recording never has.
    """
    any_one = next(iter(recordings[0].correlations.values()))
    blank = "".join(each if each == "=" else "A" for each in any_one)  # Zeros, in base 64.
    percents = unpacked([each.correlations.get(name, blank) for each in recordings for name in controls])
    onsets = np.diff(percents.reshape(len(recordings), len(controls), len(SHIFTS), -1).astype(np.int16), axis=2)
    is_previous = np.array([each.timing == "previous" for each in recordings])[:, None, None, None]
    return np.where(is_previous, onsets[:, :, 1:], onsets[:, :, :-1]).astype(np.float32)


class _MatchedFilter:
    """Scores how well a recording's responses to its controls match a template made from other recordings.

    The score has *parts*: each control alone, then all of them on sideways motion only, then all of them.
    """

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
        """Scores each recording against the template at each lag. The shape is (recordings, controls + 2, lags).

        The last two are totals over all the controls: on sideways motion only, and on everything.
        """
        flat = onsets.reshape(*onsets.shape[:2], -1).swapaxes(0, 1)
        whole, sideways = np.split(flat @ self._shifted.swapaxes(1, 2), 2, axis=2)
        parts = np.concatenate([whole, [sideways.sum(axis=0), whole.sum(axis=0)]])
        return np.asarray(parts.swapaxes(0, 1) / self._sizes[:, None])

    def crossed(self, onsets: Array) -> Array:
        """Returns a matrix whose [i, j] says how much one recording's control i acts like the template's control j."""
        return np.asarray(np.tensordot(onsets, self._weights, ([1, 2], [1, 2])) / self._sizes[_EACH_CONTROL])


class _Sample:
    """The responses to the controls in some recordings, in folds, so that none is scored by a filter that it shaped."""

    def __init__(self, onsets: Array, sideways: int) -> None:
        self.onsets, self._sideways = onsets, sideways
        self.folds = np.arange(len(onsets)) % _FOLDS
        # From neighbours' differences, and by the median, so that a faulty recording does not pass for noise.
        halves = ((onsets - np.roll(onsets, 1, axis=0)) ** 2).mean(axis=2, keepdims=True) / 2
        variance = np.quantile(halves, 0.5 if len(onsets) > 2 * FEWEST_TO_COMPARE else 0.35, axis=0)
        # Half of it is pooled, since a few recordings give only a rough idea of each feature's own.
        self._noise = np.sqrt(variance + variance.mean() + 1).astype(np.float32)
        self._sums = np.array([onsets[self.folds == fold].sum(axis=0) for fold in range(_FOLDS)])

    def filter_without(self, *folds: int) -> _MatchedFilter:
        count = int((~np.isin(self.folds, folds)).sum())
        mean = np.delete(self._sums, folds, axis=0).sum(axis=0) / count / self._noise
        weights = np.sign(mean) * np.maximum(abs(mean) - _STANDARD_ERRORS / count**0.5, 0)
        return _MatchedFilter(weights, self._noise, self._sideways)


class _Consensus:
    """Finds lagged, reversed or swapped controls in one fold's recordings, by a filter made from the other folds."""

    def __init__(self, sample: _Sample, fold: int) -> None:
        self._filter = sample.filter_without(fold)
        others = sorted(set(sample.folds.tolist()) - {fold})
        scores = np.concatenate(
            [sample.filter_without(fold, other).scores(sample.onsets[sample.folds == other]) for other in others]
        )
        self._usual = np.median(scores[..., _NO_LAG], axis=0)
        self._is_clear = np.quantile(scores[..., _NO_LAG], _LOW_QUANTILE, axis=0) > _CLEAR
        by_lag = scores[:, _ALL_CONTROLS]
        margins = by_lag[:, _NO_LAG] - np.delete(by_lag, _NO_LAG, axis=1).max(axis=1)
        self._shows_timing = self._is_clear[_ALL_CONTROLS] and np.quantile(margins, _LOW_QUANTILE) > 0

    def judge(self, recordings: Sequence[Profile], onsets: Array, controls: list[str]) -> Iterator[Lagged | Finding]:
        scores = self._filter.scores(onsets)
        now, best = scores[..., _NO_LAG], scores.max(axis=2)
        strong = _AS_STRONG * self._usual
        # A shift leaves a negative score too, but a larger positive one beside it.
        is_reversed = self._is_clear & (-now > np.maximum(best, np.maximum(strong, _CLEARLY_REVERSED)))
        is_gone = (self._is_clear & (now < _GONE * self._usual))[:, _EACH_CONTROL]
        to_beat = np.maximum(strong[_ALL_CONTROLS], now[:, _ALL_CONTROLS].clip(min=0) + _CLEARLY_BETTER)
        is_lagged = self._shows_timing & (best[:, _ALL_CONTROLS] > to_beat)
        for n in np.flatnonzero(is_reversed.any(axis=1) | is_lagged | (is_gone.sum(axis=1) > 1)).tolist():
            if is_lagged[n] and best[n, _ALL_CONTROLS] > -now[n].min():
                yield Lagged(recordings[n], int(_LAGS[scores[n, _ALL_CONTROLS].argmax()]))
                continue
            acts_as = (self._filter.crossed(onsets[n]) > 2 * strong[_EACH_CONTROL]) & is_gone[n]
            if len(exchanged := np.argwhere(acts_as & acts_as.T)):
                own, other = exchanged[0]
                evidence = f"{controls[own]} does here what {controls[other]} does elsewhere."
                yield recordings[n].finding("label_meaning", evidence, MEND_THE_CONTROLS)
            elif is_reversed[n].any():
                own = now[n, _EACH_CONTROL].argmin()
                evidence = f"{controls[own]} does here the opposite of what it does elsewhere."
                yield recordings[n].finding("label_meaning", evidence, MEND_THE_CONTROLS)
