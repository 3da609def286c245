"""The first two stages, for one look at the capture folder: listing days, and judging their recordings."""

from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

from playmill.captures.catalog import Catalog, Fingerprint
from playmill.captures.scan import Capture, is_excluded, scan
from playmill.config.settings import Settings
from playmill.formats.registry import wanted_names
from playmill.model.records import content_name
from playmill.runtime.progress import Progress
from playmill.runtime.threads import results_of
from playmill.runtime.workers import Workers
from playmill.sessions.archive import Archive
from playmill.sessions.disk_check import require_room
from playmill.sessions.ingest import STILL_WRITING, Attempt, Postponed, read_recording, require_sound_worker
from playmill.sessions.session import Refusal, Session, find_session, has_session, session_name
from playmill.sessions.verdict import Verdict, judge
from playmill.storage.store import Store

NOT_READ = Postponed("it has not been read yet. `playmill run` takes it.")
_ARCHIVED = "it has left the folder, and keep_missing holds it in the store."
_DANGLING = "it is a link that leads nowhere. Bring back what it points to, or delete it."


class Intake:
    def __init__(
        self, store: Store, settings: Settings, progress: Progress, workers: Workers, *, leave_young: bool
    ) -> None:
        self._store, self._settings, self._progress, self._workers = store, settings, progress, workers
        self.catalog = Catalog(
            store, scan(settings, wanted_names(), may_be_empty=settings.keep_missing and store.fingerprints.exists())
        )
        self._started: dict[Capture, Future[Attempt]] = {}
        self._name_of = cache(partial(session_name, settings=settings))
        self._found: dict[str, Session | Refusal] = {}
        # Once the setting has been on, a run that forgets it must not cost the only copy of anything.
        self._archives = settings.keep_missing or store.archive.exists()
        self.archive = (
            Archive.load(store).following(self.catalog, store, self._name_of) if self._archives else Archive()
        )
        self._postponed = {
            capture.path: STILL_WRITING
            for capture in self.catalog.captures
            if leave_young and capture.young and not self.catalog.fingerprint(capture)
        }

    @property
    def _rules(self) -> list[object]:
        """The settings that can change a day's verdicts."""
        return [
            self._settings.min_classes,
            self._settings.action_timing,
            self._settings.arrays,
            self._settings.salvage,
            self._settings.limits,
        ]

    def stale_days(self) -> list[str]:
        """The days whose recordings have not been judged as they and the settings now are."""
        return [
            day
            for day, captures in self.catalog.by_day().items()
            if self.catalog.judged_as(day) != self._judgement_name(captures) or self._unread(captures)
        ]

    @contextmanager
    def reading_ahead(self) -> Iterator[None]:
        """Start on every day's new files, so that neither a small day nor Dagster's bookkeeping idles a core."""
        days = self.catalog.by_day().values()
        with self._reading([each for day in days for each in self._to_read(day)], "Reading recordings"):
            yield

    def read_day(self, day: str, beside: Collection[str] = ()) -> dict[Capture, float]:
        """Read the new files of the day, and of those `beside` it, and say how many seconds each took."""
        others = sorted(set(beside) - {day})
        captures = [capture for each in (day, *others) for capture in self.catalog.by_day().get(each, [])]
        read = self.read(captures, f"Reading {day}{f' and {len(others):,} more days' if others else ''}")
        self.catalog.write_inventory(day, self._judgement_name(self.catalog.by_day().get(day, [])))
        return read

    def read(self, captures: list[Capture], description: str) -> dict[Capture, float]:
        unstarted = [capture for capture in self._to_read(captures) if capture not in self._started]
        with self._reading(unstarted, description):
            awaited = {capture: self._started.pop(capture) for capture in captures if capture in self._started}
            attempts = dict(zip(awaited, results_of(list(awaited.values())), strict=True))
        identified = {}
        for capture, attempt in attempts.items():
            if isinstance(attempt.result, Fingerprint):
                identified[capture] = attempt.result
            else:
                self._postponed[capture.path] = attempt.result
        if len(identified) < len(attempts):  # If the whole folder has gone, that is the thing to say.
            scan(self._settings, wanted_names())
        if self.has_departures:
            self.archive.save(self._store)
        if identified or self.catalog.departed:
            self.catalog.learn(identified, self._name_of)
        if (archive := self.archive.following(self.catalog, self._store, self._name_of)) != self.archive:
            self.archive = archive
            archive.save(self._store)
        if self._settings.cluster.address:
            for capture, attempt in attempts.items():
                require_sound_worker(self._store, self._settings, capture, attempt)
        return {capture: attempts[capture].seconds for capture in identified}

    @contextmanager
    def _reading(self, captures: list[Capture], description: str) -> Iterator[None]:
        if not captures:
            yield
            return
        require_room(self._store, self._settings, captures)
        with (
            self._progress.task(description, sum(capture.stamp.size for capture in captures)) as advance,
            self._workers.start(partial(read_recording, self._store, self._settings), captures, advance) as futures,
        ):
            self._started.update(zip(captures, futures, strict=True))
            try:
                yield
            finally:
                for capture in captures:
                    self._started.pop(capture, None)

    def _to_read(self, captures: list[Capture]) -> list[Capture]:
        """Largest first, so that no large file starts last."""
        unread = [capture for capture in self._unread(captures) if capture.path not in self._postponed]
        return sorted(unread, key=lambda capture: -capture.stamp.size)

    def verdicts(self, day: str | None = None) -> list[Verdict]:
        """Each recording judged on its own, from what has been read so far."""
        captures = self.catalog.captures if day is None else self.catalog.by_day().get(day, [])
        return [self._verdict(capture) for capture in captures] + (self._archived() if day is None else [])

    def verdicts_beside(self, known: set[tuple[str, str]]) -> list[Verdict]:
        """Of the files in the folder whose path and session are not among those."""
        return [
            self._verdict(each) for each in self.catalog.captures if (each.path, self._session_name(each)) not in known
        ]

    @property
    def has_departures(self) -> bool:
        """Whether `keep_missing` has yet to take note of files that have left, or of being turned on."""
        return self._archives and (bool(self.catalog.departed) or not self._store.archive.exists())

    def sessions_of_present_files(self) -> set[str]:
        fingerprints = map(self.catalog.fingerprint, self.catalog.captures)
        return {self._name_of(fingerprint) for fingerprint in fingerprints if fingerprint}

    def _archived(self) -> list[Verdict]:
        if not self._settings.keep_missing:
            return []
        taken, verdicts = {capture.path for capture in self.catalog.captures}, []
        for content, each in sorted(self.archive.without(self._settings.exclude).by_content.items()):
            if not is_excluded(each.path, self._settings):
                path = each.second_path(content) if each.path in taken else each.path
                taken.add(path)
                verdict = judge(path, each.day, each.outcome(self._store), self._settings)
                verdicts.append(replace(verdict, warnings=(*verdict.warnings, _ARCHIVED)))
        return verdicts

    def _verdict(self, capture: Capture) -> Verdict:
        day = self.catalog.day(capture)
        if capture.excluded:
            return Verdict(capture.path, day, "excluded", reason="the include or exclude setting leaves it out.")
        if capture.dangling:
            return Verdict(capture.path, day, "rejected", reason=_DANGLING)
        return judge(capture.path, day, self._outcome(capture), self._settings)

    def _outcome(self, capture: Capture) -> Session | Refusal | Postponed:
        name = self._session_name(capture)
        if name and name not in self._found and (found := find_session(self._store, name)):
            self._found[name] = found
        return self._found.get(name or "") or self._postponed.get(capture.path, NOT_READ)

    def _session_name(self, capture: Capture) -> str | None:
        fingerprint = self.catalog.fingerprint(capture)
        return self._name_of(fingerprint) if fingerprint and not capture.excluded else None

    def _unread(self, captures: list[Capture]) -> list[Capture]:
        readable = [capture for capture in captures if not (capture.excluded or capture.dangling)]
        names = {capture: self._session_name(capture) for capture in readable}
        return [capture for capture, name in names.items() if not (name and has_session(self._store, name))]

    def _judgement_name(self, captures: list[Capture]) -> str:
        files = [(capture.path, self._session_name(capture)) for capture in captures]
        return content_name(files, self._rules)
