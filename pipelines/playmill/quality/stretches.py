"""Finds stretches of rows that are frozen, black or idle, or in which a key is held or unused for far too long."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from playmill.quality.finding import CUT_THESE_ROWS, Finding, Kind
from playmill.quality.peers import FEWEST_TO_COMPARE
from playmill.quality.profile import KEYBOARD, MOUSE, NEVER, Longest, Profile
from playmill.sessions.view import INVISIBLE, SHORTEST_STRETCH, View
from playmill.tables.columns import Array, over_windows, runs_of, spread

KINDS: tuple[Kind, ...] = ("frozen", "black", "idle")
"""The faults that a row can have. In arrays, 0 stands for no fault, and 1 to 3 for these in order."""
_FROZEN, _BLACK, _IDLE = 1, 2, 3
_STUCK: Kind = "stuck_key"
_DEAD: Kind = "dead_key"

_EVIDENCE = {
    "frozen": "the {seen} stays the same for {rows} rows, though the controls are used.",
    "black": "the {seen} is blank for {rows} rows.",
    "idle": "nothing moves and no key is pressed for {rows} rows.",
}
_NO_INPUT = "the player gives no input for {rows} rows."
_SAME_PICTURE, _NO_MOTION = 0.1, 0.2  # Of the usual change from one row to the next.
_MOSTLY = 0.9
_BLANK = 0.05
_FLAT = 4 / 255
_OFTEN_STILL = 0.15
_FAR_LONGER_THAN_A_PAUSE = 5
_UNSTEADY = 2.5
_SAME_LENGTH = 0.1
_SHARE_WITH_A_PAUSE = 0.2
_LONGEST_PAUSE = 0.4  # Of a recording. Files of one size that are blank throughout are no pause.
_ANSWER_ROWS = 3  # A game may take this long to show a key.

_FAR_LONGER_THAN_USUAL, _LEAST_BAR, _MOST_BAR = 3, 1.2, 3.6
_ODDS_A_FACTOR = 3  # Each this much of the pictures' log odds, after the first 1, divides that bar by e.
_SHOWN = 8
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


def short_pauses(view: View) -> list[int]:
    """Returns the lengths of the runs of one observation that are just too short to report."""
    starts, stops = runs_of(view.same_as_before())
    lengths = set((stops - starts + 1).tolist())
    return sorted(each for each in lengths if (1 - _SAME_LENGTH) * SHORTEST_STRETCH <= each < SHORTEST_STRETCH)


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

    It skips the game's own pauses, such as that after a lost life. A pause is one if a fifth of the other recordings
    have one of its length, or a longer one if its recording ends during it.
    """
    for kind in KINDS:
        found = [(n, *rows) for n, each in enumerate(peers) for its_kind, *rows in each.stretches if its_kind == kind]
        pauses = [(n, stop - start) for n, start, stop in found if stop < peers[n].rows]
        pauses += [(n, length) for n, each in enumerate(peers) for length in each.short_pauses if kind != "black"]
        pauses = [(n, length) for n, length in pauses if length < _LONGEST_PAUSE * peers[n].rows]
        owners, lengths = np.array(pauses, np.int64).reshape(-1, 2).T
        having: dict[tuple[int, bool], set[int]] = {}
        for number, start, stop in found:
            length, is_cut_short = key = stop - start, stop == peers[number].rows
            if key not in having:
                shorter = length - lengths
                is_like = (shorter if is_cut_short else abs(shorter)) <= _SAME_LENGTH * length
                having[key] = set(owners[is_like].tolist())
            others = len(having[key]) - (number in having[key])
            # Long recordings have many waits of the player's own, and some would match by chance.
            is_no_input = kind == "idle" and peers[number].idle_seconds
            enough = max(2, len(peers) / 2 - 1) if is_no_input else _SHARE_WITH_A_PAUSE * (len(peers) - 1)
            if len(peers) < FEWEST_TO_COMPARE or others < enough:
                seen = "picture" if peers[number].is_image else "observation"
                # A stretch that is shorter than `idle_seconds` is idle only because its picture is still too.
                step = peers[number].step_seconds
                is_brief = step and (length + 1) * step < (peers[number].idle_seconds or 0)
                text = _NO_INPUT if is_no_input and not is_brief else _EVIDENCE[kind]
                evidence = text.format(seen=seen, rows=stop - start)
                remedy = f'{CUT_THESE_ROWS}, or leave out all such rows with the setting `drop = ["{kind}"]`.'
                yield peers[number].finding(kind, evidence, remedy, f'drop = ["{kind}"]', (start, stop))


def key_findings(recordings: Sequence[Profile]) -> Iterator[Finding]:
    """Yields a finding for each key that stays down, or up, for far longer than usual.

    How much longer depends on the pictures: far less if they show input that the log lacks, and more if they do not.
    """
    suspects: defaultdict[int, list[tuple[float, Finding]]] = defaultdict(list)
    for name in dict.fromkeys(chain.from_iterable(each.held for each in recordings)):
        downs = [each.held.get(name, NEVER) for each in recordings]
        # A class that a recording never has is up throughout.
        ups = [each.released.get(name) or ((0, each.rows, 0, 1) if each.held else NEVER) for each in recordings]
        if sum(run[-1] for run in downs) <= _FEWEST_PRESSES:
            continue
        for kind, runs in ((_STUCK, downs), (_DEAD, ups)):
            odds = np.array([each.judged.keys.get(f"{kind} {name}", 0) for each in recordings])
            factors = np.exp((odds - odds.clip(-1, 1)).clip(-9, 9) / _ODDS_A_FACTOR)
            bars = (_FAR_LONGER_THAN_USUAL / factors).clip(_LEAST_BAR, _MOST_BAR)
            for number, ratio, usual in _outliers(runs, bars):
                each, is_shown = recordings[number], odds[number] > _SHOWN
                if is_shown or not each.is_from_events or kind == _STUCK or name in (KEYBOARD, MOUSE):
                    finding = _key_finding(each, kind, name, runs[number], usual, odds[number] > 1)
                    suspects[number].append((ratio / bars[number], finding))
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


def _outliers(runs: list[Longest], bars: Array) -> Iterator[tuple[int, float, int]]:
    """Yields each recording in which a key stays down, or up, for `bars` times as long as usual.

    It yields the recording's position, its longest run divided by the usual length, and that usual length.
    """
    starts, stops, runners_up, _ = np.fromiter(chain.from_iterable(runs), np.int64).reshape(-1, 4).T
    lengths = stops - starts
    ordered, quartile = np.sort(lengths), (len(runs) - 1) * 3 // 4
    # The upper quartile of the other recordings, so that a few with the same fault do not hide each other.
    others = ordered[quartile + (lengths <= ordered[quartile])] if len(runs) > 1 else 0
    usual = np.maximum(runners_up, others).clip(min=1)
    for number in np.flatnonzero((lengths >= SHORTEST_STRETCH) & (lengths >= bars * usual)).tolist():
        yield number, lengths[number] / usual[number], int(usual[number])


def _key_finding(recording: Profile, kind: Kind, name: str, run: Longest, usual: int, is_shown: bool) -> Finding:
    start, stop, *_ = run
    state, unseen = ("held", "keys being released") if kind == _STUCK else ("not used", "the keys")
    evidence = f"{name} is {state} for {stop - start} rows, and elsewhere for about {usual} at most."
    evidence += " The motion shows input that the log lacks." if is_shown else ""
    remedy = f"{CUT_THESE_ROWS}, and check that the recorder still sees {unseen}."
    return recording.finding(kind, evidence, remedy, rows=(start, stop))
