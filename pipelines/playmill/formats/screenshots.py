"""Reads folders of screenshots that have no log: the action is in each picture's name, or is the name of its folder."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from playmill.config.stages import ScanSettings
from playmill.formats.containers.logs import peek
from playmill.formats.containers.member import Members, in_memory, of_texts
from playmill.formats.containers.pictures import PICTURE_SUFFIXES
from playmill.formats.folders import Folder, natural_order
from playmill.formats.layout import names
from playmill.formats.layout.looks import MOST_CLASSES
from playmill.formats.layout.reading import FormatHints, layout_reader, read_steps
from playmill.formats.layout.steps import Notes
from playmill.formats.numbered_pictures import count_pictures, with_timeline
from playmill.formats.pairing import TABLE_SUFFIXES
from playmill.formats.picture_names import Screenshots, take_apart
from playmill.formats.reader import Files, Recording, Sink, Source
from playmill.model.errors import counted, listed
from playmill.model.messages import Message
from playmill.model.names import UNPLACED, split_in_name

_FEWEST_SCREENSHOTS = 6
_DIGITS_OF_A_TIME = 10
_DIGITS = re.compile(r"[0-9]+")
_KINDS_OF_PICTURE = (*names.IMAGES, "depth", "mask", "seg", "segmentation", "raw", "processed", "plot", "thumbnail")
_SET_ASIDE = ("debug", "tmp", "temp", "backup", "old", "unused", "trash", "deleted", "preview")
_USUAL_CLASSES = {"none", "nothing", "noop", "idle", "no", "straight", "run", "stop", "stay", "wait", *names.AMOUNTS}


def _find(folder: Folder, _: ScanSettings) -> Iterator[Files]:
    """Yields the folder's own pictures if their names hold actions, and those of its subfolders if they are classes."""
    own = folder.with_suffix(PICTURE_SUFFIXES)
    # In `duck/alice_1.png` and `duck/bob_1.png`, the folder is the class.
    beside = _classes_in(folder.parent) if folder.parent else []
    if (
        len(own) >= _FEWEST_SCREENSHOTS
        and not (_are_usual(beside) and folder.location.name in beside)
        and _hold_actions(tuple(own))
    ):
        pictures = {name: folder.files[name] for name in own}
    else:
        homes = [each for name in _classes_in(folder) for each in folder.folders[name].below(1)]
        pictures = {
            each.prefix.removeprefix(folder.prefix) + name: each.files[name]
            for each in homes
            for name in each.with_suffix(PICTURE_SUFFIXES)
        }
    is_enough = len(pictures) >= max(_FEWEST_SCREENSHOTS, 2 * len(_classes_in(folder)))
    if is_enough and not any(map(_has_a_log_of_pictures, filter(None, (folder, folder.parent)))):
        yield Files(folder.location / next(iter(pictures)), tuple(pictures.items()), name="")


@lru_cache(4)  # Each of thousands of folders asks about the one above it.
def _has_a_log_of_pictures(folder: Folder) -> bool:
    """Tells whether a table in the folder names pictures. They are that log's, even if it is damaged."""
    starts = (peek(folder.files[name], 2000).lower() for name in folder.with_suffix(TABLE_SUFFIXES))
    return any(suffix in start for start in starts for suffix in PICTURE_SUFFIXES)


@lru_cache(4)
def _classes_in(folder: Folder) -> list[str]:
    """Returns the subfolders with pictures, if their names can be those of classes. Otherwise it returns nothing."""
    found = [name for name, each in folder.folders.items() if any(map(count_pictures, each.below(1)))]
    found = [name for name in found if not names.is_called(name, _SET_ASIDE)]
    return sorted(found, key=natural_order) if _may_be_classes(found) else []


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


@lru_cache(1 << 10)
def _hold_actions(pictures: tuple[str, ...]) -> bool:
    """Tells whether the names of most of the pictures hold something that can be an action."""
    found, count = take_apart(pictures), len(pictures)
    words = [set(each.tolist()) for each in found.columns.values() if each.dtype.kind == "U"]
    are_classes = all(2 * len(each) <= count and _may_be_classes(each) for each in words)
    # Cameras such as `left` and `right` all have a picture of each moment, where a player makes only one choice.
    moments = [_DIGITS.findall(name) for name in found.pictures]
    are_cameras = len("".join(moments[0])) >= _DIGITS_OF_A_TIME and 2 * len(set(map(tuple, moments))) <= len(moments)
    return bool(found.columns) and are_classes and not are_cameras and 2 * len(found.pictures) > count


def _read(source: Source, sink: Sink) -> Recording:
    pictures, notes = list(source.named), Notes()
    in_folders = "/" in pictures[0]
    found = take_apart(pictures, has_class_folders=in_folders)
    if odd := sorted(set(pictures).difference(found.pictures), key=natural_order):
        text = f"left out {counted(len(odd), 'picture')} not named like the others, such as {odd[0]}."
        notes.damage.append(Message("misnamed_pictures", text))
    labels = found.columns.get("label", np.zeros(0))
    words = sorted(set(labels.tolist())) if labels.dtype.kind == "U" else []
    are_alike = in_folders and len({name.partition("/")[2] for name in pictures}) * len(words) == len(pictures)
    text = f"{listed(words)} are taken as the actions. If they are, list them in arrays.action_names."
    if words and not source.settings.arrays.action_names and not _are_usual(words):
        notes.doubts.append(Message("guessed_classes", text))
    elif words and not source.settings.arrays.action_names and are_alike:
        notes.doubts.append(Message("classes_or_cameras", f"its folders hold the same names, as cameras' do. {text}"))
    notes.evidence["labels"] = "from the folders' names" if in_folders else "from the pictures' names"
    # Pictures in a folder named for a split were most likely dealt there one by one.
    was_dealt = in_folders and split_in_name(source.path.parents[pictures[0].count("/")].name) != UNPLACED
    has_timeline = found.has_timeline and not was_dealt
    notes.evidence["order"] = "by the names' numbers" if has_timeline else "none, since no number follows time"
    members, hints = with_timeline(_members(found, source), found.numbering, FormatHints(has_timeline=has_timeline))
    return read_steps(members, source, sink, hints, notes)


def _members(found: Screenshots, source: Source) -> Members:
    """Returns the table that the names stand for."""
    members = {"picture": of_texts("picture", found.pictures, source.limits)}
    for name, column in found.columns.items():
        if column.dtype.kind != "U":
            members[name] = in_memory(name, column, source.limits)
        elif np.char.isdecimal(column).all():
            members[name] = in_memory(name, column.astype(np.int64), source.limits)
        else:
            members[name] = of_texts(name, column.tolist(), source.limits)
    return members


SCREENSHOTS = layout_reader(
    "screenshots",
    accepts="screenshots with the action in their names or their folder's",
    read=_read,
    find=_find,
    takes_leftovers=True,
    kept_share=10,
)
