"""A table with a row a step: on its own, naming pictures, or beside a video."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from playmill.captures.folders import Folder, Found, NamedFiles, find_named, suffix_of
from playmill.captures.scan import Stamp
from playmill.config.settings import ArraySettings, LimitSettings
from playmill.config.stages import ScanSettings
from playmill.formats.containers.lfs import LFS_POINTER, refuse_lfs_pointer
from playmill.formats.containers.logs import parse_csv, parse_json, read_text, start_of
from playmill.formats.containers.member import Members
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.pictures import PICTURE_SUFFIXES, names_pictures
from playmill.formats.containers.video import VIDEO_SUFFIXES
from playmill.formats.layout import names
from playmill.formats.layout.joining import join_members
from playmill.formats.layout.reading import REVISION, SETTINGS_USED, Known, read_steps
from playmill.formats.layout.roles import has_actions, has_observations
from playmill.formats.limits import Limits
from playmill.formats.reader import Reader, Recording, Sink, Source
from playmill.formats.video_logs import with_video

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_HEAD_CHARACTERS = 1 << 16
_ACTION_WORDS, _OBSERVATION_WORDS = (
    re.compile(rf"(?<![a-z])({'|'.join(words)})s?(?![a-z])")
    for words in [(*names.ACTIONS, *names.LABELS, *names.BUTTONS, *names.AMOUNTS), (*names.OBSERVATIONS, *names.STATES)]
)
_WORD_AT_THE_END = re.compile(r"[-_.][a-zA-Z]+$")


class _Glance(NamedTuple):
    """What the start of a table shows."""

    has_steps: bool = False
    has_actions: bool = False
    is_recording: bool = False
    """With no video."""
    pictures: tuple[str, ...] = ()
    """Every one that it names."""


def _table_of(path: Path, limits: Limits, text: str | None = None) -> tuple[Members, str | None]:
    """Its columns, and what was missing from it. `text` stands for the file's own."""
    from playmill.formats.containers import arrow  # It imports pyarrow, which a folder with no table need not wait for.

    refuse_lfs_pointer(path)
    if (suffix := suffix_of(path.name)) == ".parquet":
        return arrow.parquet_members(path, limits), None
    text = text or read_text(path, limits)
    if suffix in (".csv", ".tsv"):
        table, damage = parse_csv(text, limits)
        return arrow.table_members(table, limits), damage
    rows, damage = parse_json(text)
    return members_of(rows, limits), damage


def _find_tables(folder: Folder, settings: ScanSettings) -> Iterator[Found]:
    for name in folder.with_suffix(TABLE_SUFFIXES):
        if (glance := _glance(folder.location / name, settings, may_have_video=False)).is_recording:
            yield Found(name, folder.location / name, _pictures(folder, name, glance))


def _find_pairs(folder: Folder, settings: ScanSettings) -> Iterator[Found]:
    """A video belongs to one log: that with its stem, or with its stem and a word, or the only one beside it."""
    if not (tables := folder.with_suffix(TABLE_SUFFIXES)) or not (videos := _videos_near(folder)):
        return
    glances = {name: _glance(folder.location / name, settings, may_have_video=True) for name in tables}
    logs = [name for name in tables if glances[name].has_steps]
    stems = {name: _stem(name) if _stem(name) in videos else _WORD_AT_THE_END.sub("", _stem(name)) for name in logs}
    if len(own := folder.with_suffix(VIDEO_SUFFIXES)) == 1 and _stem(own[0]) not in stems.values():
        stems |= {name: _stem(own[0]) for name in logs if stems[name] not in videos and not glances[name].is_recording}
    ranks = {name: (stem, glances[name].has_actions, _stem(name) == stem) for name, stem in stems.items()}
    best, rivals = {rank[0]: rank for rank in sorted(ranks.values())}, Counter(ranks.values())
    for name, rank in ranks.items():
        if stems[name] in videos and rank == best[stems[name]] and rivals[rank] == 1:
            yield Found(name, folder.location / name, (*videos[stems[name]], *_pictures(folder, name, glances[name])))


