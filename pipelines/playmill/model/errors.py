"""Errors whose message is written for the user: what happened, why, and what to do."""

import difflib
import errno
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # It needs pydantic, which a machine that only runs the kernels may lack.
    from playmill.model.clock import Clock

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class PlaymillError(Exception):
    """The base of playmill's errors. Each is about something that the user can put right."""


class SettingsError(PlaymillError):
    """A setting is wrong, or does not suit the recordings or the machine."""


class EmptyFolderError(PlaymillError):
    """The capture folder holds no recording yet."""


class NothingReadableError(EmptyFolderError):
    """The capture folder holds tables, videos or pictures, and none of them makes a recording."""


class NoSamplesError(PlaymillError):
    """A build has no sample to publish: no recording is valid, or the cuts or the setting `drop` remove every sample.

    The review page also gets this error while another run has yet to read any valid recording.
    """


class RecordingError(PlaymillError):
    """One recording cannot be used. The message leaves out its path, which the caller adds.

    `code` names the kind of fault for programs: docs/rejections.md lists the codes.
    """

    def __init__(self, message: str = "", code: str = "unreadable") -> None:
        super().__init__(message)
        self.code = code

    def __str__(self) -> str:
        return printable(super().__str__())


class DoubtError(RecordingError):
    """A recording could be read in more than one way, so it is rejected until the user chooses.

    `arrays` is the proposed reading, as values for the `arrays` settings. `lines` spells them for playmill.toml.
    """

    def __init__(self, cause: str, arrays: Mapping[str, object], code: str = "ambiguous") -> None:
        self.lines = tuple(f"arrays.{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in arrays.items())
        super().__init__(f"{cause} If this is right, add it to playmill.toml:{inline(self.lines)}", code)


class SyncError(RecordingError):
    """A log cannot be put in step with its video, so it is rejected until the user sets a clock, such as `clock`."""

    def __init__(self, cause: str, clock: "Clock", code: str) -> None:
        super().__init__(f"{cause} If this is right, add it to edits.toml:", code)
        self.clock = clock


class MissingPackageError(PlaymillError):
    """A recording's format or a URL's protocol needs a Python package that is not installed."""


class LimitError(RecordingError):
    """A recording exceeds one of the `limits` settings. `limit` is that setting's name."""

    def __init__(self, message: str, limit: str) -> None:
        super().__init__(message, "past_limit")
        self.limit = limit


class DamagedFileError(PlaymillError):
    """A file that playmill stored does not match its checksum."""

    _state = "damaged"

    def __init__(self, path: object, remedy: str = "run `playmill verify --repair`, or copy it again") -> None:
        super().__init__(path, remedy)

    def __str__(self) -> str:
        path, remedy = self.args
        return f"{path} is {self._state}: {remedy}."


class MissingFileError(DamagedFileError):
    """A file that playmill stored is missing, or is shorter than it should be."""

    _state = "missing or cut short"


class DamagedVersionError(DamagedFileError):
    """A version's manifest cannot be read."""

    _state = "missing or damaged"


class MismatchError(PlaymillError):
    """A version's shards and label tables disagree, so it was not made the current one."""

    def __init__(self, mismatches: list[str]) -> None:
        super().__init__(f"Nothing was published ({mismatches[0]}): run `playmill verify --repair`.")
        self.mismatches = mismatches


class BrokenFileError(RecordingError):
    """A file's bytes are incomplete or damaged, as they are while a recorder is still writing."""

    def __init__(self, cause: str, other_remedy: str | None = None, code: str = "damaged") -> None:
        super().__init__(f"{cause}. Copy it again from its source, or {other_remedy or 'add it to exclude'}.", code)
        self.cause = cause


class CutShortError(BrokenFileError):
    """A recording's file is truncated. The setting `salvage` may be able to read the rows that it still has."""

    def __init__(self, cause: str, other_remedy: str | None = None) -> None:
        super().__init__(cause, other_remedy or "try salvage=true to keep its whole rows", "cut_short")


def printable(text: str) -> str:
    """Escapes control characters and other unprintable ones, so that a name from a file is safe to show or store."""
    return "".join(
        each if each.isprintable() or unicodedata.category(each) == "Zs" else ascii(each)[1:-1] for each in text
    )


def inline(lines: Sequence[str]) -> str:
    """Puts each line of a settings file in backticks after a space, to end a one-line message."""
    return "".join(f" `{printable(line)}`" for line in lines)


def listed(names: Iterable[object], most: int = 12) -> str:
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def sentence(error: PlaymillError | OSError) -> str:
    """Returns the message to show the user for an error. A full disk and other common OS errors get a remedy."""
    if isinstance(error, PlaymillError):
        return str(error)
    if error.errno in DISK_FULL:
        return "The disk is full: free some space, as with `playmill gc`, and run again to go on from here."
    if error.errno == errno.EMFILE:
        return "This process may open no more files: raise the limit, as with `ulimit -n 1024`, or set fewer workers."
    if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        return (
            f"{error.filename or 'A file'} is read-only or forbidden ({error.strerror}): allow it, or choose another."
        )
    return f"{error.filename or 'A file'} could not be read or written: {error.strerror or error}."


def first_line(error: BaseException) -> str:
    """Returns the first line of a library's error, to quote in one of our messages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Returns "Did you mean …? " with the nearest known name, or an empty string if none is near."""
    return "".join(f"Did you mean {each}? " for each in difflib.get_close_matches(wrong, list(known), 1, cutoff=0.7))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
