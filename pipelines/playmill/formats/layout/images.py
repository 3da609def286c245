"""Stores the observations, with each way of saving an image as plain frames: flat rows, pictures and stacks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member, in_step, no_value
from playmill.formats.containers.pictures import encoded_pictures, holds_pictures, named_pictures, names_pictures
from playmill.formats.layout import names
from playmill.formats.layout.axes import Flattened
from playmill.formats.layout.notes import Notes
from playmill.formats.layout.results import Results
from playmill.formats.observations import Inputs, store_observations
from playmill.formats.reader import Sink
from playmill.formats.values import LARGEST_PIXEL
from playmill.model.errors import RecordingError, listed
from playmill.model.names import result_of
from playmill.model.schema import ChannelOrder
from playmill.normalize.picks import BLANK
from playmill.tables.columns import Array

_BRIGHTER_THAN_A_COUNT = 32
_LONGEST_STATE = 4096
_STACKED_AXES = 5


class Stored(NamedTuple):
    inputs: Inputs
    window: int
    """How many frames each row holds. Above 1 the recorder has stacked them already."""
    order: ChannelOrder
    lost: Array
    """The rows whose picture is missing or damaged."""


def as_frames(
    observations: list[Member], settings: ArraySettings, files: Mapping[str, Path], notes: Notes
) -> list[Member]:
    members = [_decoded(member, files) for member in observations]
    if shape := settings.image_shape:
        flat = [each for each in members if each.shape[1:] == (math.prod(shape),)]
        if not flat and not any(len(each.shape) > 2 for each in members):
            raise RecordingError(
                f"arrays.image_shape={list(shape)} needs rows of {math.prod(shape):,} values, "
                f"and it has {listed(members)}."
            )
        members = [each.reshaped(shape) if each in flat else each for each in members]
    for member in members:
        member.require_numbers()
        if len(member.shape) == 2 and member.shape[1] > _LONGEST_STATE:
            notes.evidence[member.name] = "a vector. If each row is a flat image, give arrays.image_shape"
    return members


def with_float_pixels_marked(members: list[Member], notes: Notes) -> list[Member]:
    """Sets `to_255` on the images of floats whose values look like pixels."""
    first = next((each for each in members if len(each.shape) > 2), None)
    return [_as_pixels(each, each is first, notes) for each in members]


def store(
    flat: Flattened, padding: Array, sink: Sink, order: ChannelOrder | None, results: Results | None, by_type: bool
) -> Stored:
    observations = flat.roles.observations
    window, streams = _window_of(observations), [names.stream_name(each.name) for each in observations]
    streams = streams if len(set(streams)) == len(streams) else [each.name for each in observations]
    images = [each for each in observations if len(each.shape) > 2]
    is_bgr = order == "bgr" and any(each.origin != "file" for each in images)
    sink.expected_bytes = sum(
        math.prod(each.shape) * (each.dtype.itemsize if each in images else 4) for each in observations
    )
    members = (_as_bgr(each) if is_bgr else each for each in observations)
    members = (each.flattened() if len(each.shape) == _STACKED_AXES else each for each in members)
    blocks = {name: _zeroed(each.blocks(), padding.repeat(window)) for name, each in zip(streams, members, strict=True)}
    if results:  # They follow the last row, so that no row's number changes.
        blocks = {name: chain(blocks[name], results.blocks(at, observations[at])) for at, name in enumerate(streams)}
    sink.expect_images("bgr" if is_bgr else "rgb", window)
    jpegs = {name: each.jpegs() for name, each in zip(streams, observations, strict=True) if each.jpegs}
    inputs = store_observations(in_step(blocks), sink, jpegs, by_type=by_type)
    are_pixels = (each.to_255 for each in images)
    described = (each.model_copy(update={"to_255": each.is_image and next(are_pixels)}) for each in inputs.streams)
    slots = {}
    for name, column in inputs.slots.items():
        slots[name] = flat.in_order(column[: len(padding) * window].reshape(-1, window))
        if results:
            after = np.full(len(padding), BLANK, np.int32)
            after[results.rows] = column[len(padding) :, 0]
            slots[result_of(name)] = flat.in_order(after)
    lost = flat.in_order(_lost_rows(observations)) & ~padding
    return Stored(Inputs(tuple(described), slots, inputs.sensors), window, "bgr" if is_bgr else "rgb", lost)


def _window_of(observations: list[Member]) -> int:
    windows = {each.shape[1] if len(each.shape) == _STACKED_AXES else 1 for each in observations}
    if len(windows) > 1:
        raise RecordingError(
            f"only some of {listed(observations)} are stacked, or not equally. "
            "Name those of one kind in arrays.observations."
        )
    return windows.pop()


def _as_bgr(member: Member) -> Member:
    """A decoded file is RGB. It is stored as the arrays beside it are, since a recording has one order."""
    if member.origin != "file" or member.shape[3:] != (3,):
        return member
    return member.mapped(lambda block: block[..., ::-1], member.shape[1:], member.dtype)


def _zeroed(blocks: Iterator[Array], padding: Array) -> Iterator[Array]:
    """Padding may be NaN."""
    start = 0
    for block in blocks:
        if (is_padding := padding[start : start + len(block)]).any():
            block = block.copy()
            block[is_padding] = 0
        start += len(block)
        yield block


def _lost_rows(observations: list[Member]) -> Array:
    lost = np.zeros(observations[0].rows, bool)
    for member in observations:
        if member.blank is not None and member.blank.any():
            if member.origin == "array":
                raise no_value(member.name, int(member.blank.argmax()))
            lost |= member.blank
    return lost


def _decoded(member: Member, files: Mapping[str, Path]) -> Member:
    if member.origin != "array":
        return member
    if holds_pictures(member):
        return encoded_pictures(member)
    return named_pictures(member, files) if names_pictures(member) else member


def _as_pixels(member: Member, is_first_image: bool, notes: Notes) -> Member:
    """Whole floats up to 255 are pixels. Counts and planes of 0 and 1 stay as they are, and so does depth."""
    is_depth = "depth" in member.name.lower() or not (is_first_image or 3 in member.shape[1:])
    if member.dtype.kind != "f" or len(member.shape) < 3 or is_depth:
        return member
    peak = 0.0
    for block in member.blocks():
        peak = max(peak, float(block.max()))
        if not 0 <= block.min() <= peak <= LARGEST_PIXEL:
            return member
        if (block != np.rint(block)).any():
            if peak < _BRIGHTER_THAN_A_COUNT:
                return member
            doubt = f"{member.name} holds fractions between 0 and 255, which are kept as they are. "
            return replace(member, doubt=doubt + 'If they are pixels, recipe.scale="1/255" brings them to 0 to 1.')
    if peak < _BRIGHTER_THAN_A_COUNT:
        return member
    notes.evidence[member.name] = "pixels, since its floats are all whole and from 0 to 255"
    return replace(member, to_255=True)
