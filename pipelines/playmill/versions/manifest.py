"""Reads and writes manifests, which say what a version holds and how it was made, and lists a store's versions."""

import builtins
import datetime
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pydantic
import xxhash

from playmill.config.settings import keeps_rows_without_class
from playmill.config.stages import MergeSettings, PublishSettings, ShardSettings
from playmill.edits.placed import PlacedEdit
from playmill.merge.summary import SourceRecording, session_ids
from playmill.model.errors import DamagedFileError, DamagedVersionError, PlaymillError, SettingsError
from playmill.model.names import FRAMES
from playmill.model.own_columns import OwnColumn
from playmill.model.records import Record, is_unset
from playmill.model.schema import Schema, Tensor
from playmill.old_stores.upgrade import require_unchanged
from playmill.recipes.record import RecipeRecord
from playmill.storage.clips import ClipFile, ClipIndex
from playmill.storage.files import read_json
from playmill.storage.forms import Clipped, as_stored, form_with_suffix
from playmill.storage.frames import Form, map_file
from playmill.storage.seals import is_sealed, seal, unseal
from playmill.storage.store import Store

FORMAT = 5
MANIFEST = "manifest.json"
CARD = "README.md"


class StoredFile(Record):
    file: str
    """The path from the version's folder, with `/` between its parts."""
    bytes: int
    xxh3_128: str


class Shard(StoredFile):
    name: str
    samples: int
    device: Literal["cpu", "cuda"]


class IndexRecord(Record):
    """The size and checksum of the index that ends a clip file. With it, a reader can trust one clip at a time."""

    bytes: int
    xxh3_128: str

    def checked(self, content: builtins.bytes, file: str) -> ClipIndex:
        if xxhash.xxh3_128_hexdigest(content) != self.xxh3_128:
            raise DamagedFileError(file)
        return ClipIndex(memoryview(content), file)


class FrameFile(StoredFile):
    """A version's file with one recording's distinct frames of the image `tensor`. Its suffix gives their form."""

    id: int
    """The number by which shards refer to the recording's session."""
    tensor: str = FRAMES
    blank: tuple[tuple[int, int], ...] = ()
    """The (start, stop) ranges of slots that are stored as zeros, because no sample of the version shows them."""
    index: IndexRecord | None = pydantic.Field(default=None, exclude_if=is_unset)

    def with_index(self, path: Path) -> "FrameFile":
        """Returns this record with `index` filled in from the file at `path`, if that holds clips."""
        if not isinstance(self.form, Clipped):
            return self
        content = ClipFile(map_file(path), path).index.content
        return self.model_copy(
            update={"index": IndexRecord(bytes=len(content), xxh3_128=xxhash.xxh3_128_hexdigest(content))}
        )

    @property
    def form(self) -> Form:
        if not (form := form_with_suffix(self.file.rpartition(".")[2])):
            raise PlaymillError(
                f"{self.file} holds frames in a form that this release does not know: upgrade playmill."
            )
        return form


class Split(Record):
    samples: int
    classes: dict[str, int]
    copycat: float | None = None
    """The accuracy of guessing that each step repeats the previous step's label. None if that cannot be measured."""
    labels: StoredFile
    shards: list[Shard]
    timeline: StoredFile | None = None
    """The Parquet file that lists the split's samples in recorded order. None in old versions."""
    last_observations: list[Shard] = []
    """The shards of the observations that follow the episodes' last actions. These are not samples."""


