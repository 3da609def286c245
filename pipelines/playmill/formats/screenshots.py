"""Reads folders of screenshots that have no log: the action is in each picture's name, or is the name of its folder."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from playmill.config.stages import ScanSettings
from playmill.formats import values
from playmill.formats.containers.logs import peek
from playmill.formats.containers.member import Members, in_memory, of_texts
from playmill.formats.containers.pictures import PICTURE_SUFFIXES
from playmill.formats.folders import Folder, natural_order
from playmill.formats.layout import names
from playmill.formats.layout.looks import MOST_CLASSES
from playmill.formats.layout.reading import FormatHints, layout_reader, read_steps
from playmill.formats.layout.steps import Notes
from playmill.formats.pairing import TABLE_SUFFIXES
from playmill.formats.picture_names import Screenshots, take_apart
from playmill.formats.reader import Files, Recording, Sink, Source
from playmill.model.errors import counted, listed
from playmill.model.messages import Message
from playmill.model.names import UNPLACED, split_in_name
from playmill.tables.columns import Array

_FEWEST_PICTURES = 6
_DIGITS_OF_A_TIME = 10
_DIGITS = re.compile(r"[0-9]+")
_KINDS_OF_PICTURE = (*names.IMAGES, "depth", "mask", "seg", "segmentation", "raw", "processed", "plot", "thumbnail")
_USUAL_CLASSES = {"none", "nothing", "noop", "idle", "no", "straight", "run", "stop", "stay", "wait", *names.AMOUNTS}


def _find(folder: Folder, _: ScanSettings) -> Iterator[Files]:
    """Yields the folder's own pictures if their names hold actions, and those of its subfolders if they are classes."""
    if any(map(_has_a_log_of_pictures, filter(None, (folder, folder.parent)))):
        return
    own = {name: folder.files[name] for name in folder.with_suffix(PICTURE_SUFFIXES)}
    # In `duck/alice_1.png` and `duck/bob_1.png`, the folder is the class.
    is_a_class = (
        folder.parent is not None
        and _are_usual(_classes_in(folder.parent))
        and folder.location.name in _classes_in(folder.parent)
    )
    if len(own) >= _FEWEST_PICTURES and not is_a_class and _hold_actions(take_apart(list(own)), len(own)):
        yield _files(folder, own)
    elif classes := _classes_in(folder):
        homes = [each for name in classes for each in folder.folders[name].below(1)]
        inside = {(each, name) for each in homes for name in each.with_suffix(PICTURE_SUFFIXES)}
        pictures = {each.prefix.removeprefix(folder.prefix) + name: each.files[name] for each, name in inside}
        if len(pictures) >= max(_FEWEST_PICTURES, 2 * len(classes)):
            yield _files(folder, {name: pictures[name] for name in sorted(pictures, key=natural_order)})


def _has_a_log_of_pictures(folder: Folder) -> bool:
    """Tells whether a table in the folder names pictures. They are that log's, even if it is damaged."""
    starts = (peek(folder.files[name], 2000).lower() for name in folder.with_suffix(TABLE_SUFFIXES))
    return any(suffix in start for start in starts for suffix in PICTURE_SUFFIXES)


def _files(folder: Folder, pictures: dict[str, str]) -> Files:
    return Files(folder.location / next(iter(pictures)), tuple(pictures.items()), name="")


def _classes_in(folder: Folder) -> list[str]:
    """Returns the subfolders with pictures, if their names can be those of classes. Otherwise it returns nothing."""
    found = [
        name for name, each in folder.folders.items() if any(one.with_suffix(PICTURE_SUFFIXES) for one in each.below(1))
    ]
    return found if _may_be_classes(found) else []


