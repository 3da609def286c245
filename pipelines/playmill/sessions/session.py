"""A session on disk: a frame store for each input, a table of rows, thumbnails, and a summary."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pydantic
import xxhash

from playmill.captures.inventory import Fingerprint
from playmill.config.settings import CompactSettings, Timing
from playmill.config.stages import Encoding, ReadSettings
from playmill.formats.reader import Conventions
from playmill.formats.registry import readers
from playmill.model.errors import PlaymillError
from playmill.model.messages import Message
from playmill.model.names import (
    EPISODE,
    FRAMES,
    HAS_TARGET,
    LABEL,
    MISSING,
    MOTION,
    NO_CLASS,
    REWARD,
    STEP_HASH,
    TASK,
    TERMINATED,
    TIME,
    result_of,
)
from playmill.model.records import Record, content_name
from playmill.model.schema import Schema, Tensor
from playmill.storage.files import file_hash, read_file
from playmill.storage.forms import EXACT, Form, forms_for
from playmill.storage.seals import unseal
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes, scramble

SUMMARY = "session.json"
ROWS = "rows.bin"
"""It has no header. Opening a Parquet file costs more than the rest of a short recording's share of a build."""
THUMBNAILS = "thumbnails.bin"
FRAME_HASHES = "frame_hashes.bin"
"""64 bits for each slot of the first image, to find the frames that two sessions share."""

_NAME_REVISION = 6  # Shards are named after their sessions, so raising this makes every user write them again.
_MOST_SHARED = 64


class Pairs(NamedTuple):
    """For each sample, the row of its newest observation and the row of its target."""

    observed: Array
    acted: Array


@dataclass(slots=True)
class Tally:
    """Enough to judge a recording without opening its index."""

    samples: int
    """Not counting those with no class."""
    without_class: int
    episodes: int
    """Those with a sample."""
    classes: dict[int, int]
    returns: tuple[float, float, float] | None = None
    """The lowest, the sum and the highest of its episodes', where it has rewards."""


def pair(rows: Columns, episodes: Array, action_is_next: Array | bool) -> Pairs:
    """`action_is_next` is the timing `previous`, for every row or for each."""
    has_target = rows[HAS_TARGET]
    next_has_target = np.append(has_target[1:] & (episodes[1:] == episodes[:-1]), False) & ~rows.get(MISSING, np.False_)
    observed = np.flatnonzero(np.where(action_is_next, next_has_target, has_target))
    return Pairs(observed, observed + np.broadcast_to(action_is_next, has_target.shape)[observed])


def played_rows(rows: Columns, acted: Array) -> Array:
    """Those whose rewards make the recorded return: the samples' actions, and any that went with a lost picture."""
    if MISSING not in rows:
        return acted
    return np.union1d(acted, np.flatnonzero(rows[MISSING] | np.append(False, rows[MISSING][:-1]) & rows[HAS_TARGET]))


def tally(rows: Columns, timing: Timing) -> Tally:
    acted = pair(rows, rows[EPISODE], timing == "previous").acted
    labels, counts = np.unique(rows[LABEL][acted] if LABEL in rows else [], return_counts=True)
    classes = dict(zip(labels.tolist(), counts.tolist(), strict=True))
    without_class = classes.pop(NO_CLASS, 0)
    episodes, played = np.unique(rows[EPISODE][acted]), played_rows(rows, acted)
    returns = np.bincount(rows[EPISODE][played], rows[REWARD][played])[episodes].tolist() if REWARD in rows else []
    span = (min(returns), sum(returns), max(returns)) if returns else None
    return Tally(len(acted) - without_class, without_class, len(episodes), classes, span)


def _shared(kind: type[Record]) -> tuple[pydantic.PlainValidator, pydantic.PlainSerializer]:
    """Thousands of sessions have one schema. Kept as text, it is parsed once, and then compared by identity."""
    parse = lru_cache(_MOST_SHARED)(kind.model_validate_json)

    def validate(value: object) -> Record:
        if isinstance(value, kind):
            return value
        return parse(value if isinstance(value, str) else json.dumps(value, separators=(",", ":")))

    return pydantic.PlainValidator(validate), pydantic.PlainSerializer(lambda record: record.model_dump_json())


_SCHEMA_AS_TEXT, _CONVENTIONS_AS_TEXT = _shared(Schema), _shared(Conventions)


