"""Finds the numbered pictures that belong with a log which does not name them, and gives each row its picture."""

import re
from collections.abc import Sequence

import numpy as np

from playmill.formats.containers.member import Member
from playmill.formats.containers.pictures import PICTURE_SUFFIXES
from playmill.formats.folders import Folder, NamedFiles, suffix_of
from playmill.formats.layout import names
from playmill.formats.layout.steps import Notes
from playmill.formats.pairing import WORD_AT_THE_END, stem_of
from playmill.model.errors import counted
from playmill.model.messages import Message
from playmill.tables.columns import Array

FEWEST_PICTURES = 4
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_MOST_NEIGHBOURS = 10
_FEWEST_TO_JUDGE = 10


def count_pictures(folder: Folder) -> int:
    return sum(len(folder.by_suffix.get(suffix, ())) for suffix in PICTURE_SUFFIXES)


def folders_of_pictures(folder: Folder) -> list[Folder]:
    """Returns the folders with pictures among this one, those under it, and those beside it if they are few."""
    is_one_of_few = folder.parent is not None and len(folder.parent.folders) < _MOST_NEIGHBOURS
    beside = (each for sibling in (folder.siblings() if is_one_of_few else ()) for each in sibling.below(1))
    return list(filter(count_pictures, (*folder.below(2), *beside)))


def numbered_pictures(folder: Folder, logs: Sequence[str]) -> dict[str, NamedFiles]:
    """Returns the pictures of each of a folder's `logs` that has any.

    They are those in a folder named after the log, or those whose names start with the log's. A folder's only log also
    gets the only pictures near it, unless another log is nearer to those.
    """
    near, found = [each for each in folders_of_pictures(folder) if count_pictures(each) >= FEWEST_PICTURES], {}
    for log in logs if near else ():
        stems = (stem_of(log), WORD_AT_THE_END.sub("", stem_of(log)))
        homes = [each for each in near if each is not folder and not _has_logs(each, folder, suffix_of(log))]
        if len(own := [each for each in homes if each.location.name in stems]) == 1:
            found[log] = _numbered_in(own[0])
            continue
        prefixes = tuple(stem + mark for stem in stems for mark in "_- ")
        homes = (
            [folder] if folder in near else [each for each in homes if each.prefix.startswith(folder.prefix)] or homes
        )
        homes = (
            [each for each in homes if names.is_called(each.location.name, names.IMAGES)] if len(homes) > 1 else homes
        )
        if len(homes) == 1:
            found[log] = _numbered_in(homes[0], prefixes) or (_numbered_in(homes[0]) if len(logs) == 1 else ())
    return {log: pictures for log, pictures in found.items() if pictures}


def _has_logs(pictures: Folder, other: Folder, suffix: str) -> bool:
    """Tells whether a folder of pictures, or the one above it, has logs of its own. `other` does not count."""
    return any(
        each not in (None, other, other.parent) and suffix in each.by_suffix
        for each in (pictures, pictures.parent)
        if each
    )


def _numbered_in(folder: Folder, prefixes: tuple[str, ...] = ("",)) -> NamedFiles:
    return tuple((name, folder.files[name]) for name in series_in(folder, PICTURE_SUFFIXES, prefixes))


def series_in(
    folder: Folder, suffixes: tuple[str, ...] = PICTURE_SUFFIXES, prefixes: tuple[str, ...] = ("",)
) -> list[str]:
    """Returns the names of a folder's files that differ only in their numbers, if most with those affixes do so."""
    series: dict[str, list[str]] = {}
    for name in folder.with_suffix(suffixes):
        if name.startswith(prefixes):
            series.setdefault(_NUMBER.sub("0", name), []).append(name)
    largest = max(series.values(), key=len, default=[])
    return largest if len(largest) >= FEWEST_PICTURES and 3 * len(largest) > 2 * sum(map(len, series.values())) else []


