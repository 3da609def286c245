"""A session on disk."""

from functools import cache
from pathlib import Path

import numpy as np
import pydantic

from playmill.captures.catalog import Fingerprint
from playmill.config.settings import Settings, Timing
from playmill.formats.reader import Conventions
from playmill.formats.registry import readers
from playmill.model.errors import PlaymillError
from playmill.model.records import Record, content_name
from playmill.model.schema import Schema, Tensor
from playmill.quality.profile import Profile
from playmill.sessions.pairing import Tally
from playmill.sessions.sink import FRAME_HASHES, observations_file
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, read_columns
from playmill.tables.npy import map_array

_LAYOUT_REVISION = 6
SUMMARY = "session.json"
INDEX_FILE = "index.parquet"
PROFILE = "profile.json"


class Session(Record):
    name: str
    content: str
    format: str
    sample_schema: Schema
    conventions: Conventions
    damage: str | None
    rows: int
    episodes: int
    kept: dict[str, int]
    """How many observations of each input are stored."""
    checksums: dict[str, str]
    """Of its other files, by name."""
    has_reward: bool
    tallies: dict[Timing, Tally]
    profile: Profile | None = pydantic.Field(default=None, exclude=True)
    """Only on a session that has just been read. It has a file of its own, which few runs need."""

    def timing(self, settings: Settings) -> Timing:
        if not self.sample_schema.timeline:
            return "same"
        return settings.action_timing or self.conventions.timing


class Refusal(Record):
    """Kept in place of a session, so that a bad file is read only once too."""

    reason: str
    broken: bool


def session_name(fingerprint: Fingerprint, settings: Settings) -> str:
    reader = readers().get(fingerprint.format or "")
    # A file that no reader took gets another chance when any of them changes.
    read_by = [
        (each.name, each.revision, [getattr(settings, name) for name in each.settings_used])
        for each in ([reader] if reader else readers().values())
    ]
    # Limits at their defaults are left out, so that a release can add one without reading everything again.
    changed_limits = settings.limits.model_dump(exclude_defaults=True)
    return content_name(fingerprint.content, _LAYOUT_REVISION, read_by, settings.salvage, changed_limits)


def has_session(store: Store, name: str) -> bool:
    return store.sessions.joinpath(name, SUMMARY).exists()


def find_session(store: Store, name: str) -> Session | Refusal | None:
    try:
        return _summaries().validate_json((store.sessions / name / SUMMARY).read_bytes())
    except FileNotFoundError:
        return None
    except pydantic.ValidationError:
        raise PlaymillError(
            f"The session {store.sessions / name} is damaged: run `playmill verify --repair`."
        ) from None


@cache
def _summaries() -> pydantic.TypeAdapter[Session | Refusal]:
    return pydantic.TypeAdapter(Session | Refusal)


def read_index(folder: Path) -> Columns:
    return read_columns(folder / INDEX_FILE)


def read_profile(folder: Path) -> Profile:
    return Profile.model_validate_json((folder / PROFILE).read_bytes())


def read_frame_hashes(folder: Path) -> Array:
    return np.array(map_array(folder / FRAME_HASHES))


def map_observations(folder: Path, tensor: Tensor) -> Array:
    """The stored observations of one input. The file closes when the last view of it goes."""
    return map_rows(observations_file(folder, tensor.name), tensor)


def map_rows(file: Path, tensor: Tensor) -> Array:
    return np.asarray(np.memmap(file, tensor.dtype, "r")).reshape(-1, *tensor.shape)
