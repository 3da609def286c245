"""Names, finds and reads sessions. A session is the store's copy of one recording, made by reading it once.

Its folder has a summary, a table of rows, a frame file for each input, and thumbnails. None of these files ever
changes, though a conversion may add an image's frames in another form, and remove the form that they had.
"""

import json
import math
import os
from collections.abc import Sequence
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
from playmill.config.settings import Timing
from playmill.config.stages import Encoding, ReadSettings
from playmill.formats.containers.video_hashes import VIDEO_FRAME
from playmill.formats.layout.names import stream_name
from playmill.formats.reader import Conventions
from playmill.formats.registry import readers
from playmill.model.clock import Clock
from playmill.model.errors import PlaymillError
from playmill.model.messages import Message
from playmill.model.names import (
    BRANCHES,
    EPISODE,
    FRAMES,
    HAS_TARGET,
    LABEL,
    LOST_ACTION,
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
from playmill.model.schema import Schema, Stream
from playmill.sessions.contents import Vocabulary
from playmill.sessions.fit import Fit, fit_of
from playmill.sessions.frame_files import damaged_session, first_of, frame_files, require_checksum
from playmill.sessions.lag import move_actions
from playmill.storage.files import file_hash, read_file
from playmill.storage.forms import EXACT, Clipped, forms_for
from playmill.storage.seals import unseal
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes, scramble
from playmill.tables.packed import pack_columns, unpack_column

SUMMARY = "session.json"
ROWS = "rows.bin"
"""The file of a session's rows: NumPy records with no header, which are far quicker to open than Parquet."""
THUMBNAILS = "thumbnails.bin"
CHANGES = "changes.bin"
"""The file that stands in for the thumbnails where the frames are clips. It has a `view.CHANGE` for each row."""
FRAME_HASHES = "frame_hashes.bin"
"""The file with a 64-bit hash of each slot of the main image, used to find the frames that two sessions share."""
VIDEO_FRAMES = "video_frames.bin"
"""The file of a screen recording's `Recording.video_frames`."""
SPARE = "spare.arrow"
"""The file of `Recording.spare`."""

_NAME_REVISION = 6  # Raising this makes every user read all recordings again, and write all shards again.
_MOST_SHARED = 64


class Pairs(NamedTuple):
    """Two row numbers for each sample: `observed` has its newest observation, and `acted` has its action."""

    observed: Array
    acted: Array


@dataclass(slots=True)
class Tally:
    """Counts of a recording's samples, by which it can be judged without reading its rows."""

    samples: int
    """The number of samples, apart from those whose pressed keys match no class, which `without_class` counts."""
    without_class: int
    episodes: int
    """The number of episodes that have at least one sample."""
    classes: dict[int, int]
    """The number of samples of each class, as the recording itself numbers them."""
    returns: tuple[float, float, float] | None = None
    """The lowest, the sum and the highest of the episodes' returns, if any is known."""


def pair(rows: Columns, episodes: Array, action_is_next: Array | bool, *, with_lost: bool = False) -> Pairs:
    """Pairs each observation with the action that was taken on seeing it.

    `action_is_next` is true, for all rows or for each, where that action is in the next row: the timing `previous`.
    `with_lost` also pairs the rows that `action_lag` has left without an action, whose targets mean nothing.
    """
    has_target = rows[HAS_TARGET] if with_lost else rows[HAS_TARGET] & ~rows.get(LOST_ACTION, np.False_)
    next_has_target = np.append(has_target[1:] & (episodes[1:] == episodes[:-1]), False) & ~rows.get(MISSING, np.False_)
    observed = np.flatnonzero(np.where(action_is_next, next_has_target, has_target))
    return Pairs(observed, observed + np.broadcast_to(action_is_next, has_target.shape)[observed])


def played_rows(rows: Columns, acted: Array) -> Array:
    """Returns the numbers of the rows whose rewards count towards an episode's recorded return.

    They are `acted`, which are the rows of the samples' actions, and the rows of any actions whose frame was lost.
    """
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
    returns = [each for each in returns if not math.isnan(each)]
    span = (min(returns), sum(returns), max(returns)) if returns else None
    return Tally(len(acted) - without_class, without_class, len(episodes), classes, span)


def _shared(kind: type[Record]) -> tuple[pydantic.PlainValidator, pydantic.PlainSerializer]:
    """Returns pydantic annotations that store a field as JSON text. Equal texts share one parsed object."""
    parse = lru_cache(_MOST_SHARED)(kind.model_validate_json)

    def validate(value: object) -> Record:
        if isinstance(value, kind):
            return value
        return parse(value if isinstance(value, str) else json.dumps(value, separators=(",", ":")))

    return pydantic.PlainValidator(validate), pydantic.PlainSerializer(lambda record: record.model_dump_json())


_SCHEMA_AS_TEXT, _CONVENTIONS_AS_TEXT = _shared(Schema), _shared(Conventions)


class Shape(NamedTuple):
    """All that decides how a recording joins others. The fields are the arguments of `contents_of`."""

    schema: Schema
    lone_member: str
    vocabulary: Vocabulary


class Session(Record):
    """The summary of a session, which is stored as `session.json`."""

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
    """The checksum of each file that reading the recording wrote, by its name."""
    has_reward: bool
    tallies: dict[Timing, Tally]
    has_gaps: bool = False
    has_results: bool = False
    has_time: bool = False
    tasks: tuple[str, ...] = ()
    """The distinct task descriptions in the recording. The rows' column `task` has indexes into them."""
    pins: tuple[int, ...] = ()
    """The number of the split that the recording itself asks for, for each episode. Empty if it asks for none."""
    peaks: dict[str, float] = pydantic.Field(default_factory=dict)
    """The highest value that reading the recording reached, for each of the `limits` settings."""
    from_jpeg: tuple[str, ...] = ()
    """The names of the images for which reading stored the recorder's own JPEGs, in a lossless pack."""
    spare: tuple[str, ...] = pydantic.Field(default=(), exclude_if=lambda names: not names)
    """The names of the members that got no role and were kept, in case the user wants them as columns."""
    fit: Annotated[pydantic.InstanceOf[Fit] | None, pydantic.Field(exclude=True)] = None
    """Where the stored values go, in a copy that `joined_to` has given another schema. It is never saved."""
    action_lag: Annotated[int, pydantic.Field(exclude=True)] = 0
    """How many steps late the edits file says that the actions are. `read_rows` moves them back. It is never saved."""

    @property
    def recorded_schema(self) -> Schema:
        """The schema of the session's own files, which its frame files and the keys of `kept` are named after."""
        return self.fit.recorded if self.fit else self.sample_schema

    @property
    def shape(self) -> Shape:
        schema, conventions = self.recorded_schema, self.conventions
        lone_member = conventions.observations[0] if conventions.observations and not schema.sensors else ""
        of_actions: Vocabulary = "words" if conventions.is_in_words else "fixed"
        return Shape(schema, lone_member, "events" if conventions.is_from_events else of_actions)

    def joined_to(self, schema: Schema) -> "Session":
        """Returns a copy whose `sample_schema` is `schema`, and whose rows and inputs are read accordingly.

        Raises if `schema` has no place for something that the recording holds.
        """
        if schema is self.sample_schema or schema == self.sample_schema:
            return self
        if not (fit := fit_of(*self.shape, schema)):
            raise PlaymillError(
                f"A recording is now read as {self.recorded_schema}, which does not fit {schema}: "
                "bring back the settings that read it."
            )
        return self.with_fit(fit)

    def with_fit(self, fit: Fit | None) -> "Session":
        return self.model_copy(update={"sample_schema": fit.joined, "fit": fit}) if fit else self

    def recorded_input(self, stream: Stream) -> Stream | None:
        """Returns the recorded input behind an input of `sample_schema`, or None for a camera that it lacks."""
        return self.fit.inputs[stream.name] if self.fit else stream

    @property
    def members(self) -> dict[str, str]:
        """Maps each member that was read as an observation to its sensor in `sample_schema`, or else to its input."""
        own, members = self.recorded_schema, self.conventions.observations
        became = [each.name for each in own.sensors or own.inputs]
        if self.sample_schema.sensors and not own.sensors:
            became = list(map(stream_name, members))
        return dict(zip(members, became, strict=False))

    def can_give(self, folder: Path | str, encoding: Encoding) -> bool:
        """Tells whether the session's `folder` has every image in the form that `encoding` wants, or else losslessly.

        Any form can be made from lossless frames. But a screen recording's clips come straight from its video, and
        would have other bytes if they were made from those.
        """
        for image in self.recorded_schema.images:
            forms = forms_for(image, encoding)
            forms = forms if self.conventions.is_from_events and isinstance(forms[0], Clipped) else (*EXACT, *forms)
            as_read = (name for form in forms if (name := form.file_name(image.name)) in self.checksums)
            # Most sessions are never converted, and asking for one file is quicker than listing the folder.
            if not any(os.access(f"{folder}/{name}", os.F_OK) for name in as_read) and not first_of(
                frame_files(folder, image, self.checksums), forms
            ):
                return False
        return True

    def timing(self, action_timing: Timing | None) -> Timing:
        return (action_timing or self.conventions.timing) if self.sample_schema.timeline else "same"

    @property
    def optional_columns(self) -> tuple[bool, bool, bool, bool, bool]:
        """Whether the rows have rewards, times, tasks, gaps and last observations. These decide `row_type`."""
        return self.has_reward, self.has_time, bool(self.tasks), self.has_gaps, self.has_results

    @property
    def row_type(self) -> np.dtype[np.void]:
        return _row_type(self.sample_schema, *self.optional_columns)


class Refusal(Record):
    """Records why a recording was rejected. It is stored in place of a session, so a bad file is read only once too."""

    name: str = ""
    code: str = ""
    reason: str
    broken: bool
    cut: bool = False
    """Whether the file was cut short, so that `salvage` might read it."""
    limit: tuple[str, float] | None = None
    """The name of the `limits` setting that the recording exceeded, and that setting's value at the time."""
    missing_file: str | None = None
    lines: tuple[str, ...] = ()
    """The lines for playmill.toml that `reason` proposes, if the recording could be read in more than one way."""
    clock: Clock | None = None
    """The clock that `reason` proposes, if the recording's log could not be put in step with its video."""

    def stands(self, settings: ReadSettings) -> bool:
        """Tells whether this rejection still holds under `settings`, so that the recording need not be read again.

        It lapses if `salvage` might now help, its limit has changed, its missing file is back, or it has no code.
        """
        return not (
            not self.code
            or (self.cut and settings.salvage)
            or (self.limit and getattr(settings.limits, self.limit[0]) != self.limit[1])
            or (self.missing_file and Path(self.missing_file).exists())
        )


class SessionNames:
    """Names a session by its recording's content, its reader, and the settings that the reader uses.

    The limits are in no name, nor is `salvage` for a whole recording, since they change nothing in the session.
    The storage is in no name either, so that changing it keeps the merged set, which is named after its sessions.
    """

    def __init__(self, settings: ReadSettings) -> None:
        self._settings, plain = settings, settings.model_dump(mode="json")
        self._read_by = {  # A setting that is unset is left out, so that a new one renames no session.
            # `rate` counts for every reader, since one that does not use it has its recordings rejected.
            name: [(name, reader.revision, [plain[used] for used in (*reader.settings_used, "rate") if plain[used]])]
            for name, reader in readers().items()
        }

    def to_write(self, fingerprint: Fingerprint, *, salvaged: bool) -> str:
        return self._name(fingerprint, (salvaged, {}))

    def to_look_for(self, fingerprint: Fingerprint) -> list[str]:
        choices = (True, False) if self._settings.salvage else (False,)
        return [self.to_write(fingerprint, salvaged=each) for each in choices]

    def at_place(self, fingerprint: Fingerprint, location: Path) -> str:
        """Returns the name for a refusal that holds only at `location`, where a file that it needs is missing."""
        return self._name(fingerprint, (os.fsencode(location).hex(),))

    def look_up(
        self, store: Store, fingerprint: Fingerprint, location: Path, *, can_be_read: bool = True
    ) -> Session | Refusal | None:
        """Returns the recording's session or refusal, or None if it has to be read.

        A session whose frames cannot be converted to the wanted form is returned only if `can_be_read` is false. So is
        one that an earlier revision of the reader made with the same settings.
        """
        for name in self.to_look_for(fingerprint) + ([] if can_be_read else self._by_earlier_readers(fingerprint)):
            found = self._if_standing(store, name)
            if found and (isinstance(found, Refusal) or not can_be_read):
                return found
            if isinstance(found, Session) and found.can_give(f"{store.sessions}/{name}", self._settings):
                return found
        return self._if_standing(store, self.at_place(fingerprint, location))

    def _by_earlier_readers(self, fingerprint: Fingerprint) -> list[str]:
        return [
            content_name(
                fingerprint.content + fingerprint.reading, _NAME_REVISION, [(reader, earlier, settings)], False, {}
            )
            for reader, revision, settings in self._read_by.get(fingerprint.format or "", [])
            for earlier in reversed(range(revision))
        ]

    def _if_standing(self, store: Store, name: str) -> Session | Refusal | None:
        found = find_session(store, name)
        return None if isinstance(found, Refusal) and not found.stands(self._settings) else found

    def _name(self, fingerprint: Fingerprint, ending: tuple[object, ...]) -> str:
        # A file that no reader took gets another chance when any of them changes.
        read_by = self._read_by.get(fingerprint.format or "") or list(chain(*self._read_by.values()))
        return content_name(fingerprint.content + fingerprint.reading, _NAME_REVISION, read_by, *ending)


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
    """Returns the summary of the session of that name, or raises if it is missing, damaged, or a refusal."""
    if not isinstance(session := find_session(store, name), Session):
        raise damaged_session(store.sessions / name)
    return session


def require_sound(folder: Path | str, session: Session, name: str) -> None:
    """Raises unless the session's file of that name has the checksum that the summary gives."""
    require_checksum(f"{folder}/{name}", session.checksums.get(name))


def read_rows(sessions: Sequence[Session], folders: Sequence[Path | str]) -> Columns:
    """Returns the sessions' rows, concatenated, or raises if any are damaged. All must have the same `row_type`."""
    contents = [_row_bytes(session, folder) for session, folder in zip(sessions, folders, strict=True)]
    table = np.frombuffer(b"".join(contents), sessions[0].row_type)
    rows = {name: np.ascontiguousarray(table[name]) for name in table.dtype.names or ()}
    if any(session.action_lag for session in sessions):
        rows, start = {name: column.copy() for name, column in rows.items()}, 0
        rows[LOST_ACTION] = np.zeros(len(table), bool)
        for session in sessions:
            if session.action_lag:
                own = {name: column[start : start + session.rows] for name, column in rows.items()}
                move_actions(own, (each.name for each in session.sample_schema.targets), session.action_lag)
            start += session.rows
    return rows


def _row_bytes(session: Session, folder: Path | str) -> bytes:
    """Returns a session's rows as records of its `row_type`."""
    content = read_checked(folder, session, ROWS)
    if not session.fit:
        return content
    stored = np.frombuffer(content, _row_type(session.recorded_schema, *session.optional_columns))
    table = np.zeros(len(stored), session.row_type)
    for name, column in session.fit.rows({name: stored[name] for name in stored.dtype.names or ()}).items():
        table[name] = column
    return table.tobytes()


def write_rows(
    folder: Path, session: Session, rows: Columns, hashes: Columns, video_frames: Array | None = None
) -> dict[str, str]:
    """Writes a session's rows, with their step hashes, and its frame hashes. Returns the checksums by file name.

    `hashes` maps each input's name to the hash of the observation in each of its slots.
    """
    schema, table = session.sample_schema, np.zeros(session.rows, session.row_type)
    for name in rows.keys() & set(table.dtype.names or ()):
        table[name] = rows[name]
    # A new clock or another choice of keys changes a screen recording's actions, and must not make its steps new ones.
    known_by = schema.model_copy(update={"targets": ()}) if session.conventions.is_from_events else schema
    table[STEP_HASH] = _step_hashes(rows, known_by, hashes, is_in_words=session.conventions.is_in_words)
    files = {ROWS: table} | ({FRAME_HASHES: hashes[FRAMES]} if schema.images else {})
    files |= {} if video_frames is None else {VIDEO_FRAMES: video_frames}
    for name, content in files.items():
        (folder / name).write_bytes(content.tobytes())
    return {name: file_hash(folder / name) for name in files}


def write_spare_members(folder: Path, spare: Columns) -> dict[str, str]:
    """Writes the members that got no role, if there are any. Returns the checksums by file name."""
    if not spare:
        return {}
    (folder / SPARE).write_bytes(pack_columns(spare, "zstd"))
    return {SPARE: file_hash(folder / SPARE)}


def read_spare_member(folder: Path, session: Session, name: str) -> Array:
    return unpack_column(read_checked(folder, session, SPARE), name)


def read_frame_hashes(folder: Path, session: Session) -> Array:
    return np.frombuffer(read_checked(folder, session, FRAME_HASHES), np.uint64)


def read_video_frames(folder: Path, session: Session) -> Array | None:
    """Returns the hash and the time of every frame of a screen recording's video, or None for another recording."""
    if VIDEO_FRAMES not in session.checksums:
        return None
    return np.frombuffer(read_checked(folder, session, VIDEO_FRAMES), VIDEO_FRAME)


def read_checked(folder: Path | str, session: Session, name: str) -> bytes:
    """Returns the bytes of the session's file of that name, or raises unless they match their checksum."""
    with suppress(FileNotFoundError):
        content = read_file(f"{folder}/{name}")
        if session.checksums.get(name) == xxhash.xxh3_128_hexdigest(content):
            return content
    raise damaged_session(folder)


def _step_hashes(rows: Columns, schema: Schema, hashes: Columns, *, is_in_words: bool) -> Array:
    """Returns a hash of each row's observations and actions. The formula must never change: splits are kept by it."""
    combined = np.zeros(len(rows[EPISODE]), np.uint64)
    for stream in schema.inputs:
        for slots in rows[stream.name].T:
            combined = scramble(combined ^ hashes[stream.name][slots])
    for stream in schema.targets:
        words = schema.class_names if stream.name == LABEL else stream.names
        if is_in_words and stream.name in (LABEL, BRANCHES):
            combined = scramble(combined ^ _word_hashes(rows[stream.name], words) * rows[HAS_TARGET])
        else:
            combined = scramble(combined ^ row_hashes(rows[stream.name]))
    return combined


def _word_hashes(actions: Array, words: Sequence[str]) -> Array:
    """Returns a hash of the words in each row of a label or of buttons, whichever other words the recording has."""
    keys = np.array([xxhash.xxh3_64_intdigest(word.encode()) for word in words], np.uint64)
    if actions.ndim == 1:
        return np.asarray(keys[actions] * (actions != NO_CLASS))
    return np.asarray(actions.astype(np.uint64) @ keys)


@lru_cache(_MOST_SHARED)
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
