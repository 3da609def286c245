"""The first two stages, for one look at the capture folder: listing days, and judging their recordings."""

from functools import partial

from playmill.captures.catalog import Catalog, Fingerprint
from playmill.captures.scan import Capture, Wanted, scan
from playmill.formats.registry import readers
from playmill.formats.unreadable import TOLD_APART
from playmill.progress import Progress
from playmill.records import content_name
from playmill.sessions.ingest import STILL_WRITING, Postponed, ingest
from playmill.sessions.session import Refusal, Session, find_session, session_name
from playmill.sessions.verdict import Verdict, judge
from playmill.settings import Settings
from playmill.store import Store
from playmill.workers import run_tasks, usable_cores

_NOT_READ = Postponed("it has not been read yet. `playmill run` takes it.")
_DANGLING = "it is a link that leads nowhere. Bring back what it points to, or delete it."


def wanted_names() -> Wanted:
    suffixes = frozenset(suffix for reader in readers().values() for suffix in reader.suffixes)
    of_folders = [reader for reader in readers().values() if reader.parts]
    in_words = ", and ".join([f"{', '.join(sorted(suffixes))} files", *(reader.accepts for reader in of_folders)])
    return Wanted(suffixes | TOLD_APART, tuple(reader.parts for reader in of_folders if reader.parts), in_words)


class Intake:
    def __init__(self, store: Store, settings: Settings, progress: Progress, *, leave_young: bool) -> None:
        self._store, self._settings, self._progress = store, settings, progress
        self.catalog = Catalog(store, scan(settings, wanted_names()))
        self._postponed = {
            capture.path: STILL_WRITING
            for capture in self.catalog.captures
            if leave_young and capture.young and not self.catalog.fingerprint(capture)
        }

    @property
    def rules(self) -> list[object]:
        """The settings that can change a day's verdicts."""
        return [self._settings.min_classes, self._settings.action_timing, self._settings.arrays]

    def stale_days(self) -> list[str]:
        """The days whose recordings have not been judged as they and the settings now are."""
        return [
            day
            for day, captures in self.catalog.by_day().items()
            if self.catalog.judged_as(day) != self._judgement_name(captures) or self._unread(captures)
        ]

    def read_day(self, day: str) -> list[Capture]:
        """Read the day's new files, and return them."""
        read = self.read(self.catalog.by_day().get(day, []), f"Reading {day}")
        self.catalog.write_inventory(day, self._judgement_name(self.catalog.by_day().get(day, [])))
        return read

    def read(self, captures: list[Capture], description: str) -> list[Capture]:
        unread = [capture for capture in self._unread(captures) if capture.path not in self._postponed]
        if not unread:
            return []
        unread.sort(key=lambda capture: -capture.stamp.size)  # So that no large file starts last.
        workers = self._settings.workers or usable_cores()
        with self._progress.task(description, sum(capture.stamp.size for capture in unread)) as advance:
            results = run_tasks(partial(ingest, self._store, self._settings), unread, workers, advance)
        identified = {}
        for capture, result in zip(unread, results, strict=True):
            if isinstance(result, Fingerprint):
                identified[capture] = result
            else:
                self._postponed[capture.path] = result
        self.catalog.learn(identified)
        return list(identified)

    def verdicts(self, day: str | None = None) -> list[Verdict]:
        """Each recording judged on its own, from what has been read so far."""
        captures = self.catalog.captures if day is None else self.catalog.by_day().get(day, [])
        return [self._verdict(capture) for capture in captures]

    def _verdict(self, capture: Capture) -> Verdict:
        day = self.catalog.day(capture)
        if capture.excluded:
            return Verdict(capture.path, day, "excluded", reason="the include or exclude setting leaves it out.")
        if capture.dangling:
            return Verdict(capture.path, day, "rejected", reason=_DANGLING)
        return judge(capture.path, day, self._outcome(capture), self._settings)

    def _outcome(self, capture: Capture) -> Session | Refusal | Postponed:
        name = self._session_name(capture)
        known = find_session(self._store, name) if name else None
        return known or self._postponed.get(capture.path, _NOT_READ)

    def _session_name(self, capture: Capture) -> str | None:
        fingerprint = self.catalog.fingerprint(capture)
        return session_name(fingerprint, self._settings) if fingerprint and not capture.excluded else None

    def _unread(self, captures: list[Capture]) -> list[Capture]:
        readable = [capture for capture in captures if not (capture.excluded or capture.dangling)]
        names = {capture: self._session_name(capture) for capture in readable}
        return [capture for capture, name in names.items() if not (name and (self._store.sessions / name).exists())]

    def _judgement_name(self, captures: list[Capture]) -> str:
        files = [(capture.path, self._session_name(capture)) for capture in captures]
        return content_name(files, self.rules)
