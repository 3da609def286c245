"""Tells the review page which clock each screen recording was read with, and which the next build will use.

Saving a clock only changes the edits file, since reading a long video again takes minutes. Until it is read again, the
page shifts the session's controls by the difference between the two clocks.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeVar

from playmill.captures.scan import clock_names
from playmill.formats.screen.reading import USUAL_RATE
from playmill.model.clock import Clock
from playmill.pipeline.snapshot import Snapshot
from playmill.sessions.selection import Verdict
from playmill.sessions.session import Refusal, Session, find_session
from playmill.versions.manifest import Version

_Sync = TypeVar("_Sync", Clock, int)


class Clocks:
    """The clocks of a snapshot's recordings. Each `written` argument has the `[[sync]]` tables as they are by now."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._captures = {each.path: each for each in snapshot.inventory.captures if not each.unreachable}

    def names_of(self, path: str) -> list[str]:
        """Returns what a `[[sync]]` table may call a recording: its path, and each file that belongs to it alone."""
        return [path, *(name for name, owner in self._owners.items() if owner == path != name)]

    def facts_of(self, verdict: Verdict) -> dict[str, Any]:
        """Returns the JSON of how a recording was put in step, or of the `guess` if it was refused for its clock."""
        capture, session = self._captures.get(verdict.path), verdict.session
        if session and session.conventions.is_from_events:
            conventions = session.conventions
            screen = {
                "rate": self._snapshot.settings.rate or USUAL_RATE,
                "clock": conventions.clock,
                "source": conventions.evidence.get("clock"),
                "confidence": conventions.clock_confidence,
                "doubt": next((each.text for each in conventions.doubts if each.code == "clock_unconfirmed"), None),
                "is_by_user": bool(capture and capture.files.clock),
                "can_change": bool(capture and conventions.clock),  # One that has left cannot be read again.
            }
            return {"screen": screen}
        outcome = self._snapshot.sessions.outcomes.get(verdict.path)
        if isinstance(outcome, Refusal) and (guess := outcome.clock):
            return {"guess": guess.model_copy(update={"video_start": round(guess.video_start, 6)})}
        return {}

    def by_recording(self, written: Mapping[str, _Sync]) -> dict[str, _Sync]:
        """Returns written clocks or lags by their recordings' paths. One that matches no recording keeps its name."""
        clocks: dict[str, _Sync] = {}
        for name, clock in written.items():  # Of two tables for one recording, the scan takes the first.
            clocks.setdefault(self._owners.get(name, name), clock)
        return clocks

    def count_unbuilt(self, written: Mapping[str, Clock], latest: Version | None) -> int:
        """Counts the recordings for which the next build will not use the clock that the version `latest` did."""
        clocks, count = self.by_recording(written), 0
        built = {each.path: each.session for each in latest.manifest.sources} if latest else {}
        for verdict in self._snapshot.selection.verdicts:
            capture, session, clock = self._captures.get(verdict.path), verdict.session, clocks.get(verdict.path)
            if not capture or capture.excluded:
                continue
            if session and session.name == built.get(verdict.path) and capture.files.clock == clock:
                continue
            if verdict.path not in built:
                count += bool(clock)
            elif capture.files.clock and not clock:
                count += 1
            elif clock := clock or (session.conventions.clock if session else None):
                then = find_session(self._snapshot.store, built[verdict.path])
                count += not isinstance(then, Session) or then.conventions.clock != clock
        return count

    def count_unbuilt_lags(self, lags: Mapping[str, int], latest: Version | None) -> int:
        """Counts the recordings whose lag, given by path, is not the one that the version `latest` was built with."""
        built = {each.path: each.action_lag for each in latest.manifest.sources} if latest else {}
        movable = (each for each in self._snapshot.selection.recordings if not each.session.conventions.is_from_events)
        return sum(lags.get(each.path, 0) != built.get(each.path, 0) for each in movable)

    @cached_property
    def _owners(self) -> dict[str, str]:
        return clock_names(list(self._captures.values()), self._snapshot.settings.captures)
