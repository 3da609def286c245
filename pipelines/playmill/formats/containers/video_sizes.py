"""Estimates what a video's frames will take in the store, from its header and a few of its frames."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from playmill.formats.containers.video import VideoSpan
from playmill.formats.containers.video_packets import opened, require_size
from playmill.formats.containers.video_pictures import Pictures
from playmill.formats.limits import Limits
from playmill.tables.columns import Array

_MICROSECONDS = 1_000_000
_SLACK_STEPS = 0.05
_PLACES = (0.5, 0.25, 0.75, 0.125, 0.625, 0.375, 0.875, 0)  # Any first few are spread over the video.


def bytes_of_steps(path: Path, limits: Limits, rate: float | None, *, salvage: bool) -> int:
    """Estimates the uncompressed size of the frames that `rate` steps a second show, or of all frames if it is None.

    Raises `RecordingError` for a video that will not be read, such as one that is past the limits.
    """
    with opened(path) as (container, stream):
        frame_bytes = require_size(limits, stream.codec_context.height, stream.codec_context.width)
        seconds = (container.duration or 0) / _MICROSECONDS
        frames = seconds * float(stream.average_rate or stream.guessed_rate or 0)
    if not frames:  # The header is written when the file is closed.
        video = VideoSpan(path, limits, salvage=salvage)
        seconds, frames = video.duration, len(video.times)
    frames = min(frames, path.stat().st_size)  # A false header must not keep the other recordings from being read.
    limits.require("video_gb", frames * frame_bytes, "its video takes {} once decoded")
    return round(min(frames, seconds * (rate or math.inf))) * frame_bytes


def scattered_runs(
    path: Path, limits: Limits, rate: float | None, length: int, size: tuple[int, int] | None
) -> Iterator[Array]:
    """Yields runs of pictures from all over a video: up to `length` steps at `rate`, shrunk to any `size`."""
    with opened(path) as (container, stream):
        require_size(limits, stream.codec_context.height, stream.codec_context.width)
        for place in _PLACES:
            if container.duration:
                container.seek((container.start_time or 0) + int(place * container.duration))
            run: list[Array] = []
            for number, frame in enumerate(container.decode(stream)):
                require_size(limits, frame.height, frame.width)
                if not number:
                    pictures, start = Pictures(frame, size), frame.time or 0
                if not rate or frame.time is None or (frame.time - start) * rate > len(run) - _SLACK_STEPS:
                    run.append(pictures.of(frame))
                if len(run) == length:
                    break
            if run:
                yield np.stack(run)


def shape_of(path: Path, limits: Limits) -> tuple[int, ...]:
    """Returns the height, width and depth of a video's frames as they are shown, without listing its packets."""
    return tuple(next(scattered_runs(path, limits, None, 1, None)).shape[1:])
