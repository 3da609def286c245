"""Gathers what the review page lists: recordings, episodes, findings and totals, as the next build would have them."""

import os
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from playmill.config.clocks import read_clocks
from playmill.config.settings import Settings
from playmill.edits.file import read_edits, without_notes
from playmill.edits.news import edit_warnings
from playmill.edits.placing import name_of
from playmill.merge.findings import Findings
from playmill.merge.merged_set import MergedSet
from playmill.model.errors import NoSamplesError
from playmill.model.names import EPISODE, FIRST_ROW, LABEL, RECORDED_RETURN, SOURCE, SPLIT, SPLITS, STEPS, TASK
from playmill.model.records import content_name
from playmill.old_stores.upgrade import is_upgraded
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.stages import merge_and_audit, merge_aside, read_recordings
from playmill.pipeline.turn import take_turn
from playmill.quality.audit import worst_first
from playmill.review.clocks import Clocks
from playmill.runtime.progress import Progress
from playmill.sessions.selection import Verdict
from playmill.tables.columns import pieces
from playmill.versions.manifest import latest_version


class Overview:
    """The project's recordings, episodes and findings at one moment, as the review page and the report list them.

    It is all held in memory, since a build may replace the merged set at any time.
    """

    def __init__(
        self, snapshot: Snapshot, merged: MergedSet | None, findings: Findings | None, problem: str | None = None
    ) -> None:
        self.snapshot, self.settings, self.store = snapshot, snapshot.settings, snapshot.store
        self.selection = selection = snapshot.selection
        self.summary = summary = merged.summary if merged else None
        self.problem = problem
        """Why there is no dataset to show."""
        self.open_findings = findings.open if findings else []
        self.findings = worst_first([*findings.open, *findings.settled]) if findings else []
        self._warnings = [
            *selection.warnings,
            *(summary.moves + summary.warnings if summary else []),
            *(findings.warnings if findings else []),
        ]
        self.readable = {
            each.session.name: each
            for each in sorted(selection.verdicts, key=lambda each: each.samples)
            if each.session
        }
        """The verdict of each readable recording, by session name. Among duplicates, it is that of the one in use."""
        self.project = content_name(os.fsencode(self.settings.edits.resolve()).hex())
        """A hash of the edits file's path, which tells this project from another served at the same address."""
        self.clocks = Clocks(snapshot)
        self._name = uuid.uuid4().hex
        self._samples = {source.path: source.samples for source in summary.sources} if summary else {}
        self.episodes = _episodes(selection.verdicts, merged)
        self._day_classes = _day_classes(merged) if merged and summary and summary.classes else {}

    @classmethod
    def take(cls, settings: Settings, progress: Progress, doing: str) -> Self:
        """Returns the project's overview, after reading, merging and auditing any new recordings. It publishes nothing.

        That work takes the store's lock, and `doing` names the command to others who wait for it. If a run already
        holds the lock, the overview covers only what has been read so far.
        """
        snapshot = Snapshot.take(settings)
        try:
            with suppress(FileNotFoundError):  # A run has just replaced the merged set.
                merged = None if snapshot.selection.has_waiting else snapshot.merged
                if merged and merged.is_sound() and snapshot.findings:
                    return cls(snapshot, merged, snapshot.findings)
            if snapshot.store.has_writer() and is_upgraded(snapshot.store):
                with tempfile.TemporaryDirectory(prefix="playmill-") as scratch:
                    return cls(snapshot, *merge_aside(snapshot, Path(scratch)))
            with take_turn(settings, progress, doing) as turn:
                snapshot = read_recordings(turn, turn.look(snapshot))
                return cls(snapshot, *merge_and_audit(turn, snapshot))
        except NoSamplesError as error:
            return cls(snapshot, None, None, str(error).replace(", so nothing was published", ""))

    def as_json(self) -> dict[str, Any]:
        selection, summary = self.selection, self.summary
        schema, counts = selection.schema, summary.classes.get("train", {}) if summary else {}
        names = schema.class_names if schema else ()
        return {
            "captures": self.settings.captures.name,
            "schema": str(schema or ""),
            "problem": self.problem,
            "classes": [(names.index(name) if names else int(name), name) for name in counts],
            "splits": [
                {"name": name, "samples": n, "classes": summary.classes.get(name), "copycat": summary.copycat.get(name)}
                for name, n in summary.samples.items()
            ]
            if summary
            else [],
            "drop": self.settings.drop,
            "dropped": summary.dropped if summary else {},
            "warnings": list(map(str, self._warnings)),
            "days": [self._day(day, verdicts) for day, verdicts in selection.by_day.items()],
            "recordings": [self._recording(verdict) for verdict in selection.verdicts],
            "episodes": self.episodes,
            "findings": [finding.model_dump() for finding in self.findings],
        }

    def decisions(self) -> dict[str, Any]:
        """Reads the edits file afresh, and returns the review page's JSON about it.

        That has each edit and the rows that it matches now, the user's clocks, which findings are dealt with, any
        warnings, and how many edits and clocks differ from those of the current version.
        """
        written, clocks = read_edits(self.settings.edits), read_clocks(self.settings.edits)
        placement = self.snapshot.place(written, latest := latest_version(self.store))
        edits, built = placement.edits, {each.as_written for each in without_notes(placement.published)}
        idle = {name_of(each) for each in edits.idle_dismissals(self.findings)}
        return {
            "look": self._name,
            "project": self.project,
            "file": self.settings.edits.name,
            "edits": [
                {
                    "edit": edit.as_written.model_dump(exclude_none=True),
                    "found": edit.found and edit.found.model_dump(),
                    "matches": name_of(edit) not in idle and bool(edit.found or not edit.recording),
                }
                for edit in placement.placed
            ],
            "clocks": [{"recording": path, "clock": each} for path, each in self.clocks.by_recording(clocks).items()],
            "settled": [
                edits.settles(each) or ("dropped" if each.kind in self.settings.drop else None)
                for each in self.findings
            ],
            "warnings": list(map(str, edit_warnings(placement, self.settings.edits))),
            "unbuilt": len(set(without_notes(written)) ^ built) + self.clocks.count_unbuilt(clocks, latest),
        }

    def _recording(self, verdict: Verdict) -> dict[str, Any]:
        session = verdict.session and verdict.session.name
        shown = {
            "samples": self._samples.get(verdict.path, 0),
            "session": session if session in self.readable else None,
        }
        return verdict.as_json() | shown | self.clocks.facts_of(verdict)

    def _day(self, day: str, verdicts: Sequence[Verdict]) -> dict[str, Any]:
        return {
            "day": day,
            "recordings": len(verdicts),
            "rejected": sum(each.status == "rejected" for each in verdicts),
            "samples": sum(self._samples.get(each.path, 0) for each in verdicts),
            "classes": self._day_classes.get(day, {}),
        }


