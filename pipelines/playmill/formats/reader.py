"""What a reader is given, and what it gives back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from playmill.captures.folders import NamedFiles, Part, suffix_of
from playmill.captures.scan import Find, own_files
from playmill.config.settings import Timing
from playmill.config.stages import ReadSettings
from playmill.formats.containers.npz import Contents, NpyArray, list_members
from playmill.formats.limits import Limits
from playmill.model.records import Record
from playmill.model.schema import ChannelOrder, Schema
from playmill.storage.codecs import Original
from playmill.storage.files import file_hash
from playmill.tables.columns import Array, Columns


class Source:
    """The files of one recording: a main file or folder with those `beside` it, or the `parts` in a folder."""

    def __init__(
        self,
        path: Path,
        settings: ReadSettings,
        parts: Sequence[Path] = (),
        beside: NamedFiles = (),
        found_by: str | None = None,
        part: Part | None = None,
    ) -> None:
        self.path, self.settings, self.parts, self.beside = path, settings, parts, beside
        self.found_by, self.part = found_by, part
        self.limits = Limits(settings.limits)

    @cached_property
    def files(self) -> Sequence[Path]:
        return self.parts or list(map(Path, own_files(self.path, self.beside, self.part)))

    @cached_property
    def named(self) -> dict[str, Path]:
        return {name: Path(file) for name, file in self.beside}

    @cached_property
    def size(self) -> int:
        """On disk, in bytes."""
        return sum(file.stat().st_size for file in self.files)

    def hashes(self) -> tuple[list[str], list[str]]:
        """The names of the files beside it, and a hash of each of its files."""
        return [
            name.encode(errors="surrogatepass" if self.found_by else "surrogateescape").hex() for name, _ in self.beside
        ], list(map(file_hash, self.files))

    @cached_property
    def head(self) -> bytes:
        return b"" if self.path.is_dir() else head_of(self.path)

    @property
    def members(self) -> dict[str, NpyArray]:
        """The arrays of an NPZ or NPY file. Any other file has none."""
        return self._contents.members

    @property
    def is_cut(self) -> bool:
        """Whether the members are only those that `salvage` found before the cut in a zip."""
        return self._contents.cut

    @cached_property
    def _contents(self) -> Contents:
        if self.part or (self.found_by and suffix_of(self.path.name) != ".npz"):
            return Contents({})
        return list_members(self.path, self.head, self.limits, self.settings.salvage)


def head_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(512)


class Sink(Protocol):
    """Takes observations as they are read, so that a reader never holds more than a block of them."""

    scratch: Path | None
    """A folder for temporary files, or None for the system's."""
    expected_bytes: int
    """Of all the blocks to come, for the progress bar. It starts as the inflated size of the file."""

    def expect_images(self, order: ChannelOrder, window: int = 1) -> None:
        """Before the first block, where the schema's `channel_order` or `window` will not be the usual."""

    def add(
        self, name: str, block: Array, *, is_image: bool = False, originals: Iterable[Original] | None = None
    ) -> Array:
        """Keep a block of one input's observations, and return the slot of each. Pictures may have an original each."""

    def add_frame(self, frame: Array, original: Original | None = None) -> int:
        """The same for one of `frames`, which is kept once however small it is, since windows repeat it."""


class Conventions(Record):
    """How a format is read where the settings do not say, and what to tell its users."""

    timing: Timing = "same"
    timing_doubt: str | None = None
    """A warning for as long as `action_timing` is not set."""
    min_classes: int = 1
    few_classes_remedy: str = "Check that the recorder sees the controls"
    channel_order: ChannelOrder = "rgb"
    """Of the frames as the recorder gives them."""
    observations: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    """The members that were taken for each, where the layout rules chose them."""
    are_by_name: bool = False
    """Their names alone said so, and not the format, the settings or their place in a tuple."""
    evidence: dict[str, str] = {}
    """By topic, what was understood and why."""
    doubts: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    """Members with a row a step that have no role."""
    own_folders: int = 0
    """How many of the folders above the recording are a part of it, and so are not its task."""
    open_ends: tuple[bool, bool] = (False, False)
    """Whether its first episode began in another file, and whether its last goes on in one."""


@dataclass(frozen=True)
class Recording:
    schema: Schema
    rows: Columns
    """Every row as recorded: `episode`, `has_target`, each target, and each input's (n, window) slots.

    A timeline adds `terminated`, and `reward` where recorded. Both are on the row of the action that led to them.
    `missing` marks rows with no observation, if there are any.
    `time` is in seconds, and `task` is a position in `tasks`.
    """
    conventions: Conventions
    damage: str | None = None
    """What was missing from a recording that could be read in part."""
    salvaged: bool = False
    """It could not have been read without `salvage`."""
    tasks: tuple[str, ...] = ()
    pins: tuple[int, ...] = ()
    """Where the recording holds episodes out itself, the split of each episode, or `UNPLACED`."""


@dataclass(frozen=True)
class Reader:
    name: str
    revision: int
    """Raise it when the same file would be read differently, and its sessions are made again."""
    accepts: str
    """What it reads, for the message about a file that no reader takes."""
    recognises: Callable[[Source], bool] = lambda _: False
    """Asked of a file that no format has found."""
    read: Callable[[Source, Sink], Recording] = field(kw_only=True)
    """Raises `RecordingError` for a file that cannot be used."""
    suffixes: tuple[str, ...] = ()
    """Every file with one of these gets a verdict."""
    find: Find | None = None
    """Its recordings in one folder, where a suffix does not tell."""
    content: Callable[[Source], object] | None = None
    """What names a part of a dataset, whose files it may share with the others."""
    beside: Callable[[Path], list[Path]] | None = None
    """The other files that it would read with this one."""
    kept_share: float = 1
    """Roughly the bytes of a session for each inflated byte of a file, to estimate the disk that it needs."""
    settings_used: tuple[str, ...] = ()
