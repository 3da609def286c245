"""Opens a build's workers: local threads, or a Dask cluster whose machines are checked first."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from playmill.captures.scan import Capture, first_settled
from playmill.config.settings import Settings
from playmill.config.stages import RecipeSettings, ScanSettings
from playmill.formats.registry import readers, wanted_names
from playmill.model.errors import PlaymillError, SettingsError
from playmill.recipes.function import source_file
from playmill.runtime.cluster.needs import ANSWER_FILE, RUN_AS_OWNER, other_playmill, running_playmill
from playmill.runtime.progress import Progress
from playmill.runtime.workers import LocalPool, Workers
from playmill.storage.files import file_hash
from playmill.storage.store import Store

_MOUNT = "mount the shared folder there, at the same path"


@contextmanager
def open_workers(settings: Settings, progress: Progress) -> Iterator[Workers]:
    """Needs the store's writer lock."""
    if not settings.cluster.address:
        yield LocalPool(settings.worker_count)
        return
    _require_dask()
    from playmill.runtime.cluster.connection import connect

    with (
        Store(settings.store).staging() as meeting_place,
        connect(settings, RunNeeds.of(settings, meeting_place), progress) as workers,
    ):
        yield workers


def require_cluster(settings: Settings) -> None:
    """Raises during an outage of the cluster that the settings name, if any. It needs no lock."""
    if settings.cluster.address:
        _require_dask()
        from playmill.runtime.cluster.connection import require_workers

        require_workers(settings.cluster.address)


def _require_dask() -> None:
    if not find_spec("distributed"):
        raise SettingsError(
            'cluster.address needs Dask: run `pip install ".[dask]"` in the clone, or remove the setting.'
        )


@dataclass(frozen=True)
class RunNeeds:
    playmill: str
    formats: dict[str, int]
    functions: dict[str, str | None]
    """The hash of each Python recipe's file."""
    store: Path
    meeting_place: Path
    """A new folder in the store, which a mere copy of the store would lack."""
    captures: Path | None
    """None where the folder is empty, as it may be with `keep_missing`."""
    recording: Capture | None

    @classmethod
    def of(cls, settings: Settings, meeting_place: Path) -> "RunNeeds":
        recording = first_settled(ScanSettings.of(settings), wanted_names(), settings.watch.settle_seconds)
        return cls(
            playmill=running_playmill(),
            formats=_formats(),
            functions={each: file_hash(source_file(each)) for each in RecipeSettings.of(settings).functions},
            store=settings.store,
            meeting_place=meeting_place,
            captures=settings.captures if _has_entries(settings.captures) else None,
            recording=recording if recording and _is_readable(recording) else None,
        )

    def without_recording(self) -> "RunNeeds":
        """For later in the run, by when that file may have changed."""
        return replace(self, recording=None)

    def first_unmet(self, answer: str | None = None) -> str | None:
        """What this process lacks, and the remedy, as the rest of a sentence. It writes in the folder `answer`."""
        try:
            return self._other_code() or self._other_store(answer or uuid.uuid4().hex) or self._other_captures()
        except OSError as error:
            return f"cannot read {error.filename} ({error.strerror}): check its mounts and its user"

    def _other_code(self) -> str | None:
        if running_playmill() != self.playmill:
            return other_playmill(running_playmill(), self.playmill)
        if differing := sorted(_formats().items() ^ self.formats.items()):
            return f"differs in the format {differing[0][0]}: give both machines the same package, and restart it"
        if differing_recipes := [each for each, ours in self.functions.items() if _function_hash(each) != ours]:
            return f"lacks the recipe {differing_recipes[0]} as it is here: give it the same file, and restart it"
        return None

    def _other_store(self, answer: str) -> str | None:
        try:
            (self.meeting_place / answer).mkdir()
            (self.meeting_place / answer / ANSWER_FILE).touch()
        except (FileNotFoundError, NotADirectoryError):
            return f"does not see the store {self.store}: {_MOUNT}"
        except OSError as error:
            return f"cannot write to the store {self.store} ({error.strerror}): {RUN_AS_OWNER}"
        return None

    def _other_captures(self) -> str | None:
        if self.captures and not _has_entries(self.captures):
            return f"does not see the captures {self.captures}: {_MOUNT}"
        if self.recording and not _is_readable(self.recording):
            return (
                f"cannot read {self.recording.location}, or sees another size or time on it: "
                f"{_MOUNT}, and let its user read it"
            )
        return None


def _formats() -> dict[str, int]:
    return {name: reader.revision for name, reader in readers().items()}


def _function_hash(function: str) -> str | None:
    """A file is run afresh for each shard, but a module stays as it was first imported."""
    try:
        file = source_file(function)
    except PlaymillError:
        return None
    return file_hash(file) if function.rpartition(":")[0].endswith(".py") else _first_hash(file)


_first_hash = cache(file_hash)


def _has_entries(folder: Path) -> bool:
    """A mount point with nothing mounted is an empty folder."""
    return os.access(folder, os.R_OK) and folder.is_dir() and any(folder.iterdir())


def _is_readable(capture: Capture) -> bool:
    """With the same stamp, or a worker would take every file for one that is still being written."""
    try:
        return not capture.has_changed() and os.access(capture.location, os.R_OK)
    except OSError:
        return False
