"""Edits whose rows have been found, as a manifest lists them, and what they do to rows and findings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from playmill.edits.file import Decision, Edit, without_notes
from playmill.edits.ranges import Range, count_within, joined
from playmill.model.records import Record
from playmill.quality.finding import Finding
from playmill.quality.runs import SHORTEST_STRETCH


class Place(Record):
    recording: str
    rows: tuple[int, int]


class PlacedEdit(Edit):
    """An edit with one stretch that it covers. An edit whose steps have come apart is listed once for each stretch."""

    found: Place | None
    """Where its steps are now. None if it matches nothing."""
    anchor: str | None
    """The steps to look for, while the store has never found them."""

    @property
    def as_written(self) -> Edit:
        return Edit(**self.model_dump())


class Edits:
    def __init__(self, placed: Sequence[PlacedEdit] = ()) -> None:
        self.placed = without_notes(placed)
        """What a version is made from, and what its manifest lists."""
        ranges: defaultdict[tuple[Decision, str | None, str | None], list[Range]] = defaultdict(list)
        for edit in self.placed:
            if edit.found:
                ranges[edit.decision, edit.kind, edit.found.recording].append(edit.found.rows)
            elif not edit.recording:
                ranges[edit.decision, edit.kind, None].append((0, 0))
        self._ranges = {key: joined(some) for key, some in ranges.items()}

    @property
    def has_cuts(self) -> bool:
        return any(edit.decision == "cut" and edit.found for edit in self.placed)

    def ranges(self, decision: Decision, recording: str | None, kind: str | None = None) -> list[Range]:
        return self._ranges.get((decision, kind, recording), [])

    def settles(self, finding: Finding) -> Literal["cut", "dismissed"] | None:
        """Says what has dealt with a finding. A cut by eye may miss a few rows at the edges."""
        rows, length = (finding.start, finding.stop), finding.stop - finding.start
        dismissed = self.ranges("dismiss", finding.recording, finding.kind)
        if dismissed and (not finding.recording or count_within(dismissed, rows)):
            return "dismissed"
        cut = count_within(self.ranges("cut", finding.recording), rows)
        return "cut" if cut and length - cut <= min(SHORTEST_STRETCH - 1, length // 10) else None

    def idle_dismissals(self, findings: Sequence[Finding]) -> list[Edit]:
        """Returns the dismissals whose recording is there, but has no such finding."""
        found: defaultdict[tuple[str | None, str | None], list[Range]] = defaultdict(list)
        for finding in findings:
            found[finding.kind, finding.recording].append((finding.start, finding.stop))
        rows = {key: joined(some) for key, some in found.items()}
        is_used: defaultdict[Edit, bool] = defaultdict(bool)
        for edit in self.placed:
            if edit.kind and edit.found:
                touched = count_within(rows.get((edit.kind, edit.found.recording), []), edit.found.rows)
                is_used[edit.as_written] |= touched > 0
            elif edit.kind and not edit.recording:
                is_used[edit.as_written] = (edit.kind, None) in rows
        return [edit for edit, used in is_used.items() if not used]
