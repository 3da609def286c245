"""Reads what a recording's path says: its day, its split, its task, and whether a glob matches it."""

import datetime
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from playmill.model.names import SPLIT_NAMES, UNPLACED

_DATE = re.compile(r"(?<![0-9])(?=((?:19|20)[0-9]{2})([-_/.]?)([0-9]{2})\2([0-9]{2})([0-9]*))")
_MAY_END_A_DATE = re.compile(r"^[0-9]{2}|(?:19|20)[0-9]{2}[-_.]?[01][0-9]")
_TIME_DIGITS = (0, 4, 6)  # 20200403, 202004031230 or 20200403123059.
_DATE_FOLDERS = re.compile(r"/(?:19|20)[0-9]{2}/[01][0-9]/[0-3][0-9]/")


@lru_cache(1 << 16)
def day_in(path: str) -> str | None:
    """Returns the last date in the path as YYYY-MM-DD, or None. Only dates written with the year first count."""
    folder, _, name = path.rpartition("/")
    if folder and not _MAY_END_A_DATE.search(name):
        return day_in(folder)  # The name has no date, so the folder's cached answer serves all its files.
    for year, _, month, day, more_digits in reversed(_DATE.findall(path)):
        if len(more_digits) in _TIME_DIGITS:
            try:
                return datetime.date(int(year), int(month), int(day)).isoformat()
            except ValueError:
                continue
    return None


@lru_cache(1 << 16)
def pinned_split(path: str) -> int:
    """Returns the number of the split that the path's last part or nearest folder is named for, or else `UNPLACED`."""
    folders = path.lower().split("/")  # A recording can be a folder itself.
    return next((SPLIT_NAMES[folder] for folder in reversed(folders) if folder in SPLIT_NAMES), UNPLACED)


def task_in(path: str, own_folders: int = 0) -> str:
    """Returns a recording's task: the name of the nearest folder above it that is not a date or a split, or "".

    The nearest `own_folders` folders are skipped, since they belong to the recording's format.
    """
    return _task_of_folder("/".join(path.split("/")[: -1 - own_folders]))


@lru_cache(1 << 12)
def _task_of_folder(folder: str) -> str:
    names = _DATE_FOLDERS.sub("/", f"/{folder}/").split("/")
    tasks = (name for name in reversed(names) if name and name.lower() not in SPLIT_NAMES and not _is_date(name))
    return next(tasks, "")


def _is_date(name: str) -> bool:
    """Tells whether a folder's name is only a date, with or without a time of day."""
    return day_in(name) is not None and not re.search(r"[^\W\d_TZ]", name)


def matches(path: str, globs: Iterable[str]) -> bool:
    """Tells whether a glob matches the path or a folder above it. A glob with no slash may match at any depth."""
    parts = path.split("/")
    for glob in globs:
        written = glob.replace("\\", "/").rstrip("/")
        pattern = written.removeprefix("./")
        names = ["/".join(parts[: end + 1]) for end in range(len(parts))] if "/" in written else parts
        spellings = {pattern, pattern.replace("**/", "")}
        if pattern in names or any(fnmatchcase(name, spelling) for name in names for spelling in spellings):
            return True
    return False
