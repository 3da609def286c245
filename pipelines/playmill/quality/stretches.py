"""Finds stretches of rows that are frozen, black or idle, or in which a key is held or unused for far too long."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from playmill.quality.finding import CUT_THESE_ROWS, Finding, Kind
from playmill.quality.peers import FEWEST_TO_COMPARE
from playmill.quality.profile import NEVER, Longest, Profile
from playmill.sessions.view import INVISIBLE, SHORTEST_STRETCH, View
from playmill.tables.columns import Array, over_windows, runs_of, spread

KINDS: tuple[Kind, ...] = ("frozen", "black", "idle")
"""The faults that a row can have. In arrays, 0 stands for no fault, and 1 to 3 for these in order."""
_FROZEN, _BLACK, _IDLE = 1, 2, 3

_EVIDENCE = {
    "frozen": "the {seen} stays the same for {rows} rows, though the controls are used.",
    "black": "the {seen} is blank for {rows} rows.",
    "idle": "nothing moves and no key is pressed for {rows} rows.",
}
_NO_INPUT = "no control is used for {rows} rows."
_SAME_PICTURE, _NO_MOTION = 0.1, 0.2  # Of the usual change from one row to the next.
_MOSTLY = 0.9
_BLANK = 0.05
_FLAT = 4 / 255
_OFTEN_STILL = 0.15
_FAR_LONGER_THAN_A_PAUSE = 5
_UNSTEADY = 2.5
_SAME_LENGTH = 0.1
_LONGEST_PAUSE = 0.4  # Of a recording. Files of one size that are blank throughout are no pause.
_ANSWER_ROWS = 3  # A game may take this long to show a key.

_FAR_LONGER_THAN_USUAL = 3
_FEWEST_PRESSES = 10


def faults(
    view: View, change: Array | None, contrast: Array | None, at_rest: Array, actions: list[Array], is_play: Array
) -> Array:
    """Returns each row's fault: 0 for none, 1 for frozen, 2 for black, or 3 for idle. Only long runs count.

    `change` has each row's difference from the row before, and `at_rest` is true where no key is pressed. Without
    `change` no row is frozen or idle, and without `contrast` none is black. Only rows in the mask `is_play` can
    have a fault.
    """
    fault = np.zeros(len(at_rest), np.uint8)
    black = np.zeros(len(at_rest), bool)
    if contrast is not None:
        flat = max(_FLAT * min(1, contrast.max() or 1), _BLANK * np.percentile(contrast, 90))
        black = _long_runs((contrast <= flat) & is_play)
    if change is not None:
        shown = is_play & ~black
        moving = change[(change > 0) & shown]
        usual = float(np.percentile(moving, 90)) if len(moving) else 0
        idle = _still(view, change, _NO_MOTION * usual, at_rest & shown, forgives_small_motion=True)
        frozen = _still(view, change, _SAME_PICTURE * usual, shown, forgives_small_motion=False)
        fault[idle] = _IDLE
        longest_wait = _longest_wait(change <= _SAME_PICTURE * usual, shown & ~(frozen | idle))
        for start, stop in zip(*runs_of(frozen), strict=True):
            if stop - start <= longest_wait and _one_action(actions, at_rest, slice(start, stop - _ANSWER_ROWS)):
                continue
            # With keys pressed and no answer, it is the capture that stood still, and not the player.
            fault[start:stop] = _IDLE if at_rest[start:stop].mean() > _MOSTLY else _FROZEN
        fault[(fault == _IDLE) & ~_long_runs(fault == _IDLE)] = 0
    fault[black] = _BLACK
    return fault


def _long_runs(mask: Array) -> Array:
    """Returns the mask without the runs that are too short to report."""
    return spread(np.flatnonzero(over_windows(mask, SHORTEST_STRETCH, np.logical_and)), SHORTEST_STRETCH, len(mask))


def _longest_wait(calm: Array, sound: Array) -> int:
    """Returns the most rows that the game may stand still by itself: five times its longest ordinary pause.

    `calm` is true for rows with no motion, and `sound` for those with no fault. It returns 0 if pauses are rare.
    """
    if (calm & sound).sum() <= _OFTEN_STILL * sound.sum():
        return 0
    starts, stops = runs_of(calm & sound)
    return _FAR_LONGER_THAN_A_PAUSE * int((stops - starts).max())


def _one_action(actions: list[Array], at_rest: Array, rows: slice) -> bool:
    """Says whether these rows have some action other than rest, and always the same one.

    Such an action may rightly change nothing, as with a paddle against a wall.
    """
    pressed = [column[rows][~at_rest[rows]] for column in actions]
    return len(pressed[0]) > 0 and all((column == column[0]).all() for column in pressed)


def _still(view: View, change: Array, limit: float, allowed: Array, *, forgives_small_motion: bool) -> Array:
    """Returns a mask of the long runs of `allowed` rows that change by at most `limit`, row by row and end to end.

    Unless `forgives_small_motion`, a picture's remaining change must also look like noise, and not like a moving thing.
    """
    steps = SHORTEST_STRETCH - 1
    # Where a thumbnail shows no motion at all, only the observation itself can tell.
    calm = (change <= limit if limit else view.same_as_before())[1:] & allowed[1:] & allowed[:-1]
    firsts = np.flatnonzero(over_windows(calm, steps, np.logical_and))
    firsts = firsts[view.drift(firsts) <= limit]
    if view.is_image and not forgives_small_motion:
        firsts = firsts[view.is_only_grain(firsts) & _is_steady(change, firsts, steps)]
    return spread(firsts, SHORTEST_STRETCH, len(change))


def _is_steady(change: Array, firsts: Array, steps: int) -> Array:
    """Says, for each row in `firsts`, whether the next `steps` rows all change about equally, as noise does.

    Real motion comes in bursts.
    """
    least, most = (over_windows(change[1:], steps, extreme)[firsts] for extreme in (np.minimum, np.maximum))
    return np.asarray(most <= np.maximum(_UNSTEADY * least, INVISIBLE))


def stretch_findings(peers: Sequence[Profile]) -> Iterator[Finding]:
    """Yields a finding for each frozen, black or idle stretch of rows in these recordings.

    It skips one whose length recurs in at least half of them, and at least three, such as the pause after a lost life.
    """
    for kind in KINDS:
        found = [
            (number, start, stop)
            for number, each in enumerate(peers)
            for its_kind, start, stop in each.stretches
            if its_kind == kind
        ]
        owners, starts, stops = np.array(found, np.int64).reshape(-1, 3).T
        lengths = stops - starts
        is_pause = lengths < _LONGEST_PAUSE * np.array([peers[number].rows for number, _, _ in found])
        having = {
            length: np.count_nonzero(np.bincount(owners[is_pause & (abs(lengths - length) <= _SAME_LENGTH * length)]))
            for length in set(lengths.tolist())
        }
        for number, start, stop in found:
            if having[stop - start] < max(FEWEST_TO_COMPARE, len(peers) / 2):
                seen = "picture" if peers[number].is_image else "observation"
                text = _NO_INPUT if kind == "idle" and peers[number].idle_seconds else _EVIDENCE[kind]
                evidence = text.format(seen=seen, rows=stop - start)
                remedy = f'{CUT_THESE_ROWS}, or add "{kind}" to drop.'
                yield peers[number].finding(kind, evidence, remedy, f'drop = ["{kind}"]', (start, stop))


def key_findings(recordings: Sequence[Profile]) -> Iterator[Finding]:
    suspects: defaultdict[int, list[tuple[float, Finding]]] = defaultdict(list)
    for name in dict.fromkeys(chain.from_iterable(each.held for each in recordings)):
        downs = [each.held.get(name, NEVER) for each in recordings]
        # A class that a recording never has is up throughout.
        ups = [each.released.get(name) or ((0, each.rows, 0, 1) if each.held else NEVER) for each in recordings]
        if sum(run[-1] for run in downs) > _FEWEST_PRESSES:
            for held, runs in ((True, downs), (False, ups)):
                for number, ratio, usual in _outliers(runs):
                    suspects[number].append((ratio, _key_finding(recordings[number], name, runs[number], usual, held)))
    for number, found in sorted(suspects.items()):
        # One fault shows in several keys, and an idle player presses none: each stretch is reported once.
        # A held key comes first, since it keeps the others from being used.
        reported = [(start, stop) for _, start, stop in recordings[number].stretches]
        for _, finding in sorted(found, key=lambda suspect: (suspect[1].kind != "stuck_key", -suspect[0])):
            if not any(
                2 * (min(stop, finding.stop) - max(start, finding.start)) > min(finding.rows, stop - start)
                for start, stop in reported
            ):
                reported.append((finding.start, finding.stop))
                yield finding


def _outliers(runs: list[Longest]) -> Iterator[tuple[int, float, int]]:
    """Yields each recording in which a key stays down, or up, far longer than usual. `runs` has an item for each.

    It yields the recording's position, its longest run divided by the usual length, and that usual length.
    """
    starts, stops, runners_up, _ = np.fromiter(chain.from_iterable(runs), np.int64).reshape(-1, 4).T
    lengths = stops - starts
    ordered, quartile = np.sort(lengths), (len(runs) - 1) * 3 // 4
    # The upper quartile of the other recordings, so that a few with the same fault do not hide each other.
    others = ordered[quartile + (lengths <= ordered[quartile])] if len(runs) > 1 else 0
    usual = np.maximum(runners_up, others).clip(min=1)
    for number in np.flatnonzero((lengths >= SHORTEST_STRETCH) & (lengths >= _FAR_LONGER_THAN_USUAL * usual)).tolist():
        yield number, lengths[number] / usual[number], int(usual[number])


def _key_finding(recording: Profile, name: str, run: Longest, usual: int, held: bool) -> Finding:
    start, stop, *_ = run
    state, unseen = ("held", "keys being released") if held else ("not used", "the keys")
    evidence = f"{name} is {state} for {stop - start} rows, and elsewhere for about {usual} at most."
    remedy = f"{CUT_THESE_ROWS}, and check that the recorder still sees {unseen}."
    return recording.finding("stuck_key" if held else "dead_key", evidence, remedy, rows=(start, stop))
