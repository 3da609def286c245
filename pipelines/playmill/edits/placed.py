"""Edits whose rows have been found, as a manifest lists them, and what they do to findings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from playmill.edits.file import Edit, without_notes
from playmill.edits.labels import Value
from playmill.edits.ranges import Entry, Range, Ranges
from playmill.model.records import Record
from playmill.quality.finding import Finding
from playmill.sessions.view import SHORTEST_STRETCH

CUT = "cut"
"""The label of cut rows in a table of ranges."""


class Place(Record):
    recording: str
    rows: tuple[int, int]


class PlacedLabel(NamedTuple):
    """The values that a label gives to one range of a recording's rows."""

    recording: str
    rows: Range
    columns: dict[str, Value]


class PlacedEdit(Edit):
    """An edit with one range of rows that it now covers. An edit that covers several ranges has a record for each."""

    found: Place | None
    """The recording and rows where the edit's steps are now. None if they, or a part of them, were not found."""
    anchor: str | None
    """The anchor's text for an edit whose steps the store has never found, so that later builds can look. Else None."""

    @property
    def as_written(self) -> Edit:
        return Edit(**self.model_dump())

    @property
    def entry(self) -> Entry | None:
        """The edit as a (label, path, rows) item for `Ranges`, or None if it matches nothing."""
        label = dismissal_of(self.kind) if self.kind else self.decision
        if self.found:
            return label, self.found.recording, self.found.rows
        return None if self.recording else (label, None, (0, 0))


class Edits:
    """The cuts, labels and dismissals that a version is made with."""

    def __init__(self, placed: Sequence[PlacedEdit] = ()) -> None:
        self.placed = without_notes(placed)
        self.ranges = Ranges(filter(None, (edit.entry for edit in self.placed if not edit.columns)))
        self.labels = [
            PlacedLabel(edit.found.recording, edit.found.rows, edit.columns)
            for edit in self.placed
            if edit.columns and edit.found
        ]
        """The labels that match rows, in the file's order. Where two set a column of the same row, the later wins."""
        self.has_cuts = any(edit.decision == CUT and edit.found for edit in self.placed)

    def settles(self, finding: Finding) -> Literal["cut", "dismissed"] | None:
        """Returns "dismissed" if a dismissal of its kind touches a finding, "cut" if cuts cover it, or else None.

        Cuts are made by eye, so they may miss up to a tenth of the finding's rows, and 19 rows at most.
        """
        rows, length = (finding.start, finding.stop), finding.stop - finding.start
        if self.ranges.touches(dismissal_of(finding.kind), finding.recording, rows):
            return "dismissed"
        cut = self.ranges.count(CUT, finding.recording, rows)
        return "cut" if cut and length - cut <= min(SHORTEST_STRETCH - 1, length // 10) else None

    def idle_dismissals(self, findings: Sequence[Finding]) -> list[Edit]:
        """Returns the dismissals that do nothing: their rows exist, but none of `findings` there is of their kind."""
        dismissible = Ranges((dismissal_of(each.kind), each.recording, (each.start, each.stop)) for each in findings)
        is_used: defaultdict[Edit, bool] = defaultdict(bool)
        for edit in self.placed:
            if edit.kind and edit.entry:
                is_used[edit.as_written] |= dismissible.touches(*edit.entry)
        return [edit for edit, used in is_used.items() if not used]


def dismissal_of(kind: str) -> str:
    """Returns the label, in a table of ranges, of the rows whose findings of this kind are dismissed."""
    return f"dismissed {kind}"
