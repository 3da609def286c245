"""Turns a recording's named observations into its inputs: one for each image, and `obs` for all vectors joined."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from playmill.formats import values
from playmill.formats.containers.member import shape_changes
from playmill.formats.reader import Sink
from playmill.model.errors import RecordingError
from playmill.model.names import FRAMES, LONGEST_FILE_NAME, OBS, as_file_name, other_image
from playmill.model.schema import Schema, Sensor, Stream, describe
from playmill.storage.codecs import Original
from playmill.tables.columns import Array, Columns


def store_observations(
    blocks: Iterable[Columns], sink: Sink, jpegs: Mapping[str, Iterator[bytes]] | None = None, *, by_type: bool = False
) -> tuple[Schema, Columns]:
    """Sends blocks of named observations to the sink. Returns a schema with no targets yet, and each input's slots.

    Each block has the same steps of every member. `jpegs` gives each step's original bytes, for members that were
    decoded from JPEG. With `by_type`, an image's type and shape alone decide whether it is pixels or exact values, such
    as depth. Otherwise its name and values count too.
    """
    members: dict[str, _Converter] = {}
    slots: defaultdict[str, list[Array]] = defaultdict(list)
    for block in blocks:
        for name in (name for name in block if name not in members):
            is_first_image = not any(member.is_image for member in members.values())
            members[name] = _Converter(name, block[name], is_first_image=is_first_image, by_type=by_type)
        parts, originals = defaultdict(list), {}
        for name, member in members.items():
            parts[member.input].append(member.take(block[name]))
            if jpegs and name in jpegs:
                originals[member.input] = map(Original, islice(jpegs[name], len(block[name])))
        for name, (first, *others) in parts.items():
            joined = np.hstack([first, *others]) if others else first
            slots[name].append(sink.add(name, joined, is_image=name != OBS, originals=originals.get(name)))
    if not members:
        raise RecordingError("it holds no steps. Add it to exclude.", code="no_rows")
    streams: dict[str, Stream] = {}
    sensors = []
    for member in members.values():
        stream = member.stream()
        offset = streams[OBS].shape[0] if member.input in streams else 0
        sensors.append(Sensor(name=member.name, input=member.input, offset=offset, shape=stream.shape))
        streams[member.input] = stream.model_copy(update={"shape": (*stream.shape[:-1], offset + stream.shape[-1])})
    columns = {name: np.concatenate(parts)[:, None] for name, parts in slots.items()}
    named = tuple(sensors) if len(sensors) > 1 else ()
    return Schema(inputs=tuple(streams.values()), targets=(), timeline=True, sensors=named), columns


def holds_measurements(images: Array) -> bool:
    """Tells whether images are exact values, such as a board or a depth map, and not pixels.

    They are if they hold floats in one channel, or integers of any type but uint8.
    """
    if images.dtype.kind == "f":
        return bool(values.channels_last(images).shape[3] == 1)
    return images.dtype.name not in ("uint8", "bool")


class _Converter:
    """Converts one member's blocks into frames or float32 vectors, and checks that their shape never changes."""

    def __init__(self, name: str, first_block: Array, *, is_first_image: bool, by_type: bool) -> None:
        if first_block.ndim > 4:
            raise RecordingError(
                f"an observation in {name} has shape {first_block.shape[1:]}, which is neither a vector nor an "
                "image. If its first axes are episodes and steps, set arrays.axes.",
                code="too_many_axes",
            )
        self.name, self.is_image = name, first_block.ndim > 2
        self.input = OBS if not self.is_image else FRAMES if is_first_image else other_image(name)
        if len(as_file_name(self.input)) > LONGEST_FILE_NAME:
            raise RecordingError(
                f"the name {name[:40]}… is too long for the files that would hold its images. Give it a shorter one.",
                code="name_too_long",
            )
        self._steps, self._axes = 0, first_block.ndim
        self._may_be_depth = (
            self.is_image
            and values.channels_last(first_block).shape[3] == 1
            and (first_block.dtype.kind == "f" or first_block.dtype.name == "uint16")
        )
        # Integer pixels and depth are stored differently, so the first block must decide which of the two this is.
        self._is_depth = self._may_be_depth and (
            "depth" in name.lower() or not is_first_image or bool(first_block.max() > values.LARGEST_PIXEL)
        )
        is_a_board = "board" in name.lower() and first_block.dtype.kind == "i"
        if self.is_image and (by_type or is_a_board):
            self._is_depth = holds_measurements(first_block)
        self._stream: Stream | None = None

    def take(self, block: Array) -> Array:
        """Returns the next block as (n, H, W, C) frames, or as (n, D) vectors."""
        if block.ndim != self._axes:
            taken = block  # It cannot be converted, and is rejected below.
        elif self.is_image:
            taken = self._as_frames(values.channels_last(block))
        else:
            taken = values.exactly_as_float32(block.reshape(len(block), -1), self.name, self._steps)
        found = describe(self.input, taken)
        self._stream = self._stream or found
        if found != self._stream or block.ndim != self._axes:
            raise shape_changes(self.name, self._stream, found, f"at step {self._steps}")
        self._steps += len(block)
        return taken

    def stream(self) -> Stream:
        assert self._stream
        kind = "depth" if self._is_depth else "image" if self.is_image else "vector"
        return self._stream.model_copy(update={"kind": kind})

    def _as_frames(self, images: Array) -> Array:
        if images.dtype.kind in "fb":
            floats = np.ascontiguousarray(images, np.float32 if images.dtype.kind == "b" else images.dtype.name)
            self._is_depth |= self._may_be_depth and bool(floats.max() > values.LARGEST_PIXEL)
            return values.require_finite(floats, self.name, self._steps)
        if self._is_depth:
            return np.ascontiguousarray(images, images.dtype.name)
        if images.dtype != np.uint8 and not 0 <= images.min() <= images.max() <= values.LARGEST_PIXEL:
            raise RecordingError(
                f"{self.name} holds whole numbers outside 0 to 255. Save them as floats, "
                'or if they are depth as uint16 with one channel and "depth" in the name.',
                code="not_pixels",
            )
        return np.ascontiguousarray(images, np.uint8)
