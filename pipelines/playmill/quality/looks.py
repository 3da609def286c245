"""Recordings that look unlike the rest."""

from collections.abc import Iterator, Sequence

import numpy as np

from playmill.quality.finding import Audited, Finding
from playmill.quality.profile import unpacked
from playmill.tables.columns import Array

FEWEST_TO_COMPARE = 3
_CLOSE = 0.6
_VISIBLE = 0.001
_FAR_BRIGHTER = 1.25
_DEVIATIONS = 6


def look_findings(recordings: Sequence[Audited]) -> Iterator[Finding]:
    seen = [each for each in recordings if each.profile.look]
    if len(seen) < FEWEST_TO_COMPARE:
        return
    looks = unpacked([each.profile.look or "" for each in seen], np.float32).astype(np.float64)
    looks = looks.reshape(len(seen), *seen[0].profile.look_shape)
    grey = looks.mean(axis=3)
    turned = _reversed(grey - grey[:, ::-1])
    swapped = _reversed(looks[..., 0] - looks[..., -1]) & (looks.shape[3] == 3)
    brightness = np.log(np.maximum(grey.mean(axis=(1, 2)), 1e-4))
    gains = brightness - np.median(brightness)
    far = max(np.log(_FAR_BRIGHTER), _DEVIATIONS * float(np.median(abs(gains))))
    for number in np.flatnonzero(turned | swapped | (abs(gains) > far)).tolist():
        recording, gain = seen[number], gains[number]
        if turned[number]:
            evidence = "it looks like the other recordings only upside down."
            yield recording.finding("upside_down", evidence, "Exclude it, or build it apart with flip_vertical=true.")
        elif swapped[number]:
            evidence = "it looks like the other recordings only with red and blue swapped."
            yield recording.finding("swapped_channels", evidence, "Mend the recorder's channel order, and exclude it.")
        else:
            evidence = f"it is {np.exp(gain):.2g} times as bright as the other recordings."
            remedy = "Check the game's brightness and HDR, and exclude it unless you meant this."
            yield recording.finding("brighter" if gain > 0 else "darker", evidence, remedy)


def _reversed(parts: Array) -> Array:
    """Which recordings have the opposite of a pattern that most share. `parts` is what the fault would negate."""
    usual = np.median(parts, axis=0)
    size = _size(usual)
    shared = size > _VISIBLE and np.median(_size(parts - usual)) < _CLOSE * size
    return np.asarray((_size(parts + usual) < _CLOSE * np.maximum(size, _size(parts))) & shared)


def _size(parts: Array) -> Array:
    return np.asarray(np.sqrt((parts**2).mean(axis=(-2, -1))))
