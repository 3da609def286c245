"""Cuts a merged set into shards and names them, before any is written."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from playmill.columns import Array, Columns, take
from playmill.dataset.manifest import FORMAT, FRAME_FILE, FRAME_NUMBERS, MAP_HIDDEN
from playmill.dataset.tensor_file import in_file_order, sample_bytes
from playmill.dataset.train_statistics import with_statistics
from playmill.merge.draws import hidden_maps
from playmill.merge.merged_set import MergedSet
from playmill.merge.samples import SAMPLE_ID, SOURCE
from playmill.merge.splits import SPLITS
from playmill.progress import Progress
from playmill.recipes.choose import choose_recipe, fit_recipe
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import Recipe
from playmill.records import content_name
from playmill.schema import FRAMES, REWARD, Tensor
from playmill.settings import Settings
from playmill.store import Store

_REVISION = 1
_SETTINGS_IN_MANIFEST = {
    *("dtype", "storage", "hide_map_prob", "stack", "action_timing", "min_classes", "seed", "split", "shard_mb"),
}


@dataclass(frozen=True)
class PlannedShard:
    name: str
    split: str
    file: str
    samples: Columns

    def __len__(self) -> int:
        return len(self.samples[SAMPLE_ID])


@dataclass(frozen=True)
class Plan:
    store: Store
    merged: MergedSet
    settings: Settings
    progress: Progress

    @cached_property
    def chosen(self) -> RecipeRecord:
        """The recipe before any statistics, which follow from it and the merged set."""
        return choose_recipe(self.merged.summary.sample_schema, self.settings)

    @cached_property
    def recipe(self) -> Recipe:
        record = with_statistics(self.store, self.chosen, self.merged, self.progress)
        return fit_recipe(record, self.merged.summary.sample_schema, self.settings)

    @cached_property
    def recorded_settings(self) -> dict[str, Any]:
        chosen = self.settings.model_dump(mode="json", include=_SETTINGS_IN_MANIFEST)
        return chosen | {"recipe": self.chosen.name}

    @cached_property
    def version(self) -> str:
        """These decide every shard, every label row and the manifest. None needs the index to be read."""
        return content_name(FORMAT, _REVISION, self.merged.summary.name, self.chosen, self.recorded_settings)

    @cached_property
    def tensors(self) -> list[Tensor]:
        samples, schema = self.merged.samples, self.merged.summary.sample_schema
        steps = (schema.window * self.settings.stack,) if schema.stack_axis else ()
        inputs = [
            Tensor(name=name, shape=(*steps, *transform.shape), dtype=transform.dtype.name)
            for name, transform in self.recipe.transforms.items()
        ]
        reward = [Tensor(name=REWARD, shape=(), dtype="float32")] if REWARD in samples else []
        return in_file_order([*inputs, *schema.targets, *reward])

    @property
    def links_frames(self) -> bool:
        return self.settings.storage == "raw" and self.merged.summary.sample_schema.input(FRAMES) is not None

    @cached_property
    def stored_tensors(self) -> list[Tensor]:
        if not self.links_frames:
            return self.tensors
        steps = next(tensor.shape[0] for tensor in self.tensors if tensor.name == FRAMES)
        return in_file_order(
            [
                *(tensor for tensor in self.tensors if tensor.name != FRAMES),
                Tensor(name=FRAME_FILE, shape=(), dtype="int64"),
                Tensor(name=FRAME_NUMBERS, shape=(steps,), dtype="int32"),
                Tensor(name=MAP_HIDDEN, shape=(), dtype="bool"),
            ]
        )

    @cached_property
    def session_ids(self) -> Array:
        """For each source, a number that is the same in every version."""
        return np.array([xxhash.xxh3_64_intdigest(each.session.encode()) >> 1 for each in self.merged.summary.sources])

    @cached_property
    def splits(self) -> dict[str, Columns]:
        splits = {name: self.merged.split(name) for name in SPLITS}
        for name, samples in splits.items():
            chance = self.settings.hide_map_prob if name == "train" else 0
            samples[MAP_HIDDEN] = hidden_maps(samples[SAMPLE_ID], chance, self.settings.seed)
            if self.links_frames:
                samples |= {FRAME_FILE: self.session_ids[samples[SOURCE]], FRAME_NUMBERS: samples[FRAMES]}
        return splits

    @cached_property
    def shards(self) -> list[PlannedShard]:
        size = max(1, int(self.settings.shard_mb * 1e6) // sample_bytes(self.stored_tensors))
        # The box is left out here: it changes only the samples whose map is hidden.
        common = content_name(
            _REVISION, self.recipe.record.model_copy(update={"hide_map_box": None}), self.stored_tensors
        )
        shards = []
        for split, samples in self.splits.items():
            for number, start in enumerate(range(0, len(samples[SAMPLE_ID]), size)):
                part = take(samples, slice(start, start + size))
                # An input's column holds slots, which with the session say exactly which pixels.
                columns = [
                    self.session_ids[part[SOURCE]],
                    part[MAP_HIDDEN],
                    *(part[each.name] for each in self.tensors),
                ]
                box = self.recipe.record.hide_map_box if part[MAP_HIDDEN].any() else None
                name = content_name(common, box, [xxhash.xxh3_128_hexdigest(column.tobytes()) for column in columns])
                shards.append(PlannedShard(name, split, f"shards/{split}-{number:05}.safetensors", part))
        return shards
