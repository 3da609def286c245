"""What a reader is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from playmill.columns import Array, Columns
from playmill.formats.npz import Member, list_members
from playmill.records import Record
from playmill.schema import Schema
from playmill.settings import Settings, Timing

# Columns of a recording's rows, beside one for each input and each target.
EPISODE = "episode"
HAS_TARGET = "has_target"


class Source:
    """A file in the capture folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def head(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(512)

    @cached_property
    def members(self) -> dict[str, Member]:
        """The arrays of an NPZ or NPY file. Any other file has none."""
        return list_members(self.path, self.head)


class Sink(Protocol):
    """Takes observations as they are read, so that a reader never holds more than a block of them."""

    scratch: Path | None
    """A folder for temporary files, or None for the system's."""

    def add(self, name: str, block: Array) -> Array:
        """Keep a block of one input's observations, and return the slot of each."""


class Conventions(Record):
    """How a format is read where the settings do not say, and what to tell its users."""

    timing: Timing = "same"
    timing_doubt: str | None = None
    """A warning for as long as `action_timing` is not set."""
    min_classes: int = 1
    few_classes_remedy: str = "Check that the recorder sees the controls"


@dataclass(frozen=True)
class Recording:
    schema: Schema
    rows: Columns
    """Every row as recorded: `episode`, `has_target`, each target, and each input's (n, window) slots."""
    conventions: Conventions


@dataclass(frozen=True)
class Reader:
    name: str
    revision: int
    """Raise it when the same file would be read differently, and its sessions are made again."""
    suffixes: tuple[str, ...]
    recognises: Callable[[Source], bool]
    read: Callable[[Source, Sink, Settings], Recording]
    """Raises `RecordingError` for a file that cannot be used."""