class Session(Record):
    name: str
    content: str
    format: str
    sample_schema: Annotated[Schema, *_SCHEMA_AS_TEXT]
    conventions: Annotated[Conventions, *_CONVENTIONS_AS_TEXT]
    damage: Message | None
    rows: int
    episodes: int
    kept: dict[str, int]
    """How many observations of each input are stored."""
    checksums: dict[str, str]
    """Of its other files, by name."""
    has_reward: bool
    tallies: dict[Timing, Tally]
    has_gaps: bool = False
    has_results: bool = False
    has_time: bool = False
    tasks: tuple[str, ...] = ()
    """The texts that the recording holds."""
    pins: tuple[int, ...] = ()
    """The split of each episode, if the recording itself holds some out."""
    peaks: dict[str, float] = pydantic.Field(default_factory=dict)
    """The most that reading it asked of each of the limits."""
    from_jpeg: tuple[str, ...] = ()
    """The images whose lossless pack has the recorder's own bytes."""
    loss: CompactSettings | None = None
    """The settings that its lossy packs were made with."""
    leftovers: tuple[str, ...] = ()
    """Files that a conversion has given up, and has yet to delete."""

    def file_in(self, image: Tensor, forms: Iterable[Form]) -> str | None:
        """The name of the image's file in the first of these forms that the session has."""
        return next((name for form in forms if (name := form.file_name(image.name)) in self.checksums), None)

    def can_give(self, encoding: Encoding) -> bool:
        """Whether it has each image as these settings want it, or exact, from which any form can be made."""
        images = self.sample_schema.images
        return all(self.file_in(each, EXACT) or self.file_in(each, forms_for(each, encoding)) for each in images)

    def timing(self, action_timing: Timing | None) -> Timing:
        return (action_timing or self.conventions.timing) if self.sample_schema.timeline else "same"

    @property
    def optional_columns(self) -> tuple[bool, bool, bool, bool, bool]:
        """Sessions of one schema that agree in these have one row type."""
        return self.has_reward, self.has_time, bool(self.tasks), self.has_gaps, self.has_results

    @property
    def row_type(self) -> np.dtype[np.void]:
        return _row_type(self.sample_schema, *self.optional_columns)


class Refusal(Record):
    """Kept in place of a session, so that a bad file is read only once too."""

    name: str = ""
    code: str = ""
    reason: str
    broken: bool
    cut: bool = False
    """`salvage` might read it."""
    limit: tuple[str, float] | None = None
    """The limit that it was past, as that then was."""
    missing_file: str | None = None
    lines: tuple[str, ...] = ()
    """The settings that `reason` ends with."""

    def stands(self, settings: ReadSettings) -> bool:
        """Whether reading the recording again would end the same way. A refusal without a code never stands."""
        return not (
            not self.code
            or (self.cut and settings.salvage)
            or (self.limit and getattr(settings.limits, self.limit[0]) != self.limit[1])
            or (self.missing_file and Path(self.missing_file).exists())
        )


class SessionNames:
    """`salvage` and the limits are in no name of a whole recording's session, since they change nothing in it.

    Nor is the storage: merged sets and shards are named after sessions, so a session changes its frames' form in place.
    """

    def __init__(self, settings: ReadSettings) -> None:
        self._settings, plain = settings, settings.model_dump(mode="json")
        self._read_by = {  # A setting that is unset is left out, so that a new one renames no session.
            name: [(name, reader.revision, [plain[used] for used in reader.settings_used if plain[used]])]
            for name, reader in readers().items()
        }

    def to_write(self, fingerprint: Fingerprint, *, salvaged: bool) -> str:
        return self._name(fingerprint, (salvaged, {}))

    def to_look_for(self, fingerprint: Fingerprint) -> list[str]:
        choices = (True, False) if self._settings.salvage else (False,)
        return [self.to_write(fingerprint, salvaged=each) for each in choices]

    def at_place(self, fingerprint: Fingerprint, location: Path) -> str:
        """For a refusal that is about what lies beside the recording, and so says nothing of a copy elsewhere."""
        return self._name(fingerprint, (os.fsencode(location).hex(),))

    def look_up(
        self, store: Store, fingerprint: Fingerprint, location: Path, *, can_be_read: bool = True
    ) -> Session | Refusal | None:
        """A session that lacks pixels counts only where reading the recording again is impossible."""
        for name in self.to_look_for(fingerprint):
            found = self._if_standing(store, name)
            if found and (isinstance(found, Refusal) or not can_be_read):
                return found
            if isinstance(found, Session) and found.can_give(self._settings):
                return found
        return self._if_standing(store, self.at_place(fingerprint, location))

    def _if_standing(self, store: Store, name: str) -> Session | Refusal | None:
        found = find_session(store, name)
        return None if isinstance(found, Refusal) and not found.stands(self._settings) else found

    def _name(self, fingerprint: Fingerprint, ending: tuple[object, ...]) -> str:
        # A file that no reader took gets another chance when any of them changes.
        read_by = self._read_by.get(fingerprint.format or "") or list(chain(*self._read_by.values()))
        return content_name(fingerprint.content, _NAME_REVISION, read_by, *ending)


