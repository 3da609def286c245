"""Lists the capture folder without opening a file, which is all that a sensor tick can afford."""

import os
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from playmill.captures import paths
from playmill.errors import PlaymillError
from playmill.settings import Settings

_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


class Stamp(NamedTuple):
    """While this stays the same, so does the file."""

    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, location: Path, *, follow_symlinks: bool = True) -> "Stamp":
        status = location.stat(follow_symlinks=follow_symlinks)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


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


class _Entry(NamedTuple):
    path: str
    location: Path
    dangling: bool


def scan(settings: Settings, suffixes: Collection[str]) -> list[Capture]:
    """Every file with one of the extensions, in natural order."""
    if not settings.captures.is_dir():
        raise PlaymillError(
            f"The capture folder {settings.captures} "
            f"{'is not a folder' if settings.captures.exists() else 'does not exist'}: "
            "name the folder of your recordings with --captures or in playmill.toml."
        )
    now = time.time()
    captures = []
    for path, location, dangling in _walk(settings.captures, "", frozenset(), settings.exclude):
        # A dangling link with no extension may stand for a whole folder, on a disk that is unplugged.
        if location.suffix.lower() not in suffixes and not (dangling and not location.suffix):
            continue
        try:
            stamp = Stamp.of(location, follow_symlinks=not dangling)
        except FileNotFoundError:  # Removed since it was listed.
            continue
        included = not settings.include or paths.matches(path, settings.include)
        excluded = not included or paths.matches(path, settings.exclude)
        young = abs(now - stamp.modified_ns / 1e9) < settings.watch.settle_seconds
        captures.append(Capture(path, location, stamp, excluded, young, dangling))
    if not captures:
        raise PlaymillError(
            f"The capture folder {settings.captures} holds no recording: "
            f"playmill looks for {', '.join(sorted(suffixes))} files in it and its subfolders."
        )
    return sorted(captures, key=lambda capture: paths.natural_order(capture.path))


def _walk(folder: Path, prefix: str, above: frozenset[Path], exclude: Collection[str]) -> Iterator[_Entry]:
    real = folder.resolve()
    if real in above:  # A link back to a folder above.
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        if prefix and paths.matches(prefix.rstrip("/"), exclude):
            return
        # Going on would publish a version that lacks this folder's samples.
        raise PlaymillError(
            f"The folder {folder} cannot be listed ({error.strerror}): allow it, or add it to exclude."
        ) from None
    for entry in entries:
        # Safari keeps an unfinished download, under its final name, in a folder that ends in .download.
        if entry.name.startswith(".") or entry.name.endswith(".download") or entry.name in _SYSTEM_FOLDERS:
            continue
        path = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
        location = folder / entry.name
        dangling = entry.is_symlink() and not location.exists()
        if not dangling and entry.is_dir():
            yield from _walk(location, f"{path}/", above | {real}, exclude)
        else:
            yield _Entry(path, location, dangling)
