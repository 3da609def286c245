"""Edits whose rows have been found, as a manifest lists them, and what they do to rows and findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from playmill.edits.file import Decision, Edit, without_notes
from playmill.model.records import Record
from playmill.quality.finding import Finding
from playmill.quality.runs import SHORTEST_STRETCH
from playmill.tables.columns import Array


class Place(Record):
    recording: str
    rows: tuple[int, int]


class PlacedEdit(Edit):
    found: Place | None
    """Where its steps are now. None if it matches nothing."""
    anchor: str | None
    """Its steps as they were last found, for the next build to look for."""

    @property
    def as_written(self) -> Edit:
        return Edit(**self.model_dump())


class Edits:
    def __init__(self, placed: Sequence[PlacedEdit] = ()) -> None:
        self.placed = without_notes(placed)
        """What a version is made from, and what its manifest lists."""
        self._ranges: defaultdict[tuple[Decision, str | None, str | None], list[tuple[int, int]]] = defaultdict(list)
        for edit in placed:
            if edit.found:
                self._ranges[edit.decision, edit.kind, edit.found.recording].append(edit.found.rows)
            elif not edit.recording:
                self._ranges[edit.decision, edit.kind, None].append((0, 0))

    @property
    def has_cuts(self) -> bool:
        return any(edit.decision == "cut" and edit.found for edit in self.placed)

    def ranges(self, decision: Decision, recording: str | None, kind: str | None = None) -> list[tuple[int, int]]:
        return self._ranges.get((decision, kind, recording), [])

    def cut_rows(self, recording: str, start: int, stop: int) -> Array:
        """A mask of the rows from `start` to `stop`."""
        mask = np.zeros(stop - start, bool)
        for first, end in self.ranges("cut", recording):
            mask[max(first - start, 0) : max(end - start, 0)] = True
        return mask

    def settles(self, finding: Finding) -> Literal["cut", "dismissed"] | None:
        """A cut by eye may miss a few rows at the edges."""
        if any(_dismisses(rows, finding) for rows in self.ranges("dismiss", finding.recording, finding.kind)):
            return "dismissed"
        if finding.recording and self.ranges("cut", finding.recording):
            cut = self.cut_rows(finding.recording, finding.start, finding.stop)
            if (~cut).sum() <= min(SHORTEST_STRETCH - 1, len(cut) // 10):
                return "cut"
        return None

    def idle_dismissals(self, findings: Sequence[Finding]) -> Iterator[PlacedEdit]:
        """Those whose recording is there, but has no such finding."""
        alike: defaultdict[tuple[str | None, str | None], list[Finding]] = defaultdict(list)
        for finding in findings:
            alike[finding.kind, finding.recording].append(finding)
        for edit in (each for each in self.placed if each.kind and (each.found or not each.recording)):
            recording, rows = (edit.found.recording, edit.found.rows) if edit.found else (None, (0, 0))
            if not any(_dismisses(rows, each) for each in alike[edit.kind, recording]):
                yield edit


def _dismisses(rows: tuple[int, int], finding: Finding) -> bool:
    return not finding.recording or (rows[0] < finding.stop and finding.start < rows[1])
