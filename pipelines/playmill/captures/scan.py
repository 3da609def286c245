"""Lists the capture folder, and groups its files into recordings. The sensor does this every few seconds."""

import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from playmill.captures import paths
from playmill.captures.folders import Folder, Found, NamedFiles, Part, shown, suffix_of
from playmill.config.stages import ScanSettings
from playmill.model.errors import PlaymillError

_LOOKS_LIKE_A_FILE = re.compile(r".*\.[a-z][a-z0-9]{0,7}", re.IGNORECASE)

Find = Callable[[Folder, ScanSettings], Iterable[Found]]


class PartNames(NamedTuple):
    """Recognises the pictures that together make one recording of their folder, as T.E.D.D.'s JPEGs do."""

    loose: re.Pattern[str]
    """Matches more names than can be read, so that a misnamed file is reported and not passed over."""
    is_proper: Callable[[str], bool]


class Wanted(NamedTuple):
    """How the formats find their recordings in a listing."""

    suffixes: frozenset[str]
    """A file with one of these gets a verdict, whatever it holds."""
    parts: PartNames
    beside: tuple[tuple[tuple[str, ...], Callable[[Path], list[Path]]], ...]
    """Pairs of some suffixes and a function that lists the other files of a recording with such a main file."""
    finders: Mapping[str, Find]
    """Each format's function that picks its recordings out of a folder, in the order in which they are tried."""
    halves: frozenset[str]
    """The suffixes of videos and tables, which may need a partner to be a recording."""
    in_words: str
    """Describes what is looked for, in the message about a folder with no recording."""

    def files_beside(self, file: Path) -> NamedFiles:
        """Lists a recording's other files. Their names leave out the main file's stem, so renaming all is no change."""
        for suffixes, find in self.beside:
            if file.suffix.lower() in suffixes:
                with suppress(Exception):  # Reading the recording meets the same fault, and reports it.
                    if found := find(file):
                        return tuple((each.name.replace(file.stem, "", 1), str(each)) for each in found)
        return ()


