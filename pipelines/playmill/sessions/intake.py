"""The reading stage: gives each recording its session, and reads only those that have none."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate

from playmill.captures.inventory import Inventory, LastRead, take_inventory
from playmill.captures.scan import Capture
from playmill.config.stages import ReadSettings
from playmill.model.errors import PlaymillError
from playmill.runtime.progress import Progress
from playmill.runtime.threads import results_of
from playmill.runtime.workers import Workers
from playmill.sessions.archive import Archive
from playmill.sessions.ingest import STILL_WRITING, Attempt, Job, Postponed, read_recording
from playmill.sessions.room import require_room
from playmill.sessions.session import Refusal, Session, SessionNames, has_session
from playmill.storage.store import Store

NOT_READ = Postponed("not_read_yet", "it has not been read yet with these settings. `playmill run` reads it.")

_FAIRLY_BUSY = 0.9

Outcome = Session | Refusal | Postponed


@dataclass(frozen=True)
class Sessions:
    """Looks up the session, or the stored rejection, of each recording in the capture folder. It reads no recording."""

    inventory: Inventory
    settings: ReadSettings
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """The cache of `outcome`, by path. It also holds why recordings were postponed, which the store does not keep."""
    read_seconds: Mapping[Capture, float] = field(default_factory=dict)
    """The recordings that this run has read, and how long each took."""

    @property
    def store(self) -> Store:
        return self.inventory.store

    @cached_property
    def names(self) -> SessionNames:
        return SessionNames(self.settings)

    @cached_property
    def archive(self) -> Archive:
        """The recordings that `keep_missing` keeps though they left the folder, including any not yet saved as such."""
        if not self._keeps_archive:
            return Archive()
        return (self._saved_archive or Archive()).following(self.inventory, self.names)

    @property
    def has_departures(self) -> bool:
        """Whether the saved archive of `keep_missing` is out of date: recordings left or came back, or it is new."""
        return self._keeps_archive and (bool(self.inventory.departed) or self.archive != self._saved_archive)

    def outcome(self, capture: Capture) -> Outcome:
        if capture.path not in self.outcomes:
            self.outcomes[capture.path] = self._look_up(capture) or NOT_READ
        return self.outcomes[capture.path]

    def unread(self, captures: Iterable[Capture]) -> list[Capture]:
        """Returns those of `captures` that are still to be read with these settings, and are reachable and included."""
        return [each for each in captures if not (each.excluded or each.unreachable) and self.outcome(each) is NOT_READ]

    def out_of_reach(self, paths: Iterable[str]) -> set[str]:
        """Returns the `paths` whose recordings cannot be read again, since they have left or are unreachable."""
        return set(paths) - {capture.path for capture in self.inventory.captures if not capture.unreachable}

    def without_young(self) -> "Sessions":
        """Returns a copy that postpones each unread file which changed so recently that it may still be growing."""
        young = [each for each in self.inventory.captures if each.young and not self.inventory.last_read(each)]
        return replace(self, outcomes=self.outcomes | {each.path: STILL_WRITING for each in young})

    def record(self, attempts: Mapping[Capture, Attempt]) -> "Sessions":
        """Saves in the store which files `attempts` read, and which recordings left. Returns the updated `Sessions`."""
        if not (attempts or self.inventory.has_news or self.has_departures):
            return self
        self._save_archive()  # This goes first, since the inventory then forgets the recordings that have left.
        outcomes, seconds, read = dict(self.outcomes), dict(self.read_seconds), {}
        for capture, attempt in attempts.items():
            if isinstance(attempt.result, Postponed):
                outcomes[capture.path] = attempt.result
            else:
                outcomes.pop(capture.path, None)
                read[capture], seconds[capture] = attempt.result, attempt.seconds
        after = Sessions(self.inventory.record(read), self.settings, outcomes, seconds)
        after._save_archive()  # A recording that was just read may be an archived one that has come back.
        return replace(after)

    def _look_up(self, capture: Capture) -> Session | Refusal | None:
        if not (last := self.inventory.last_read(capture)):
            return None
        return self.names.look_up(self.store, last.fingerprint, capture.location, can_be_read=not capture.unreachable)

    @property
    def _keeps_archive(self) -> bool:
        # Once the setting has been on, a run that forgets it must not cost the only copy of anything.
        return self.inventory.settings.keep_missing or self._saved_archive is not None

    @cached_property
    def _saved_archive(self) -> Archive | None:
        return Archive.load(self.store) if self.store.archive.exists() else None

    def _save_archive(self) -> None:
        if self._keeps_archive and self.archive != self._saved_archive:
            self.archive.save(self.store)


@contextmanager
def start_reading(
    sessions: Sessions, captures: Sequence[Capture], workers: Workers, progress: Progress
) -> Iterator[Callable[[], Sessions]]:
    """Starts the workers on the unread recordings among `captures`. Raises first if they would not fit on the disk.

    Yields a function that waits for them, saves the results in the store, and returns the updated `Sessions`.
    """
    new = sorted(sessions.unread(captures), key=lambda capture: -capture.stamp.size)  # No large file starts last.
    if not new:
        yield lambda: sessions.record({})
        return
    sizes = require_room(sessions.store, sessions.names, new, sessions.settings)
    jobs = _jobs(new, sizes, workers.callers)
    with (
        progress.task("Reading recordings", sum(each.work for each in jobs)) as advance,
        workers.start(partial(read_recording, sessions.store, sessions.settings), jobs, advance) as futures,
    ):

        def finish() -> Sessions:
            by_capture = dict(zip(new, results_of(futures), strict=True))
            attempts = {each: by_capture[each] for each in captures if each in by_capture}
            if any(isinstance(attempt.result, Postponed) for attempt in attempts.values()):
                # This raises if the whole folder has gone, which is then the thing to tell the user.
                take_inventory(sessions.store, sessions.inventory.settings, settle_seconds=0)
            after = sessions.record(attempts)
            for capture, attempt in attempts.items() if workers.are_remote else ():
                _require_sound_worker(sessions, capture, attempt)
            return after

        yield finish


def _jobs(captures: Sequence[Capture], plain_sizes: Sequence[int], workers: int) -> list[Job]:
    """Returns a job for each of `captures`, which start in this order. `plain_sizes` has their uncompressed sizes."""
    # The work goes by the frames, and a video's size says little about how many it has.
    works = [max(size, capture.stamp.size) for capture, size in zip(captures, plain_sizes, strict=True)]
    total = sum(works)
    # Sharing out a video among threads costs a tenth more, so it is not done while others keep the cores busy.
    return [
        Job(capture, work, threads=1 if workers > 1 and total - so_far >= _FAIRLY_BUSY * work * (workers - 1) else 0)
        for capture, work, so_far in zip(captures, works, accumulate(works), strict=True)
    ]


def _require_sound_worker(sessions: Sessions, capture: Capture, attempt: Attempt) -> None:
    """Raises if a remote worker's attempt shows that it does not share this machine's files.

    That is so if its session is not visible here, or if it postponed a recording that this machine then reads.
    """
    store = sessions.store
    if isinstance(attempt.result, LastRead):
        if has_session(store, attempt.result.session):
            return
        fault = f"wrote a session that this machine does not see in {store.sessions}: check both machines' mounts"
    elif isinstance(read_recording(store, sessions.settings, Job(capture), lambda _: None).result, LastRead):
        fault = (
            f"cannot read {capture.location}, though this machine can: "
            "check that worker's mounts, its user, its packages and its memory"
        )
    else:
        return
    raise PlaymillError(f"A Dask worker on {attempt.host} {fault}, and run again to go on from here.")
