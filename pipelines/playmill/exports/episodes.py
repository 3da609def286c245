"""Reads a split as episodes in the order of play, for the LeRobot and Minari exports.

Observations and actions come as they were recorded. Of the recipe, only the mask is applied.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from playmill.loading.shard_reader import RawFrames, ShardReader, read_every_split, read_table
from playmill.loading.table_columns import read_table_columns
from playmill.loading.windows import Timeline
from playmill.model.errors import SettingsError, listed
from playmill.model.names import (
    ACTION,
    BRANCHES,
    EPISODE,
    OBS,
    RECORDED_ACTION,
    RECORDING,
    REWARD,
    TASK,
    TERMINATED,
    TIME,
    TRUNCATED,
)
from playmill.model.schema import Stream
from playmill.recipes.resolve import arithmetic, stored_frames
from playmill.storage.forms import as_stored
from playmill.tables.columns import Array, Columns
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Manifest, read_manifest
from playmill.versions.masks import masked_pixels

_BLOCK_VALUES, _BLOCK_STEPS = 1 << 20, 1 << 14


class ExportedEpisode(NamedTuple):
    """A run of consecutive steps. A recorded episode with a gap, such as a cut leaves, is exported as two of these."""

    positions: Array
    """The position of each step's sample in the split."""
    last: int | None
    """The position, for `pixels` and `vectors`, of the observation after the last action. None if there is none."""
    columns: Columns
    """Each step's targets, end flags and place in `SplitEpisodes.tasks`, any reward and time, and own columns."""


