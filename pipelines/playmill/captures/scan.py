"""Lists the capture folder, and groups its files into recordings. The sensor does this every few seconds."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from playmill.captures import paths
from playmill.config.stages import ScanSettings
from playmill.formats.containers.pictures import PICTURE_SUFFIXES
from playmill.formats.containers.video import VIDEO_SUFFIXES
from playmill.formats.folders import Folder, NamedFiles, shown, suffix_of
from playmill.formats.numbered_pictures import FEWEST_PICTURES, count_pictures
from playmill.formats.pairing import TABLE_SUFFIXES
from playmill.formats.reader import Files, Source, Stamp
from playmill.formats.registry import BUILT_IN, main_suffixes, readers
from playmill.formats.tedd import gives_controls, sample_pictures
from playmill.model.errors import PlaymillError

_PATIENCE_FOR_VIDEO = 12
_LOOKS_LIKE_A_FILE = re.compile(r".*\.[a-z][a-z0-9]{0,7}", re.IGNORECASE)


class Capture(NamedTuple):
    """One recording's place in the capture folder, and its state when that was listed."""

    path: str
    """Relative to the capture folder, with `/` between folders."""
    files: Files
    stamp: Stamp
    excluded: bool
    young: bool = False
    """Whether the recording was modified so lately that the recorder may still be writing it."""
    mounted: bool = False
    """Whether the recording is on another disk than the capture folder."""
    unreachable: bool = False
    """Whether the recording is behind a link that leads nowhere, or on a disk that is unplugged."""
    recent: bool = False
    """Whether it was modified within a longer time than makes it `young`, since a video's recorder writes rarely."""

    @property
    def location(self) -> Path:
        return self.files.location

    def has_changed(self) -> bool:
        return self.files.stamp() != self.stamp


class Gap(NamedTuple):
    """A dead link or an empty folder, where recordings may be on an unplugged disk rather than deleted."""

    capture: Capture
    kind: Literal["dangling link", "empty link", "empty folder"]
    could_be_recordings: bool = False
    """Whether a dead link's name suggests a recording or a folder, so that it is reported even if it was never read."""


class Listing(NamedTuple):
    captures: list[Capture]
    gaps: list[Gap]
    seen: list[str]
    """Further paths that `include` or `exclude` may name, though they are not recordings."""
    strays: list[str]
    """The paths of the tables, videos and sets of pictures, such as `shots/*.png`, that are in no recording."""
    held: Counter[str]
    """How many files have each suffix."""
    unused_clocks: list[Path]
    """The locations named by `[[sync]]` tables that apply to no recording."""


def scan(settings: ScanSettings, settle_seconds: float, only_in: str | None = None) -> Listing:
    """Lists the recordings anywhere in the capture folder, or with `only_in` just those directly in that subfolder.

    A recording modified in the last `settle_seconds` is marked `young`. It raises `PlaymillError` if the capture folder
    is missing, or if a folder that is not excluded cannot be listed.
    """
    if not (folder := settings.captures).is_dir():
        raise PlaymillError(
            f"The capture folder {folder} {'is not a folder' if folder.exists() else 'does not exist'}: "
            "name the folder of your recordings. That is the setting captures in playmill.toml, --captures on the "
            "command line, and the first argument of playmill.build."
        )
    scanner = _Scanner(settings, settle_seconds)
    start = scanner.root.folder(only_in or "")
    captures = list(scanner.walk(start, frozenset(), is_deep=only_in is None)) if start else []
    # If two files each list the other as a side file, neither would be a recording, so the first is kept.
    taken = set(scanner.claimed)
    for capture in sorted(each for each in captures if each.files.beside and not each.files.found_by):
        taken.update(() if str(capture.location) in taken else (file for _, file in capture.files.beside))
    claimed, scanner.claimed = scanner.claimed, taken
    captures += scanner.leftovers()

    def is_free(files: Files) -> bool:
        if files.pictures:  # A log that names these pictures takes them, unless all have T.E.D.D.'s file names.
            is_named = any(f"{files.location}{os.sep}{name}" in claimed for name in files.pictures)
            return not is_named or all(map(gives_controls, files.pictures))
        return bool(files.found_by) or str(files.location) not in taken

    strays = [path for path, file in scanner.halves.items() if file not in taken and not is_excluded(path, settings)]
    kept = [each for each in captures if is_free(each.files)] if taken else captures
    kept, unused_clocks = _with_clocks(kept, settings)
    return Listing(kept, scanner.gaps, scanner.seen + list(scanner.halves), strays, scanner.held, unused_clocks)


