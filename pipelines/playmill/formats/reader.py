"""The interface of a reader: it finds a recording's `Files`, reads them as a `Source`, and returns a `Recording`."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import pydantic

from playmill.config.settings import Timing
from playmill.config.stages import ReadSettings, ScanSettings
from playmill.formats.containers.npz import Contents, NpyArray, list_members
from playmill.formats.folders import Folder, NamedFiles, suffix_of
from playmill.formats.limits import Limits
from playmill.model.clock import Clock
from playmill.model.messages import Message
from playmill.model.records import Record, is_unset
from playmill.model.schema import ChannelOrder, Schema, Tensor
from playmill.storage.codecs import Original
from playmill.storage.files import file_hash
from playmill.tables.columns import Array, Columns
from playmill.timed.controls import Controls


class Part(NamedTuple):
    """One episode or drive of a larger dataset. Each is a recording of its own, so adding one reads only that one."""

    key: int
    facts: str
    """The dataset's metadata for this part, or a hash of its rows. A change in it has the part read again."""
    session_bytes: int = 0
    """An estimate of the bytes that its session will take, for a part that shares its files with others."""
    split: str = ""
    """The name of the split that the dataset gives this part, or "". A change in it needs no new reading."""
    reading: str = ""
    """A hash of metadata that decides how the part is read, and must not affect its sample ids."""


class Stamp(NamedTuple):
    """The size and times of a recording's files. A recording whose stamp is unchanged is not opened again."""

    size: int
    modified_ns: int
    changed_ns: int
    names: int = 0
    """A checksum of the files' names and of any `Part.facts` or clock, for a recording that has several files."""

    @classmethod
    def of(cls, file: Path | str, *, follows_links: bool = True) -> "Stamp":
        status = os.stat(file, follow_symlinks=follows_links)  # noqa: PTH116  It takes text too, which is quicker.
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Files(NamedTuple):
    """The files that make one recording. A reader's `find` yields these, and so does the scan for a lone file."""

    location: Path
    """The main file, or the folder."""
    beside: NamedFiles = ()
    """The other files that the reader opens, each as the name that the reader knows it by and its location."""
    part: Part | None = None
    name: str | None = None
    """The recording's path under the folder that was searched, if not the main file's name. "" is the folder itself."""
    covers: tuple[str, ...] = ()
    """Further files and folders that belong to the recording, and that no other format may take."""
    found_by: str | None = None
    """The reader whose `find` gave these files. The scan fills it in."""
    pictures: tuple[str, ...] = ()
    """The names of the files in `location`, if that is a folder of T.E.D.D.'s JPEGs."""
    clock: Clock | None = None
    """The clock that the user has set for this recording, in a `[[sync]]` table. The scan fills it in."""

    def locations(self) -> list[str]:
        """Returns the paths of the recording's files.

        For a part of a dataset it leaves out the main file, an index that changes whenever any part is added.
        """
        # These are not `Path`s, since a recording can have 100,000 files.
        main, others = str(self.location), [file for _, file in self.beside]
        if self.pictures:
            return [f"{main}/{name}" for name in self.pictures]
        return others if self.part or main in others or self.location.is_dir() else [main, *others]

    def stamp(self) -> Stamp:
        if not (self.pictures or self.beside or self.part or self.clock):
            return Stamp.of(self.location)
        statuses = list(map(os.stat, self.locations() or [str(self.location)]))
        names = [*self.pictures, *(name for name, _ in self.beside), *([self.part.facts] if self.part else [])]
        names += [self.clock.model_dump_json()] if self.clock else []
        return Stamp(
            sum(status.st_size for status in statuses),
            max(status.st_mtime_ns for status in statuses),
            max(status.st_ctime_ns for status in statuses),
            zlib.crc32("/".join(names).encode(errors="surrogateescape" if self.pictures else "backslashreplace")),
        )


class Source:
    """A recording's files while they are being read, with the settings and the limits for that."""

    def __init__(self, files: Files, settings: ReadSettings) -> None:
        self.files, self.path, self.settings = files, files.location, settings
        self.limits = Limits(settings.limits)

    @cached_property
    def named(self) -> dict[str, Path]:
        return {name: Path(file) for name, file in self.files.beside}

    @cached_property
    def size(self) -> int:
        """The bytes that the recording's files take on disk."""
        return sum(map(os.path.getsize, self.files.locations()))

    def hashes(self) -> tuple[list[str], list[str]]:
        """Returns the side files' names in hex, and a hash of each file's bytes. Sample ids depend on both."""
        errors = "surrogatepass" if self.files.found_by else "surrogateescape"
        names = [name.encode(errors=errors).hex() for name, _ in self.files.beside]
        return names, [file_hash(Path(each)) for each in self.files.locations()]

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
        if self.files.part or (self.files.found_by and suffix_of(self.path.name) != ".npz"):
            return Contents({})
        return list_members(self.path, self.head, self.limits, self.settings.salvage)


def head_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(512)


HASHES, SMALL = "hashes", "small"


def small_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """Returns the size of the frames that a video's thumbnails are made from. No setting changes it, or the audits."""
    return min(shape[0], 128), min(shape[1], 224)


class VideoRequest(NamedTuple):
    """Says how a sink wants a video's frames: see `Sink.add_video`."""

    size: tuple[int, int] | None
    """The height and width to shrink them to, or None to leave them as recorded."""
    block_frames: int
    first_block: int = 0