class Manifest(Record):
    format: int
    version: str
    content: str
    """The name that a full build of the same samples and settings would have. `version` differs after an append."""
    created: datetime.datetime
    settings: dict[str, Any]
    recipe: RecipeRecord
    sample_schema: Schema = pydantic.Field(
        serialization_alias="schema", validation_alias=pydantic.AliasChoices("schema", "sample_schema")
    )
    schema_before_bins: Schema | None = pydantic.Field(default=None, exclude_if=is_unset)
    """The recordings' schema, if `action_bins` makes the samples' differ from it."""
    tensors: list[Tensor]
    """The name, shape and type of each tensor of one sample, as a loader returns it."""
    stored_tensors: list[Tensor]
    """The tensors of one sample as a shard holds them, in file order. All but `normalized` have slots for images."""
    frame_files: list[FrameFile]
    """The files of frames that the shards point into. Empty if `storage` is `normalized`, or there are no images."""
    sources: list[SourceRecording]
    dropped: dict[str, int]
    splits: dict[str, Split]
    findings: StoredFile
    episodes: StoredFile | None = None
    """The Parquet file with a row for each episode. None in old versions."""
    controls: dict[str, list[str]] = {}
    """Maps the tensors `action` and `branches` to the names of their elements, such as buttons and axes."""
    members: dict[str, str | None] = {}
    """Maps the recorder's name for each array to the sensor or input that it became, or to None if it was not read."""
    columns: list[OwnColumn] = pydantic.Field(default=[], exclude_if=lambda columns: not columns)
    """The user's own columns, which are in the label tables."""
    edits: list[PlacedEdit] = []
    block_checksums: StoredFile | None = None
    """The file with a checksum for each block of the shards and frame files. None in old versions."""

    @property
    def merge_settings(self) -> MergeSettings:
        keeps = keeps_rows_without_class(self.settings["recipe"])
        return MergeSettings.model_validate(self.settings | {"keeps_rows_without_class": keeps})

    @property
    def shard_settings(self) -> ShardSettings:
        return ShardSettings.model_validate(self.settings)

    @property
    def recorded_schema(self) -> Schema:
        """The schema that the version's recordings have."""
        return self.schema_before_bins or self.sample_schema

    @property
    def stored_schema(self) -> Schema:
        """The schema with the images at the size that the version holds, and that its recipe takes."""
        return as_stored(self.sample_schema, self.shard_settings)

    @cached_property
    def has_clips(self) -> bool:
        return any(each.index for each in self.frame_files)

    @property
    def publish_settings(self) -> PublishSettings:
        return PublishSettings.model_validate(self.settings)

    @property
    def all_shards(self) -> list[Shard]:
        """The shards of the samples, and those of the episodes' last observations."""
        return [shard for split in self.splits.values() for shard in (*split.shards, *split.last_observations)]

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def samples(self) -> dict[str, int]:
        return {name: split.samples for name, split in self.splits.items()}

    @property
    def data_files(self) -> list[StoredFile]:
        """All the shards and frame files: the large files, which have a checksum for each block."""
        return [*self.all_shards, *self.frame_files]

    @property
    def files(self) -> list[StoredFile]:
        of_splits = (table for split in self.splits.values() for table in (split.labels, split.timeline))
        return [*self.data_files, *filter(None, [self.findings, self.episodes, *of_splits, self.block_checksums])]

    @property
    def bytes(self) -> int:
        return sum(file.bytes for file in self.files)

    def files_of(self, split: str) -> list[StoredFile]:
        """Returns the files that are needed to load a split: its shards, frame files and tables.

        The label tables of all splits are among them, since the range of each action is taken from them all.
        """
        own = self.splits[split]
        ids = set(session_ids(each.session for each in self.sources if each.episodes.get(split)).tolist())
        tables = [self.block_checksums, self.episodes, own.timeline, *(each.labels for each in self.splits.values())]
        frames = [each for each in self.frame_files if each.id in ids]
        return [*own.shards, *own.last_observations, *frames, *filter(None, tables)]

    @property
    def class_names(self) -> tuple[str, ...]:
        schema, seen = self.recorded_schema, [name for split in self.splits.values() for name in split.classes]
        if schema.class_names or not seen:
            return schema.class_names
        return tuple(map(str, range(max([*schema.branch_sizes, *(int(name) + 1 for name in seen)]))))


class Version(NamedTuple):
    folder: Path
    manifest: Manifest


_parsed: dict[bytes, Version] = {}


def require_split(version: Path, manifest: Manifest, split: str) -> Split:
    if split not in manifest.splits:
        raise SettingsError(f"There is no split {split!r}: choose from {', '.join(manifest.splits)}.")
    if not manifest.splits[split].samples:
        raise PlaymillError(
            f"The {split} split of {version} is empty: record more episodes, "
            f"or put a recording in a folder named {split}."
        )
    return manifest.splits[split]


