"""The manifest, which says what a version holds and how it was made."""

import datetime
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pydantic

from playmill.merge.summary import SourceRecording
from playmill.model.errors import DamagedVersionError, PlaymillError
from playmill.model.records import Record
from playmill.model.schema import Schema, Tensor
from playmill.recipes.record import RecipeRecord
from playmill.storage.store import Store

FORMAT = 1
MANIFEST = "manifest.json"
# What a shard holds in place of frames, under raw storage.
FRAME_FILE = "frame_file"
FRAME_NUMBERS = "frame_numbers"
MAP_HIDDEN = "map_hidden"


class StoredFile(Record):
    file: str
    """Relative to the version, with `/`."""
    bytes: int
    xxh3_128: str


class Shard(StoredFile):
    name: str
    samples: int
    device: Literal["cpu", "cuda"]


class FrameFile(StoredFile):
    """A recording's distinct frames as they were recorded, end to end."""

    id: int


class Split(Record):
    samples: int
    classes: dict[str, int]
    copycat: float | None = None
    labels: StoredFile
    shards: list[Shard]


class Manifest(Record):
    format: int = FORMAT
    version: str
    content: str
    """The version that a full build of these samples makes. It differs from `version` after an append."""
    created: datetime.datetime
    settings: dict[str, Any]
    recipe: RecipeRecord
    sample_schema: Schema = pydantic.Field(
        serialization_alias="schema", validation_alias=pydantic.AliasChoices("schema", "sample_schema")
    )
    tensors: list[Tensor]
    """One sample of each tensor, as readers get it."""
    stored_tensors: list[Tensor]
    """The same as a shard holds it, in the file's order."""
    frame_files: list[FrameFile]
    """Empty unless the storage is raw."""
    sources: list[SourceRecording]
    dropped: dict[str, int]
    splits: dict[str, Split]
    findings: StoredFile

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def samples(self) -> dict[str, int]:
        return {name: split.samples for name, split in self.splits.items()}

    @property
    def files(self) -> list[StoredFile]:
        return [*self.shards, *self.frame_files, self.findings, *(split.labels for split in self.splits.values())]

    @property
    def bytes(self) -> int:
        return sum(file.bytes for file in self.files)


class Version(NamedTuple):
    folder: Path
    manifest: Manifest


def device_of(shards: list[Shard]) -> str:
    return "cuda" if any(shard.device == "cuda" for shard in shards) else "cpu"


def read_manifest(version: Path) -> Manifest:
    try:
        content = json.loads((version / MANIFEST).read_bytes())
        if content["format"] > FORMAT:
            raise PlaymillError(f"{version} has format {content['format']}, which is newer: upgrade playmill.")
        return Manifest.model_validate(content)
    except (OSError, ValueError, KeyError, TypeError):
        raise DamagedVersionError(
            f"{version / MANIFEST} is missing or damaged: copy it again, or run playmill again."
        ) from None


def versions(store: Store) -> dict[Path, Manifest]:
    """Newest first. Those with a damaged manifest are left out, and `verify` names them."""
    found = {}
    for path in store.datasets.glob(f"*/{MANIFEST}"):
        with suppress(DamagedVersionError):
            found[path.parent] = read_manifest(path.parent)
    return dict(sorted(found.items(), key=lambda version: version[1].created, reverse=True))
