"""Lists the capture folder, and groups its files into recordings. A sensor's tick cannot afford to read them."""

import os
import re
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from playmill.captures import paths
from playmill.config.stages import ScanSettings
from playmill.model.errors import PlaymillError

_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_LOOKS_LIKE_A_FILE = re.compile(r".*\.[a-z][a-z0-9]{0,7}", re.IGNORECASE)


class Wanted(NamedTuple):
    """How the formats find their recordings in a listing."""

    suffixes: frozenset[str]
    parts: tuple[re.Pattern[str], ...]
    """Files that are one recording with the others in their folder."""
    beside: tuple[tuple[tuple[str, ...], Callable[[Path], list[Path]]], ...]
    """For main files with these suffixes, what gives the other files of the recording."""
    in_words: str

    def is_part(self, name: str) -> bool:
        return not name.startswith(".") and any(pattern.fullmatch(name) for pattern in self.parts)

    def files_beside(self, file: Path) -> tuple[Path, ...]:
        for suffixes, find in self.beside:
            if file.suffix.lower() in suffixes:
                with suppress(Exception):  # Reading the recording meets the same fault, and reports it.
                    if found := find(file):
                        return tuple(found)
        return ()


class Stamp(NamedTuple):
    """While this stays the same, so does the recording."""

    size: int
    modified_ns: int
    changed_ns: int
    names: int = 0

    @classmethod
    def of(cls, location: Path, parts: Sequence[str] = (), beside: Sequence[Path] = ()) -> "Stamp":
        if not (parts or beside):
            return cls.of_status(location.stat())
        files = [f"{location}/{name}" for name in parts] or list(map(str, (location, *beside)))
        statuses = list(map(os.stat, files))  # Not `Path`s, since a folder can hold 100,000 parts.
        return cls(
            sum(status.st_size for status in statuses),
            max(status.st_mtime_ns for status in statuses),
            max(status.st_ctime_ns for status in statuses),
            zlib.crc32(os.fsencode("/".join(parts or [file.name for file in beside]))),
        )

    @classmethod
    def of_status(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Capture(NamedTuple):
    """The files of one recording, as they were listed."""

    path: str
    """Under the captures, with `/`."""
    location: Path
    stamp: Stamp
    excluded: bool
    young: bool = False
    """Modified so lately that the recorder may still be writing it."""
    parts: tuple[str, ...] = ()
    """For a folder, the names of its files."""
    beside: tuple[Path, ...] = ()
    """For a main file, the others that its format reads."""
    mounted: bool = False
    """On another disk than the capture folder."""
    unreachable: bool = False
    """Behind a link that leads nowhere, or on a disk that is unplugged."""

    def has_changed(self) -> bool:
        return Stamp.of(self.location, self.parts, self.beside) != self.stamp


class Gap(NamedTuple):
    """A place where recordings may be out of reach, rather than deleted."""

    capture: Capture
    kind: Literal["dangling link", "empty link", "empty folder"]
    could_be_recordings: bool = False
    """Going by its name, even if the store has never seen any there."""


class Listing(NamedTuple):
    captures: list[Capture]
    gaps: list[Gap]
    seen: list[str]
    """Paths beyond those of the captures that a glob may name."""


def scan(settings: ScanSettings, wanted: Wanted, settle_seconds: float) -> Listing:
    _require_folder(settings.captures)
    scanner = _Scanner(settings, wanted, settle_seconds)
    captures = list(scanner.walk(settings.captures, "", frozenset()))
    # Two files that each name the other would otherwise both vanish, so the first stays.
    claimed: set[Path] = set()
    for capture in sorted((each for each in captures if each.beside), key=lambda each: each.path):
        claimed.update(() if capture.location in claimed else capture.beside)
    return Listing(
        [each for each in captures if not (claimed and each.location in claimed)], scanner.gaps, scanner.seen
    )


def first_settled(settings: ScanSettings, wanted: Wanted, settle_seconds: float) -> Capture | None:
    """Any recording that is not about to change, without listing the rest."""
    if not settings.captures.is_dir():
        return None
    captures = _Scanner(settings, wanted, settle_seconds).walk(settings.captures, "", frozenset())
    return next((each for each in captures if not (each.young or each.excluded)), None)


def _require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise PlaymillError(
            f"The capture folder {folder} {'is not a folder' if folder.exists() else 'does not exist'}: "
            "name the folder of your recordings with --captures or in playmill.toml."
        )


def is_excluded(path: str, settings: ScanSettings) -> bool:
    include, exclude = settings.include, settings.exclude
    return bool(include and not paths.matches(path, include)) or bool(exclude and paths.matches(path, exclude))


class _Scanner:
    def __init__(self, settings: ScanSettings, wanted: Wanted, settle_seconds: float) -> None:
        self._settings, self._wanted, self._settle_seconds = settings, wanted, settle_seconds
        self._now, self._disk = time.time(), settings.captures.stat().st_dev
        self.gaps: list[Gap] = []
        self.seen: list[str] = []

    def walk(self, folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[Capture]:
        real = folder.resolve()
        if real in above:  # A link back to a folder above.
            return
        entries, parts = self._entries(folder, prefix), []
        mounted = bool(entries) and real.stat().st_dev != self._disk
        if prefix and not entries:
            self._note_empty(folder, prefix.rstrip("/"))
        for entry in entries:
            path = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
            is_wanted = os.path.splitext(entry.name)[1].lower() in self._wanted.suffixes  # noqa: PTH122  It is quicker.
            if entry.is_symlink() and not Path(entry).exists():
                could_be_recordings = is_wanted or not _LOOKS_LIKE_A_FILE.fullmatch(entry.name)
                self.gaps.append(Gap(self._out_of_reach(path, Path(entry)), "dangling link", could_be_recordings))
            elif entry.is_dir():
                yield from self.walk(folder / entry.name, f"{path}/", above | {real})
            elif is_wanted:
                with suppress(FileNotFoundError):  # Removed since it was listed.
                    yield self._capture(path, folder / entry.name, is_excluded(path, self._settings), mounted)
            elif self._wanted.is_part(entry.name):
                parts.append(entry.name)
        if parts:
            self.seen += [prefix + name for name in parts]
            taken = sorted(name for name in parts if not is_excluded(prefix + name, self._settings))
            yield self._capture(prefix.rstrip("/") or ".", folder, not taken, mounted, tuple(taken or sorted(parts)))

    def _entries(self, folder: Path, prefix: str) -> list[os.DirEntry[str]]:
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            if prefix and paths.matches(prefix.rstrip("/"), self._settings.exclude):
                self.seen.append(prefix.rstrip("/"))
                return []
            # Going on would publish a version that lacks this folder's samples.
            raise PlaymillError(
                f"The folder {folder} cannot be listed ({error.strerror}): allow it, or add it to exclude."
            ) from None
        # Safari keeps an unfinished download, under its final name, in a folder that ends in .download.
        return [
            entry
            for entry in entries
            if not (entry.name.startswith(".") or entry.name.endswith(".download") or entry.name in _SYSTEM_FOLDERS)
        ]

    def _note_empty(self, folder: Path, path: str) -> None:
        """A mount point with nothing mounted is an empty folder on the disk above."""
        with suppress(OSError):
            if folder.is_symlink() or folder.stat().st_dev == self._disk:
                place = self._out_of_reach(path, folder)
                self.gaps.append(Gap(place, "empty link" if folder.is_symlink() else "empty folder"))

    def _out_of_reach(self, path: str, location: Path) -> Capture:
        stamp = Stamp.of_status(location.lstat())
        return Capture(path, location, stamp, is_excluded(path, self._settings), unreachable=True)

    def _capture(
        self, path: str, location: Path, excluded: bool, mounted: bool, parts: tuple[str, ...] = ()
    ) -> Capture:
        beside = () if parts else self._wanted.files_beside(location)
        stamp = Stamp.of(location, parts, beside)
        young = not excluded and abs(self._now - stamp.modified_ns / 1e9) < self._settle_seconds
        return Capture(path, location, stamp, excluded, young, parts, beside, mounted)
