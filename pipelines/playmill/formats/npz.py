"""Lists the arrays in an NPZ or NPY file, or those before the cut in one that was cut short."""

import io
import math
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from numpy.lib import format as npy

from playmill.errors import BrokenFileError, CutShortError
from playmill.formats import zip_entries
from playmill.formats.inflate import open_member
from playmill.formats.member import Member, drain, read_header
from playmill.settings import Settings


class Archive(NamedTuple):
    members: dict[str, Member]
    cut: bool = False
    """Its end is missing, and the members are what came before."""


def list_members(path: Path, head: bytes, settings: Settings) -> Archive:
    """Reads headers only. The one array of an NPY file is named as `np.savez` would name it."""
    if head.startswith(npy.MAGIC_PREFIX):
        settings.limits.require("file_gb", path.stat().st_size, "it holds {}")
        member = _member(path, "arr_0", path.stat().st_size, lambda: path.open("rb"), settings)
        return Archive({"arr_0": member} if member else {})
    if not head.startswith(b"PK"):
        return Archive({})
    try:
        entries = zip_entries.directory(path, settings.limits)
    except CutShortError:
        if not settings.salvage:
            raise
        return Archive(_before_the_cut(path, settings), cut=True)
    return Archive(_members(path, entries, settings))


def _members(path: Path, entries: list[zipfile.ZipInfo], settings: Settings) -> dict[str, Member]:
    settings.limits.require("file_gb", sum(entry.file_size for entry in entries), "it inflates to {}")
    found = [
        _member(path, entry.filename.removesuffix(".npy"), entry.file_size, partial(open_member, path, entry), settings)
        for entry in entries
    ]
    return {member.name: member for member in found if member}


def _member(
    path: Path, name: str, size: int, open_file: Callable[[], io.BufferedReader], settings: Settings
) -> Member | None:
    with open_file() as stream:
        if not stream.peek(len(npy.MAGIC_PREFIX)).startswith(npy.MAGIC_PREFIX):
            drain(stream)  # Only its CRC tells another kind of file from a damaged array.
            return None
        shape, fortran_order, dtype = read_header(stream, name)
    limits = settings.limits
    limits.require("file_gb", math.prod(shape) * dtype.itemsize, "an array in it claims {}")
    return Member(
        name, shape, dtype, fortran_order, size, open_file, limits, path.stat().st_size, may_be_cut=settings.salvage
    )


def _before_the_cut(path: Path, settings: Settings) -> dict[str, Member]:
    entries = zip_entries.walk(path, settings.limits)
    last = [entries.pop()] if entries and isinstance(entries[-1], zip_entries.CutEntry) else []
    members = _members(path, entries, settings)
    with suppress(BrokenFileError):  # The cut may have gone through the last member's header.
        for cut in _members(path, last, settings).values():
            members = _with_cut_member(members, cut)
    if not any(member.rows for member in members.values()):
        raise BrokenFileError("it is cut short before its first whole row")
    return members


def _with_cut_member(whole: dict[str, Member], cut: Member) -> dict[str, Member]:
    """The members of its length keep as many rows as it does. With no whole row, it is left out."""
    if cut.dtype.kind == "O":
        return whole | {cut.name: replace(cut, size=sys.maxsize)}
    with cut.data() as stream:
        size = drain(stream)
    row_bytes = math.prod(cut.shape[1:]) * cut.dtype.itemsize
    rows = min(cut.rows, size // row_bytes) if row_bytes else 0
    if not rows or (rows < cut.rows and cut.fortran_order and len(cut.shape) > 1):
        return whole
    return {
        name: replace(member, shape=(rows, *member.shape[1:]), stored_rows=member.rows)
        if member.rows == cut.rows and member.dtype.kind != "O"
        else member
        for name, member in (whole | {cut.name: replace(cut, size=size)}).items()
    }
