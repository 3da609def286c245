"""Divides a merged set into shards and names them, before any is written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.columns.definitions import Definition
from playmill.columns.making import ColumnMaker
from playmill.config.settings import LimitSettings
from playmill.config.stages import MergeSettings, PublishSettings, ShardSettings
from playmill.edits.file import Edit
from playmill.merge.merged_set import MergedSet
from playmill.merge.shuffle import places_of
from playmill.model.names import (
    ACTION,
    FRAME_FILE,
    MAP_HIDDEN,
    MOVES_INPUTS,
    REWARD,
    SAMPLE_ID,
    SESSION_ID,
    SOURCE,
    SPLIT,
    SPLITS,
    frame_numbers_of,
)
from playmill.model.records import content_name
from playmill.model.schema import Schema, Tensor
from playmill.recipes.bins import binned_targets
from playmill.recipes.choose import ChosenRecipe
from playmill.recipes.minimap import hidden_in_version
from playmill.recipes.record import RecipeRecord
from playmill.recipes.transforms import Transform
from playmill.scores.scoring import SCORES_REVISION
from playmill.sessions.session import Session
from playmill.storage.forms import as_stored
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, Rows, read_columns, take
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import FORMAT, Manifest, Version
from playmill.versions.tensor_file import in_file_order, sample_bytes

_REVISION = 1


class Layout(NamedTuple):
    """How one split is divided into shards: its samples in order, and how many of them each shard takes."""

    rows: Rows
    """The merged set's rows, in the order in which the shards hold them."""
    sizes: list[int]

    def shards(self) -> Iterator[Rows]:
        ends = np.cumsum(self.sizes, dtype=np.int64).tolist()
        return (self.rows[end - size : end] for size, end in zip(self.sizes, ends, strict=True))


def _cut(rows: Rows, size: int) -> Layout:
    return Layout(rows, [min(size, len(rows) - start) for start in range(0, len(rows), size)])


def _cut_after(base: Version, merged: MergedSet, split: str, size: int, seed: int) -> Layout:
    """Divides a split into shards for an append to the version `base`.

    The base's shards come first, less any samples that have gone. The new samples follow in shards of `size`.
    """
    earlier, rows = base.manifest.splits[split], merged.rows_of(split)
    earlier_ids = read_columns(checked_path(base.folder, earlier.labels), [SAMPLE_ID])[SAMPLE_ID]
    places = places_of(earlier_ids, merged.samples[SAMPLE_ID][rows.start : rows.stop], seed)
    stays = np.split(places >= 0, np.cumsum([shard.samples for shard in earlier.shards], dtype=np.int64))
    kept, is_new = places[places >= 0], np.ones(len(rows), bool)
    is_new[kept] = False
    new = _cut(np.flatnonzero(is_new), size)
    sizes = [int(each.sum()) for each in stays if each.any()]
    return Layout(rows.start + np.concatenate([kept, new.rows]), sizes + new.sizes)


def samples_at(columns: Mapping[str, Array], rows: Rows, settings: ShardSettings) -> Columns:
    """Returns `rows` of a merged set's columns, and adds `map_hidden`, which says whose minimap is to be zeroed."""
    samples = take(columns, rows)
    return samples | {MAP_HIDDEN: hidden_in_version(samples, settings)}