def clock_names(captures: Sequence[Capture], root: Path) -> dict[str, str]:
    """Returns the path of the recording that each name in a `[[sync]]` table would mean, in the capture folder `root`.

    A table may name a recording by its path, or by a file that belongs to it alone.
    """
    owners = defaultdict(set)
    for capture in (each for each in captures if each.files.found_by and not each.files.part):
        for file in capture.files.locations():
            owners[os.path.relpath(file, root).replace(os.sep, "/")].add(capture.path)
    of_files = {name: paths.pop() for name, paths in owners.items() if len(paths) == 1}
    return of_files | {capture.path: capture.path for capture in captures}


def _with_clocks(captures: list[Capture], settings: ScanSettings) -> tuple[list[Capture], list[Path]]:
    """Gives each recording the first clock that the user has set for it. Also returns the locations of unused ones."""
    if not settings.clocks:
        return captures, []
    root, by_path, unused = settings.captures.resolve(), {each.path: each for each in captures}, []
    meant = {root / name: path for name, path in clock_names(captures, settings.captures).items()}
    for location, clock in settings.clocks.items():
        if location not in meant or (capture := by_path[meant[location]]).files.clock:
            unused.append(location)
            continue
        with suppress(FileNotFoundError):
            files = capture.files._replace(clock=clock)
            by_path[capture.path] = capture._replace(files=files, stamp=files.stamp())
    return list(by_path.values()), unused


def first_settled(settings: ScanSettings, settle_seconds: float) -> Capture | None:
    """Returns the first recording found that is neither excluded nor still being written, or None. It lists no more."""
    if not settings.captures.is_dir():
        return None
    scanner = _Scanner(settings, settle_seconds)
    captures = chain(scanner.walk(scanner.root, frozenset(), is_deep=True), scanner.leftovers())
    return next((each for each in captures if not (each.young or each.excluded)), None)


def is_excluded(path: str, settings: ScanSettings) -> bool:
    include, exclude = settings.include, settings.exclude
    return bool(include and not paths.matches(path, include)) or bool(exclude and paths.matches(path, exclude))