def _may_be_classes(words: Iterable[str]) -> bool:
    """Tells whether some words can name classes, and do not name sessions, splits or kinds of picture."""
    words = set(words)
    are_numbers = all(word.isdecimal() and int(word) < MOST_CLASSES for word in words)
    are_numbered = len({_DIGITS.sub("", word) for word in words}) < len(words) and not all(
        names.starts_with(word, (*names.ACTIONS, "class", "label")) for word in words
    )
    are_other = any(split_in_name(word) != UNPLACED or names.is_called(word, _KINDS_OF_PICTURE) for word in words)
    return 2 <= len(words) <= MOST_CLASSES and (are_numbers or not are_numbered) and not are_other


def _are_usual(classes: Iterable[str]) -> bool:
    """Tells whether any of some classes is named as a game's actions usually are."""
    return any(names.is_key(each) or not names.words_in(each).isdisjoint(_USUAL_CLASSES) for each in classes)


def _hold_actions(found: Screenshots, count: int) -> bool:
    """Tells whether the names of most of `count` pictures hold something that can be an action."""
    words = [set(each.tolist()) for each in found.columns.values() if each.dtype.kind == "U"]
    are_classes = all(2 * len(each) <= count and _may_be_classes(each) for each in words)
    # Cameras such as `left` and `right` all have a picture of each moment, where a player makes only one choice.
    moments = [_DIGITS.findall(name) for name in found.pictures]
    are_cameras = len("".join(moments[0])) >= _DIGITS_OF_A_TIME and 2 * len(set(map(tuple, moments))) <= len(moments)
    return bool(found.columns) and are_classes and not are_cameras and 2 * len(found.pictures) > count


def _read(source: Source, sink: Sink) -> Recording:
    pictures, notes = list(source.named), Notes()
    classes = [name.partition("/")[0] for name in pictures] if "/" in pictures[0] else None
    found = take_apart(pictures, classes)
    if odd := sorted(set(pictures).difference(found.pictures), key=natural_order):
        text = f"left out {counted(len(odd), 'picture')} not named like the others, such as {odd[0]}."
        notes.damage.append(Message("misnamed_pictures", text))
    labels = (
        sorted(set(found.columns["label"].tolist()))
        if "label" in found.columns and found.columns["label"].dtype.kind == "U"
        else []
    )
    if labels and not (_are_usual(labels) or source.settings.arrays.action_names):
        text = f"{listed(labels)} are taken as the actions. If they are, list them in arrays.action_names."
        notes.doubts.append(Message("guessed_classes", text))
    notes.evidence["labels"] = "from the folders' names" if classes else "from the pictures' names"
    notes.evidence["order"] = "none, since no number follows time" if found.places is None else "by the names' numbers"
    hints = FormatHints(has_timeline=found.places is not None)
    return read_steps(_members(found, source), source, sink, hints, notes)


def _members(found: Screenshots, source: Source) -> Members:
    """Returns the table that the names stand for. A row with no picture marks each place where numbers are skipped."""
    columns: dict[str, Array] = {"picture": np.array(found.pictures), **found.columns, "episode": found.sessions}
    if (labels := columns.get("label")) is not None and labels.dtype.kind == "U" and np.char.isdecimal(labels).all():
        columns["label"] = labels.astype(np.int64)
    if found.places is not None and values.ticks_a_second("", found.places):
        columns["time"] = found.places
    elif found.places is not None:
        skips = np.diff(found.places) > 1.5 * values.usual_step(found.places)
        gaps = 1 + np.flatnonzero(skips & (found.sessions[1:] == found.sessions[:-1]))
        columns = {
            name: np.insert(each, gaps, "" if name == "picture" else each[gaps], axis=0)
            for name, each in columns.items()
        }
    return {
        name: of_texts(name, each.tolist(), source.limits)
        if each.dtype.kind == "U"
        else in_memory(name, each, source.limits)
        for name, each in columns.items()
    }


SCREENSHOTS = layout_reader(
    "screenshots",
    accepts="screenshots with the action in their names or their folder's",
    read=_read,
    find=_find,
    takes_leftovers=True,
    kept_share=10,
)
