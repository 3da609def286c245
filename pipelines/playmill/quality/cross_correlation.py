"""When and how the controls show in what is seen, compared between recordings so that a game's own delay cancels."""

import base64
from collections.abc import Iterator, Sequence

import numpy as np

from playmill.quality.finding import Audited, Finding
from playmill.quality.lag import REMEDY, in_words
from playmill.tables.columns import Array

SHIFTS = range(-6, 6)
"""Of the action's row from the observation's. Most are earlier, since an effect can take a few steps to show."""
_LAGS = np.arange(-3, 4)
_CANDIDATES, _STRONGEST = 64, 8
_ALIKE = 0.5
_AGREE_ON_TIMING, _AGREE_ON_DIRECTION = 0.5, 0.3  # Chance gives a shift far more easily than a reversal.
_CLEARLY_BETTER = 0.1


def packed(percents: Array) -> str:
    """A control's correlations, by shift and feature. As a list they would be most of a profile."""
    return base64.b64encode(percents.round().clip(-100, 100).astype(np.int8).tobytes()).decode()


class CrossCorrelations:
    def __init__(self, recordings: Sequence[Audited]) -> None:
        seen = [each for each in recordings if each.profile.correlations]
        self._numbers = {each.path: number for number, each in enumerate(seen)}
        energies: dict[str, Array] = {}  # Squared before the sum, so that reversed controls do not cancel the rest.
        for each in seen:
            for name in each.profile.correlations:
                energies[name] = energies.get(name, 0) + (_onsets(each, name) ** 2).sum(axis=0)
        cells = [(-energy, name, n) for name, row in energies.items() for n, energy in enumerate(row.tolist())]
        cells = sorted(cells)[:_CANDIDATES]
        self._controls = [name for _, name, _ in cells]
        self._onsets = np.zeros((len(seen), len(SHIFTS) - 2, len(cells)))
        for name in dict.fromkeys(self._controls):
            columns = [column for column, control in enumerate(self._controls) if control == name]
            features = [cells[column][2] for column in columns]
            for number, each in enumerate(seen):
                if name in each.profile.correlations:
                    self._onsets[number][:, columns] = _onsets(each, name)[:, features]
        self._halves = np.stack([self._onsets[half::2].sum(axis=0) for half in (0, 1)])

    def lag_findings(self, recording: Audited) -> Iterator[Finding]:
        """It cannot tell which side has the right timing, so it offers no `action_timing`."""
        if not (sides := self._sides([recording])):
            return
        own, halves = sides
        likeness = _likeness(own, halves.sum(axis=0))
        best, now = int(abs(likeness).argmax()), float(likeness[_LAGS == 0][0])
        if likeness[best] > max(_ALIKE, now + _CLEARLY_BETTER) and _agreement(halves) > _AGREE_ON_TIMING:
            evidence = (
                f"the actions are {in_words(int(_LAGS[best]))} beside the other recordings': shifted by that, their "
                f"effects are {likeness[best]:.0%} alike, against {max(now, 0):.0%} as they are."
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
        return self._onsets[numbers].sum(axis=0), halves


def _onsets(recording: Audited, name: str) -> Array:
    """The steps between one shift and the next, which stay sharp however long keys are held."""
    percents = np.frombuffer(base64.b64decode(recording.profile.correlations[name]), np.int8).reshape(len(SHIFTS), -1)
    onsets = np.diff(percents.astype(np.int64), axis=0)
    return onsets[1:] if recording.timing == "previous" else onsets[:-1]


def _likeness(own: Array, usual: Array) -> Array:
    """The cosine at each lag, over the pairs of a control and a feature that are strongest in `usual`."""
    energy = (usual**2).sum(axis=0)
    weights = np.sqrt(np.maximum(energy - np.sort(energy)[::-1][_STRONGEST:].max(initial=0), 0))
    rows = np.arange(len(own)) + _LAGS[:, None]
    inside = (rows >= 0) & (rows < len(own))
    shifted = own[rows.clip(0, len(own) - 1)] * inside[..., None]
    sizes = (shifted**2 @ weights).sum(axis=1) * (inside @ (usual**2 @ weights))
    return np.asarray(((shifted * usual) @ weights).sum(axis=1) / (np.sqrt(sizes) + 1e-9))


def _agreement(halves: Array) -> float:
    """Recordings that are not like each other are no standard for another."""
    likeness = _likeness(halves[0], halves[1]) + _likeness(halves[1], halves[0])
    return float(likeness.max() / 2) if _LAGS[likeness.argmax()] == 0 else 0