def blocks_of(steps: int, width: int) -> Iterator[slice]:
    """Yields slices that divide `steps` rows, of `width` numbers each, into blocks of limited size, to bound memory."""
    size = int(np.clip(_BLOCK_VALUES // max(width, 1), 1, _BLOCK_STEPS))
    return (slice(start, min(start + size, steps)) for start in range(0, steps, size))


class SplitEpisodes:
    """Iterates over the episodes of one split, and reads their observations on request."""

    def __init__(self, version: Path, split: str) -> None:
        self._version, self.split = version, split
        self.manifest = manifest = read_manifest(version)
        self.schema, self.class_names = (
            as_stored(manifest.recorded_schema, manifest.shard_settings),
            manifest.class_names,
        )
        stored = manifest.splits[split]
        self.samples = stored.samples
        self._shards = ShardReader(version, stored, manifest)
        self._frames = RawFrames(manifest, self._shards) if self.schema.images else None
        self._stretches = Timeline(version, manifest, split).stretches()
        self._masks = masked_pixels(manifest)
        with pq.ParquetFile(version / stored.labels.file, read_dictionary=[RECORDING, TASK]) as labels:
            held = labels.schema_arrow.names
            # Only each episode's first row becomes Python strings. For every row, those would take too much memory.
            described = labels.read([name for name in (RECORDING, EPISODE, TASK) if name in held], use_threads=False)
        firsts = described.take([positions[0] for positions, _ in self._stretches]).to_pydict()
        self._recorded_episodes = len(set(zip(firsts[RECORDING], firsts[EPISODE], strict=True)))
        self.columns = {
            each.name: self._as_recorded(each.name, lambda name: read_table(version, stored.labels, [name])[name])
            for each in self.schema.targets
        }
        wanted = [name for name in (TERMINATED, TRUNCATED, REWARD, TIME) if name in held]
        self.columns |= read_table(version, stored.labels, wanted)
        self.columns |= read_table_columns([checked_path(version, stored.labels)], stored.samples, manifest.columns)
        tasks = described[TASK] if TASK in held else pa.chunked_array([pa.repeat("", self.samples)])
        encoded = tasks.dictionary_encode().combine_chunks()
        self.tasks: list[str] = encoded.dictionary.to_pylist()
        self.columns[TASK] = encoded.indices.to_numpy()
        self.unknown_rewards = int(np.isnan(self.columns.get(REWARD, np.zeros(0))).sum())
        """The number of steps whose reward is NaN, since it was not recorded."""
        self.are_all_timed = TIME in held and not np.isnan(self.columns[TIME]).any()

    def __len__(self) -> int:
        return len(self._stretches)

    def __iter__(self) -> Iterator[ExportedEpisode]:
        for positions, last in self._stretches:
            columns = {name: column[positions] for name, column in self.columns.items()}
            yield ExportedEpisode(positions, last, columns)

    @cached_property
    def has_task_changes(self) -> bool:
        """Whether the task changes within some episode."""
        return any(np.diff(self.columns[TASK][positions]).any() for positions, _ in self._stretches)

    def tasks_of(self, episode: ExportedEpisode) -> list[str]:
        """Returns an episode's distinct tasks, in the order in which they begin."""
        return [self.tasks[number] for number in dict.fromkeys(episode.columns[TASK].tolist())]

    @property
    def with_last_observation(self) -> int:
        """The number of episodes that have an observation after their last action."""
        return sum(last is not None for _, last in self._stretches)

    @property
    def origin(self) -> str:
        return f"The {self.split} split of playmill's version {self.manifest.version}."

    @property
    def control_names(self) -> list[str]:
        """The names of the continuous controls, followed by those of the discrete ones."""
        return [name for target in (ACTION, BRANCHES) for name in self.schema.controls.get(target, [])]

    def range_of(self, target: str) -> tuple[Array, Array]:
        """Returns each control's least and greatest value in any split, so that all splits get one action space."""
        values = self._as_recorded(target, partial(read_every_split, self._version, self.manifest))
        return values.min(axis=0), values.max(axis=0)

    def _as_recorded(self, target: str, read_column: Callable[[str], Array]) -> Array:
        """Reads a target from the label tables, as it was before `action_bins`."""
        binned = len(self.manifest.recipe.bins)
        values = read_column(RECORDED_ACTION if binned and target == ACTION else target)
        return values[:, :-binned] if binned and target == BRANCHES else values

    def name_of(self, stream: Stream) -> str:
        """Returns the name that the recorder gave an input, or playmill's name for it if that is not known."""
        return next((each.name for each in self.schema.sensors if each.input == stream.name), stream.name)

    def pixels(self, image: Stream, positions: Array) -> Iterator[Array]:
        """Yields the newest frame of `image` for each sample at `positions`, in blocks of shape (n, H, W, C).

        The frames are upright and RGB. They are not normalised, but the pixels under the recipe's mask are zero.
        """
        assert self._frames
        stored = stored_frames(self.manifest.recipe.of(image, self.schema), image, self.schema)
        for part in (positions[each] for each in blocks_of(len(positions), 1)):
            picks = self._frames.picks(image.name, part[:, None], 1)
            for block in picks.copies(image.shape, image.dtype):
                if image.name in self._masks:
                    block[:, self._masks[image.name]] = 0
                yield np.ascontiguousarray(stored.upright(block))

    @property
    def vector_width(self) -> int:
        """The length of one step's vector observation, or 0 if there is none."""
        return stream.shape[0] if (stream := self.schema.input(OBS)) else 0

    def vectors(self, positions: Array) -> Array:
        """Returns these samples' vector observations as recorded, by undoing the normalisation that shards hold."""
        stream = self.schema.input(OBS)
        assert stream
        values = np.empty((len(positions), *stream.shape), np.float32)
        self._shards.read(positions, {OBS: values})
        if own := self.manifest.recipe.of(stream, self.schema).own:
            return arithmetic(own, stream, stream.shape[0], self.manifest.recipe.statistics.get(OBS)).undo(values)
        return values

    def notes(self) -> Iterator[str]:
        """Yields a sentence for each way in which the exported episodes differ from the recordings."""
        schema, recipe, sharding = self.schema, self.manifest.recipe, self.manifest.shard_settings
        if more := len(self) - self._recorded_episodes:
            yield f"Each gap from cut or dropped rows starts a new episode, so there are {more:,} more than recorded."
        if schema.window > 1:
            yield f"Each recorded row is a stack of {schema.window} frames, of which the export has the newest."
        if schema.images and sharding.loss:
            yield f"The pictures differ from the recorded ones, since they were stored with {sharding.loss}."
        if masked := [self.name_of(image) for image in schema.images if image.name in self._masks]:
            yield f"The pixels of {listed(masked)} under the recipe's mask are set to zero."
        if any(recipe.of(image, schema).flip_vertical for image in schema.images):
            yield "The pictures are turned upright, as flip_vertical says."
        if self.unknown_rewards:
            yield f"No reward was recorded for {self.unknown_rewards:,} of the steps, so theirs is NaN."
        if recipe.bins:
            yield f"The export has the recorded values of {listed(recipe.bins)}, and not their bins."
        if (vectors := schema.input(OBS)) and recipe.of(vectors, schema).own:
            yield "The vectors are computed back from normalised values, so they may have rounding errors."


def require_episodes(manifest: Manifest) -> None:
    """Raises unless the version can be exported as episodes of observations that are not normalised.

    That needs consecutive steps, frame files for any images, and no Python recipe on the vectors.
    """
    schema = manifest.stored_schema
    if not schema.timeline:
        raise SettingsError("These samples are not consecutive steps, so they form no episodes: export as webdataset.")
    if schema.images and not manifest.frame_files:
        raise SettingsError(
            "This version holds normalised tensors, and not the recorded pixels: "
            "run `playmill run --set storage=compact`, and export again."
        )
    if (vectors := schema.input(OBS)) and manifest.recipe.of(vectors, schema).source_hash:
        raise SettingsError(
            "A Python recipe changed this version's vectors and cannot be undone: build without it, and export again."
        )