def numbers_in(series: Sequence[str]) -> Array:
    """Returns the numbers in file names that differ only in those, with a row for each name."""
    return np.array([_NUMBER.findall(stem_of(name)) for name in series], np.float64)


def pictures_of_rows(pictures: Sequence[str], columns: Sequence[Member], notes: Notes) -> list[str]:
    """Returns the name of each row's picture, or "" where it is missing. Returns nothing if the two do not pair.

    They pair by a column that holds the pictures' numbers. Without one they pair in order, and must be equally many.
    """
    numbers = numbers_in(pictures)
    order = np.lexsort(numbers.T[::-1])
    in_order, keys = [pictures[at] for at in order], _counter_in(numbers[order])
    rows, by_key = columns[0].rows, dict(zip(keys.tolist(), in_order, strict=True))
    counters = {each.name: found for each in columns if (found := _as_counter(each)) is not None}
    for name, wanted in counters.items() if len(by_key) == len(keys) else ():
        # A log may count from 0 while its pictures count from 1.
        is_shifted = len(keys) == rows and not np.ptp(keys - wanted)
        named = in_order if is_shifted else [by_key.get(each, "") for each in wanted.tolist()]
        if 2 * (paired := rows - named.count("")) > min(rows, len(keys)):
            notes.evidence["pictures"] = f"by their numbers, in {name}"
            if unused := len(keys) - paired:
                text = f"left out {counted(unused, 'picture')} whose number no row of {name} has."
                notes.doubts.append(Message("pictures_without_rows", text))
            return named
    notes.evidence["pictures"] = "in the order of their numbers, one for each row"
    return in_order if len(in_order) == rows else []


def _counter_in(numbers: Array) -> Array:
    return np.asarray(max(numbers.T, key=lambda each: len(np.unique(each))))


def _moves(pictures: Sequence[str]) -> Array:
    """Returns how far the pictures' numbers move from each to the next, or nothing unless they are one series."""
    named = [each for each in pictures if each]
    if (
        len(named) < FEWEST_PICTURES
        or len({_NUMBER.sub("0", each) for each in named}) > 1
        or not _NUMBER.search(stem_of(named[0]))
    ):
        return np.zeros(0)
    counter = np.full(len(pictures), np.nan)
    counter[[bool(each) for each in pictures]] = _counter_in(numbers_in(named))
    return np.diff(counter)


def sessions_in(numbers: Array) -> Array:
    """Numbers the sessions of a series in order, whose counter starts again in each, as in `run_2_frame_0.png`."""
    return np.append(0, np.cumsum(np.diff(_counter_in(numbers)) <= 0))


def are_shuffled(pictures: Sequence[str]) -> bool:
    """Tells whether a log lists numbered pictures in no order, as one does that was shuffled for training."""
    moves = _moves(pictures)
    return len(moves) >= _FEWEST_TO_JUDGE and 3 * np.count_nonzero(moves < 0) > len(moves)


def rows_after_skips(pictures: Sequence[str]) -> Array:
    """Returns a mask of the rows whose picture's number is further than usual from the one before."""
    moves = _moves(pictures)
    is_counted = len(moves) and 2 * np.count_nonzero(moves == (usual := np.nanmedian(moves))) > len(moves)
    return np.append(False, moves >= 2 * usual) if is_counted and usual > 0 else np.zeros(len(pictures), bool)


def _as_counter(column: Member) -> Array | None:
    """Returns the numbers of a column that could number the pictures, as 7 or as `frame_7`, or None."""
    may_count = names.is_counter(column.name) or names.is_clock(column.name) or names.is_positional(column.name)
    if len(column.shape) != 1 or not (column.is_text or (column.is_numeric and may_count)):
        return None
    if column.is_text:
        numbers = np.array([(_NUMBER.findall(each) or ["nan"])[-1] for each in column.texts()], np.float64)
    else:
        numbers = column.with_gaps()
    return numbers if len(np.unique(numbers)) == len(numbers) else None
