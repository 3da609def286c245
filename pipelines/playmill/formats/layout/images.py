"""Decodes observations that were saved as flat rows, pictures or stacks into frames, and sends them to the sink."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member, Members, in_step, no_value
from playmill.formats.containers.pictures import with_pictures_decoded
from playmill.formats.layout import names
from playmill.formats.layout.episodes import EpisodeBounds
from playmill.formats.layout.steps import Notes, Steps
from playmill.formats.observations import store_observations
from playmill.formats.reader import Sink
from playmill.formats.values import LARGEST_PIXEL
from playmill.model.errors import RecordingError, listed, printable
from playmill.model.messages import Message
from playmill.model.names import entries_of, result_of
from playmill.model.schema import ChannelOrder, Schema
from playmill.normalize.picks import BLANK
from playmill.tables.columns import Array, Columns, mask_at

_BRIGHTER_THAN_A_COUNT = 32
_LONGEST_STATE = 4096
_STACKED_AXES = 5
_FEWEST_LINES, _DEEPEST_STACK = 6, 16
_GRIDS = ("depth", "board", "grid", "map")


class Results(NamedTuple):
    """The observations that episodes' last actions led to, in a recording that saves `next_obs` beside `obs`."""

    members: list[Member]
    """The member that holds the next observations, for each of `Steps.observations` in order."""
    rows: Array
    """A mask, in the file's order, of the last steps whose next observation can be kept."""
    places: Array
    """For each of those steps, the row of the observations that it belongs to."""

    def blocks(self, number: int, like: Member) -> Iterator[Array]:
        start = 0
        for block in self.members[number].blocks():
            if len(chosen := block[self.rows[start : start + len(block)]]):
                yield chosen.reshape(-1, *like.shape[1:]).astype(like.dtype.name)
            start += len(block)


def as_frames(
    observations: list[Member], settings: ArraySettings, files: Mapping[str, Path], notes: Notes, *, by_type: bool
) -> list[Member]:
    """Returns the observations with pictures decoded, and flat rows reshaped to `arrays.image_shape`.

    `files` locates the pictures that a member names. Unless `by_type` is set, float images are also read through, and
    get `to_255` if their values look like pixels.
    """
    members = [with_pictures_decoded(member, files) for member in observations]
    if shape := settings.image_shape:
        flat = [each for each in members if each.shape[1:] == (math.prod(shape),)]
        if not flat and not any(len(each.shape) > 2 for each in members):
            raise RecordingError(
                f"arrays.image_shape={list(shape)} needs rows of {math.prod(shape):,} values, "
                f"and it has {listed(members)}.",
                code="wrong_image_shape",
            )
        members = [each.reshaped(shape) if each in flat else each for each in members]
    if not (by_type or shape):
        members = [_as_vector(each, notes) for each in members]
    for member in members:
        member.require_numbers()
        if len(member.shape) == 2 and member.shape[1] > _LONGEST_STATE:
            notes.evidence[member.name] = "a vector. If each row is a flat image, give arrays.image_shape"
    first = next((each for each in members if len(each.shape) > 2), None)
    return members if by_type else [_as_pixels(each, each is first, notes) for each in members]


def _as_vector(member: Member, notes: Notes) -> Member:
    """Flattens rows of two axes that are no picture: one vector as (1, 5), or a stack of vectors such as (4, 17)."""
    is_named_an_image = not names.words_in(member.name).isdisjoint(
        (*names.IMAGES, *_GRIDS, "images", "frames", "pixels")
    )
    if len(member.shape) != 3 or member.origin != "array" or not member.is_numeric or 0 in member.shape:
        return member
    if is_named_an_image or (min(member.shape[1:]) > 1 and not _is_a_stack_of_vectors(member)):
        return member
    notes.evidence[member.name] = "a vector, since its rows are no pictures"
    return member.reshaped((math.prod(member.shape[1:]),))


