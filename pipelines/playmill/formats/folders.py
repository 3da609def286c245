"""A cached listing of the capture folder, in which formats look for their recordings and the files they name.

Paths are looked up in the listing, so `..` or an absolute path in a log cannot lead out of the capture folder.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_DEEPEST_SEARCH = 3
_DIGITS = re.compile(r"([0-9]+)")
_UNIQUE_NAME = re.compile(r"20[0-9]{2}(\D?[0-9]{2}){5}|1[0-9]{9}|(?=[a-z]*[0-9][0-9]*[a-z])[0-9a-z]{20}")
"""Matches a date and time, a Unix time or a random id."""

NamedFiles = tuple[tuple[str, str], ...]
"""Pairs of the name by which a format asks for a file, and that file's location."""


class Folder:
    """The capture folder or a folder inside it, without its hidden and system files. It is listed once, when needed."""

    def __init__(
        self,
        location: Path,
        list_entries: Callable[["Folder"], list[os.DirEntry[str]]],
        prefix: str = "",
        parent: "Folder | None" = None,
    ) -> None:
        self.location, self.prefix, self.parent, self._list_entries = location, prefix, parent, list_entries
        self._folders_with: dict[object, list[Folder]] = {}

    @cached_property
    def _every_entry(self) -> list[os.DirEntry[str]]:
        return self._list_entries(self)

    @cached_property
    def entries(self) -> list[os.DirEntry[str]]:
        # Safari keeps an unfinished download, under its final name, in a folder that ends in .download.
        return [
            entry
            for entry in self._every_entry
            if not (entry.name.startswith(".") or entry.name.endswith(".download") or entry.name in _SYSTEM_FOLDERS)
        ]

    @cached_property
    def files(self) -> dict[str, str]:
        """The location of each file, by its name."""
        return {entry.name: entry.path for entry in self.entries if _is(entry.is_file)}

    @cached_property
    def folders(self) -> dict[str, "Folder"]:
        return {
            entry.name: Folder(Path(entry), self._list_entries, f"{self.prefix}{shown(entry.name)}/", self)
            for entry in self.entries
            if _is(entry.is_dir)
        }

    @cached_property
    def by_suffix(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.files:
            names[suffix_of(name)].append(name)
        return dict(names)

    def has_hidden(self, name: str) -> bool:
        return len(self._every_entry) > len(self.entries) and any(entry.name == name for entry in self._every_entry)

    def with_suffix(self, suffixes: Iterable[str]) -> list[str]:
        names = [name for suffix in suffixes for name in self.by_suffix.get(suffix, ())]
        return sorted(names, key=natural_order) if len(names) > 1 else names

    def folder(self, path: str) -> "Folder | None":
        found: Folder | None = self
        for name in filter(None, path.split("/")):
            found = found and (found.parent if name == ".." else found if name == "." else found.folders.get(name))
        return found

    def file(self, path: str) -> str | None:
        above, _, name = path.rpartition("/")
        return folder.files.get(name) if (folder := self.folder(above)) else None

    def below(self, depth: int = _DEEPEST_SEARCH) -> Iterator["Folder"]:
        """Yields this folder, and the folders under it down to that depth."""
        yield self
        for name in sorted(self.folders, key=natural_order) if depth else ():
            yield from self.folders[name].below(depth - 1)

    def folders_with(self, suffixes: tuple[str, ...], without: tuple[str, ...]) -> list["Folder"]:
        """Returns the subfolders that hold a file with one of `suffixes` and none with one of `without`."""
        # The answer is kept, since each of thousands of folders may ask about its siblings.
        if (key := (suffixes, without)) not in self._folders_with:
            held = ((each, each.by_suffix.keys()) for each in self.below(1) if each is not self)
            self._folders_with[key] = [each for each, kinds in held if kinds & suffixes and not kinds & without]
        return self._folders_with[key]

    def siblings(self) -> list["Folder"]:
        return [each for each in self.parent.below(1) if each not in (self, self.parent)] if self.parent else []


def _is(question: Callable[[], bool]) -> bool:
    try:
        return question()
    except OSError:  # A link that leads back to itself.
        return False


def shown(name: str) -> str:
    """Returns a file name with any bytes that are not UTF-8 escaped, so that it can be printed and stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


@lru_cache(1 << 16)
def natural_order(path: str) -> tuple[list[str | int], str]:
    """Returns a sort key that puts `training_data10` after `training_data9`."""
    pieces: list[Any] = _DIGITS.split(path)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, path


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def find_named(folder: Folder, log: str, written: Iterable[str]) -> NamedFiles:
    """Finds the files that a log names, perhaps by paths from another machine. Missing files are left out.

    `log` is the log's file name in `folder`, and `written` its paths. Returns each path with the file's location. Files
    that the log puts in one folder must be in one folder here, so a lost picture is never taken from another run.
    """
    by_folder: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for text in written:
        above, _, name = text.replace("\\", "/").rpartition("/")
        by_folder[above][text] = name
    found: list[tuple[str, str]] = []
    for above, names in by_folder.items():
        if home := _home_of(folder, log, above, set(names.values()), is_only=len(by_folder) == 1):
            found += [(text, home.files[name]) for text, name in names.items() if name in home.files]
    return tuple(found)


def _home_of(folder: Folder, log: str, written: str, names: set[str], *, is_only: bool) -> Folder | None:
    """Finds the folder that the file `log` calls `written`, and that holds some of `names`, or returns None.

    It tries each ending of that path, from the log's folder upwards, and then searches the folders nearby. A folder of
    another name is accepted only if `is_only`, which says that the log names no other folder.
    """

    def holds(each: Folder | None) -> bool:
        return each is not None and not names.isdisjoint(each.files)

    parts = [each for each in posixpath.normpath(written).split("/") if each not in ("", ".")]
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    candidates, above = [*map(folder.folder, endings), folder], folder.parent
    while above:
        candidates += map(above.folder, endings)
        above = above.parent
    if exact := next(filter(holds, candidates), None):
        return exact

    stem, below = log.rpartition(".")[0], list(filter(holds, folder.below()))
    cousins = [each for sibling in folder.siblings() for each in sibling.below(1) if each.location.name == stem]
    named = [each for each in (*below, *filter(holds, cousins)) if each.location.name in (stem, *parts[-1:])]
    if len(named) == 1:
        return named[0]
    everywhere = (each for sibling in folder.siblings() for each in sibling.below(1))
    if all(_UNIQUE_NAME.search(name) for name in names):  # No other run has pictures with such names.
        return next(filter(holds, (*below, *everywhere)), None)
    # The folder was renamed, or the log names none. A folder nearby may belong to another log, so it is not taken if
    # there are other logs about, or if its name differs only by a number, as `run1` does from `run2`.
    near = below or [each for each in folder.siblings() if holds(each) and suffix_of(log) not in each.by_suffix]
    if len(near) != 1 or not is_only or len(folder.by_suffix.get(suffix_of(log), ())) > 1:
        return None
    return None if parts and _DIGITS.sub("", parts[-1]) == _DIGITS.sub("", near[0].location.name) else near[0]
