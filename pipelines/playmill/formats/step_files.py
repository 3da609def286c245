"""Reads a folder that has two files for each step: a numbered picture, and a small file of that number with the action.

Examples are `frame_7.png` with `action_7.npy`, and `0007.jpg` with `0007.json` or `0007.txt`.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from playmill.config.stages import ScanSettings
from playmill.formats.containers.logs import parse_json, peek, read_text
from playmill.formats.containers.member import NUMBER
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.npz import list_members
from playmill.formats.containers.pictures import PICTURE_SUFFIXES, is_picture_name
from playmill.formats.folders import Folder, suffix_of
from playmill.formats.layout.reading import FormatHints, layout_reader, read_steps
from playmill.formats.numbered_pictures import FEWEST_PICTURES, folders_of_pictures, series_in, with_timeline
from playmill.formats.picture_names import numbering_of
from playmill.formats.reader import Files, Recording, Sink, Source, Stamp, head_of
from playmill.model.errors import BrokenFileError

_SUFFIXES = (".npy", ".json", ".txt")
_LARGEST_STEP_BYTES = 2000
_BOX = re.compile(r"[0-9]+( 0\.[0-9]+){4}\s")
"""Matches the class and the box of an object in a picture, as YOLO's labels have them. Those are no actions."""


def _find(folder: Folder, _: ScanSettings) -> Iterator[Files]:
    if sum(len(folder.by_suffix.get(suffix, ())) for suffix in _SUFFIXES) < FEWEST_PICTURES:
        return
    homes = folders_of_pictures(folder)
    if not homes or not (steps := series_in(folder.with_suffix(_SUFFIXES))):
        return
    first = folder.files[steps[0]]
    if Stamp.of(first).size > _LARGEST_STEP_BYTES or _BOX.match(peek(first, _LARGEST_STEP_BYTES)):
        return
    numbers = _by_number(steps).keys()
    series = {each: series_in(each.with_suffix(PICTURE_SUFFIXES)) for each in ([folder] if folder in homes else homes)}
    found = [
        each
        for each, names in series.items()
        if names and 2 * len(numbers & _by_number(names).keys()) > max(len(steps), len(names))
    ]
    if len(found) == 1:
        pictures = ((name, found[0].files[name]) for name in series[found[0]])
        yield Files(folder.location / steps[0], (*((name, folder.files[name]) for name in steps), *pictures), name="")


def _by_number(names: list[str]) -> dict[tuple[object, ...], str]:
    """Returns the names of a series of files in order, by their session and their counter."""
    order = (numbering := numbering_of(names)).order
    if numbering.counter is None:
        return {}
    keys = zip(numbering.sessions[order].tolist(), numbering.counter[order].tolist(), strict=True)
    return {key: names[at] for key, at in zip(keys, order, strict=True)}


def _read(source: Source, sink: Sink) -> Recording:
    pictures = _by_number(list(filter(is_picture_name, source.named)))
    steps = _by_number([name for name in source.named if not is_picture_name(name)])
    rows: list[dict[str, Any]] = []
    for number, name in steps.items():
        content = _content(source.named[name], source)
        row = content if isinstance(content, dict) else {"action": content}
        row = {key: each for key, each in row.items() if not (isinstance(each, str) and is_picture_name(each))}
        rows.append(row | {"picture": pictures.get(number, "")})
    members, hints = with_timeline(members_of(rows, source.limits), numbering_of(list(steps.values())), FormatHints())
    return read_steps(members, source, sink, hints)


def _content(file: Path, source: Source) -> Any:
    """Returns what one step's file holds: a dict, a number, a list of numbers, or some words."""
    if suffix_of(file.name) == ".npy":
        if not (arrays := list_members(file, head_of(file), source.limits, salvage=False).members):
            raise BrokenFileError(f"{file.name} holds no NumPy array")
        member = next(iter(arrays.values())).member()
        return "+".join(member.texts()) if member.is_text else np.concatenate(list(member.load())).reshape(member.shape)
    text = read_text(file, source.limits).strip()
    if suffix_of(file.name) == ".txt" and not text.startswith("{"):
        cells = re.split(r"[\s,;]+", text.strip("[]() "))
        if not all(map(NUMBER.fullmatch, cells)):
            return text
        numbers = [int(each) if each.lstrip("-").isdecimal() else float(each) for each in cells]
        return numbers if len(numbers) > 1 else numbers[0]
    try:
        return parse_json(text).content
    except BrokenFileError as error:
        raise BrokenFileError(f"{file.name}: {error.cause}") from None


STEP_FILES = layout_reader(
    "step-files", accepts="numbered pictures with a small file for each", read=_read, find=_find, kept_share=10
)
