"""What a recording's path says: its day, its pinned split, and whether a glob names it."""

import datetime
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

_DATE = re.compile(r"(?<![0-9])(?=((?:19|20)[0-9]{2})([-_/.]?)([0-9]{2})\2([0-9]{2})([0-9]*))")
_TIME_DIGITS = (0, 4, 6)  # 20200403, 202004031230 or 20200403123059.
_PINS = {"train": "train", "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev", "test": "test"}


@lru_cache(1 << 16)
def day_in(path: str) -> str | None:
    """The year-first date nearest the file."""
    for year, _, month, day, more_digits in reversed(_DATE.findall(path)):
        if len(more_digits) in _TIME_DIGITS:
            try:
                return datetime.date(int(year), int(month), int(day)).isoformat()
            except ValueError:
                continue
    return None


def pinned_split(path: str) -> str | None:
    folders = path.lower().split("/")  # A recording can be a folder itself.
    return next((_PINS[folder] for folder in reversed(folders) if folder in _PINS), None)


def copy_precedence(path: str) -> int:
    """Of several files with one content, the lowest is used."""
    return ("test", "dev", "train", None).index(pinned_split(path))


def matches(path: str, globs: Iterable[str]) -> bool:
    """Whether a glob names the path or a folder above it. One with no slash names any part of the path."""
    parts = path.split("/")
    for glob in globs:
        written = glob.replace("\\", "/").rstrip("/")
        pattern = written.removeprefix("./")
        names = ["/".join(parts[: end + 1]) for end in range(len(parts))] if "/" in written else parts
        spellings = {pattern, pattern.replace("**/", "")}
        if pattern in names or any(fnmatchcase(name, spelling) for name in names for spelling in spellings):
            return True
    return False


@lru_cache(1 << 16)
def natural_order(path: str) -> tuple[list[str | int], str]:
    """A sort key that puts `training_data10` after `training_data9`."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], path