@dataclass(frozen=True)
class PlannedShard:
    name: str
    split: str
    file: str
    rows: Rows
    """The shard's row numbers in the merged set: in its samples, or in its last observations if it holds those."""
    of_last_observations: bool = False

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Plan:
    """Everything that decides a version. Its properties work out the version's name and shards, and write nothing."""

    store: Store
    merged: MergedSet
    chosen: ChosenRecipe
    """The recipe. If it uses statistics, `with_statistics` has to add them before `shards` can be named."""
    settings: ShardSettings
    publish_settings: PublishSettings
    base: Version | None
    """The version to append to, whose shards and statistics are kept. None for a full build."""
    sessions: Sequence[Session]
    """The session of each of the merged set's sources."""
    columns: Sequence[Definition] = ()

    @cached_property
    def schema(self) -> Schema:
        """The recordings' schema at the size that the store keeps, which is what the recipe gets."""
        return as_stored(self.merged.summary.sample_schema, self.settings)

    @cached_property
    def transforms(self) -> dict[str, Transform]:
        return self.chosen.fit(self.schema)

    @cached_property
    def content(self) -> str:
        """The name that a full build of this plan gets: a hash of its merged set, recipe, settings and columns.

        The recipe's statistics follow from those, so the name is known before they are measured.
        """
        stages = self.merged.summary.name, self.chosen.record.without_statistics(), self.settings, self.publish_settings
        return content_name(FORMAT, _REVISION, SCORES_REVISION, *stages, *self.columns)

    @property
    def version(self) -> str:
        if self.base is None:
            return self.content
        earlier = self.base.manifest
        return earlier.version if earlier.content == self.content else content_name(self.content, earlier.version)

    def column_maker(self, limits: LimitSettings) -> ColumnMaker:
        recipe = self.chosen.record.without_statistics()
        return ColumnMaker(self.store, self.merged, self.sessions, self.columns, recipe, self.settings, limits)

    @cached_property
    def tensors(self) -> list[Tensor]:
        stack, with_reward = self.merged.summary.settings.stack, REWARD in self.merged.samples
        return tensors_of(self.schema, self.chosen.record, self.transforms, stack, with_reward=with_reward)

    @cached_property
    def stored_tensors(self) -> list[Tensor]:
        return stored_tensors(self.tensors, self.schema, self.settings.storage)

    @property
    def links_frames(self) -> bool:
        return self.stored_tensors != self.tensors

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        size, merged = self._samples_a_shard, self.merged
        return {
            split: _cut_after(self.base, merged, split, size, self.settings.seed)
            if self.base and merged.rows_of(split)
            else _cut(merged.rows_of(split), size)
            for split in SPLITS
        }

    @cached_property
    def shards(self) -> list[PlannedShard]:
        """The shards of the samples, and then those of the episodes' last observations."""
        assert not self.chosen.record.lacks_statistics
        starts = np.searchsorted(self.merged.last_observations[SPLIT], np.arange(len(SPLITS) + 1)).tolist()
        lasts = {
            split: _cut(range(*rows), self._samples_a_shard)
            for split, rows in zip(SPLITS, pairwise(starts), strict=True)
        }
        return [*self._named(self.layouts, of_last_observations=False), *self._named(lasts, of_last_observations=True)]

    @property
    def _samples_a_shard(self) -> int:
        return max(1, int(self.settings.shard_mb * 1e6) // sample_bytes(self.stored_tensors))

    def _named(self, layouts: Mapping[str, Layout], *, of_last_observations: bool) -> Iterator[PlannedShard]:
        """Yields the layouts' shards, each named by a hash of all that decides its bytes, so that it can be reused."""
        table = self.merged.last_observations if of_last_observations else self.merged.samples
        stored = self.schema.without_targets(self.stored_tensors) if of_last_observations else self.stored_tensors
        folder, record = "last_observations" if of_last_observations else "shards", self.chosen.record
        # The minimap's box counts only for a shard that hides a map.
        common = content_name(_REVISION, record.model_copy(update={"hide_map_box": None}), stored)
        names, ids = [each.name for each in self.tensors if each.name in table], self.merged.sources[SESSION_ID]
        if ACTION in table and ACTION not in names:  # All of it is binned, and so decides `branches`.
            names.append(ACTION)
        mapped = {name: table[name] for name in (SAMPLE_ID, SPLIT, SOURCE, *names)}
        moves_inputs = self.merged.sources[MOVES_INPUTS]
        for split, layout in layouts.items():
            for number, rows in enumerate(layout.shards()):
                part = samples_at(mapped, rows, self.settings)
                # An input's column holds slots, which with the session say exactly which pixels.
                columns = [ids[part[SOURCE]], part[MAP_HIDDEN], *(part[name] for name in names)]
                box = record.hide_map_box if part[MAP_HIDDEN].any() else None
                # Joining by name decides which of a session's cameras or state entries a slot stands for.
                order = [self.schema.inputs, self.schema.sensors] if moves_inputs[part[SOURCE]].any() else []
                name = content_name(common, box, [xxhash.xxh3_128_hexdigest(each.data) for each in columns], *order)
                yield PlannedShard(name, split, f"{folder}/{split}-{number:05}.safetensors", rows, of_last_observations)


def can_append_to(
    base: Manifest,
    schema: Schema,
    chosen: ChosenRecipe,
    merging: MergeSettings,
    sharding: ShardSettings,
    edits: Sequence[Edit],
) -> bool:
    """Tells whether a build can keep the shards of `base`, which needs the same schema, recipe and settings.

    It cannot if the recipe has measured statistics and `edits` has a new cut, since those include the cut rows.
    """
    new_cuts = {each for each in edits if each.decision == "cut"} - {each.as_written for each in base.edits}
    if new_cuts and base.recipe != base.recipe.without_statistics():
        return False
    theirs = base.recorded_schema, base.recipe.without_statistics(), base.merge_settings, base.shard_settings
    return theirs == (schema, chosen.record.without_statistics(), merging, sharding)


def tensors_of(
    schema: Schema, record: RecipeRecord, transforms: dict[str, Transform], stack: int, *, with_reward: bool
) -> list[Tensor]:
    """Returns the name, shape and type of each tensor of one sample of `stack` rows, as a loader returns it."""
    steps = (schema.window * stack,) if schema.stack_axis else ()
    inputs = [
        Tensor(name=name, shape=(*steps, *transform.shape), dtype=transform.dtype.name)
        for name, transform in transforms.items()
    ]
    reward = [Tensor(name=REWARD, shape=(), dtype="float32")] if with_reward else []
    targets = [stream.tensor for stream in binned_targets(schema, record.action_bins)]
    return in_file_order([*inputs, *targets, *reward])


def stored_tensors(tensors: list[Tensor], schema: Schema, storage: str) -> list[Tensor]:
    """Returns one sample's `tensors` as a shard holds them. Slots replace images that are not normalized."""
    images = {stream.name for stream in schema.images}
    if storage == "normalized" or not images:
        return tensors
    return in_file_order(
        [
            *(each for each in tensors if each.name not in images),
            *(
                Tensor(name=frame_numbers_of(each.name), shape=each.shape[:1], dtype="int32")
                for each in tensors
                if each.name in images
            ),
            Tensor(name=FRAME_FILE, shape=(), dtype="int64"),
            Tensor(name=MAP_HIDDEN, shape=(), dtype="bool"),
        ]
    )