class Stamp(NamedTuple):
    """The size and times of a recording's files. A recording whose stamp is unchanged is not opened again."""

    size: int
    modified_ns: int
    changed_ns: int
    names: int = 0
    """A checksum of the files' names, for a recording that has several."""

    @classmethod
    def of(
        cls, location: Path, parts: Sequence[str] = (), beside: NamedFiles = (), part: Part | None = None
    ) -> "Stamp":
        if not (parts or beside or part):
            return cls.of_status(location.stat())
        # Not `Path`s, since a recording can have 100,000 files.
        files = [f"{location}/{name}" for name in parts] or own_files(location, beside, part) or [str(location)]
        statuses = list(map(os.stat, files))
        names = [*parts, *(name for name, _ in beside), *([part.facts] if part else [])]
        return cls(
            sum(status.st_size for status in statuses),
            max(status.st_mtime_ns for status in statuses),
            max(status.st_ctime_ns for status in statuses),
            zlib.crc32("/".join(names).encode(errors="surrogateescape" if parts else "backslashreplace")),
        )

    @classmethod
    def of_status(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def own_files(location: Path, beside: NamedFiles, part: Part | None) -> list[str]:
    """Lists a recording's files. A part of a dataset leaves out the index, which changes with every other part."""
    others = [file for _, file in beside]
    return others if part or str(location) in others or location.is_dir() else [str(location), *others]


class Capture(NamedTuple):
    """The files of one recording, as they were listed."""

    path: str
    """Relative to the capture folder, with `/` between folders."""
    location: Path
    stamp: Stamp
    excluded: bool
    young: bool = False
    """Whether it was modified so lately that the recorder may still be writing it."""
    parts: tuple[str, ...] = ()
    """The names of its files, if the recording is a folder of pictures."""
    beside: NamedFiles = ()
    """The other files that its format reads."""
    mounted: bool = False
    """Whether it is on another disk than the capture folder."""
    unreachable: bool = False
    """Whether it is behind a link that leads nowhere, or on a disk that is unplugged."""
    found_by: str | None = None
    """The format that picked it out, where its suffix alone does not make it a recording."""
    part: Part | None = None

    def has_changed(self) -> bool:
        return Stamp.of(self.location, self.parts, self.beside, self.part) != self.stamp


class Gap(NamedTuple):
    """A place where recordings may be out of reach, rather than deleted."""

    capture: Capture
    kind: Literal["dangling link", "empty link", "empty folder"]
    could_be_recordings: bool = False
    """Whether its name suggests a recording or a folder, even if the store has never seen a recording there."""


class Listing(NamedTuple):
    captures: list[Capture]
    gaps: list[Gap]
    seen: list[str]
    """Further paths that `include` or `exclude` may name, though they are not recordings."""
    strays: list[str]
    """The paths of tables and videos that are in no recording."""
    held: Counter[str]
    """How many files have each suffix."""


def scan(settings: ScanSettings, wanted: Wanted, settle_seconds: float, only_in: str | None = None) -> Listing:
    """Lists the recordings under the captures, or with `only_in` just those directly in that subfolder."""
    _require_folder(settings.captures)
    scanner = _Scanner(settings, wanted, settle_seconds)
    start = scanner.root.folder(only_in or "")
    captures = list(scanner.walk(start, frozenset(), is_deep=only_in is None)) if start else []
    # Two files that each name the other would otherwise both vanish, so the first stays.
    taken = set(scanner.claimed)
    for capture in sorted((each for each in captures if each.beside and not each.found_by), key=lambda each: each.path):
        taken.update(() if str(capture.location) in taken else (file for _, file in capture.beside))

    def is_free(capture: Capture) -> bool:
        if capture.parts:  # Pictures that a log names, unless they are all named as this format's are.
            is_named = any(f"{capture.location}{os.sep}{name}" in scanner.claimed for name in capture.parts)
            return not is_named or all(map(wanted.parts.is_proper, capture.parts))
        return bool(capture.found_by) or str(capture.location) not in taken

    strays = [path for path, file in scanner.halves.items() if file not in taken and not is_excluded(path, settings)]
    kept = list(filter(is_free, captures)) if taken else captures
    return Listing(kept, scanner.gaps, scanner.seen + list(scanner.halves), strays, scanner.held)


def first_settled(settings: ScanSettings, wanted: Wanted, settle_seconds: float) -> Capture | None:
    """Returns any one recording that is not still being written, without listing the rest."""
    if not settings.captures.is_dir():
        return None
    scanner = _Scanner(settings, wanted, settle_seconds)
    captures = scanner.walk(scanner.root, frozenset(), is_deep=True)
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
        self.root = Folder(settings.captures, self._entries)
        self.gaps: list[Gap] = []
        self.seen: list[str] = []
        self.claimed: set[str] = set()
        """The locations of the files and folders that belong to a recording which a format found."""
        self.halves: dict[str, str] = {}
        self.held: Counter[str] = Counter()

    def walk(self, folder: Folder, above: frozenset[Path], *, is_deep: bool) -> Iterator[Capture]:
        real = folder.location.resolve()
        if real in above:  # A link back to a folder above.
            return
        prefix, wanted, parts = folder.prefix, self._wanted, []
        mounted = bool(folder.entries) and real.stat().st_dev != self._disk
        if prefix and not folder.entries:
            self._note_empty(folder.location, prefix.rstrip("/"))
        self.held.update({suffix: len(names) for suffix, names in folder.by_suffix.items()})
        yield from self._found_in(folder, mounted)
        for entry in folder.entries if str(folder.location) not in self.claimed else ():
            if entry.path in self.claimed:
                continue
            path, suffix = prefix + shown(entry.name), suffix_of(entry.name)
            if entry.is_symlink() and not Path(entry).exists():
                could_be_recordings = suffix in wanted.suffixes or not _LOOKS_LIKE_A_FILE.fullmatch(entry.name)
                self.gaps.append(Gap(self._out_of_reach(path, Path(entry)), "dangling link", could_be_recordings))
            elif entry.is_dir():
                yield from self.walk(folder.folders[entry.name], above | {real}, is_deep=True) if is_deep else ()
            elif suffix in wanted.suffixes:
                with suppress(FileNotFoundError):  # Removed since it was listed.
                    location = folder.location / entry.name
                    yield self._capture(path, location, mounted, beside=wanted.files_beside(location))
            elif suffix in wanted.halves:
                self.halves[path] = entry.path
        parts = [name for name in folder.with_suffix((".jpg", ".jpeg")) if wanted.parts.loose.fullmatch(name)]
        if str(folder.location) not in self.claimed and any(map(wanted.parts.is_proper, parts)):
            self.seen += [prefix + name for name in parts]
            taken = sorted(name for name in parts if not is_excluded(prefix + name, self._settings))
            capture = self._capture(prefix.rstrip("/") or ".", folder.location, mounted, tuple(taken or sorted(parts)))
            yield capture._replace(excluded=not taken, young=bool(taken) and self._is_young(capture.stamp))

    def _found_in(self, folder: Folder, mounted: bool) -> Iterator[Capture]:
        for name, find in self._wanted.finders.items():
            new = [found for found in find(folder, self._settings) if str(found.location) not in self.claimed]
            for found in new:
                self.claimed.update([str(found.location), *(file for _, file in found.beside), *found.covers])
                path = (folder.prefix + shown(found.name)).rstrip("/") or "."
                with suppress(FileNotFoundError):
                    capture = self._capture(path, found.location, mounted, beside=found.beside, part=found.part)
                    yield capture._replace(found_by=name)

    def _entries(self, folder: Folder) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(folder.location))
        except OSError as error:
            if folder.prefix and paths.matches(folder.prefix.rstrip("/"), self._settings.exclude):
                self.seen.append(folder.prefix.rstrip("/"))
                return []
            # Going on would publish a version that lacks this folder's samples.
            raise PlaymillError(
                f"The folder {folder.location} cannot be listed ({error.strerror}): allow it, or add it to exclude."
            ) from None

    def _note_empty(self, folder: Path, path: str) -> None:
        """Notes an empty folder as a gap, since that is what a mount point looks like when its disk is unplugged."""
        with suppress(OSError):
            if folder.is_symlink() or folder.stat().st_dev == self._disk:
                place = self._out_of_reach(path, folder)
                self.gaps.append(Gap(place, "empty link" if folder.is_symlink() else "empty folder"))

    def _out_of_reach(self, path: str, location: Path) -> Capture:
        stamp = Stamp.of_status(location.lstat())
        return Capture(path, location, stamp, is_excluded(path, self._settings), unreachable=True)

    def _capture(
        self,
        path: str,
        location: Path,
        mounted: bool,
        parts: tuple[str, ...] = (),
        beside: NamedFiles = (),
        part: Part | None = None,
    ) -> Capture:
        stamp, excluded = Stamp.of(location, parts, beside, part), is_excluded(path, self._settings)
        return Capture(
            path, location, stamp, excluded, not excluded and self._is_young(stamp), parts, beside, mounted, part=part
        )

    def _is_young(self, stamp: Stamp) -> bool:
        return abs(self._now - stamp.modified_ns / 1e9) < self._settle_seconds
