"""Names the files of a store, and writes to it safely: each is staged, synced, and then renamed into place."""

import copy
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from playmill.model.records import content_name
from playmill.storage.files import link_or_copy, put_in_place
from playmill.storage.seals import seal

LATEST = "LATEST"
CONTENT_NAME = re.compile(r"[0-9a-f]{20}")
"""Matches the name of a version or of a session."""
_WRITER = "writer"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        # The user's data.
        self.datasets = root / "datasets"
        self.latest_pointer = self.datasets / LATEST
        self.splits = root / "splits"
        self.days = root / "days.json"
        self.tags = root / "tags.json"
        self.archive = root / "archive.json"
        self.history = root / "history.json"
        self.edited_steps = root / "edited-steps.json"
        self.old_manifests = root / "old-manifests.json"
        self.dagster = root / "dagster"
        # Made again from the recordings when missing.
        self.fingerprints = root / "fingerprints.json"
        self.sessions = root / "sessions"
        self.last_build = root / ".playmill-built.json"
        # Emptied by builds, so they have names that no folder of the user's would have.
        self.merged = root / ".playmill-merged"
        self.unpublished_shards = root / ".playmill-shards"
        self.being_read = root / ".playmill-reading"
        self.partly_read = root / ".playmill-partly-read"
        self.readers = root / ".playmill-readers"
        self._staging = root / ".playmill-staging"
        self._turn = root / "turn.lock"
        self.edits_lock = root / "edits.lock"
        self._writer_lock = root / "writer.lock"

    @property
    def records(self) -> list[Path]:
        """The JSON files at the top of the store that decide what a build makes."""
        return [
            self.days,
            self.tags,
            self.archive,
            self.history,
            self.edited_steps,
            self.old_manifests,
            self.fingerprints,
        ]

    def merging_in(self, scratch: Path) -> "Store":
        """Returns a copy of this `Store` that stages files and keeps merged sets in `scratch`, and so needs no lock."""
        other = copy.copy(self)
        other.merged, other._staging = scratch / "merged", scratch / "staging"
        return other

    def latest(self) -> Path | None:
        """Returns the folder of the current version, or None if nothing has been published."""
        if not self.latest_pointer.exists():
            return None
        return self.datasets / self.latest_pointer.read_text(encoding="utf-8", errors="replace").strip()

    @contextmanager
    def writing(
        self, on_wait: Callable[[str], None] | None, doing: str = "another playmill run"
    ) -> Iterator[str | None]:
        """Holds the lock that makes this process the store's only writer, and deletes what a dead run left staged.

        Yields the id of the previous writer's turn, or None if that writer died or there was none. If the store is
        busy, it gives `on_wait` a message and waits, or with no `on_wait` raises TimeoutError. `doing` describes this
        run to others that wait for it.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._writer_lock)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            if on_wait is None:
                raise
            on_wait(f"Waiting for {self._writer()} to finish with {self.root}.")
            lock.acquire()
        try:
            previous_turn = self.last_turn()
            self._clear_staging()
            self._staging.mkdir(exist_ok=True)
            with suppress(OSError):  # On a full disk, `gc` has to work.
                (self._staging / _WRITER).write_text(f"{doing} (process {os.getpid()})", encoding="utf-8")
            with suppress(OSError):
                self._turn.write_text(uuid.uuid4().hex, encoding="utf-8")
            yield previous_turn
        finally:
            self._clear_staging()
            lock.release()

    def _clear_staging(self) -> None:
        """Deletes the staging folder, with any unfinished files in it."""
        # A dead run's task may live on elsewhere, and must not put a half-deleted folder in place. So rename first.
        for leftover in list(self._staging.glob("*")):
            with suppress(OSError):
                self.set_aside(leftover)
        shutil.rmtree(self._staging, ignore_errors=True)

    def was_interrupted(self) -> bool:
        """Tells whether the last writer died before it finished. This is also true while a writer is at work."""
        return self._staging.exists()

    def has_writer(self) -> bool:
        if not self._staging.exists():
            return False
        with suppress(filelock.Timeout), filelock.FileLock(self._writer_lock, timeout=0):
            return False
        return True

    def turn(self) -> str | None:
        """Returns the random id that the present or last writer drew on taking the store's lock, or None if unknown."""
        with suppress(OSError):
            return self._turn.read_text(encoding="utf-8", errors="replace") or None
        return None

    def last_turn(self) -> str | None:
        """Returns the last writer's random id, or None if a writer is at work or has died, or there was none.

        If two calls return the same id, no run has written to the store between them.
        """
        turn = self.turn()
        return None if self.was_interrupted() else turn

    def discard(self, folder: Path) -> None:
        """Deletes a folder or a file. It moves it to the staging folder first, so it is never seen half deleted."""
        shutil.rmtree(self.set_aside(folder), ignore_errors=True)

    def set_aside(self, folder: Path) -> Path:
        return folder.rename(self._staging / uuid.uuid4().hex)

    def _writer(self) -> str:
        try:
            return (self._staging / _WRITER).read_text(encoding="utf-8")
        except OSError:
            return "another playmill run"

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields a new folder on the store's disk, and removes it afterwards unless it was renamed into place."""
        folder = self._staging / uuid.uuid4().hex
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def link(self, source: Path, destination: Path) -> None:
        """Puts a hard link to `source`, or else a copy, in place of `destination`."""
        with self.staging() as folder:
            link_or_copy(source, folder / destination.name)
            put_in_place(folder / destination.name, destination)

    def write_json(self, destination: Path, json_object: str | bytes) -> None:
        """Writes a JSON object with its own checksum, which `read_json` checks."""
        self.write_file(destination, seal(json_object))

    def write_file(self, destination: Path, content: bytes) -> None:
        self._staging.mkdir(parents=True, exist_ok=True)
        staged = self._staging / uuid.uuid4().hex
        staged.write_bytes(content)
        put_in_place(staged, destination)


def column_cache(session: Path, column: str, key: str) -> Path:
    """Returns the file in a session's folder with the results of a column's function. Any part may be `*`."""
    # A column's name is hashed, since two may differ only by case.
    return session / f"column-{column if column == '*' else content_name(column)}-{key}.cache"


def named_folders(folder: Path) -> list[Path]:
    """Returns the subfolders that are named like a version or a session, with 20 hex digits, in sorted order."""
    return sorted(path for path in folder.glob("*") if CONTENT_NAME.fullmatch(path.name) and path.is_dir())
