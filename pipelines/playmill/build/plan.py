"""Cuts a merged set into shards and names them, before any is written."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xxhash

from playmill.build.layout import Layout, cut, cut_after, samples_at
from playmill.build.observations import with_statistics
from playmill.config.settings import Settings
from playmill.merge.merged_set import SESSION_ID, MergedSet
from playmill.merge.samples import SAMPLE_ID, SOURCE, SPLIT
from playmill.merge.splits import SPLITS
from playmill.model.records import content_name
from playmill.model.schema import FRAMES, REWARD, Schema, Tensor
from playmill.recipes.choose import fit_recipe
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import Recipe
from playmill.runtime.progress import Progress
from playmill.storage.store import Store
from playmill.tables.columns import Rows
from playmill.versions.manifest import FORMAT, FRAME_FILE, FRAME_NUMBERS, MAP_HIDDEN, Manifest, Version
from playmill.versions.tensor_file import in_file_order, sample_bytes

_REVISION = 1
_SETTINGS_IN_MANIFEST = {
    "dtype", "storage", "drop", "hide_map_prob", "stack", "action_timing", "min_classes", "seed", "split", "shard_mb",
}  # fmt: skip


def recorded_settings(settings: Settings, chosen: RecipeRecord) -> dict[str, Any]:
    return settings.model_dump(mode="json", include=_SETTINGS_IN_MANIFEST) | {"recipe": chosen.name}


def can_append_to(base: Manifest, schema: Schema, chosen: RecipeRecord, settings: Settings) -> bool:
    """Whether the base's shards are what these settings make."""
    unjudged = {"min_classes": None}  # It only decides which recordings there are.
    return (
        base.sample_schema == schema
        and base.recipe.without_statistics() == chosen
        and base.settings | unjudged == recorded_settings(settings, chosen) | unjudged
    )


@dataclass(frozen=True)
class PlannedShard:
    name: str
    split: str
    file: str
    rows: Rows
    """Of the merged set."""

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Plan:
    store: Store
    merged: MergedSet
    settings: Settings
    chosen: RecipeRecord
    """The recipe before any statistics, which follow from it and the merged set."""
    base: Version | None
    """The version whose shards and statistics are kept."""
    progress: Progress

    @property
    def schema(self) -> Schema:
        return self.merged.summary.sample_schema

    @cached_property
    def recipe(self) -> Recipe:
        if self.base:
            return fit_recipe(self.base.manifest.recipe, self.schema, self.settings)
        return fit_recipe(
            with_statistics(self.store, self.chosen, self.merged, self.progress), self.schema, self.settings
        )

    @cached_property
    def recorded_settings(self) -> dict[str, Any]:
        return recorded_settings(self.settings, self.chosen)

    @cached_property
    def content(self) -> str:
        """These decide every shard, label row and manifest of a full build. None needs the index to be read."""
        return content_name(FORMAT, _REVISION, self.merged.summary.name, self.chosen, self.recorded_settings)

    @property
    def version(self) -> str:
        if self.base is None:
            return self.content
        earlier = self.base.manifest
        return earlier.version if earlier.content == self.content else content_name(self.content, earlier.version)

    @cached_property
    def tensors(self) -> list[Tensor]:
        return tensors_of(self.schema, self.recipe, self.settings, with_reward=REWARD in self.merged.samples)

    @property
    def links_frames(self) -> bool:
        return links_frames(self.tensors, self.settings)

    @cached_property
    def stored_tensors(self) -> list[Tensor]:
        return stored_tensors(self.tensors, self.settings)

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        size, merged = max(1, int(self.settings.shard_mb * 1e6) // sample_bytes(self.stored_tensors)), self.merged
        return {
            split: cut_after(self.base, merged, split, size, self.settings.seed)
            if self.base and merged.rows_of(split)
            else cut(merged.rows_of(split), size)
            for split in SPLITS
        }

    @cached_property
    def shards(self) -> list[PlannedShard]:
        # The box is left out here: it changes only the samples whose map is hidden.
        common = content_name(
            _REVISION, self.recipe.record.model_copy(update={"hide_map_box": None}), self.stored_tensors
        )
        layouts, session_ids = self.layouts, self.merged.sources[SESSION_ID]
        names = [each.name for each in self.tensors]
        mapped = {name: self.merged.samples[name] for name in (SAMPLE_ID, SPLIT, SOURCE, *names)}
        shards = []
        for split, layout in layouts.items():
            for number, rows in enumerate(layout.shards()):
                part = samples_at(mapped, rows, self.settings)
                # An input's column holds slots, which with the session say exactly which pixels.
                columns = [session_ids[part[SOURCE]], part[MAP_HIDDEN], *(part[name] for name in names)]
                box = self.recipe.record.hide_map_box if part[MAP_HIDDEN].any() else None
                name = content_name(common, box, [xxhash.xxh3_128_hexdigest(column.data) for column in columns])
                shards.append(PlannedShard(name, split, f"shards/{split}-{number:05}.safetensors", rows))
        return shards


def tensors_of(schema: Schema, recipe: Recipe, settings: Settings, *, with_reward: bool) -> list[Tensor]:
    steps = (schema.window * settings.stack,) if schema.stack_axis else ()
    inputs = [
        Tensor(name=name, shape=(*steps, *transform.shape), dtype=transform.dtype.name)
        for name, transform in recipe.transforms.items()
    ]
    reward = [Tensor(name=REWARD, shape=(), dtype="float32")] if with_reward else []
    return in_file_order([*inputs, *schema.targets, *reward])


def links_frames(tensors: list[Tensor], settings: Settings) -> bool:
    return settings.storage == "raw" and any(tensor.name == FRAMES for tensor in tensors)


def stored_tensors(tensors: list[Tensor], settings: Settings) -> list[Tensor]:
    if not links_frames(tensors, settings):
        return tensors
    steps = next(tensor.shape[0] for tensor in tensors if tensor.name == FRAMES)
    return in_file_order(
        [
            *(tensor for tensor in tensors if tensor.name != FRAMES),
            Tensor(name=FRAME_FILE, shape=(), dtype="int64"),
            Tensor(name=FRAME_NUMBERS, shape=(steps,), dtype="int32"),
            Tensor(name=MAP_HIDDEN, shape=(), dtype="bool"),
        ]
    )