def _episodes(verdicts: Sequence[Verdict], merged: MergedSet | None) -> list[dict[str, Any]]:
    """Lists the episodes. A recording that is not in the dataset is listed as one episode, so every file shows."""
    by_path = defaultdict(list)
    if merged:
        table, summary = dict(merged.episodes), merged.summary
        first_rows = merged.sources[FIRST_ROW]
        offsets = first_rows[table[SOURCE]]
        columns = {
            "episode": table[EPISODE].tolist(),
            "start": (table[FIRST_ROW] - offsets).tolist(),
            "stop": (np.append(table[FIRST_ROW][1:], first_rows[-1]) - offsets).tolist(),
            "task": [summary.tasks[task] for task in table[TASK].tolist()],
            "split": [SPLITS[split] if split >= 0 else "" for split in table[SPLIT].tolist()],
            "samples": table[STEPS].tolist(),
        }
        if RECORDED_RETURN in table:  # JSON has no NaN, which is an unknown return.
            columns["return"] = [None if np.isnan(each) else each for each in table[RECORDED_RETURN].tolist()]
        for source, *values in zip(table[SOURCE].tolist(), *columns.values(), strict=True):
            by_path[summary.sources[source].path].append(dict(zip(columns, values, strict=True)))
    episodes = []
    for number, verdict in enumerate(verdicts):
        whole = {"start": 0, "stop": verdict.session.rows if verdict.session else 0, "samples": 0}
        episodes += [{"recording": number} | each for each in by_path.get(verdict.path, [whole])]
    return episodes


def _day_classes(merged: MergedSet) -> dict[str, dict[str, int]]:
    """Counts the samples of each class on each day."""
    summary, labels, sources = merged.summary, merged.samples[LABEL], merged.samples[SOURCE]
    days, day_numbers = np.unique([source.day for source in summary.sources], return_inverse=True)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for piece in pieces(len(labels)):
        classes, which = np.unique(labels[piece], return_inverse=True)
        pairs, times = np.unique(day_numbers[sources[piece]] * len(classes) + which, return_counts=True)
        for pair, count in zip(pairs.tolist(), times.tolist(), strict=True):
            day, label = divmod(pair, len(classes))
            counts[str(days[day])][summary.sample_schema.class_name(int(classes[label]))] += count
    return {day: dict(each) for day, each in counts.items()}
