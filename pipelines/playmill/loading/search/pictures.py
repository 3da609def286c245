"""Describes the pictures that a split's samples show, and caches the descriptors.

Only the version's own samples are read, so this works on old and fetched versions, and sees no frame that was cut. Each
frame file or shard has a cached file that is named by its checksum. So a new version reuses those of the last one.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.config.settings import usable_cores
from playmill.loading.search import descriptor
from playmill.loading.search.stored import read_newest
from playmill.loading.shard_reader import RawFrames, ShardReader
from playmill.model.names import FRAME_FILE, frame_numbers_of
from playmill.model.records import content_name
from playmill.model.schema import Stream
from playmill.normalize.picks import equal_stretches
from playmill.normalize.program import Program
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import resolve_recipe
from playmill.recipes.transforms import Transform
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.storage.caches import read_array_cache, write_array_cache
from playmill.tables.columns import Array, starts_of
from playmill.versions.cache import cache_folder
from playmill.versions.manifest import Manifest

_BLOCK_BYTES, _MOST_IN_A_BLOCK = 32 << 20, 512
_MOST_THREADS = 8
_KEPT_SECONDS = 30 * 24 * 3600
"""A cached file that no search has used for this long is removed."""


class _Part(NamedTuple):
    """The distinct pictures that one file of a version holds."""

    name: str
    """A hash of all that decides their descriptors."""
    positions: Array
    """For each picture, the position in the split of a sample that shows it."""


class _Pictures(NamedTuple):
    parts: list[_Part]
    shown: Array
    """For each sample, which picture it shows, counting through the parts."""
    read: Callable[[Array], Array]
    """Reads the pictures of the samples at some positions, as (n, C, H, W)."""
    bytes_each: int


def describe_pictures(
    manifest: Manifest, split: str, shards: ShardReader, url: str | None, image: Stream, progress: Progress
) -> tuple[Array, Array]:
    """Returns a descriptor for each distinct picture of `image` in a split, and each sample's row among those.

    A sample with a stack goes by its newest picture.
    """
    if manifest.frame_files:
        pictures = _in_frame_files(manifest, split, shards, url, image)
    else:
        pictures = _in_shards(manifest, split, shards, image)
    starts = starts_of([len(part.positions) for part in pictures.parts])
    vectors = np.empty((starts[-1], descriptor.LENGTH), np.float32)
    folder, block = cache_folder() / "descriptors", min(_MOST_IN_A_BLOCK, -(-_BLOCK_BYTES // pictures.bytes_each))
    outs = zip(pictures.parts, np.split(vectors, starts[1:-1]), strict=True)
    missing = [(part, out) for part, out in outs if not _load(folder / part.name, out)]

    def describe(job: tuple[_Part, Array], advance: Advance) -> None:
        part, out = job
        for start in range(0, len(out), block):
            positions = part.positions[start : start + block]
            out[start : start + block] = descriptor.describe(pictures.read(positions))
            advance(len(positions))
        _save(folder / part.name, out)

    if missing:
        total = sum(len(out) for _, out in missing)
        with progress.task(f"Describing the {split} split's {image.name} for search", total) as advance:
            run_tasks(describe, missing, min(usable_cores(), _MOST_THREADS), advance)
        _remove_unused(folder)
    return vectors, pictures.shown


def _in_frame_files(manifest: Manifest, split: str, shards: ShardReader, url: str | None, image: Stream) -> _Pictures:
    ids = read_newest(shards.files, manifest, split, FRAME_FILE, is_stack=False)
    slots = read_newest(shards.files, manifest, split, frame_numbers_of(image.name), is_stack=True)
    files = sorted((each for each in manifest.frame_files if each.tensor == image.name), key=lambda each: each.id)
    numbers = np.searchsorted([each.id for each in files], ids)
    # Sorted by file and slot, so that each clip of video is decoded once.
    _, firsts, shown = np.unique(numbers << 32 | slots.view(np.uint32), return_index=True, return_inverse=True)

    transform, recipe = _shrinking_recipe(manifest, image)
    frames, hides_map = RawFrames(manifest, shards, url), bool(manifest.shard_settings.hide_map_prob)
    _ = transform.on_cpu  # Made once, before the threads ask.

    def read(positions: Array) -> Array:
        picks = frames.picks(image.name, positions[:, None], 1)
        out = np.empty((len(positions), *transform.shape), transform.dtype)
        transform.fill(replace(picks, hidden=np.full(len(picks), hides_map)), out)
        return _channels_first(out, transform.area_axes)

    parts = []
    for number, own in equal_stretches(numbers[firsts]):
        own_slots = xxhash.xxh3_128_hexdigest(slots[firsts[own]].tobytes())
        name = content_name(descriptor.METHOD, files[number].xxh3_128, own_slots, image, recipe, hides_map)
        parts.append(_Part(name, firsts[own]))
    return _Pictures(parts, shown, read, image.bytes)


def _shrinking_recipe(manifest: Manifest, image: Stream) -> tuple[Transform, object]:
    """Returns a transform that masks and crops as the version's recipe does, with all that decides its results."""
    schema = manifest.stored_schema
    record = manifest.recipe
    if (own := record.of(image, schema)).source_hash:  # A manifest may be a stranger's, so its code is never run.
        plain = RecipeRecord(name="unit", dtype="float32", **own.model_dump(include={"flip_vertical", "hide_map_box"}))
        record = plain.model_copy(update={"others": {image.name: plain}})
    transform = resolve_recipe(record, schema, {}, [image])[image.name]
    if not isinstance(program := transform.how, Program):
        return transform, (record.of(image, schema), record.statistics.get(image.name), schema.channel_order)
    # The recipe's scaling is left out, since its statistics may change with every version.
    small = replace(
        program,
        table=np.tile(np.arange(256, dtype=np.uint8), (len(program.channels), 1)),
        line=None,
        pairs=None,
        channels_last=False,
        resize=(min(descriptor.SIDE, len(program.rows)), min(descriptor.SIDE, len(program.columns))),
    )
    geometry = repr((small.rows, small.columns, small.channels, small.hide_box, small.masks))
    return Transform(image, small.shape, small.dtype, small, area_axes=(-2, -1)), geometry