def _pictures(folder: Folder, log: str, glance: _Glance) -> NamedFiles:
    return find_named(folder, log, glance.pictures)


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _videos_near(folder: Folder) -> dict[str, NamedFiles]:
    """By stem. One in another folder is named after that, unless a log there may be its own."""
    if own := folder.with_suffix(VIDEO_SUFFIXES):
        return {_stem(name): (("video", folder.files[name]),) for name in own}
    found: dict[str, NamedFiles] = {}
    logs = tuple(each for each in TABLE_SUFFIXES if each != ".json" or ".json" in folder.by_suffix)
    for above, prefix in ((folder, ""), (folder.parent, "../")):
        for other in above.folders_with(VIDEO_SUFFIXES, without=logs) if above else ():
            for name in other.with_suffix(VIDEO_SUFFIXES):
                found[_stem(name)] = (*found.get(_stem(name), ()), (prefix + other.location.name, other.files[name]))
    return found


def _glance(file: Path, settings: ScanSettings, *, may_have_video: bool) -> _Glance:
    """Parsing every stray table would slow each look at the folder, so its first words must give cause."""
    try:
        stamp, is_text = Stamp.of(file), suffix_of(file.name) != ".parquet"
        if is_text and not may_have_video and not any(_words_in(file, stamp, settings.arrays)):
            return _Glance()
        return _parsed_glance(file, stamp, settings.arrays, settings.limits)
    except OSError:  # Reading it says why.
        return _Glance(True, True, True) if file.exists() else _Glance()


@lru_cache(1 << 16)
def _words_in(file: Path, _: Stamp, settings: ArraySettings) -> tuple[bool, bool, bool]:
    """Whether its start mentions pictures, actions and observations. An LFS pointer could stand for any."""
    head = start_of(file, _HEAD_CHARACTERS).replace("\0", "")  # So that UTF-16 is told what it is.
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
def _parsed_glance(file: Path, stamp: Stamp, settings: ArraySettings, limits: LimitSettings) -> _Glance:
    suffix = suffix_of(file.name)
    shows_pictures, shows_actions, shows_observations = (
        (False, True, True) if suffix == ".parquet" else _words_in(file, stamp, settings)
    )
    needs_all = shows_pictures or suffix in (".json", ".parquet") or stamp.size < _HEAD_CHARACTERS
    try:
        first_lines = None if needs_all else start_of(file, _HEAD_CHARACTERS).rpartition("\n")[0]
        members = join_members(_table_of(file, Limits(limits), first_lines)[0], settings)
        pictures = tuple(text.strip() for each in filter(names_pictures, members.values()) for text in each.texts())
        acts, sees = has_actions(members, settings), bool(pictures) or has_observations(members, settings)
    except Exception:  # If it looks like a recording, reading it meets the same fault, and reports it.
        is_recording = shows_pictures or (shows_actions and shows_observations)
        return _Glance(is_recording or shows_actions or suffix != ".json", shows_actions, is_recording)
    has_numbers = any(each.is_numeric and each.rows > 1 for each in members.values())
    return _Glance(has_numbers or acts, acts, sees and (acts or (bool(pictures) and has_numbers)), pictures)


def _read(source: Source, sink: Sink) -> Recording:
    members, damage = _table_of(source.path, source.limits)
    videos = {name: file for name, file in source.named.items() if suffix_of(file.name) in VIDEO_SUFFIXES}
    known = Known(damage=damage, own_folders=int(any(name.startswith("../") for name in videos)))
    chosen = source.settings.arrays.observations
    for place, file in videos.items():
        name = "video" if len(videos) == 1 else place.removeprefix("../")
        if not chosen or name in chosen:
            members.pop(name, None)  # A column that names the video.
            members, known = with_video(members, name, file, source, known)
    return read_steps(members, source, sink, known)


VIDEO = Reader(
    "video", REVISION, "videos with a table", read=_read, find=_find_pairs, kept_share=20, settings_used=SETTINGS_USED
)
TABLE = Reader(
    "table",
    REVISION,
    "CSV, JSON and Parquet tables",
    lambda source: suffix_of(source.path.name) in TABLE_SUFFIXES,
    read=_read,
    find=_find_tables,
    kept_share=3,
    settings_used=SETTINGS_USED,
)