def device_of(shards: list[Shard]) -> str:
    return "cuda" if any(shard.device == "cuda" for shard in shards) else "cpu"


def read_manifest(version: Path) -> Manifest:
    """Reads the manifest in a version's folder. Raises `DamagedVersionError` if it is missing or damaged.

    The file is read every time, but parsing is cached by the hash of its bytes.
    """
    try:
        content = (version / MANIFEST).read_bytes()
        known = _parsed.get(key := xxhash.xxh3_128_digest(content))
        manifest = known.manifest if known else _parse(version, content)
        if not is_sealed(content):
            require_unchanged(version, manifest.format, key.hex())
    except (OSError, ValueError):
        remedy = "copy it again, or run `playmill verify --repair` to see what can be done"
        raise DamagedVersionError(version / MANIFEST, remedy) from None
    _remember(key, Version(version, manifest))
    return manifest


def _remember(key: bytes, version: Version) -> None:
    if key not in _parsed:
        for gone in [other for other, each in list(_parsed.items()) if not each.folder.exists()]:
            _parsed.pop(gone, None)
    _parsed[key] = version


def manifest_bytes(manifest: Manifest) -> bytes:
    return seal(manifest.model_dump_json(indent=1, by_alias=True))


def write_manifest(version: Path, manifest: Manifest) -> None:
    (version / MANIFEST).write_bytes(content := manifest_bytes(manifest))
    _remember(xxhash.xxh3_128_digest(content), Version(version, manifest))


def _parse(version: Path, content: bytes) -> Manifest:
    manifest, plain = None, unseal(content)
    with suppress(pydantic.ValidationError):
        manifest = Manifest.model_validate_json(plain)
    if (found := (manifest or _FormatOnly.model_validate_json(plain)).format) > FORMAT:
        raise PlaymillError(f"{version} has format {found}, which is newer: upgrade playmill.")
    if manifest is None:
        raise ValueError(found)
    return manifest


class _FormatOnly(Record):
    format: int


def is_whole(version: Path) -> bool:
    """Tells whether a version's manifest is readable, and each file in it has the right size. Nothing is hashed."""
    try:
        return all((version / each.file).stat().st_size == each.bytes for each in read_manifest(version).files)
    except (DamagedVersionError, FileNotFoundError):
        return False


def versions(store: Store) -> list[Version]:
    """Returns the store's versions, newest first. A version whose manifest is damaged is skipped.

    The current version counts as the newest. The others go by the store's history, and else by date, where a date in
    the future counts as the oldest.
    """
    found = []
    for path in store.datasets.glob(f"*/{MANIFEST}"):
        with suppress(DamagedVersionError):
            found.append(Version(path.parent, read_manifest(path.parent)))
    latest, turns, now = store.latest(), _history(store), datetime.datetime.now(datetime.UTC)

    def recency(version: Version) -> tuple[bool, int, bool, datetime.datetime]:
        folder, manifest = version
        return folder == latest, turns.get(folder.name, 0), manifest.created <= now, manifest.created

    return sorted(found, key=recency, reverse=True)


def latest_version(store: Store) -> Version | None:
    """Returns the current version. One with a damaged manifest counts as none, since the next build replaces it."""
    with suppress(DamagedVersionError):
        return Version(folder, read_manifest(folder)) if (folder := store.latest()) else None
    return None


def last_published(store: Store) -> Path | None:
    """Returns the folder of the version that was last made current, by `history.json` and not by the file LATEST."""
    turns = _history(store)
    return store.datasets / max(turns, key=turns.__getitem__) if turns else None


def make_latest(store: Store, version: str) -> None:
    turns = {name: turn for name, turn in _history(store).items() if (store.datasets / name).exists()}
    store.write_json(store.history, json.dumps(turns | {version: 1 + max(turns.values(), default=0)}))
    store.write_file(store.latest_pointer, f"{version}\n".encode())


def _history(store: Store) -> dict[str, int]:
    """Maps each version's name to a number that is higher the more recently it was made current."""
    return read_json(store.history, dict[str, int])
