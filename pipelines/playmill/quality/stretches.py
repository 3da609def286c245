"""Frozen, black and idle stretches."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from playmill.quality.finding import Audited, Finding, Kind
from playmill.quality.runs import SHORTEST_STRETCH, long_runs, runs_of, spread
from playmill.quality.view import View
from playmill.tables.columns import Array

KINDS = ("frozen", "black", "idle")
"""A row's fault is its kind's position here, from 1."""

_WORDS = {
    "frozen": (
        "the picture stays the same for {} rows, though keys are pressed.",
        "If the capture froze, keep the game in front",
    ),
    "black": ("the picture is blank for {} rows.", "Capture the game in a window, not in exclusive full screen"),
    "idle": ("nothing moves and no key is pressed for {} rows.", "Pause the recorder when you pause"),
}
_SAME_PICTURE = 0.1
_NO_MOTION = 0.2
_MOSTLY = 0.9
_BLANK = 0.05
_FLAT = 4 / 255
_OFTEN_STILL = 0.15
_FAR_LONGER = 5
_ANSWER_ROWS = 3  # A game may take this long to show a key.


def faults(view: View, change: Array | None, contrast: Array | None, at_rest: Array, actions: list[Array]) -> Array:
    """`change` compares each row's observation with the one before."""
    fault = np.zeros(len(at_rest), np.uint8)
    black = np.zeros(len(at_rest), bool)
    if contrast is not None:
        black = long_runs(contrast <= max(_FLAT * min(1, contrast.max() or 1), _BLANK * np.percentile(contrast, 90)))
    if change is not None:
        moving = change[(change > 0) & ~black]
        usual = float(np.percentile(moving, 90)) if len(moving) else 0
        idle = _still(view, change, _NO_MOTION * usual, at_rest & ~black)
        frozen = _still(view, change, _SAME_PICTURE * usual, ~black)
        fault[idle] = 3
        longest_wait = _longest_wait(change <= _SAME_PICTURE * usual, ~(frozen | idle | black))
        for start, stop in zip(*runs_of(frozen), strict=True):
            if stop - start <= longest_wait and _one_action(actions, at_rest, slice(start, stop - _ANSWER_ROWS)):
                continue
            # With keys pressed and no answer, it is the capture that stood still, and not the player.
            fault[start:stop] = 3 if at_rest[start:stop].mean() > _MOSTLY else 1
        fault[(fault == 3) & ~long_runs(fault == 3)] = 0
    fault[black] = 2
    return fault


def _longest_wait(calm: Array, sound: Array) -> int:
    """How long the game itself may stand still, going by its short pauses. Zero unless it often does."""
    if (calm & sound).sum() <= _OFTEN_STILL * sound.sum():
        return 0
    starts, stops = runs_of(calm & sound)
    return _FAR_LONGER * int((stops - starts).max())


def _one_action(actions: list[Array], at_rest: Array, rows: slice) -> bool:
    """One key with no answer can be a paddle against a wall. A frozen capture answers to none."""
    pressed = [column[rows][~at_rest[rows]] for column in actions]
    return len(pressed[0]) > 0 and all((column == column[0]).all() for column in pressed)


def _still(view: View, change: Array, limit: float, allowed: Array) -> Array:
    """Noise does not add up over a stretch, and slow motion does."""
    steps = SHORTEST_STRETCH - 1
    # Where a thumbnail shows no motion at all, only the observation itself can tell.
    calm = (change <= limit if limit else view.same_as_before())[1:] & allowed[1:] & allowed[:-1]
    counts = np.append(0, np.cumsum(calm, dtype=np.int32))
    firsts = np.flatnonzero(counts[steps:] - counts[:-steps] == steps)
    return spread(firsts[view.distance(firsts, firsts + steps) <= limit], len(change))


def stretch_findings(recording: Audited) -> Iterator[Finding]:
    for kind, start, stop in recording.profile.stretches:
        evidence, advice = _WORDS[kind]
        remedy = f'{advice}, and add "{kind}" to drop to take these rows out.'
        yield recording.finding(
            cast(Kind, kind), evidence.format(stop - start), remedy, f'drop = ["{kind}"]', (start, stop)
        )
