"""The interface of a reader: it gets a `Source` and a `Sink`, and returns a `Recording`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from playmill.captures.folders import NamedFiles, Part, suffix_of
from playmill.captures.scan import Find, own_files
from playmill.config.settings import Timing
from playmill.config.stages import ReadSettings
from playmill.formats.containers.npz import Contents, NpyArray, list_members
from playmill.formats.limits import Limits
from playmill.model.messages import Message
from playmill.model.records import Record
from playmill.model.schema import ChannelOrder, Schema
from playmill.storage.codecs import Original
from playmill.storage.files import file_hash
from playmill.tables.columns import Array, Columns


class Source:
    """The files of one recording, with the settings and the limits for reading them.

    `path` is the main file or folder, `beside` has the other files that it needs, and `parts` has the pictures of a
    folder of samples. `found_by` names the reader whose `find` gave it. `part` is set where the recording is one piece
    of a larger dataset, such as a LeRobot episode.
    """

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
        """The bytes that the recording's files take on disk."""
        return sum(file.stat().st_size for file in self.files)

    def hashes(self) -> tuple[list[str], list[str]]:
        """Returns the names of the side files, and a hash of every file. Sample ids depend on both."""
        errors = "surrogatepass" if self.found_by else "surrogateescape"
        return [name.encode(errors=errors).hex() for name, _ in self.beside], list(map(file_hash, self.files))

    @cached_property
    def head(self) -> bytes:
        return b"" if self.path.is_dir() else head_of(self.path)

    @property
    def members(self) -> dict[str, NpyArray]:
        """The arrays of an NPZ or NPY file. Any other file has none."""
        return self._contents.members

    @property
    def is_cut(self) -> bool:
        """Whether the file is a zip that was cut short, so `members` has only what `salvage` found before the cut."""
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
    """The folder for the reader's temporary files, or None to use the system's."""
    expected_bytes: int
    """The total size of the blocks to come, for the progress bar. It starts as the inflated size of the file."""

    def expect_images(self, order: ChannelOrder, window: int = 1) -> None:
        """Announces the images' channel order, and how many frames a row holds. Call it before the first block."""

    def add(
        self, name: str, block: Array, *, is_image: bool = False, originals: Iterable[Original] | None = None
    ) -> Array:
        """Stores a block of one input's observations, and returns the slot (the position in the store) of each.

        `originals` has the JPEG that each picture was decoded from, if it came as one.
        """

    def add_frame(self, frame: Array, original: Original | None = None) -> int:
        """Stores one frame of the input `frames`, and returns its slot. A repeated frame gets its earlier slot."""


class Conventions(Record):
    """How a reader understood a recording: its defaults for the settings, its choices, and its warnings."""

    timing: Timing = "same"
    timing_doubt: Message | None = None
    """A warning that `timing` may be wrong, which is shown until the user sets `action_timing`."""
    min_classes: int = 1
    few_classes_remedy: str = "Check that the recorder sees the controls"
    channel_order: ChannelOrder = "rgb"
    """The order of colour channels in the frames that the recorder gives."""
    observations: tuple[str, ...] = ()
    """The members that the layout rules took as observations."""
    actions: tuple[str, ...] = ()
    """The members that the layout rules took as actions."""
    are_by_name: bool = False
    """True if members got those roles by their names, and not from the format, the settings or a tuple's order."""
    evidence: dict[str, str] = {}
    """What was decided and why, by topic, for `playmill inspect` to show."""
    doubts: tuple[Message, ...] = ()
    unread: tuple[str, ...] = ()
    """The members that have several rows and got no role."""
    own_folders: int = 0
    """How many of the folders above the recording belong to its format, and so do not name its task."""
    open_ends: tuple[bool, bool] = (False, False)
    """Whether the first episode began in another file, and whether the last episode continues in another."""


@dataclass(frozen=True)
class Recording:
    """What a reader returns: everything in a recording except its observations, which went to the sink."""

    schema: Schema
    rows: Columns
    """Every row as recorded: `episode`, `has_target`, each target, and each input's (n, window) slots in the sink.

    A recording with a timeline adds `terminated`, and `reward` if it has rewards. Both are on the row of the action
    that led to them. Optional columns are `missing` for rows with no observation, `time` in seconds, and `task` as a
    position in `tasks`.
    """
    conventions: Conventions
    damage: Message | None = None
    """A warning about what is lost, if it was read only in part. The code `salvaged` means that it needed `salvage`."""
    tasks: tuple[str, ...] = ()
    pins: tuple[int, ...] = ()
    """The split of each episode, or `UNPLACED`, if the recording itself holds episodes out."""


@dataclass(frozen=True)
class Reader:
    """One format: how to find its recordings, and how to read one."""

    name: str
    _: KW_ONLY
    revision: int
    """Raise this number when the same file would be read differently, so that its session is made again."""
    accepts: str
    """The files that it reads, in words, for the message about a file that no reader takes."""
    recognises: Callable[[Source], bool] = lambda _: False
    """Says whether a file is of this format. It is asked only about files that no reader's `find` has claimed."""
    read: Callable[[Source, Sink], Recording]
    """Reads one recording, or raises `RecordingError` if it cannot be used."""
    suffixes: tuple[str, ...] = ()
    """The extensions to look at. Every file that has one of them is either read or rejected."""
    find: Find | None = None
    """Lists the format's recordings in one folder, for recordings that a suffix does not identify."""
    content: Callable[[Source], object] | None = None
    """Returns the data that identifies a `Source.part`. File hashes would not do, since parts share their files."""
    beside: Callable[[Path], list[Path]] | None = None
    """Given a main file, returns the other files that `read` opens."""
    kept_share: float = 1
    """Roughly the bytes of a session for each inflated byte of a file, to estimate the disk that it needs."""
    settings_used: tuple[str, ...] = ()
    """The settings that change what `read` returns, and so belong in the names of its sessions."""
