"""Finds keys that are unused, or held, for far longer than anywhere else in the data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from playmill.quality.finding import CUT_THESE_ROWS, Finding
from playmill.quality.profile import Longest, Profile
from playmill.quality.runs import SHORTEST_STRETCH

_FAR_LONGER = 3
_FEWEST_PRESSES = 10
_NEVER = (0, 0, 0, 0)


def key_findings(recordings: Sequence[Profile]) -> Iterator[Finding]:
    suspects: defaultdict[int, list[tuple[float, Finding]]] = defaultdict(list)
    for name in dict.fromkeys(chain.from_iterable(each.held for each in recordings)):
        downs = [each.held.get(name, _NEVER) for each in recordings]
        # A class that a recording never has is up throughout.
        ups = [each.released.get(name) or ((0, each.rows, 0, 1) if each.held else _NEVER) for each in recordings]
        if sum(run[-1] for run in downs) > _FEWEST_PRESSES:
            for held, runs in ((True, downs), (False, ups)):
                for number, ratio, usual in _outliers(runs):
                    suspects[number].append((ratio, _finding(recordings[number], name, runs[number], usual, held)))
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
    """Yields each recording whose longest run is far longer than usual: its number, the ratio, and the usual length."""
    starts, stops, runners_up, _ = np.fromiter(chain.from_iterable(runs), np.int64).reshape(-1, 4).T
    lengths = stops - starts
    ordered, quartile = np.sort(lengths), (len(runs) - 1) * 3 // 4
    # The upper quartile of the other recordings, so that a few with the same fault do not hide each other.
    others = ordered[quartile + (lengths <= ordered[quartile])] if len(runs) > 1 else 0
    usual = np.maximum(runners_up, others).clip(min=1)
    for number in np.flatnonzero((lengths >= SHORTEST_STRETCH) & (lengths >= _FAR_LONGER * usual)).tolist():
        yield number, lengths[number] / usual[number], int(usual[number])


def _finding(recording: Profile, name: str, run: Longest, usual: int, held: bool) -> Finding:
    start, stop, *_ = run
    state, unseen = ("held", "keys being released") if held else ("not used", "the keys")
    evidence = f"{name} is {state} for {stop - start} rows, and elsewhere for about {usual} at most."
    remedy = f"{CUT_THESE_ROWS}, and check that the recorder still sees {unseen}."
    return recording.finding("stuck_key" if held else "dead_key", evidence, remedy, rows=(start, stop))
