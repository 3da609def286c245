"""What a reader is given, and what it gives back."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from playmill.config.settings import Settings, Timing
from playmill.formats.npz import Archive, Member, list_members
from playmill.model.records import Record
from playmill.model.schema import ChannelOrder, Schema
from playmill.tables.columns import Array, Columns

# Columns of a recording's rows, beside one for each input and each target.
EPISODE = "episode"
HAS_TARGET = "has_target"


class Source:
    """A file in the capture folder, or a folder whose `files` are one recording together."""

    def __init__(self, path: Path, settings: Settings, files: Sequence[Path] = ()) -> None:
        self.path = path
        self.settings = settings
        self.is_folder = bool(files)
        self.files = files or [path]

    @cached_property
    def size(self) -> int:
        """On disk, in bytes."""
        return sum(file.stat().st_size for file in self.files)

    @cached_property
    def head(self) -> bytes:
        with self.files[0].open("rb") as file:
            return file.read(512)

    @property
    def members(self) -> dict[str, Member]:
        """The arrays of an NPZ or NPY file. Any other file has none."""
        return self.archive.members

    @cached_property
    def archive(self) -> Archive:
        if self.is_folder:
            return Archive({})
        return list_members(self.path, self.head, self.settings)


class Sink(Protocol):
    """Takes observations as they are read, so that a reader never holds more than a block of them."""

    scratch: Path | None
    """A folder for temporary files, or None for the system's."""
    expected_bytes: int
    """Of all the blocks to come, for the progress bar. It starts as the inflated size of the file."""

    def add(self, name: str, block: Array) -> Array:
        """Keep a block of one input's observations, and return the slot of each."""


class Conventions(Record):
    """How a format is read where the settings do not say, and what to tell its users."""

    timing: Timing = "same"
    timing_doubt: str | None = None
    """A warning for as long as `action_timing` is not set."""
    min_classes: int = 1
    few_classes_remedy: str = "Check that the recorder sees the controls"
    channel_order: ChannelOrder = "rgb"
    """Of the frames as the recorder gives them."""


@dataclass(frozen=True)
class Recording:
    schema: Schema
    rows: Columns
    """Every row as recorded: `episode`, `has_target`, each target, and each input's (n, window) slots.

    A timeline adds `terminated`, and `reward` where recorded. Both are on the row of the action that led to them.
    """
    conventions: Conventions
    damage: str | None = None
    """What was missing from a recording that could be read in part."""


@dataclass(frozen=True)
class Reader:
    name: str
    revision: int
    """Raise it when the same file would be read differently, and its sessions are made again."""
    accepts: str
    """What it reads, for the message about a file that no reader takes."""
    recognises: Callable[[Source], bool]
    read: Callable[[Source, Sink], Recording]
    """Raises `RecordingError` for a file that cannot be used."""
    suffixes: tuple[str, ...] = ()
    parts: re.Pattern[str] | None = None
    """The names of files that make one recording with those beside them."""
    kept_share: float = 1
    """Roughly the bytes of a session for each inflated byte of a file, to estimate the disk that it needs."""
    settings_used: tuple[str, ...] = ()
