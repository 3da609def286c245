"""Draws samples for `Dataset.show`: their frames in true colours, with where they came from and their actions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from playmill.loading.captions import PAPER, captioned
from playmill.loading.samples import SampleReader
from playmill.model import names
from playmill.model.errors import listed
from playmill.model.schema import Stream, Tensor
from playmill.recipes.viewing import as_rgb
from playmill.tables.columns import Array
from playmill.versions.manifest import Manifest

MOST_SAMPLES = 48
_MOST_STEPS, _MOST_VALUES = 16, 12
_SHEET_WIDTH, _LONE_SIDE, _TILE_SIDE, _GAP, _TEXT_SIZE = 1048, 512, 256, 8, 13
_DESCRIBED = (
    *(names.RECORDING, names.INDEX, names.TIME, names.SPLIT, names.TASK, names.REWARD),
    *(names.LABEL, names.ACTION, names.RECORDED_ACTION, names.BRANCHES),
)


def draw(reader: SampleReader, batch: Mapping[str, Array], positions: Array, total: int | None) -> Image.Image:
    """Draws a batch whose samples are at `positions` of the split.

    `total` is how many samples were asked for, or None for a single one, which is drawn with all of its steps.
    """
    manifest, rows = reader.manifest, _label_rows(reader, positions)
    images = [each for each in manifest.stored_schema.images if each.name in batch]
    if total is None:
        sample = {name: values[0] for name, values in batch.items()}
        tiles = [list(_steps(reader, image, sample, is_alone=len(images) == 1)) for image in images]
        is_one_row = all(len(each) == 1 for each in tiles)
        parts = [_flowed([each[0] for each in tiles])] if tiles and is_one_row else list(map(_flowed, tiles))
        lines = [_origin(rows[0]), _action(manifest, rows[0]), *_other_values(reader, sample, rows[0])]
        width = max([_LONE_SIDE, *(each.width for each in parts)])
        sheet = captioned(_flowed(parts, most_width=0) if parts else None, lines, _TEXT_SIZE, width)
    else:
        captions, cards = [[_origin(row), _action(manifest, row)] for row in rows], []
        for number, caption in enumerate(captions):
            own = [_own_step(reader, image, batch[image.name][number]) for image in images]
            cards.append(captioned(_flowed(own) if own else None, caption, _TEXT_SIZE, _TILE_SIDE))
        note = [f"The first {len(rows)} of {total:,} samples."] * (total > len(rows))
        sheet = captioned(_flowed(cards), note, _TEXT_SIZE, _TILE_SIDE)
        lines = [*map("\n".join, captions), *note]
    sheet.info["Description"] = "\n".join(lines)
    return sheet


def _offsets(reader: SampleReader, image: Tensor, values: Array) -> tuple[Sequence[int], Array]:
    """Returns the offset of each step that a sample has of an image, and the values with an axis for those steps."""
    if image.name in reader.windows.offsets:
        return reader.windows.offsets[image.name], values
    return (range(1 - len(values), 1), values) if reader.manifest.sample_schema.stack_axis else ([0], values[None])


def _steps(
    reader: SampleReader, image: Stream, sample: Mapping[str, Array], *, is_alone: bool
) -> Iterator[Image.Image]:
    offsets, values = _offsets(reader, image, sample[image.name])
    is_pad = sample.get(names.is_pad_of(image.name), np.zeros(len(offsets), bool))
    chosen = np.linspace(0, len(offsets) - 1, min(len(offsets), _MOST_STEPS)).round().astype(int)
    side = _TILE_SIDE if len(chosen) > 1 else _LONE_SIDE if is_alone else (_SHEET_WIDTH - _GAP) // 2
    frames = as_rgb(values[chosen], reader.manifest.recipe, reader.manifest.stored_schema, image)
    for step, pixels in zip(chosen, frames, strict=True):
        when = "" if list(offsets) == [0] else f"t{offsets[step]:+}" if offsets[step] else "t"
        label = " ".join(filter(None, [image.name * (not is_alone), when, "(padding)" * bool(is_pad[step])]))
        yield captioned(_fitted(pixels, side), [label] * bool(label), _TEXT_SIZE)


def _own_step(reader: SampleReader, image: Stream, values: Array) -> Image.Image:
    offsets, values = _offsets(reader, image, values)
    nearest = values[[np.abs(offsets).argmin()]]
    return _fitted(as_rgb(nearest, reader.manifest.recipe, reader.manifest.stored_schema, image)[0], _TILE_SIDE)


def _label_rows(reader: SampleReader, positions: Array) -> list[dict[str, Any]]:
    """Reads the label tables' rows at `positions`, from only the row groups that hold them."""
    found, start = dict[int, dict[str, Any]](), 0
    with ExitStack() as opened:
        for file in (opened.enter_context(pq.ParquetFile(each)) for each in reader.label_files()):
            columns = [name for name in _DESCRIBED if name in file.schema_arrow.names]
            for number in range(file.num_row_groups):
                stop = start + file.metadata.row_group(number).num_rows
                if len(own := positions[(start <= positions) & (positions < stop)]):
                    rows = file.read_row_group(number, columns).take(own - start).to_pylist()
                    found |= dict(zip(own.tolist(), rows, strict=True))
                start = stop
    return [found[position] for position in positions.tolist()]


