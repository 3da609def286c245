"""Reads a folder that has two files for each step: a numbered picture, and a small file of that number with the action.

Examples are `frame_7.png` with `action_7.npy`, and `0007.jpg` with `0007.json` or `0007.txt`.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from playmill.config.stages import ScanSettings
from playmill.formats.containers.logs import parse_json, read_text
from playmill.formats.containers.member import NUMBER
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.npz import list_members
from playmill.formats.containers.pictures import is_picture_name
from playmill.formats.folders import Folder, suffix_of
from playmill.formats.layout.reading import FormatHints, layout_reader, read_steps
from playmill.formats.numbered_pictures import FEWEST_PICTURES, folders_of_pictures, numbers_in, series_in, sessions_in
from playmill.formats.reader import Files, Recording, Sink, Source, Stamp, head_of
from playmill.model.errors import BrokenFileError

_SUFFIXES = (".npy", ".json", ".txt")
_LARGEST_STEP_BYTES = 2000


def _find(folder: Folder, _: ScanSettings) -> Iterator[Files]:
    if sum(len(folder.by_suffix.get(suffix, ())) for suffix in _SUFFIXES) < FEWEST_PICTURES:
        return
    homes = folders_of_pictures(folder)
    if not homes or not (steps := series_in(folder, _SUFFIXES)):
        return
    numbers = set(map(tuple, numbers_in(steps).tolist()))
    found = [(each, names) for each in ([folder] if folder in homes else homes) if (names := series_in(each))]
    found = [(each, names) for each, names in found if _are_mostly_shared(numbers, names)]
    if len(found) == 1 and Stamp.of(folder.files[steps[0]]).size <= _LARGEST_STEP_BYTES:
        ((home, pictures),) = found
        files = (*((name, folder.files[name]) for name in steps), *((name, home.files[name]) for name in pictures))
        yield Files(folder.location / steps[0], files, name="")


def _are_mostly_shared(numbers: set[tuple[float, ...]], names: list[str]) -> bool:
    shared = numbers.intersection(map(tuple, numbers_in(names).tolist()))
    return 2 * len(shared) > max(len(numbers), len(names))


def _read(source: Source, sink: Sink) -> Recording:
    pictures, steps = (
        dict(zip(map(tuple, numbers_in(names).tolist()), names, strict=True))
        for names in ([name for name in source.named if is_picture_name(name) == wanted] for wanted in (True, False))
    )
    rows: list[dict[str, Any]] = []
    sessions = sessions_in(np.array(sorted(steps))).tolist()
    for numbers, session in zip(sorted(steps), sessions, strict=True):
        content = _content(source.named[steps[numbers]], source)
        row = content if isinstance(content, dict) else {"action": content}
        rows.append({name: each for name, each in row.items() if not (isinstance(each, str) and is_picture_name(each))})
        rows[-1] = {"session_id": session} | rows[-1] | {"picture": pictures.get(numbers, "")}
    return read_steps(members_of(rows, source.limits), source, sink, FormatHints())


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