def _is_a_stack_of_vectors(member: Member) -> bool:
    """Tells whether each row is the one before moved up by a line, or is a few lines of fractions, as no board is."""
    lines, entries = member.shape[1:]
    if lines > _DEEPEST_STACK:
        return False
    rows = next(member.blocks())
    changes = (rows[1:] != rows[:-1]).any(axis=(1, 2))
    moves_up = (rows[1:, :-1] == rows[:-1, 1:]).all(axis=(1, 2)) & changes
    has_fractions = member.dtype.kind == "f" and bool((np.nan_to_num(rows) % 1).any())
    is_shallow = has_fractions and lines < _FEWEST_LINES and lines != entries
    return is_shallow or bool(2 * moves_up.sum() > max(changes.sum(), 2))


def store(
    steps: Steps, padding: Array, sink: Sink, order: ChannelOrder | None, results: Results | None, by_type: bool
) -> tuple[Schema, Columns]:
    """Sends the observations to the sink, and returns a schema with no targets yet and each input's slots.

    The rows that `padding` marks are stored as zeros. `order` is the channel order of images that came as arrays.
    `results` adds each episode's last observation, and `by_type` goes to `store_observations`.
    """
    observations = steps.observations
    window, streams = _window_of(observations), [names.stream_name(each.name) for each in observations]
    streams = streams if len(set(streams)) == len(streams) else [each.name for each in observations]
    images = [each for each in observations if len(each.shape) > 2]
    order = "bgr" if order == "bgr" and any(each.origin != "file" for each in images) else "rgb"
    sink.expected_bytes = sum(
        math.prod(each.shape) * (each.dtype.itemsize if each in images else 4) for each in observations
    )
    members = (_as_bgr(each) if order == "bgr" else each for each in observations)
    members = (each.flattened() if len(each.shape) == _STACKED_AXES else each for each in members)
    blocks = {name: _zeroed(each.blocks(), padding.repeat(window)) for name, each in zip(streams, members, strict=True)}
    if results:  # Last observations are stored after the last row, so that no row's number changes.
        blocks = {name: chain(blocks[name], results.blocks(at, observations[at])) for at, name in enumerate(streams)}
    sink.expect_images(order, window)
    jpegs = {name: each.jpegs() for name, each in zip(streams, observations, strict=True) if each.jpegs}
    schema, stored = store_observations(in_step(blocks), sink, jpegs, by_type=by_type)
    are_pixels = (each.to_255 for each in images)
    entry_names = _entry_names(dict(zip(streams, observations, strict=True)))
    inputs = tuple(
        each.model_copy(update={"to_255": next(are_pixels)} if each.is_image else {"names": entry_names})
        for each in schema.inputs
    )
    slots = {}
    for name, column in stored.items():
        slots[name] = steps.in_order(column[: len(padding) * window].reshape(-1, window))
        if results:
            after = np.full(len(padding), BLANK, np.int32)
            after[results.places] = column[len(padding) :, 0]
            slots[result_of(name)] = steps.in_order(after)
    return schema.model_copy(update={"inputs": inputs, "window": window, "channel_order": order}), slots


def _entry_names(observations: Members) -> tuple[str, ...]:
    """Returns a name for each entry of `obs`, or nothing if none of the vectors that it joins names its entries."""
    vectors = {name: each for name, each in observations.items() if len(each.shape) <= 2}
    if not any(each.entry_names for each in vectors.values()):
        return ()
    named = [
        (name, entry)
        for name, each in vectors.items()
        for entry in each.entry_names or entries_of(name, each.shape[1:])
    ]
    are_distinct = len({entry for _, entry in named}) == len(named)
    return tuple(printable(entry if are_distinct else f"{name}/{entry}") for name, entry in named)


def _window_of(observations: list[Member]) -> int:
    windows = {each.shape[1] if len(each.shape) == _STACKED_AXES else 1 for each in observations}
    if len(windows) > 1:
        raise RecordingError(
            f"only some of {listed(observations)} are stacked, or not equally. "
            "Name those of one kind in arrays.observations.",
            code="mixed_stacks",
        )
    return windows.pop()


def _as_bgr(member: Member) -> Member:
    """Turns a picture file's or video's RGB frames into BGR, since all of a recording's images share one order."""
    if member.origin != "file" or member.shape[3:] != (3,):
        return member
    return member.mapped(lambda block: block[..., ::-1], member.shape[1:], member.dtype)


