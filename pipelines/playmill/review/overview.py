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

from playmill.config.clocks import read_clocks, read_lags
from playmill.config.settings import Settings
from playmill.edits.file import Edit, read_edits, without_notes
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
from playmill.quality.finding import Finding
from playmill.review.clocks import Clocks
from playmill.review.surprises import most_surprising
from playmill.runtime.progress import Progress
from playmill.scores.scoring import Scores, scores_of
from playmill.sessions.selection import Verdict
from playmill.tables.columns import Array, pieces
from playmill.versions.manifest import latest_version


class Overview:
    """The project's recordings, episodes and findings at one moment, as the review page and the report list them.

    It is all held in memory, since a build may replace the merged set at any time.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        turn: str | None,
        progress: Progress,
        merged: MergedSet | None,
        findings: Findings | None,
        problem: str | None = None,
    ) -> None:
        self.snapshot, self.settings, self.store = snapshot, snapshot.settings, snapshot.store
        self.turn = turn
        """The id of the last writer whose work the overview has seen. None if a writer was still at work."""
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
        sessions = [each.session for each in selection.recordings]
        scores = scores_of(self.store, merged, self.settings.worker_count, sessions, progress) if merged else None
        self.episodes = _episodes(selection.verdicts, merged, scores)
        self.step_scores = _step_scores(merged, scores) if merged and scores else {}
        """The score of each row of each recording that has any, by its path. It is NaN where a row is no sample."""
        self.surprises = _surprises(merged, scores) if merged and scores else []
        self._day_classes = _day_classes(merged) if merged and summary and summary.classes else {}

    @classmethod
    def take(cls, settings: Settings, progress: Progress, doing: str) -> Self:
        """Returns the project's overview, after reading, merging and auditing any new recordings. It publishes nothing.

        That work takes the store's lock, and `doing` names the command to others who wait for it. If a run already
        holds the lock, the overview covers only what has been read so far.
        """
        snapshot = Snapshot.take(settings)
        seen = snapshot.last_turn
        try:
            with suppress(FileNotFoundError):  # A run has just replaced the merged set.
                merged = None if snapshot.selection.has_waiting else snapshot.merged
                if merged and merged.is_sound() and snapshot.findings:
                    return cls(snapshot, seen, progress, merged, snapshot.findings)
            if snapshot.store.has_writer() and is_upgraded(snapshot.store):
                with tempfile.TemporaryDirectory(prefix="playmill-") as scratch:
                    return cls(snapshot, seen, progress, *merge_aside(snapshot, Path(scratch)))
            with take_turn(settings, progress, doing) as turn:
                seen = snapshot.store.turn()
                snapshot = read_recordings(turn, turn.look(snapshot))
                return cls(snapshot, seen, progress, *merge_and_audit(turn, snapshot))
        except NoSamplesError as error:
            return cls(snapshot, seen, progress, None, None, str(error).replace(", so nothing was published", ""))

    def as_json(self) -> dict[str, Any]:
        selection, summary = self.selection, self.summary
        schema, counts = selection.schema, summary.classes.get("train", {}) if summary else {}
        names = schema.class_names if schema else ()
        return {
            "look": self._name,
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
            "surprises": self.surprises,
        }

    def stamp(self) -> str:
        """Returns a text that changes with the overview and the edits file. The page asks for it every few seconds."""
        with suppress(FileNotFoundError):
            status = self.settings.edits.stat()
            return f"{self._name} {status.st_mtime_ns} {status.st_size}"
        return self._name

    def decisions(self) -> dict[str, Any]:
        """Reads the edits file afresh, and returns the review page's JSON about it.

        That has each edit and the rows that it matches now, the user's clocks and lags, which findings are dealt with,
        any warnings, and how many of the user's decisions differ from those of the current version.
        """
        file, stamp = self.settings.edits, self.stamp()
        written, clocks, lags = read_edits(file), read_clocks(file), self.clocks.by_recording(read_lags(file))
        placement = self.snapshot.place(written, latest := latest_version(self.store))
        edits, built = placement.edits, [each.as_written for each in without_notes(placement.published)]
        idle = {name_of(each) for each in edits.idle_dismissals(self.findings)}
        return {
            "look": self._name,
            "stamp": stamp,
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
            "lags": [{"recording": path, "lag": each} for path, each in lags.items()],
            "settled": [edits.settles(each) or self._settled_otherwise(each, lags) for each in self.findings],
            "warnings": list(map(str, edit_warnings(placement, self.settings.edits))),
            "unbuilt": _count_changed(built, without_notes(placement.written))
            + self.clocks.count_unbuilt(clocks, latest)
            + self.clocks.count_unbuilt_lags(lags, latest),
        }

    def _settled_otherwise(self, finding: Finding, lags: dict[str, int]) -> str | None:
        """Returns "mended" if the user's `lags` have the one that a finding proposes, or "dropped" if `drop` has it."""
        if finding.lag is not None and finding.recording and lags.get(finding.recording, 0) == finding.lag:
            return "mended"
        return "dropped" if finding.kind in self.settings.drop else None

    def _recording(self, verdict: Verdict) -> dict[str, Any]:
        session = verdict.session and verdict.session.name
        shown = {
            "samples": self._samples.get(verdict.path, 0),
            "session": session if session in self.readable else None,
            "lag": verdict.session.action_lag if verdict.session else 0,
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


def _count_changed(built: Sequence[Edit], written: Sequence[Edit]) -> int:
    """Counts the edits that only one list has, and one more if the labels that both have are in another order."""
    changed = set(built) ^ set(written)
    before, now = (
        [each for each in dict.fromkeys(some) if each.columns and each not in changed] for some in (built, written)
    )
    return len(changed) + (before != now)


def _episodes(verdicts: Sequence[Verdict], merged: MergedSet | None, scores: Scores | None) -> list[dict[str, Any]]:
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
        if RECORDED_RETURN in table:
            columns["return"] = _as_json(table[RECORDED_RETURN])
        for name, column in scores.episodes.items() if scores else ():
            columns[name] = _as_json(column.astype(np.float64).round(4))
        for source, *values in zip(table[SOURCE].tolist(), *columns.values(), strict=True):
            by_path[summary.sources[source].path].append(dict(zip(columns, values, strict=True)))
    episodes = []
    for number, verdict in enumerate(verdicts):
        whole = {"start": 0, "stop": verdict.session.rows if verdict.session else 0, "samples": 0}
        episodes += [{"recording": number} | each for each in by_path.get(verdict.path, [whole])]
    return episodes


def _as_json(column: Array) -> list[float | None]:
    """Returns a column as a list with None for each unknown value, since JSON has no NaN."""
    return [None if np.isnan(each) else each for each in column.tolist()]


def _step_scores(merged: MergedSet, scores: Scores) -> dict[str, Array]:
    by_recording = zip(merged.summary.sources, np.split(scores.steps, merged.sources[FIRST_ROW][1:-1]), strict=True)
    return {source.path: own for source, own in by_recording if not np.isnan(own).all()}


def _surprises(merged: MergedSet, scores: Scores) -> list[dict[str, Any]]:
    """Returns the JSON of the most surprising moments, each with its recording, row and score."""
    rows, first_rows = most_surprising(scores.steps, merged.episodes[FIRST_ROW]), merged.sources[FIRST_ROW]
    return [
        {
            "recording": merged.summary.sources[source].path,
            "row": row - int(first_rows[source]),
            "score": float(scores.steps[row]),
        }
        for row, source in zip(rows, np.searchsorted(first_rows, rows, "right") - 1, strict=True)
    ]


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
