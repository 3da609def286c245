"""The store's layout, and the one way that anything gets into it: staged, synced, then renamed."""

import copy
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from playmill.storage.files import put_in_place
from playmill.storage.seals import seal

LATEST = "LATEST"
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
        """The same store, for a merge that is only to be looked at, and needs no writer's turn."""
        other = copy.copy(self)
        other.merged, other._staging = scratch / "merged", scratch / "staging"
        return other

    def latest(self) -> Path | None:
        """The folder of the current version."""
        if not self.latest_pointer.exists():
            return None
        return self.datasets / self.latest_pointer.read_text(encoding="utf-8", errors="replace").strip()

    @contextmanager
    def writing(
        self, on_wait: Callable[[str], None] | None, doing: str = "another playmill run"
    ) -> Iterator[str | None]:
        """Be the store's only writer. Whatever is staged by then was left by a run that died.

        Gives what `last_turn` was before. Without `on_wait`, raises TimeoutError in place of waiting.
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
        """A task of a dead run may live on elsewhere for a moment, and must not put a half-deleted folder in place."""
        for leftover in list(self._staging.glob("*")):
            with suppress(OSError):
                self.set_aside(leftover)
        shutil.rmtree(self._staging, ignore_errors=True)

    def was_interrupted(self) -> bool:
        """Whether a writer died here. It is also true while one is at work."""
        return self._staging.exists()

    def has_writer(self) -> bool:
        if not self._staging.exists():
            return False
        with suppress(filelock.Timeout), filelock.FileLock(self._writer_lock, timeout=0):
            return False
        return True

    def turn(self) -> str | None:
        """Names the turn of the writer at work, or else of the last one."""
        with suppress(OSError):
            return self._turn.read_text(encoding="utf-8", errors="replace") or None
        return None

    def last_turn(self) -> str | None:
        """Names the last writer's turn: while it stays the same, so does the store. None if that is not known."""
        turn = self.turn()
        return None if self.was_interrupted() else turn

    def discard(self, folder: Path) -> None:
        """Remove a folder so that it is never seen half there. A file goes when the writer's turn ends."""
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
        """A new folder on the store's disk, removed afterwards unless it was published."""
        folder = self._staging / uuid.uuid4().hex
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def write_json(self, destination: Path, json_object: str | bytes) -> None:
        """Writes a JSON object with its own checksum, which `read_json` checks."""
        self.write_file(destination, seal(json_object))

    def write_file(self, destination: Path, content: bytes) -> None:
        with self.staging() as folder:
            staged = folder / destination.name
            staged.write_bytes(content)
            put_in_place(staged, destination)