def _origin(row: Mapping[str, Any]) -> str:
    time = row.get(names.TIME)
    seconds = f", {time:.2f} s" if time is not None and math.isfinite(time) else ""
    return f"{row[names.RECORDING]}, row {row[names.INDEX]}{seconds} ({row[names.SPLIT]})"


def _action(manifest: Manifest, row: Mapping[str, Any]) -> str:
    """Describes a step's action in the recorded units. Controls that are 0 are left out."""
    schema = manifest.recorded_schema
    values = {
        names.ACTION: row.get(names.RECORDED_ACTION, row.get(names.ACTION)),
        names.BRANCHES: row.get(names.BRANCHES),
    }
    parts = [schema.class_name(row[names.LABEL])] if names.LABEL in row else []
    for target, controls in schema.controls.items():
        own = zip(controls, values[target] or (), strict=False)  # Binned controls follow the recorded branches.
        parts += [f"{name}={value:.5g}" for name, value in own if value]
    return f"action: {listed(parts, 2 * _MOST_VALUES) or 'every control is 0'}"


def _other_values(reader: SampleReader, sample: Mapping[str, Array], row: Mapping[str, Any]) -> Iterator[str]:
    """Yields a line for the task, the reward, the state vector and each column of the user's own."""
    manifest = reader.manifest
    yield from (f"{name}: {_as_text(row[name])}" for name in (names.TASK, names.REWARD) if row.get(name))
    for each in (*(each for each in manifest.sample_schema.inputs if not each.is_image), *manifest.columns):
        if each.name not in sample:
            continue
        values, when = sample[each.name], ""
        if isinstance(each, Stream) or each.name in reader.windows.offsets:
            offsets, steps = _offsets(reader, each, values)
            nearest = int(np.abs(offsets).argmin())
            values, when = steps[nearest], f" at t{offsets[nearest]:+}" * bool(offsets[nearest])
        texts = list(map(_as_text, np.ravel(values).tolist()))
        entries = each.names if isinstance(each, Stream) and len(each.names) == len(texts) else ()
        texts = [f"{entry}={text}" for entry, text in zip(entries, texts, strict=False)] or texts
        yield f"{each.name}{when}: {listed(texts, _MOST_VALUES)}"


def _as_text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _fitted(pixels: Array, side: int) -> Image.Image:
    """Scales a frame to about `side` pixels along its longer side. It enlarges only by whole factors."""
    picture = Image.fromarray(np.ascontiguousarray(pixels))
    if factor := side // max(picture.size):
        return picture.resize((factor * picture.width, factor * picture.height), Image.Resampling.NEAREST)
    picture.thumbnail((side, side), Image.Resampling.BOX)
    return picture


def _flowed(pictures: Sequence[Image.Image], most_width: int = _SHEET_WIDTH) -> Image.Image:
    """Lays pictures out from left to right, and starts a new row where one would pass `most_width`."""
    corners, left, top, right, bottom = [], 0, 0, 0, 0
    for each in pictures:
        if left and left + each.width > most_width:
            left, top = 0, bottom + _GAP
        corners.append((left, top))
        right, bottom = max(right, left + each.width), max(bottom, top + each.height)
        left += each.width + _GAP
    sheet = Image.new("RGB", (right, bottom), PAPER)
    for each, corner in zip(pictures, corners, strict=True):
        sheet.paste(each, corner)
    return sheet