def has_session(store: Store, name: str) -> bool:
    return store.sessions.joinpath(name, SUMMARY).exists()


def find_session(store: Store, name: str) -> Session | Refusal | None:
    try:
        summary = unseal(read_file(f"{store.sessions}/{name}/{SUMMARY}"))
        return (Session if b'"sample_schema":' in summary else Refusal).model_validate_json(summary)
    except FileNotFoundError:
        return None
    except ValueError:
        raise damaged_session(store.sessions / name) from None


def require_session(store: Store, name: str) -> Session:
    """Returns a session that a merged set or a version names."""
    if not isinstance(session := find_session(store, name), Session):
        raise damaged_session(store.sessions / name)
    return session


def require_sound(folder: Path | str, session: Session, name: str) -> None:
    """Before anything is made from that file, since the result would get a checksum of its own and pass for sound."""
    with suppress(FileNotFoundError):
        if file_hash(Path(folder, name)) == session.checksums.get(name):
            return
    raise damaged_session(folder)


def damaged_session(folder: Path | str) -> PlaymillError:
    return PlaymillError(f"The session {folder} is damaged: run `playmill verify --repair`.")


def read_rows(sessions: Sequence[Session], folders: Sequence[Path | str]) -> Columns:
    """The rows of sessions of one type, end to end. One read each is what keeps a folder of 20,000 quick."""
    contents = [_read_checked(folder, session, ROWS) for session, folder in zip(sessions, folders, strict=True)]
    table = np.frombuffer(b"".join(contents), sessions[0].row_type)
    return {name: np.ascontiguousarray(table[name]) for name in table.dtype.names or ()}


def write_rows(folder: Path, session: Session, rows: Columns, hashes: Columns) -> dict[str, str]:
    """`hashes` has a hash for each slot of each input. Returns the checksums of the files."""
    schema, table = session.sample_schema, np.zeros(session.rows, session.row_type)
    for name in rows.keys() & set(table.dtype.names or ()):
        table[name] = rows[name]
    table[STEP_HASH] = _step_hashes(rows, schema, hashes)
    files = {ROWS: table} | ({FRAME_HASHES: hashes[FRAMES]} if schema.images else {})
    for name, content in files.items():
        (folder / name).write_bytes(content.tobytes())
    return {name: file_hash(folder / name) for name in files}


def read_frame_hashes(folder: Path, session: Session) -> Array:
    return np.frombuffer(_read_checked(folder, session, FRAME_HASHES), np.uint64)


def _read_checked(folder: Path | str, session: Session, name: str) -> bytes:
    with suppress(FileNotFoundError):
        content = read_file(f"{folder}/{name}")
        if session.checksums.get(name) in (None, xxhash.xxh3_128_hexdigest(content)):
            return content
    raise damaged_session(folder)


def _step_hashes(rows: Columns, schema: Schema, hashes: Columns) -> Array:
    """Of everything that a row shows, and its action. Splits hang on these, so they may never change."""
    combined = np.zeros(len(rows[EPISODE]), np.uint64)
    for stream in schema.inputs:
        for slots in rows[stream.name].T:
            combined = scramble(combined ^ hashes[stream.name][slots])
    for stream in schema.targets:
        combined = scramble(combined ^ row_hashes(rows[stream.name]))
    return combined


@lru_cache(16)
def _row_type(
    schema: Schema, has_reward: bool, has_time: bool, has_task: bool, has_gaps: bool, has_results: bool
) -> np.dtype[np.void]:
    optional = {
        (TERMINATED, "?"): schema.timeline,
        (REWARD, "<f4"): has_reward,
        (TIME, "<f8"): has_time,
        (TASK, "<i4"): has_task,
        (MOTION, "<f8"): schema.window > 1,
        (MISSING, "?"): has_gaps,
        **{(result_of(stream.name), "<i4"): has_results for stream in schema.inputs},
    }
    return np.dtype(
        [
            (STEP_HASH, "<u8"),
            (EPISODE, "<i4"),
            (HAS_TARGET, "?"),
            *((stream.name, "<i4", (schema.window,)) for stream in schema.inputs),
            *((stream.name, stream.dtype, stream.shape) for stream in schema.targets),
            *(column for column, is_present in optional.items() if is_present),
        ]
    )
