"""Keys that stop, or are held, for far longer than anywhere else in the data."""

from collections.abc import Iterator, Sequence

import numpy as np

from playmill.quality.finding import Audited, Finding
from playmill.quality.profile import Longest
from playmill.quality.runs import SHORTEST_STRETCH

_FAR_LONGER = 2.8
_FEWEST_PRESSES = 10


def key_findings(recordings: Sequence[Audited]) -> Iterator[Finding]:
    names = dict.fromkeys(name for each in recordings for name in each.profile.held)
    suspects: list[list[tuple[float, Finding]]] = [[] for _ in recordings]
    for name in names:
        presses = sum(_longest(each, name, True).runs for each in recordings)
        for held in (True, False) if presses > _FEWEST_PRESSES else ():
            runs = [_longest(each, name, held) for each in recordings]
            for number, ratio, usual in _outliers(runs):
                suspects[number].append((ratio, _finding(recordings[number], name, runs[number], usual, held)))
    for recording, found in zip(recordings, suspects, strict=True):
        # One fault shows in several keys, and an idle player presses none: each stretch is told once.
        # A held key comes first, since it keeps the others from being used.
        told = [(stretch.start, stretch.stop) for stretch in recording.profile.stretches]
        for _, finding in sorted(found, key=lambda suspect: (suspect[1].kind != "stuck_key", -suspect[0])):
            if not any(
                2 * (min(stop, finding.stop) - max(start, finding.start)) > min(finding.rows, stop - start)
                for start, stop in told
            ):
                told.append((finding.start, finding.stop))
                yield finding


def _longest(recording: Audited, name: str, held: bool) -> Longest:
    """A class that a recording never has is up throughout."""
    never = Longest(0, 0, 0, 0) if held or not recording.profile.held else Longest(0, recording.profile.rows, 0, 1)
    return (recording.profile.held if held else recording.profile.released).get(name, never)


def _outliers(runs: list[Longest]) -> Iterator[tuple[int, float, int]]:
    lengths = np.array([run.stop - run.start for run in runs])
    ordered, quartile = np.sort(lengths), (len(runs) - 1) * 3 // 4
    for number in np.flatnonzero(lengths >= SHORTEST_STRETCH).tolist():
        # The upper quartile of the other recordings, so that a few with the same fault do not hide each other.
        others = ordered[quartile + (lengths[number] <= ordered[quartile])] if len(runs) > 1 else 0
        usual = max(runs[number].runner_up, int(others), 1)
        if lengths[number] >= _FAR_LONGER * usual:
            yield number, lengths[number] / usual, usual


def _finding(recording: Audited, name: str, run: Longest, usual: int, held: bool) -> Finding:
    state, unseen = ("held", "keys being released") if held else ("not used", "the keys")
    evidence = f"{name} is {state} for {run.stop - run.start} rows, and elsewhere for about {usual} at most."
    remedy = f"Check that the recorder still sees {unseen}, and exclude this recording if not."
    return recording.finding("stuck_key" if held else "dead_key", evidence, remedy, rows=(run.start, run.stop))
