"""Reads tables that have a row for each step: on their own, naming pictures, or beside pictures or a video."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from playmill.config.settings import ArraySettings, LimitSettings
from playmill.config.stages import ReadSettings, ScanSettings
from playmill.formats.containers.logs import LFS_POINTER, parse_csv, parse_json, read_text, refuse_lfs_pointer, start_of
from playmill.formats.containers.member import Members
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.pictures import PICTURE_SUFFIXES, is_picture_name, names_pictures
from playmill.formats.folders import Folder, find_named, suffix_of
from playmill.formats.footage import OWN_FILE, read_with_footage, with_footage
from playmill.formats.layout import names
from playmill.formats.layout.looks import holds_words, is_clock, rises
from playmill.formats.layout.pieces import join_members
from playmill.formats.layout.reading import REVISION, SETTINGS_USED, FormatHints, layout_reader
from playmill.formats.layout.roles import find_roles, has_actions, has_features, has_observations
from playmill.formats.layout.steps import Notes
from playmill.formats.limits import Limits
from playmill.formats.numbered_pictures import folders_of_pictures, numbered_pictures
from playmill.formats.pairing import TABLE_SUFFIXES, stem_of, video_stems, videos_near
from playmill.formats.reader import Files, Recording, Sink, Source, Stamp
from playmill.formats.screen.plain import refuse_events
from playmill.model.errors import BrokenFileError, RecordingError
from playmill.model.messages import Message

_HEAD_CHARACTERS = 1 << 16
_TEXT = ".txt"
"""The suffix of some logs, and of many notes. So a file that has it and cannot be parsed is seldom reported."""
_ACTION_WORDS, _OBSERVATION_WORDS = (
    re.compile(rf"(?<![a-z])({'|'.join(words)})s?(?![a-z])")
    for words in [
        (*names.ACTIONS, *names.LABELS, *names.AMOUNTS, *names.CONTROL_WORDS),
        (*names.OBSERVATIONS, *names.STATES),
    ]
)


class _Preview(NamedTuple):
    """What the start of a table shows about whether it is a recording."""

    has_steps: bool = False
    has_actions: bool = False
    is_recording: bool = False
    """True if the table is a recording even without a video."""
    pictures: tuple[str, ...] = ()
    """The name of every picture that the table refers to."""
    has_features: bool = False
    """True if it has actions, and other columns that can be the observations."""
    may_have_times: bool = True
    """False if no column can be a clock, so that it is no log of events."""


def table_of(path: Path, limits: Limits, text: str | None = None) -> tuple[Members, Message | None]:
    """Returns a table file's columns as members, and a warning if its last line was cut short.

    If `text` is given, that is parsed in place of a CSV or JSON file's contents.
    """
    refuse_lfs_pointer(path)
    if (suffix := suffix_of(path.name)) == ".parquet":
        from playmill.formats.containers.arrow import parquet_members  # That module is slow to import.

        return parquet_members(path, limits), None
    text = text or read_text(path, limits)
    if suffix in (".csv", ".tsv") or (suffix == _TEXT and not text.lstrip().startswith("{")):
        from playmill.formats.containers.arrow import table_members

        table, damage = parse_csv(text, limits)
        return table_members(table, limits), damage
    rows, damage = parse_json(text)
    return members_of(rows, limits), damage


def _find_tables(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    """Finds each table that is a recording with no video, and yields it with any pictures that belong to it."""
    if not (tables := folder.with_suffix((*TABLE_SUFFIXES, _TEXT))):
        return
    has_pictures = bool(folders_of_pictures(folder))
    previews = {name: _preview(folder.location / name, settings, may_have_footage=has_pictures) for name in tables}
    logs = [name for name in tables if previews[name].has_steps and not previews[name].pictures]
    acting = [name for name in logs if previews[name].has_actions] or logs
    numbered = (
        numbered_pictures(folder, acting)
        if has_pictures and not any(each.pictures for each in previews.values())
        else {}
    )
    for name, preview in previews.items():
        file = folder.location / name
        if name in numbered:
            yield Files(file, with_footage(file, numbered[name]))
        # Beside videos, a table with no named observations more likely lacks its own video.
        elif preview.is_recording or (preview.has_features and not videos_near(folder)):
            yield Files(file, find_named(folder, name, preview.pictures))


def _find_pairs(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    """Finds each table that has a video, and yields it with its videos and any pictures that it names.

    A video belongs to at most one table: the one with the video's stem, or with its stem and one more word, or else the
    only table beside it.
    """
    if not (tables := folder.with_suffix(TABLE_SUFFIXES)) or not (videos := videos_near(folder)):
        return
    previews = {name: _preview(folder.location / name, settings, may_have_footage=True) for name in tables}
    logs = [name for name in tables if previews[name].has_steps]
    stems = video_stems(folder, logs, videos, [name for name in logs if previews[name].is_recording])
    ranks = {name: (stem, previews[name].has_actions, stem_of(name) == stem) for name, stem in stems.items()}
    best, rivals = {rank[0]: rank for rank in sorted(ranks.values())}, Counter(ranks.values())
    for name, rank in ranks.items():
        if rank == best[stems[name]] and rivals[rank] == 1:
            pictures = find_named(folder, name, previews[name].pictures)
            yield Files(folder.location / name, (*videos[stems[name]], *pictures))


def _preview(file: Path, settings: ScanSettings | ReadSettings, *, may_have_footage: bool) -> _Preview:
    """Finds out whether a table holds steps and actions, and so is a recording or could be one with a video.

    To keep scans quick, a text file is parsed only if `may_have_footage`, or if its start has words such as `action`.
    """
    try:
        stamp, is_text = Stamp.of(file), suffix_of(file.name) != ".parquet"
        if is_text and not may_have_footage and not any(_words_in(file, stamp, settings.arrays)):
            return _Preview()
        return _parsed_preview(file, stamp, settings.arrays, settings.limits)
    except OSError:  # The full reading will meet this fault again, and report it.
        return _Preview(True, True, True) if file.exists() else _Preview()


@lru_cache(1 << 16)
def _words_in(file: Path, _: Stamp, settings: ArraySettings) -> tuple[bool, bool, bool]:
    """Returns three flags: whether the file's start mentions picture files, actions, and observations.

    A Git LFS pointer counts as mentioning actions and observations, since it may stand for a recording.
    """
    head = start_of(file, _HEAD_CHARACTERS).replace("\0", "")  # So that UTF-16 is found, and then rejected by name.
    lower, given = head.lower(), (*settings.actions, *settings.observations)
    is_named = head.startswith(LFS_POINTER) or any(
        name.rpartition("/")[2] in head or "column_" in name for name in given
    )
    has_pictures = any(suffix in lower for suffix in PICTURE_SUFFIXES)
    return (
        has_pictures,
        is_named or bool(_ACTION_WORDS.search(lower)),
        is_named or bool(_OBSERVATION_WORDS.search(lower)),
    )


@lru_cache(1 << 16)
def _parsed_preview(file: Path, stamp: Stamp, settings: ArraySettings, limits: LimitSettings) -> _Preview:
    suffix = suffix_of(file.name)
    shows_pictures, shows_actions, shows_observations = (
        (False, True, True) if suffix == ".parquet" else _words_in(file, stamp, settings)
    )
    needs_all = shows_pictures or suffix in (".json", ".parquet") or stamp.size < _HEAD_CHARACTERS
    try:
        first_lines = None if needs_all else start_of(file, _HEAD_CHARACTERS).rpartition("\n")[0]
        members = join_members(table_of(file, Limits(limits), first_lines)[0], settings)
        pictures = tuple(text.strip() for each in filter(names_pictures, members.values()) for text in each.texts())
        acts, sees = has_actions(members, settings), bool(pictures) or has_observations(members, settings)
        features = acts and not sees and has_features(members, settings)
    except Exception:  # If it looks like a recording, the full reading will report this fault.
        if suffix == _TEXT:
            starts_with_a_picture = is_picture_name(re.split(r"[\s,;]+", start_of(file, 1000).strip())[0])
            return _Preview(is_recording=starts_with_a_picture)
        is_recording = shows_pictures or (shows_actions and shows_observations)
        return _Preview(is_recording or shows_actions or suffix != ".json", shows_actions, is_recording)
    has_play = any(each.rows > 1 and (each.is_numeric or holds_words(each)) for each in members.values())
    is_recording = sees and (acts or (bool(pictures) and has_play))
    has_times = any(
        is_clock(each) or (each.dtype.kind == "f" and len(each.shape) == 1 and rises(each)) for each in members.values()
    )
    return _Preview(has_play or acts, acts, is_recording, pictures, features, has_times)


def _read(source: Source, sink: Sink) -> Recording:
    if _preview(source.path, source.settings, may_have_footage=True).may_have_times:
        refuse_events(source)
    members, damage = table_of(source.path, source.limits)
    return read_with_footage(members, source, sink, FormatHints(), Notes(damage=[damage] if damage else []))


def what_it_lacks(file: Path, settings: ScanSettings) -> str:
    """Says why a table that no recording took is none by itself, and shows its columns, or else returns ""."""
    if suffix_of(file.name) not in TABLE_SUFFIXES or not _preview(file, settings, may_have_footage=True).has_steps:
        return ""
    try:
        refuse_events(Source(Files(file), settings.for_reading()))
        find_roles(join_members(table_of(file, Limits(settings.limits))[0], settings.arrays), settings.arrays)
    except RecordingError as error:
        return "" if isinstance(error, BrokenFileError) else str(error)
    return ""


VIDEO = layout_reader(
    "video",
    revision=REVISION + 2,
    accepts="videos with a table",
    read=_read,
    find=_find_pairs,
    settings_used=(*SETTINGS_USED, "timing_with_time"),
)
TABLE = layout_reader(
    "table",
    accepts="CSV, JSON and Parquet tables",
    recognises=lambda source: suffix_of(source.path.name) in TABLE_SUFFIXES,
    read=_read,
    find=_find_tables,
    known_by=OWN_FILE,
    kept_share=3,
)