ReadVideo = Callable[[VideoRequest], Iterator[Columns]]


class Sink(Protocol):
    """Takes observations as they are read, so that a reader never holds more than a block of them."""

    scratch: Path | None
    """The folder for the reader's temporary files, or None to use the system's."""
    expected_bytes: int
    """The total size of the blocks to come, for the progress bar. It starts as the inflated size of the file."""

    def expect_screen(self, controls: Controls, frame_shape: tuple[int, ...]) -> None:
        """Announces a screen recording's controls and the shape of its frames, before any frame is decoded."""

    def expect_images(self, order: ChannelOrder, window: int = 1) -> None:
        """Announces the images' channel order, and how many frames a row holds. Call it before the first block."""

    def add(
        self, name: str, block: Array, *, is_image: bool = False, originals: Iterable[Original] | None = None
    ) -> Array:
        """Stores a block of observations of the input `name`, and returns the slot of each.

        `originals` has the JPEG that each picture was decoded from, if it came as one.
        """

    def add_frame(self, frame: Array, original: Original | None = None) -> int:
        """Stores one frame of the input `frames`, and returns its slot. A repeated frame may get its earlier slot."""

    def add_video(self, image: Tensor, count: int, read: ReadVideo) -> Iterator[Columns]:
        """Stores `count` RGB frames in slots from 0 on, as `read` yields them in blocks, and yields each block back.

        A block has `frames`, their `HASHES`, the same frames as `SMALL` ones, and any arrays of the reader's own. The
        sink may save those, and after a kill yield them without asking `read` again.
        """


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
    """True if the observations or actions were chosen by name, and not by the format, settings or tuple order."""
    is_in_words: bool = pydantic.Field(default=False, exclude_if=lambda value: not value)
    """True if the actions were words, and the classes or buttons are only those that this recording used, sorted."""
    evidence: dict[str, str] = {}
    """What was decided and why, by topic, for `playmill inspect` to show."""
    doubts: tuple[Message, ...] = ()
    unread: tuple[str, ...] = ()
    """The members that have several rows and got no role."""
    own_folders: int = 0
    """How many of the folders above the recording belong to its format, and so do not name its task."""
    open_ends: tuple[bool, bool] = (False, False)
    """Whether the first episode began in another file, and whether the last episode continues in another."""
    is_from_events: bool = False
    """True if the rows are equal steps of a video, counted from its first frame, with controls from a log of events.

    Such a recording is continuous capture, a control that it lacks was never used, and a zero action is no input.
    """
    clock: Clock | None = None
    """The clock by which the log was put in step with the video, if the two had clocks of their own."""
    clock_confidence: float | None = None
    """How strongly the pictures bear `clock` out, from 0 to 1, or None if they cannot tell."""
    group: str = ""
    """A text that the parts of one sitting share, if a format saves it as several recordings. They share a split."""
    frame_rate: float | None = pydantic.Field(default=None, exclude_if=is_unset)
    """The frames a second of a video that has a row for each frame. It sets the speed of play if rows have no times."""


@dataclass(frozen=True)
class Recording:
    """What a reader returns: everything in a recording except its observations, which went to the sink."""

    schema: Schema
    rows: Columns
    """The table of every row as recorded: `episode`, `has_target`, each target, and each input's (n, window) slots.

    A recording with a timeline adds `terminated`, and `reward` if it has rewards. Both are on the row of the action
    that led to them. Optional columns are `missing` for rows with no observation, `time` in seconds, and `task` as a
    position in `tasks`.
    """
    conventions: Conventions
    damage: Message | None = None
    """A warning about what is lost, if it was read only in part. The code `salvaged` means that it needed `salvage`."""
    tasks: tuple[str, ...] = ()
    pins: tuple[int, ...] = ()
    """The split that the file itself gives each episode, or `UNPLACED`. Empty if it holds no episode out of train."""
    video_frames: Array | None = None
    """The `VIDEO_FRAME` records of the video, if the rows are one episode that may show only some of its frames.

    Splits know the play by these, since the steps of a trimmed copy may fall on other frames.
    """
    spare: Columns = field(default_factory=dict)
    """The members that have no role and a value for each row, by name. The user may ask for them as columns."""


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
    find: Callable[[Folder, ScanSettings], Iterable[Files]] | None = None
    """Lists the format's recordings in one folder, for recordings that a suffix does not identify."""
    takes_leftovers: bool = False
    """True if `find` is asked last, and only about folders with pictures that belong to no other recording."""
    content: Callable[[Source], object] | None = None
    """Returns the data that identifies a `Part`. File hashes would not do, since parts share their files."""
    known_by: str | None = None
    """The name of the one side file whose bytes identify a recording, so that its sample ids outlast a mended log."""
    beside: Callable[[Path], NamedFiles] | None = None
    """Given a main file, returns the other files that `read` opens, or nothing if the file is not of this format."""
    kept_share: float = 1
    """Roughly the bytes that a session takes for each uncompressed byte of the file, to estimate the disk needed."""
    default_rate: float | None = None
    """The steps a second that it takes from a video if `rate` is unset. None means a step for every frame."""
    settings_used: tuple[str, ...] = ()
    """The names of the settings that change what `read` returns. Changing one has the recordings read again."""
