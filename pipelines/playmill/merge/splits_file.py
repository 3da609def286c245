"""Reads and writes playmill-splits.txt, which carries the splits from one store to another, as through Git.

Each line stands alone and has its own checksum, so two versions of the file are merged by keeping the lines of both.
"""

import base64
import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from playmill.config.settings import Settings, SplitSettings
from playmill.edits.changing import save_project_file
from playmill.model.errors import SettingsError
from playmill.model.names import SPLITS, UNPLACED
from playmill.model.records import content_name

FILE_NAME = "playmill-splits.txt"
_HEADER = "# Each episode's split, written by playmill. Commit this file. In a merge, keep the lines of both sides."
_CONFLICT_MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")


class Line(NamedTuple):
    """A line of the splits file: an episode's split under one choice of split settings, and hashes that identify it."""

    episode_id: int
    label: str
    """The split settings as text, such as "seed=0,dev=0.1,test=0.1"."""
    split: int
    length: int
    content_key: str
    """A hash of the content of the episode's recording, the episode's position there, and its length."""
    path_key: str
    """A hash of the path of the episode's recording, the episode's position there, and its length."""
    marks: bytes
    """The 32-bit hashes of up to 16 evenly spaced steps, by which a grown or trimmed copy is recognised."""

    @property
    def key(self) -> tuple[int, str]:
        return self.episode_id, self.label

    def __str__(self) -> str:
        fields = (self.label, self.length, self.content_key, self.path_key, base64.b64encode(self.marks).decode())
        text = " ".join(map(str, [f"{self.episode_id:016x}", SPLITS[self.split], *fields]))
        return f"{text} {zlib.crc32(text.encode()):08x}"

    @classmethod
    def parse(cls, text: str) -> "Line":
        """Parses one line of the splits file. Raises ValueError if it is malformed, or fails its checksum."""
        *fields, checksum = text.split()
        if checksum != f"{zlib.crc32(' '.join(fields).encode()):08x}":
            raise ValueError(text)
        episode_id, split, label, length, content_key, path_key, marks = fields
        split_number, decoded_marks = SPLITS.index(split), base64.b64decode(marks)
        return cls(int(episode_id, 16), label, split_number, int(length), content_key, path_key, decoded_marks)


Lines = Mapping[tuple[int, str], Line]
"""The lines of the splits file, by episode id and by the text of the split settings."""


def label_of(settings: SplitSettings) -> str:
    shares = f"seed={settings.seed},dev={float(settings.dev)},test={float(settings.test)}"
    return f"{shares},by={settings.by}" if settings.by else shares


def settings_in(label: str) -> SplitSettings:
    return SplitSettings.model_validate(dict(each.split("=") for each in label.split(",")))


def split_in(lines: Lines, key: tuple[int, str]) -> int:
    return lines[key].split if key in lines else UNPLACED


def name_of(lines: Lines) -> str:
    """Returns a hash of which episode has which split under which settings. The order of the lines does not matter."""
    return content_name(sorted((*key, line.split) for key, line in lines.items()))


def read_splits(settings: Settings) -> Lines:
    """Reads the lines for the current `split.seed` from the splits file. A missing file has none.

    Raises SettingsError if the file is unreadable, is damaged, or has a merge conflict.
    """
    seed = f"seed={settings.split.seed},"
    return {key: line for key, line in _read(_file_of(settings))[0].items() if line.label.startswith(seed)}


def write_splits(settings: Settings, changes: Iterable[tuple[Line, int]]) -> None:
    """Adds or replaces lines in the splits file. Each change is a new line, and the split that the file had for it.

    A change is skipped if the file now has another split, as Git or another store may have written during the build.
    The next build then follows the file. Raises PermissionError if the file is inside the capture folder.
    """
    file = _file_of(settings)
    before, newline = _read(file)
    lines = {**before, **{line.key: line for line, replaced in changes if split_in(before, line.key) == replaced}}
    if lines == before:
        return
    if file.is_relative_to(settings.captures.resolve()):
        raise PermissionError(0, "it is inside the captures, where playmill never writes", str(file))
    save_project_file(file, newline.join([_HEADER, *(str(lines[key]) for key in sorted(lines)), ""]), settings.store)


def _file_of(settings: Settings) -> Path:
    return (settings.edits.parent / FILE_NAME).resolve()


def _read(file: Path) -> tuple[Lines, str]:
    """Parses the splits file, and returns its lines and its newline (LF or CRLF). A missing file has no lines."""
    try:
        text = file.read_bytes().decode("utf-8-sig", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        text = ""
    except OSError as error:
        raise SettingsError(f"{file} cannot be read: {error.strerror}.") from None
    return _lines_in(text, file), "\r\n" if "\r\n" in text else "\n"


@lru_cache(1)
def _lines_in(text: str, file: Path) -> Lines:
    """Parses the text of the splits file. Raises SettingsError, naming `file`, for a conflict or a damaged line.

    The header is the only comment allowed, since another could be a damaged line.
    """
    lines: dict[tuple[int, str], Line] = {}
    for number, written in enumerate(text.splitlines(), 1):
        if written.startswith(_CONFLICT_MARKERS):
            raise SettingsError(
                f"{file} has a merge conflict at line {number}. Delete only the markers, and keep the lines of both "
                f"sides. Git does that itself if .gitattributes has `{FILE_NAME} merge=union`."
            )
        if written.strip() not in ("", _HEADER):
            try:
                line = Line.parse(written)
            except ValueError:
                raise SettingsError(
                    f"Line {number} of {file} is damaged or was edited. Bring the file back, as with `git restore`, "
                    "or delete that line and build in a store that knows its episode. To move an episode, pin it."
                ) from None
            # A merge may keep two lines for one episode. The more held out of them counts.
            lines[line.key] = max(line, lines.get(line.key, line))
    return lines