def _zeroed(blocks: Iterator[Array], padding: Array) -> Iterator[Array]:
    """Yields the blocks with zeros in the rows of padding, which may hold NaN."""
    start = 0
    for block in blocks:
        if (is_padding := padding[start : start + len(block)]).any():
            block = block.copy()
            block[is_padding] = 0
        start += len(block)
        yield block


def lost_rows(steps: Steps, padding: Array, notes: Notes) -> Array:
    """Returns a mask of the rows whose picture is missing or damaged, and warns of them in `notes`.

    Call it after `store`, since only decoding finds them. A blank row in a plain array raises `RecordingError`.
    """
    lost = np.zeros(steps.observations[0].rows, bool)
    for member in steps.observations:
        if member.blank is not None and member.blank.any():
            if member.origin == "array":
                raise no_value(member.name, int(member.blank.argmax()))
            lost |= member.blank
    lost = steps.in_order(lost) & ~padding
    if lost.any():
        rows = f"{lost.sum():,} of {len(lost):,} rows"
        text = f"dropped {rows}, whose pictures are missing, empty or damaged, such as row {lost.argmax()}."
        notes.damage.append(Message("lost_pictures", text))
    return lost


def _as_pixels(member: Member, is_first_image: bool, notes: Notes) -> Member:
    """Returns the member with `to_255` set, if it is a float image whose values are whole and lie from 0 to 255.

    Depth maps are left as they are, and so are images with no value of 32 or more, which may be counts.
    """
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
            doubt += 'If they are pixels, recipe.scale="1/255" brings them to 0 to 1.'
            return replace(member, doubt=Message("fractional_pixels", doubt))
    if peak < _BRIGHTER_THAN_A_COUNT:
        return member
    notes.evidence[member.name] = "pixels, since its floats are all whole and from 0 to 255"
    return replace(member, to_255=True)


def find_results(steps: Steps, episodes: EpisodeBounds, notes: Notes) -> Results | None:
    """Finds the observation that each episode's last action led to, in members such as `next_obs`.

    Returns None if an observation has no such member, if the members disagree with the following rows, or if the
    episodes are padded.
    """
    members = [_result_of(each, steps) for each in steps.observations]
    if not all(members) or episodes.padding.any():
        return None
    found, ends = list(filter(None, members)), episodes.ends
    are_next = np.ones(len(ends) - 1, bool)
    for seen, after in zip(steps.observations, found, strict=True):
        are_next &= steps.hashes(after, seen)[:-1] == steps.hashes(seen, seen)[1:]
    # A vectorised environment that resets itself saves the next episode's first observation as the last one.
    are_resets = are_next[ends[:-1]]
    if not are_next[~ends[:-1]].all() or (len(are_resets) and are_resets.all()):
        return None
    are_whole = steps.in_order(np.logical_and.reduce([_are_whole(each) for each in found]))
    kept = ends & are_whole & ~np.append(are_next, False)
    if not kept.any():
        return None
    notes.evidence["last observations"] = listed(each.name for each in found)
    places = np.sort(steps.in_order(np.arange(len(ends)))[kept])
    return Results(found, mask_at(len(ends), places), places)


def _result_of(seen: Member, steps: Steps) -> Member | None:
    """Returns the member that holds an observation's next values, such as `next_obs/image` for `obs/image`."""
    alike = [each for each in steps.results if each.is_numeric and each.rows == seen.rows]
    alike = [each for each in alike if np.prod(each.shape) == np.prod(seen.shape)]
    if len(alike) > 1:
        alike = [each for each in alike if each.name.partition("/")[2] == seen.name.partition("/")[2]]
    return alike[0] if alike and seen.origin == "array" and len(seen.shape) <= 4 else None


def _are_whole(member: Member) -> Array:
    """Returns a mask of the rows with no None, NaN or infinity, which recorders put after the end of a game."""
    are_whole = np.ones(member.rows, bool) if member.blank is None else ~member.blank
    if member.dtype.kind == "f":
        are_whole &= np.concatenate([np.isfinite(each).reshape(len(each), -1).all(axis=1) for each in member.blocks()])
    return are_whole