def _in_shards(manifest: Manifest, split: str, shards: ShardReader, image: Stream) -> _Pictures:
    tensor = next(each for each in manifest.tensors if each.name == image.name)
    shape = (1, *tensor.shape[1:]) if manifest.sample_schema.stack_axis else tensor.shape

    def read(positions: Array) -> Array:
        shards.read(positions, {image.name: (out := np.empty((len(positions), *shape), tensor.dtype))})
        return _channels_first(out)

    stored = manifest.splits[split].shards
    starts = starts_of([each.samples for each in stored])
    parts = [
        _Part(content_name(descriptor.METHOD, each.xxh3_128, tensor), np.arange(start, start + each.samples))
        for each, start in zip(stored, starts[:-1], strict=True)
    ]
    return _Pictures(parts, np.arange(starts[-1]), read, 4 * math.prod(shape))


def _channels_first(pictures: Array, area_axes: tuple[int, int] | None = None) -> Array:
    """Returns a recipe's results as (n, C, H, W). By default H and W are the two neighbouring axes of most pixels."""
    pictures = pictures[:, None, None]  # A Python recipe may give a single number.
    rows = max(range(1, pictures.ndim - 1), key=lambda axis: math.prod(pictures.shape[axis : axis + 2]))
    pictures = np.moveaxis(pictures, area_axes or (rows, rows + 1), (-2, -1))
    return pictures.reshape(len(pictures), -1, *pictures.shape[-2:])


def _load(path: Path, out: Array) -> bool:
    """Reads cached descriptors into `out`. Returns False if the file is missing or damaged."""
    with suppress(OSError):
        if (cached := read_array_cache(path, out.dtype)) is not None and cached.size == out.size:
            out[:] = cached.reshape(out.shape)
            with suppress(OSError):
                path.touch()
            return True
    return False


def _save(path: Path, vectors: Array) -> None:
    """Caches descriptors. If the cache is full or read-only, search only starts more slowly."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_array_cache(path, vectors)


def _remove_unused(folder: Path) -> None:
    with suppress(OSError):
        for path in folder.iterdir():
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                path.unlink()
