"""Reads Minari datasets, stored as HDF5, Arrow or Parquet. Each episode has one more observation than actions."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from playmill.config.stages import ScanSettings
from playmill.formats.containers.hdf5 import open_hdf5
from playmill.formats.containers.logs import peek, read_text, refuse_lfs_pointer
from playmill.formats.containers.member import Member, Members, in_memory
from playmill.formats.folders import Folder, natural_order
from playmill.formats.layout.reading import FormatHints, layout_reader, read_steps
from playmill.formats.layout.steps import Notes
from playmill.formats.limits import Limits
from playmill.formats.reader import Files, Recording, Sink, Source
from playmill.model.errors import BrokenFileError, first_line
from playmill.model.messages import Message
from playmill.model.names import EPISODE, MISSING
from playmill.tables.columns import mask_at

MADE_UP = "made_up_last_observation"
"""The member by which playmill's own export marks an episode whose last observation only repeats the one before."""
_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"
_SPACES = {"observations": "observation_space", "actions": "action_space"}
_HINTS = FormatHints("Minari", whole_episodes=True, own_folders=1)  # The files lie in `data`, inside the dataset.


def _find(folder: Folder, _: ScanSettings) -> Iterator[Files]:
    if _METADATA not in folder.files:
        return
    episodes = sorted((name for name in folder.folders if name.isdecimal()), key=natural_order)
    files = [
        (f"{name}/{each}", folder.folders[name].files[each])
        for name in episodes
        for each in folder.folders[name].with_suffix([".arrow", ".parquet"])
    ]
    files += [(_HDF5, folder.files[_HDF5])] if _HDF5 in folder.files else []
    if files and "total_episodes" in peek(folder.files[_METADATA], 1 << 24):
        yield Files(folder.location, ((_METADATA, folder.files[_METADATA]), *files), name="")


def _read(source: Source, sink: Sink) -> Recording:
    files = dict(source.named)
    for file in files.values():
        refuse_lfs_pointer(file)
    try:
        metadata = json.loads(read_text(files.pop(_METADATA), source.limits))
        spaces = {name: json.loads(metadata[key]) for name, key in _SPACES.items() if key in metadata}
        shapes = dict(each for name, space in spaces.items() for each in _shapes(name, space))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BrokenFileError(f"its {_METADATA} is damaged ({first_line(error)})") from None
    if _HDF5 in files:
        with open_hdf5(files[_HDF5], source.limits) as members:
            return _read_hdf5(members, list(shapes), source, sink)
    members = {
        f"{name}/{member.name}": replace(member, name=f"{name}/{member.name}")
        for name, file in files.items()
        for member in _episode(file, shapes, source.limits).values()
    }
    notes = Notes()
    if len(files) != (promised := metadata.get("total_episodes")):
        text = f"it has {len(files):,} episodes, and its metadata says {promised}."
        notes.damage.append(Message("wrong_episode_count", text))
    return read_steps(members, source, sink, _HINTS, notes)


def _read_hdf5(members: Members, parts: list[str], source: Source, sink: Sink) -> Recording:
    """Reads a Minari dataset that is stored as HDF5. A last observation that playmill's export made up is `missing`.

    `parts` names the spaces' parts in their declared order, since HDF5 lists them alphabetically.
    """
    places = {part: number for number, part in enumerate(parts)}
    marks = sorted((name for name in members if name.endswith(f"/{MADE_UP}")), key=natural_order)
    in_order = sorted(members.keys() - marks, key=lambda name: (places.get(name.partition("/")[2], len(parts)), name))
    recording = read_steps({name: members[name] for name in in_order}, source, sink, _HINTS)
    rows = recording.rows
    if len(marks) == len(lasts := np.flatnonzero(np.diff(rows[EPISODE], append=-1))):
        made_up = lasts[[members[name].read().any() for name in marks]]
        rows[MISSING] = mask_at(len(rows[EPISODE]), made_up) | rows.get(MISSING, False)
    return recording


def _shapes(name: str, space: dict[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    parts = space.get("subspaces", {})
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        yield from _shapes(f"{name}/{key}", part)
    if not parts:
        yield name, tuple(map(int, space.get("shape", ())))


def _episode(file: Path, shapes: dict[str, tuple[int, ...]], limits: Limits) -> Members:
    """Opens one episode's table. Restores its flattened arrays, and drops the last row's padded action and reward."""
    from playmill.formats.containers import arrow

    def restored(member: Member) -> Member:
        shape = shapes.get(member.name, ())
        if len(shape) > 1 and member.is_numeric and member.shape[1:] == (math.prod(shape),):
            member = member.reshaped(shape)
        is_padded = member.is_numeric and not member.name.startswith("observations")
        return in_memory(member.name, member.read()[:-1], limits) if is_padded else member

    members = arrow.parquet_members(file, limits) if file.suffix == ".parquet" else arrow.ipc_members([file], limits)
    return {name: restored(member) for name, member in members.items() if not name.startswith("infos")}


MINARI = layout_reader("minari", accepts="Minari datasets", read=_read, find=_find)
