"""Turns each way of saving an image into plain frames: flat rows, pictures, floats that are pixels, and stacks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member
from playmill.formats.containers.pictures import encoded_pictures, holds_pictures, named_pictures, names_pictures
from playmill.formats.layout.notes import Notes
from playmill.formats.values import LARGEST_PIXEL
from playmill.model.errors import RecordingError, listed

_BRIGHTER_THAN_A_COUNT = 32
_LONGEST_STATE = 4096
_STACKED_AXES = 5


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
    first = next((each for each in members if len(each.shape) > 2), None)
    return [_as_pixels(each, each is first, notes) for each in members]


def window_of(observations: list[Member]) -> int:
    """How many frames each row holds. Above 1 the recorder has stacked them already."""
    windows = {each.shape[1] if len(each.shape) == _STACKED_AXES else 1 for each in observations}
    if len(windows) > 1:
        raise RecordingError(
            f"only some of {listed(observations)} are stacked, or not equally. "
            "Name those of one kind in arrays.observations."
        )
    return windows.pop()


def unstacked(member: Member) -> Member:
    return member.flattened() if len(member.shape) == _STACKED_AXES else member


def as_bgr(member: Member) -> Member:
    """A decoded file is RGB. It is stored as the arrays beside it are, since a recording has one order."""
    if member.origin != "file" or member.shape[3:] != (3,):
        return member
    return member.mapped(lambda block: block[..., ::-1], member.shape[1:], member.dtype)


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
