"""Finds the numbered pictures that belong with a log which does not name them, and gives each row its picture."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from playmill.formats import values
from playmill.formats.containers.member import Member, Members, in_memory
from playmill.formats.containers.pictures import PICTURE_SUFFIXES
from playmill.formats.folders import Folder, NamedFiles, suffix_of
from playmill.formats.layout import looks, names
from playmill.formats.layout.reading import FormatHints
from playmill.formats.layout.steps import Notes
from playmill.formats.pairing import WORD_AT_THE_END, stem_of
from playmill.formats.picture_names import LONGEST_USUAL_STEP, Numbering, numbering_of
from playmill.model.errors import counted
from playmill.model.messages import Message
from playmill.tables.columns import Array

FEWEST_PICTURES = 4
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_MARK = re.compile(r"[-_ ]")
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
    near = [each for each in folders_of_pictures(folder) if count_pictures(each) >= FEWEST_PICTURES] if logs else []
    if not near:
        return {}
    suffixes = set(map(suffix_of, logs))
    others = [each for each in near if each is not folder and not _has_logs(each, folder, suffixes)]
    homes = [folder] if folder in near else [each for each in others if each.prefix.startswith(folder.prefix)] or others
    homes = [each for each in homes if names.is_called(each.location.name, names.IMAGES)] if len(homes) > 1 else homes
    shared = homes[0].with_suffix(PICTURE_SUFFIXES) if len(homes) == 1 else []
    by_folder, by_start = defaultdict(list), defaultdict(list)
    for each in others:
        by_folder[each.location.name].append(each)
    for name in shared:
        for mark in _MARK.finditer(name):
            by_start[name[: mark.start()]].append(name)
    found = {}
    for log in logs:
        stems = dict.fromkeys((stem_of(log), WORD_AT_THE_END.sub("", stem_of(log))))
        if len(own := [each for stem in stems for each in by_folder[stem]]) == 1:
            found[log] = _located(own[0], own[0].with_suffix(PICTURE_SUFFIXES))
        elif shared:
            alike = next(filter(None, map(by_start.__getitem__, stems)), shared if len(logs) == 1 else [])
            found[log] = _located(homes[0], alike)
    return {log: pictures for log, pictures in found.items() if pictures}


def _has_logs(pictures: Folder, other: Folder, suffixes: set[str]) -> bool:
    """Tells whether a folder of pictures, or the one above it, has logs of its own. `other` does not count."""
    places = (each for each in (pictures, pictures.parent) if each and each not in (other, other.parent))
    return any(not suffixes.isdisjoint(each.by_suffix) for each in places)


def _located(folder: Folder, pictures: list[str]) -> NamedFiles:
    return tuple((name, folder.files[name]) for name in series_in(pictures))


def series_in(files: list[str]) -> list[str]:
    """Returns the file names that differ only in their numbers, if most of `files` do so."""
    series = defaultdict(list)
    for name in files:
        series[_NUMBER.sub("0", name)].append(name)
    largest = max(series.values(), key=len, default=[])
    return largest if len(largest) >= FEWEST_PICTURES and 3 * len(largest) > 2 * len(files) else []


def pictures_of_rows(
    pictures: Sequence[str], columns: Sequence[Member], notes: Notes, *, are_needed: bool
) -> list[str]:
    """Returns the name of each row's picture, or "" where it is missing. Returns nothing if the two do not pair.

    They pair by a column that holds the pictures' numbers. Without one they pair in order, and must be equally many,
    with no number skipped.
    Unless they `are_needed`, since the log has no observations, most rows must have one.
    """
    numbering, rows = numbering_of(pictures), columns[0].rows
    in_order, keys = [pictures[at] for at in numbering.order], numbering.at(numbering.order).counter
    counters = {each.name: found for each in columns if (found := _as_counter(each)) is not None}
    steps = (
        np.diff(keys)
        if keys is not None and numbering.follows_time and keys[0] < values.EARLIEST_UNIX_TIME
        else np.zeros(1)
    )
    has_skips = steps.max() > LONGEST_USUAL_STEP * (usual := np.median(steps))
    if keys is not None and has_skips and keys[-1] - keys[0] == (rows - 1) * usual:
        counters["the rows' order"] = keys[0] + usual * np.arange(rows)
    if keys is not None and len(by_key := dict(zip(keys.tolist(), in_order, strict=True))) == len(keys):
        for name, wanted in counters.items():
            # A log may count from 0 while its pictures count from 1.
            is_shifted = len(keys) == rows and not np.ptp(keys - wanted) and abs(keys[0] - wanted[0]) == 1
            named = in_order if is_shifted else [by_key.get(each, "") for each in wanted.tolist()]
            paired = np.flatnonzero(list(map(bool, named)))
            if 2 * len(paired) > (min(rows, len(keys)) if are_needed else rows) and 2 * np.ptp(paired) >= rows:
                notes.evidence["pictures"] = f"by their numbers, in {name}"
                if unused := len(keys) - len(paired):
                    text = f"left out {counted(unused, 'picture')} whose number no row of {name} has."
                    notes.doubts.append(Message("pictures_without_rows", text))
                if not is_shifted and keys[0] == wanted.min() + 1 and keys[-1] == wanted.max():
                    text = (
                        f"{name} starts one below the pictures' numbers. If they count from 1, labels are a step off: "
                    )
                    notes.doubts.append(Message("guessed_picture_numbers", f"{text}delete the log's last row."))
                return named
    notes.evidence["pictures"] = "in the order of their numbers, one for each row"
    return in_order if len(in_order) == rows and not has_skips else []


def with_timeline(members: Members, numbering: Numbering, hints: FormatHints) -> tuple[Members, FormatHints]:
    """Adds to the members what the numbers of the rows' files say: sessions, times, and gaps where numbers skip."""
    counter, sessions = numbering
    limits, rows = next(iter(members.values())).limits, len(sessions)
    added = {"session_id": np.unique(sessions, return_inverse=True)[1]} if (sessions != sessions[0]).any() else {}
    is_timed = counter is not None and hints.has_timeline and counter.min() >= values.EARLIEST_UNIX_TIME
    added |= {"time": counter} if counter is not None and is_timed else {}
    members = members | {name: in_memory(name, each, limits) for name, each in added.items() if name not in members}
    if counter is None or is_timed or not (hints.has_timeline and numbering.follows_time):
        return members, hints
    skips = (np.diff(counter) > LONGEST_USUAL_STEP * values.usual_step(counter)) & (sessions[1:] == sessions[:-1])
    if not skips.any():
        return members, hints
    repeated = np.arange(rows).repeat(np.append(1, 1 + skips))  # The first of each pair of rows becomes the gap.
    members = {name: each.at_rows(repeated) if each.rows == rows else each for name, each in members.items()}
    return members, replace(hints, gaps=np.diff(repeated, append=rows) == 0)


def numbering_of_rows(pictures: Sequence[str]) -> Numbering:
    """Returns the numbering of a log's pictures. A row with none, as "", gets a place between its neighbours."""
    named = np.flatnonzero(list(map(bool, pictures)))
    (counter, sessions), rows = numbering_of(list(filter(None, pictures))), np.arange(len(pictures))
    nearest = np.searchsorted(named, rows).clip(max=len(named) - 1)
    return Numbering(None if counter is None else np.interp(rows, named, counter), sessions[nearest])


def are_shuffled(pictures: Sequence[str], columns: Iterable[Member]) -> bool:
    """Tells whether a log lists numbered pictures in no order, as one does that was shuffled for training."""
    if sum(map(bool, pictures)) < _FEWEST_TO_JUDGE:
        return False
    counter = (numbering := numbering_of_rows(pictures)).counter
    if counter is None or 3 * np.count_nonzero(np.diff(counter) < 0) <= len(counter) or not numbering.follows_time:
        return False
    return not any(looks.is_clock(each) and looks.rises(each) for each in columns)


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
