"""Cuts recordings as a user would, and says what a build then makes of the cuts."""

import shutil
from collections import defaultdict
from typing import NamedTuple

from playmill.edits.file import Edit
from playmill.edits.news import edit_warnings, edits_file_warnings
from playmill.edits.placing import Placement
from playmill.pipeline.stages import read_recordings
from playmill.pipeline.turn import take_turn
from playmill.versions.manifest import read_manifest
from support.editing import add_edit, labels_of, table, with_anchor, write_edits

BY_HAND, ON_THE_PAGE, FOR_ANOTHER_STORE = "by hand", "on the page", "on the page, for another store"
ABOUT_EDITS = ("cut", "dismissal", "edit", "written_edit")
"""How the codes of the warnings about edits start."""


class Outcome(NamedTuple):
    rows: dict
    """The rows that are served, by the recording's path."""
    lost: int
    """How many edits are listed without a place."""
    warnings: list

    def gone(self, count, path="a.npz"):
        return sorted(set(range(count)) - set(self.rows[path]))


class Editor:
    def __init__(self, project, way, *, publishes):
        self._project, self._way, self.publishes = project, way, publishes
        self._last_built = [], {}

    def cut(self, recording, **scope):
        project = self._project
        if self._way == BY_HAND:
            write_edits(project, table(recording=recording, **scope))
            self.build()
            return
        snapshot = project.read()
        edit = Edit(decision="cut", recording=recording, **scope)
        add_edit(with_anchor(edit, snapshot.hashed_recordings), snapshot.settings)
        if self._way == FOR_ANOTHER_STORE:
            shutil.rmtree(project.store)
            self._last_built = [], {}

    def build(self, **settings):
        rows, edits, warnings = (self._publish if self.publishes else self._place)(settings)
        return Outcome(defaultdict(list, rows), sum(not each.found for each in edits), warnings)

    def _publish(self, settings):
        version, warnings = self._project.build_and_warn(**settings)
        rows = defaultdict(list)
        for label in sorted(labels_of(version), key=lambda each: each["index"]):
            rows[label["recording"]].append(label["index"])
        return rows, read_manifest(version).edits, [each for each in warnings if each.code.startswith(ABOUT_EDITS)]

    def _place(self, settings):
        """Places and remembers the edits as a build does, but writes no version, which is far quicker."""
        with take_turn(self._project.settings(**settings)) as turn:
            snapshot = read_recordings(turn, turn.look())
            placement = Placement(snapshot.hashed_recordings, snapshot.edits_and_notes, *self._last_built)
            placement.remember()
        edits, selected = placement.edits, snapshot.selection.recordings
        self._last_built = edits.placed, {path: (session.content, session.name) for path, _, session in selected}
        cut = {(path, row) for _, path, rows in edits.ranges for row in range(*rows)}
        rows = {path: [row for row in range(each.rows) if (path, row) not in cut] for path, _, each in selected}
        file = snapshot.settings.edits
        return rows, edits.placed, [*edit_warnings(placement, file), *edits_file_warnings(placement, file)]
