"""Reads a driving recorder's log as drives. Each is a recording of its own, so that only new drives are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from playmill.config.settings import ArraySettings, LimitSettings
from playmill.config.stages import ScanSettings
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.pictures import is_picture_name
from playmill.formats.folders import Folder, find_named
from playmill.formats.layout.reading import FormatHints, layout_reader, read_steps
from playmill.formats.layout.steps import Notes
from playmill.formats.limits import Limits
from playmill.formats.reader import Files, Part, Reader, Recording, Sink, Source, Stamp
from playmill.formats.values import time_gaps
from playmill.model.errors import BrokenFileError
from playmill.model.messages import Message
from playmill.model.records import content_name

Row = dict[str, Any]

HEAD_CHARACTERS = 2000
"""How much of a file is looked at to tell whether it is a recorder's log."""


class Drive(NamedTuple):
    """The rows of one unbroken drive, or of a whole log that is yet to be split."""

    rows: list[Row]
    hints: FormatHints
    damage: Message | None = None
    marks: tuple[str, ...] = ()
    """Further texts that the drive's hash covers."""


@dataclass(frozen=True)
class Logs:
    """How one recorder's logs are found and parsed."""

    find: Callable[[Folder], Iterator[Files]]
    """Finds the logs in a folder."""
    parse: Callable[[Path, Limits], list[Drive]]
    files: Callable[[Path], list[str]] = lambda _: []
    """Returns the other files that `parse` opens for a log."""
    prepare: Callable[[Drive, ArraySettings, Notes], Drive] = lambda drive, _settings, _notes: drive
    """Returns a drive as it is to be read under these settings. What it changes does not affect the sample ids."""


def _find_drives(logs: Logs, folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    for log in logs.find(folder):
        try:
            drives = _drives(logs, log.location, settings.limits)
        except Exception:  # The full reading will meet this fault again, and report it.
            yield log._replace(name=None, beside=tuple((Path(each).name, each) for each in logs.files(log.location)))
            continue
        for number, (digest, drive) in enumerate(drives):
            texts = (each for row in drive.rows for each in row.values() if isinstance(each, str))
            pictures = find_named(folder, log.location.name, filter(is_picture_name, texts))
            name = f"{log.name}/drive-{number}".lstrip("/") if drive.hints.whole_episodes else log.name
            found = log._replace(name=name, beside=pictures, part=Part(number, digest))
            yield found._replace(covers=(*log.covers, *logs.files(log.location))) if not number else found


def _drives(logs: Logs, log: Path, limits: LimitSettings) -> list[tuple[str, Drive]]:
    """Returns each of a log's drives with its hash. The result is cached until one of the log's files changes."""
    return _parsed(logs, log, Files(log, tuple(("", each) for each in logs.files(log))).stamp(), limits)


@lru_cache(8)
def _parsed(logs: Logs, log: Path, _: Stamp, limits: LimitSettings) -> list[tuple[str, Drive]]:
    if not (drives := logs.parse(log, Limits(limits))):
        raise BrokenFileError("it holds no rows")
    return [(_content_of(drive), drive) for drive in drives]


def _content_of(drive: Drive) -> str:
    """Hashes a drive's rows, hints, damage and marks. Sample ids depend on it, so the hashed text must not change."""
    rows, hints, damage, marks = drive
    return content_name(
        f"Drive(rows={rows!r}, known=Known(format={hints.format!r}, arrays=ArraySettings("
        f"observations={hints.arrays.observations!r}, actions={hints.arrays.actions!r}, action_kind='continuous', "
        "action_names=(), rewards=None, terminals=None, timeouts=None, episode_starts=None, episode_ends=None, "
        "episode_ids=None, next_observations=None, time=None, task=None, axes=None, image_shape=None), "
        f"whole_episodes={hints.whole_episodes}, images_by_type=False, is_npz=False, own_folders={hints.own_folders}, "
        f"damage={damage and damage.text!r}, doubts={marks!r}))"
    )


def _drive_of(logs: Logs, source: Source) -> tuple[str, Drive]:
    drives = _drives(logs, source.path, source.settings.limits)
    if source.files.part is None or source.files.part.key >= len(drives):
        raise BrokenFileError("it changed while it was being read")
    return drives[source.files.part.key]


def _read(logs: Logs, source: Source, sink: Sink) -> Recording:
    drive = _drive_of(logs, source)[1]
    notes = Notes(damage=[drive.damage] if drive.damage else [])
    drive = logs.prepare(drive, source.settings.arrays, notes)
    return read_steps(members_of(drive.rows, source.limits), source, sink, drive.hints, notes)


def split_into_drives(log: Drive, times: list[float] | None, breaks: list[bool]) -> list[Drive]:
    """Splits a log into drives, at each pause in `times` and after each row for which `breaks` is true.

    Each row gains its `time`, if there are times. Only the last drive keeps the log's warning of damage.
    """
    rows, ends = log.rows, np.array(breaks, bool)
    if times:
        ends |= time_gaps(np.array(times))
        rows = [row | {"time": time} for row, time in zip(rows, times, strict=True)]
    bounds = sorted({0, len(rows), *(np.flatnonzero(ends) + 1).tolist()})
    return [
        Drive(rows[start:stop], log.hints, log.damage if stop == len(rows) else None)
        for start, stop in pairwise(bounds)
    ]


def drive_reader(name: str, accepts: str, logs: Logs, kept_share: float) -> Reader:
    """Makes the `Reader` of one recorder's logs."""
    return layout_reader(
        name,
        accepts=accepts,
        read=partial(_read, logs),
        find=partial(_find_drives, logs),
        content=lambda source: [_drive_of(logs, source)[0], source.hashes()],
        kept_share=kept_share,
    )
