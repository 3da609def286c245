"""The second stage: gives each recording of an inventory its session, reading only those that have none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from playmill.captures.inventory import Inventory, take_inventory
from playmill.captures.scan import Capture
from playmill.config.stages import ReadSettings
from playmill.formats.registry import wanted_names
from playmill.model.errors import PlaymillError
from playmill.runtime.progress import Progress
from playmill.runtime.threads import results_of
from playmill.runtime.workers import Workers
from playmill.sessions.archive import Archive
from playmill.sessions.format_1 import serving_session
from playmill.sessions.ingest import STILL_WRITING, Attempt, Postponed, Stored, read_recording
from playmill.sessions.room import require_room
from playmill.sessions.session import Refusal, Session, SessionNames, has_session

NOT_READ = Postponed("it has not been read yet with these settings. `playmill run` takes it.")

Outcome = Session | Refusal | Postponed


class Sessions:
    """What the store has for each recording of an inventory. Asking reads no recording."""

    def __init__(self, inventory: Inventory, settings: ReadSettings) -> None:
        self.inventory, self.store, self.settings = inventory, inventory.store, settings
        self.names = SessionNames(settings)
        self.being_read: dict[str, Future[Attempt]] = {}
        self._outcomes: dict[str, Outcome] = {}
        # Once the setting has been on, a run that forgets it must not cost the only copy of anything.
        self._archives = inventory.settings.keep_missing or self.store.archive.exists()
        self._saved_archive = Archive.load(self.store) if self.store.archive.exists() else None
        self.archive = self._follow(self._saved_archive or Archive())

    def outcome(self, capture: Capture) -> Outcome:
        if capture.path not in self._outcomes:
            self._outcomes[capture.path] = self._look_up(capture) or NOT_READ
        return self._outcomes[capture.path]

    def unread(self, captures: Iterable[Capture]) -> list[Capture]:
        """Those that have not been tried yet, and can be."""
        return [each for each in captures if not (each.excluded or each.unreachable) and self.outcome(each) is NOT_READ]

    def leave_young(self) -> None:
        """For the sensor, which takes no file that the recorder may still be writing, even one that is whole."""
        for capture in self.inventory.captures:
            if capture.young and not self.inventory.fingerprint(capture):
                self._outcomes[capture.path] = STILL_WRITING

    @property
    def has_departures(self) -> bool:
        """Whether `keep_missing` has yet to take note of recordings that have left, or of being turned on."""
        return self._archives and (bool(self.inventory.departed) or self.archive != self._saved_archive)

    def learn(self, results: Mapping[Capture, Stored | Postponed]) -> None:
        stored = {capture: result for capture, result in results.items() if isinstance(result, Stored)}
        for capture, result in results.items():
            if isinstance(result, Stored):
                self._outcomes.pop(capture.path, None)
            else:
                self._outcomes[capture.path] = result
        self._save_archive()  # First, since the inventory then forgets the recordings that have left.
        if stored or self.inventory.has_news:
            self.inventory.learn(stored)
            self.archive = self._follow(self.archive)
            self._save_archive()

    def _look_up(self, capture: Capture) -> Session | Refusal | None:
        if (known := self.inventory.known(capture)) is None:
            return None
        found = self.names.look_up(self.store, known.fingerprint, capture.location, can_be_read=not capture.unreachable)
        if found and found.name == known.session:
            return found
        return serving_session(self.store, known.session, self.settings, can_be_read=not capture.unreachable) or found

    def _follow(self, archive: Archive) -> Archive:
        return archive.following(self.inventory, self.names) if self._archives else archive

    def _save_archive(self) -> None:
        if self._archives and self.archive != self._saved_archive:
            self.archive.save(self.store)
            self._saved_archive = self.archive


def read_recordings(
    sessions: Sessions, captures: Sequence[Capture], workers: Workers, progress: Progress, description: str
) -> dict[Capture, float]:
    """Reads those that are new, and says how many seconds each took."""
    with reading_ahead(sessions, captures, workers, progress, description):
        awaited = {each: sessions.being_read.pop(each.path) for each in captures if each.path in sessions.being_read}
        attempts = dict(zip(awaited, results_of(list(awaited.values())), strict=True))
    if any(isinstance(attempt.result, Postponed) for attempt in attempts.values()):
        # If the whole folder has gone, that is the thing to say.
        take_inventory(sessions.store, sessions.inventory.settings, wanted_names(), settle_seconds=0)
    sessions.learn({capture: attempt.result for capture, attempt in attempts.items()})
    if workers.are_remote:
        for capture, attempt in attempts.items():
            _require_sound_worker(sessions, capture, attempt)
    return {capture: attempt.seconds for capture, attempt in attempts.items() if isinstance(attempt.result, Stored)}


@contextmanager
def reading_ahead(
    sessions: Sessions, captures: Sequence[Capture], workers: Workers, progress: Progress, description: str
) -> Iterator[None]:
    """Starts on those that are new, for `read_recordings` to collect within the block."""
    new = [capture for capture in sessions.unread(captures) if capture.path not in sessions.being_read]
    if not new:
        yield
        return
    new.sort(key=lambda capture: -capture.stamp.size)  # So that no large file starts last.
    require_room(sessions.store, sessions.names, new, sessions.settings)
    with (
        progress.task(description, sum(capture.stamp.size for capture in new)) as advance,
        workers.start(partial(read_recording, sessions.store, sessions.settings), new, advance) as futures,
    ):
        sessions.being_read.update(zip((capture.path for capture in new), futures, strict=True))
        try:
            yield
        finally:
            for capture in new:
                sessions.being_read.pop(capture.path, None)


def _require_sound_worker(sessions: Sessions, capture: Capture, attempt: Attempt) -> None:
    """A worker that has lost a mount would leave its files waiting, and the version would lack them all."""
    store = sessions.store
    if isinstance(attempt.result, Stored):
        if has_session(store, attempt.result.session):
            return
        fault = f"wrote a session that this machine does not see in {store.sessions}: check both machines' mounts"
    elif isinstance(read_recording(store, sessions.settings, capture, lambda _: None).result, Stored):
        fault = (
            f"cannot read {capture.location}, though this machine can: "
            "check that worker's mounts, its user, its packages and its memory"
        )
    else:
        return
    raise PlaymillError(f"A Dask worker on {attempt.host} {fault}, and run again to go on from here.")
