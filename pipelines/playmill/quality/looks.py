"""Finds recordings that look unlike the rest: upside down, with red and blue swapped, darker or brighter."""

from collections.abc import Iterator, Sequence

import numpy as np

from playmill.quality.finding import Finding
from playmill.quality.peers import FEWEST_TO_COMPARE, far_from_the_rest, log_brightness, looks_of
from playmill.quality.profile import Profile
from playmill.tables.columns import Array

_CLOSE = 0.6
_VISIBLE = 0.001
_FAR_BRIGHTER, _SPREADS = np.log(1.2), 4


def reversal_findings(scene: Sequence[Profile]) -> Iterator[Finding]:
    if not (seen := _with_pictures(scene)):
        return
    looks = looks_of(seen)
    grey = looks.mean(axis=3)
    turned = _reversed(grey - grey[:, ::-1])
    swapped = _reversed(looks[..., 0] - looks[..., -1]) & (looks.shape[3] == 3)
    for number in np.flatnonzero(turned | swapped).tolist():
        if turned[number]:
            evidence = "it looks like the other recordings only upside down."
            yield seen[number].finding(
                "upside_down", evidence, "Exclude it, or build it apart with flip_vertical=true."
            )
        else:
            evidence = "it looks like the other recordings only with red and blue swapped."
            yield seen[number].finding(
                "swapped_channels", evidence, "Mend the recorder's channel order, and exclude it."
            )


def brightness_findings(peers: Sequence[Profile]) -> Iterator[Finding]:
    if not (seen := _with_pictures(peers)):
        return
    brightness = log_brightness(looks_of(seen))
    gains = np.exp(brightness - np.median(brightness))
    for number in np.flatnonzero(far_from_the_rest(brightness, _FAR_BRIGHTER, _SPREADS)).tolist():
        evidence = f"it is {gains[number]:.2g} times as bright as the other recordings."
        remedy = "Check the game's brightness and HDR, and exclude it unless you meant this."
        yield seen[number].finding("brighter" if gains[number] > 1 else "darker", evidence, remedy)


def _with_pictures(recordings: Sequence[Profile]) -> list[Profile]:
    """Returns the recordings that have a mean picture, or an empty list if they are too few to compare."""
    seen = [each for each in recordings if each.is_image and each.look]
    return seen if len(seen) >= FEWEST_TO_COMPARE else []


def _reversed(parts: Array) -> Array:
    """Says which recordings have the opposite of a pattern that most share. `parts` is what the fault would negate."""
    usual = np.median(parts, axis=0)
    size = _size(usual)
    shared = size > _VISIBLE and np.median(_size(parts - usual)) < _CLOSE * size
    return np.asarray((_size(parts + usual) < _CLOSE * np.maximum(size, _size(parts))) & shared)


def _size(parts: Array) -> Array:
    return np.asarray(np.sqrt((parts**2).mean(axis=(-2, -1))))
