"""Lists the capture folder without opening a file, which is all that a sensor tick can afford."""

import os
import re
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from playmill.captures import paths
from playmill.config.settings import Settings
from playmill.model.errors import PlaymillError

_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


class Wanted(NamedTuple):
    """The names that a recording can have."""

    suffixes: frozenset[str]
    parts: tuple[re.Pattern[str], ...]
    """Files that are one recording with the others in their folder."""
    in_words: str

    def is_part(self, name: str) -> bool:
        return not name.startswith(".") and any(pattern.fullmatch(name) for pattern in self.parts)


class Stamp(NamedTuple):
    """While this stays the same, so does the recording."""

    size: int
    modified_ns: int
    changed_ns: int
    names: int = 0

    @classmethod
    def of(cls, location: Path, parts: Collection[str] = (), *, follow_symlinks: bool = True) -> "Stamp":
        if not parts:
            status = location.stat(follow_symlinks=follow_symlinks)
            return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        statuses = [os.stat(f"{location}/{name}") for name in parts]  # noqa: PTH116  A folder can hold 100,000.
        return cls(
            sum(status.st_size for status in statuses),
            max(status.st_mtime_ns for status in statuses),
            max(status.st_ctime_ns for status in statuses),
            zlib.crc32(os.fsencode("/".join(parts))),
        )


@dataclass(frozen=True)
class Capture:
    path: str
    """Under the captures, with `/`."""
    location: Path
    stamp: Stamp
    excluded: bool
    young: bool
    """Modified so lately that the recorder may still be writing it."""
    dangling: bool = False
    """A link that leads nowhere."""
    parts: tuple[str, ...] = field(default=(), compare=False)
    """For a folder, the names of its files."""

    @property
    def files(self) -> list[Path]:
        """Empty unless it is a folder."""
        return [self.location / name for name in self.parts]


def scan(settings: Settings, wanted: Wanted, *, may_be_empty: bool = False) -> list[Capture]:
    """Every recording, in natural order."""
    if not settings.captures.is_dir():
        raise PlaymillError(
            f"The capture folder {settings.captures} "
            f"{'is not a folder' if settings.captures.exists() else 'does not exist'}: "
            "name the folder of your recordings with --captures or in playmill.toml."
        )
    captures = list(_Scanner(settings, wanted).walk(settings.captures, "", frozenset()))
    if not (captures or may_be_empty):
        raise PlaymillError(
            f"The capture folder {settings.captures} holds no recording: "
            f"playmill looks in it and its subfolders for {wanted.in_words}."
        )
    return sorted(captures, key=lambda capture: paths.natural_order(capture.path))


def first_settled(settings: Settings, wanted: Wanted) -> Capture | None:
    """Any recording that is not about to change, without listing the rest."""
    captures = _Scanner(settings, wanted).walk(settings.captures, "", frozenset()) if settings.captures.is_dir() else ()
    return next((each for each in captures if not (each.young or each.dangling or each.excluded)), None)


class _Scanner:
    def __init__(self, settings: Settings, wanted: Wanted) -> None:
        self._settings, self._wanted = settings, wanted
        self._now = time.time()

    def walk(self, folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[Capture]:
        real = folder.resolve()
        if real in above:  # A link back to a folder above.
            return
        parts = []
        for entry in self._entries(folder, prefix):
            path = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
            dangling = entry.is_symlink() and not Path(entry).exists()
            _, dot, extension = entry.name.rpartition(".")
            if not dangling and entry.is_dir():
                yield from self.walk(folder / entry.name, f"{path}/", above | {real})
            # A dangling link with no extension may stand for a whole folder, on a disk that is unplugged.
            elif f".{extension.lower()}" in self._wanted.suffixes if dot else dangling:
                with suppress(FileNotFoundError):  # Removed since it was listed.
                    yield self._capture(path, folder / entry.name, self._is_excluded(path), dangling=dangling)
            elif not dangling and self._wanted.is_part(entry.name):
                parts.append(entry.name)
        if parts:
            yield self._folder_capture(folder, prefix, sorted(parts))

    def _entries(self, folder: Path, prefix: str) -> list[os.DirEntry[str]]:
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            if prefix and paths.matches(prefix.rstrip("/"), self._settings.exclude):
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

    def _folder_capture(self, folder: Path, prefix: str, names: list[str]) -> Capture:
        taken = [name for name in names if not self._is_excluded(prefix + name)]
        return self._capture(prefix.rstrip("/") or ".", folder, not taken, parts=tuple(taken or names))

    def _capture(
        self, path: str, location: Path, excluded: bool, *, dangling: bool = False, parts: tuple[str, ...] = ()
    ) -> Capture:
        stamp = Stamp.of(location, parts, follow_symlinks=not dangling)
        young = not excluded and abs(self._now - stamp.modified_ns / 1e9) < self._settings.watch.settle_seconds
        return Capture(path, location, stamp, excluded, young, dangling, parts)

    def _is_excluded(self, path: str) -> bool:
        return is_excluded(path, self._settings)


def is_excluded(path: str, settings: Settings) -> bool:
    include, exclude = settings.include, settings.exclude
    return bool(include and not paths.matches(path, include)) or bool(exclude and paths.matches(path, exclude))
