"""When and how the controls show in what is seen, compared between recordings so that a game's own delay cancels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from playmill.quality.finding import Audited, Finding
from playmill.quality.lag import REMEDY, in_words
from playmill.quality.profile import unpacked
from playmill.tables.columns import Array

SHIFTS = range(-6, 6)
"""Of the action's row from the observation's. Most are earlier, since an effect can take a few steps to show."""
_LAGS = np.arange(-3, 4)
_ALIGNED = np.array([np.eye(len(SHIFTS) - 2, k=-lag) for lag in _LAGS.tolist()])
"""For each lag, which of a recording's shifts lies beside which of the others'."""
_CANDIDATES, _STRONGEST = 64, 8
_RECORDINGS_AT_ONCE = 256
_ALIKE = 0.5
_AGREE_ON_TIMING, _AGREE_ON_DIRECTION = 0.5, 0.3  # Chance gives a shift far more easily than a reversal.
_CLEARLY_BETTER = 0.1


class CrossCorrelations:
    def __init__(self, recordings: Sequence[Audited]) -> None:
        self._seen = [each for each in recordings if each.profile.correlations]
        self._numbers = {each.path: number for number, each in enumerate(self._seen)}
        having = defaultdict(list)
        for number, each in enumerate(self._seen):
            for name in each.profile.correlations:
                having[name].append(number)
        onsets = {name: _onsets([self._seen[number] for number in some], name) for name, some in having.items()}
        # Squared before the sum, so that reversed controls do not cancel the rest.
        energies = {name: np.einsum("rsf,rsf->f", each, each, dtype=np.int64) for name, each in onsets.items()}
        cells = [(-energy, name, n) for name, row in energies.items() for n, energy in enumerate(row.tolist())]
        cells = sorted(cells)[:_CANDIDATES]
        self._controls = [name for _, name, _ in cells]
        self._onsets = np.zeros((len(self._seen), len(SHIFTS) - 2, len(cells)), np.int16)
        for column, (_, name, feature) in enumerate(cells):
            self._onsets[having[name], :, column] = onsets[name][..., feature]
        self._halves = np.stack([self._onsets[half::2].sum(axis=0, dtype=np.float64) for half in (0, 1)])

    def lag_findings(self) -> Iterator[Finding]:
        """It cannot tell which side has the right timing, so it offers no `action_timing`."""
        for first in range(0, len(self._seen), _RECORDINGS_AT_ONCE) if len(self._seen) > 2 else ():
            own = self._onsets[first : first + _RECORDINGS_AT_ONCE].astype(np.float64)
            likenesses = _likeness(own, self._halves.sum(axis=0) - own)
            bests, nows = abs(likenesses).argmax(axis=1), likenesses[:, _LAGS == 0][:, 0]
            highest = likenesses[np.arange(len(own)), bests]
            for n in np.flatnonzero(highest > np.maximum(_ALIKE, nows + _CLEARLY_BETTER)).tolist():
                recording = self._seen[first + n]
                if (sides := self._sides([recording])) and _agreement(sides[1]) > _AGREE_ON_TIMING:
                    evidence = (
                        f"the actions are {in_words(int(_LAGS[bests[n]]))} beside the other recordings': shifted by "
                        f"that, their effects are {highest[n]:.0%} alike, against {max(nows[n], 0):.0%} as they are."
                    )
                    yield recording.finding("action_lag", evidence, REMEDY)

    def reversed_control(self, group: Sequence[Audited]) -> str | None:
        """The control that most clearly does the opposite in this group, if the controls do so as a whole."""
        if not (sides := self._sides(group)):
            return None
        own, halves = sides
        likeness = _likeness(own, halves.sum(axis=0))
        best = abs(likeness).argmax()
        if _LAGS[best] == 0 and likeness[best] < -_ALIKE and _agreement(halves) > _AGREE_ON_DIRECTION:
            return self._controls[int((own * halves.sum(axis=0)).sum(axis=0).argmin())]
        return None

    def _sides(self, group: Sequence[Audited]) -> tuple[Array, Array] | None:
        """The sum of the group, and those of two halves of the rest."""
        numbers = [self._numbers[each.path] for each in group if each.path in self._numbers]
        if not numbers or 2 * len(numbers) >= len(self._numbers):
            return None
        halves = self._halves.copy()
        for number in numbers:
            halves[number % 2] -= self._onsets[number]
        return self._onsets[numbers].sum(axis=0, dtype=np.float64), halves


def _onsets(recordings: Sequence[Audited], name: str) -> Array:
    """The steps between one shift and the next, which stay sharp however long keys are held."""
    percents = unpacked([each.profile.correlations[name] for each in recordings])
    onsets = np.diff(percents.reshape(len(recordings), len(SHIFTS), -1).astype(np.int16), axis=1)
    is_previous = np.array([each.timing == "previous" for each in recordings])
    return np.where(is_previous[:, None, None], onsets[:, 1:], onsets[:, :-1])


def _likeness(own: Array, usual: Array) -> Array:
    """The cosine at each lag, over the pairs of a control and a feature that are strongest in `usual`.

    Both are (shifts, pairs), with any axes before those.
    """
    energy = (usual**2).sum(axis=-2)
    floor = np.sort(energy)[..., :-_STRONGEST].max(axis=-1, initial=0, keepdims=True)
    weights = np.sqrt(np.maximum(energy - floor, 0))[..., None, :]
    products = np.tensordot((own * weights) @ usual.swapaxes(-1, -2), _ALIGNED, ([-2, -1], [1, 2]))
    own_sizes = (own**2 * weights).sum(axis=-1) @ _ALIGNED.sum(axis=2).T
    usual_sizes = (usual**2 * weights).sum(axis=-1) @ _ALIGNED.sum(axis=1).T
    return np.asarray(products / (np.sqrt(own_sizes * usual_sizes) + 1e-9))


def _agreement(halves: Array) -> float:
    """Recordings that are not like each other are no standard for another."""
    likeness = _likeness(halves[0], halves[1]) + _likeness(halves[1], halves[0])
    return float(likeness.max() / 2) if _LAGS[likeness.argmax()] == 0 else 0
