"""Decodes a screen recording's video once, for all that needs its pictures: the store, the clock and the splits."""

from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise

import numpy as np

from playmill.formats.containers.video import VideoSpan
from playmill.formats.containers.video_hashes import NOT_HASHED
from playmill.formats.reader import HASHES, SMALL, Sink, VideoRequest, small_size
from playmill.model.names import FRAMES
from playmill.model.schema import Tensor
from playmill.tables.columns import Array, Columns, mask_at
from playmill.timed import sync
from playmill.timed.motion import GRID, Meter
from playmill.timed.resampling import last_at_start, step_edges

_ALL_HASHES, _RESIZED, _MOTION, _MOTION_TIMES = "all_hashes", "resized", "motion", "motion_times"


def store_frames(
    video: VideoSpan, stored: Array, times: Array, seconds: float, sink: Sink
) -> tuple[sync.Motion, Array | None]:
    """Sends the frames with the numbers `stored` to the sink. Returns the video's motion, and its `VIDEO_FRAME`s.

    `times` has the time of every frame, and `seconds` is the video's length.
    """
    video.announce(FRAMES, len(stored))
    image = Tensor(name=FRAMES, shape=video.shape, dtype="uint8")
    motion, hashes = sync.Motion(), bytearray()
    for block in sink.add_video(image, len(stored), partial(_blocks, video, stored, times, seconds)):
        motion.extend(block[_MOTION], block[_MOTION_TIMES])
        hashes += block[_ALL_HASHES].data
        for number in block[_RESIZED].tolist():
            video.note_resizing(number)
    return motion, video.hashed_frames(np.frombuffer(hashes, np.uint64), times)


def motion_of(video: VideoSpan, times: Array, seconds: float) -> sync.Motion:
    """Decodes a video only to measure its motion."""
    watched, on_grid, motion = _watched(times, seconds), video.pictures(GRID, by_points=True), sync.Motion()
    meter = Meter()
    for number, frame in video.frames(watched):
        meter.add(on_grid.of(frame), times[number])
        if meter.is_full:
            motion.extend(*meter.take())
    motion.extend(*meter.take())
    return motion


def _watched(times: Array, seconds: float) -> Array:
    """Returns a mask of the frames in which motion is measured."""
    return mask_at(len(times), last_at_start(times, step_edges(seconds, sync.RATE)))


def _blocks(video: VideoSpan, stored: Array, times: Array, seconds: float, request: VideoRequest) -> Iterator[Columns]:
    """Yields the blocks that the sink asks for. Each has all that is learnt from its stretch of the video."""
    edges = [0, *stored[request.block_frames :: request.block_frames].tolist(), len(times)][request.first_block :]
    is_stored, is_watched = mask_at(len(times), stored), _watched(times, seconds)
    is_wanted = is_stored | is_watched | video.may_be_hashed
    earlier = np.flatnonzero(is_watched[: edges[0]])[-1:]  # Motion is measured against the frame before.
    is_wanted[: edges[0]], is_wanted[earlier] = False, True
    pictures, on_grid, meter = video.pictures(request.size), video.pictures(GRID, by_points=True), Meter()
    at_small_size, is_small = video.pictures(small_size(video.shape)), request.size == small_size(video.shape)
    frames = video.frames(is_wanted, skips_start=request.first_block > 0)
    for number, frame in islice(frames, len(earlier)):
        meter.add(on_grid.of(frame), times[number])
        meter.take()
    for start, stop in pairwise(edges):
        kept, small, hashes, resized, rows = [], [], [], [], []
        all_hashes = np.full(stop - start, NOT_HASHED, np.uint64)
        for number, frame in islice(frames, int(is_wanted[start:stop].sum())):
            is_hashed = video.is_hashed(frame)
            digest = pictures.hash_of(frame) if is_hashed or is_stored[number] else NOT_HASHED
            if is_hashed:
                all_hashes[number - start] = digest
            if is_stored[number]:
                kept.append(video.as_seen(number, frame, pictures))
                small.append(kept[-1] if is_small else video.as_seen(number, frame, at_small_size))
                hashes.append(digest)
                resized += [number] if pictures.is_resized(frame) else []
            if is_watched[number]:
                meter.add(on_grid.of(frame), times[number])
                rows += [meter.take()] if meter.is_full else []
        if stop == len(times):
            next(frames, None)  # The decoder makes its last checks as it ends.
        motion, motion_times = map(np.concatenate, zip(*rows, meter.take(), strict=True))
        yield {
            FRAMES: kept[0][None] if len(kept) == 1 else np.stack(kept),
            SMALL: np.stack(small),
            HASHES: np.array(hashes, np.uint64),
            _ALL_HASHES: all_hashes,
            _RESIZED: np.array(resized[:1], np.int64),
            _MOTION: motion,
            _MOTION_TIMES: motion_times,
        }