class _Scanner:
    def __init__(self, settings: ScanSettings, settle_seconds: float) -> None:
        self._settings, self._settle_seconds, self._suffixes = settings, settle_seconds, main_suffixes()
        self._added = [reader for reader in readers().values() if reader not in BUILT_IN]
        self._now, self._disk = time.time(), settings.captures.stat().st_dev
        self.root = Folder(settings.captures, self._entries)
        self.gaps: list[Gap] = []
        self.seen: list[str] = []
        self.claimed: set[str] = set()
        """The locations of the files and folders that belong to a recording which a format found."""
        self.halves: dict[str, str] = {}
        """The location of each video, table and set of pictures, by its path. Each may need a partner."""
        self.held: Counter[str] = Counter()
        self._with_pictures: dict[Folder, bool] = {}
        """Each folder that was walked and has pictures, and whether it is on another disk."""

    def walk(self, folder: Folder, above: frozenset[Path], *, is_deep: bool) -> Iterator[Capture]:
        real = folder.location.resolve()
        if real in above:  # A link back to a folder above.
            return
        prefix = folder.prefix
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
                could_be_recordings = suffix in self._suffixes or not _LOOKS_LIKE_A_FILE.fullmatch(entry.name)
                self.gaps.append(Gap(self._out_of_reach(path, Path(entry)), "dangling link", could_be_recordings))
            elif entry.is_dir():
                yield from self.walk(folder.folders[entry.name], above | {real}, is_deep=True) if is_deep else ()
            elif suffix in self._suffixes:
                with suppress(FileNotFoundError):  # Removed since it was listed.
                    location = folder.location / entry.name
                    files = Files(location, self._beside(location, suffix))
                    yield self._capture(path, files, mounted, None if files.beside else Stamp.of(entry.path))
            elif suffix in TABLE_SUFFIXES or suffix in VIDEO_SUFFIXES:
                self.halves[path] = entry.path
        if str(folder.location) not in self.claimed and any(map(gives_controls, pictures := sample_pictures(folder))):
            self.seen += [prefix + name for name in pictures]
            taken = [name for name in pictures if not is_excluded(prefix + name, self._settings)]
            files = Files(folder.location, pictures=tuple(sorted(taken or pictures)))
            capture = self._capture(prefix.rstrip("/") or ".", files, mounted)
            yield capture._replace(excluded=not taken, young=bool(taken) and self._is_young(capture.stamp))
        elif str(folder.location) not in self.claimed and count_pictures(folder):
            self._with_pictures[folder] = mounted

    def leftovers(self) -> Iterator[Capture]:
        """Yields the recordings that are only pictures. Call it after `walk`, since a log anywhere may name those."""
        unclaimed = {folder: mounted for folder, mounted in self._with_pictures.items() if self._is_unclaimed(folder)}
        folders = dict(unclaimed)
        for folder, mounted in unclaimed.items():  # A folder of classes is one or two above its pictures.
            for above in filter(None, (folder.parent, folder.parent and folder.parent.parent)):
                folders.setdefault(above, mounted)
        for folder in sorted(folders, key=lambda each: -each.prefix.count("/")):
            yield from self._found_in(folder, folders[folder], of_leftovers=True)
        for folder in filter(self._is_unclaimed, unclaimed):
            if count_pictures(folder) >= FEWEST_PICTURES:
                name = folder.with_suffix(PICTURE_SUFFIXES)[0]
                self.halves[f"{folder.prefix}*{suffix_of(name)}"] = folder.files[name]

    def _is_unclaimed(self, folder: Folder) -> bool:
        return self.claimed.isdisjoint(
            folder.files[name] for each in PICTURE_SUFFIXES for name in folder.by_suffix.get(each, ())
        )

    def _found_in(self, folder: Folder, mounted: bool, *, of_leftovers: bool = False) -> Iterator[Capture]:
        for reader in (each for each in readers().values() if each.takes_leftovers == of_leftovers):
            found = reader.find(folder, self._settings) if reader.find else ()
            for files in [each for each in found if str(each.location) not in self.claimed]:
                own = [str(files.location), *(file for _, file in files.beside), *files.covers]
                if of_leftovers and not self.claimed.isdisjoint(own):
                    continue
                if self._added and any(map(self._is_of_an_added_format, map(Path, own))):
                    continue
                self.claimed.update(own)
                path = folder.prefix + shown(files.location.name if files.name is None else files.name)
                with suppress(FileNotFoundError):
                    yield self._capture(
                        path.rstrip("/") or ".", files._replace(covers=(), found_by=reader.name), mounted
                    )

    def _is_of_an_added_format(self, file: Path) -> bool:
        asked = (reader for reader in self._added if file.suffix.lower() in reader.suffixes)
        with suppress(Exception):
            return any(reader.recognises(Source(Files(file), self._settings.for_reading())) for reader in asked)
        return False

    def _beside(self, file: Path, suffix: str) -> NamedFiles:
        for reader in self._added:
            with suppress(Exception):  # Reading the recording meets the same fault, and reports it.
                if reader.beside and suffix in reader.suffixes and (found := reader.beside(file)):
                    return found
        return ()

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
        stamp = Stamp.of(location, follows_links=False)
        return Capture(path, Files(location), stamp, is_excluded(path, self._settings), unreachable=True)

    def _capture(self, path: str, files: Files, mounted: bool, stamp: Stamp | None = None) -> Capture:
        stamp, excluded = stamp or files.stamp(), is_excluded(path, self._settings)
        young, recent = (not excluded and self._is_young(stamp, patience) for patience in (1, _PATIENCE_FOR_VIDEO))
        return Capture(path, files, stamp, excluded, young, mounted, recent=recent)

    def _is_young(self, stamp: Stamp, patience: int = 1) -> bool:
        return abs(self._now - stamp.modified_ns / 1e9) < patience * self._settle_seconds
