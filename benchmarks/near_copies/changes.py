"""The ways in which an episode is altered to make a near copy."""

import io
from collections.abc import Callable

import av
import numpy as np
import simplejpeg
from PIL import Image

from benchmarks.near_copies.games import Episode
from playmill.tables.columns import Array

Change = Callable[[Episode, np.random.Generator], Episode]


def resized(frames: Array, height: int, width: int, how: Image.Resampling = Image.Resampling.BILINEAR) -> Array:
    return np.stack([np.asarray(Image.fromarray(each).resize((width, height), how)) for each in frames])


def as_video(frames: Array, crf: int) -> Array:
    with av.open(content := io.BytesIO(), "w", format="mp4") as file:
        options = {"crf": str(crf), "preset": "veryfast", "g": "60", "threads": "1"}
        stream = file.add_stream("libx264", 15, options, height=frames.shape[1], width=frames.shape[2])
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        file.mux(stream.encode())
    with av.open(io.BytesIO(content.getvalue())) as file:
        reformatter = av.video.reformatter.VideoReformatter()
        return np.stack([reformatter.reformat(each, format="rgb24").to_ndarray() for each in file.decode(video=0)])


def as_jpeg(frames: Array, quality: int) -> Array:
    coded = (simplejpeg.encode_jpeg(np.ascontiguousarray(each), quality, colorsubsampling="420") for each in frames)
    return np.stack([simplejpeg.decode_jpeg(each) for each in coded])


def _seen(change: Callable[[Array], Array]) -> Change:
    return lambda episode, _: episode._replace(seen=change(episode.seen))


def _rows(episode: Episode, rows: Array) -> Episode:
    return Episode(episode.seen[rows], episode.actions[rows])


def _relabelled(episode: Episode, rng: np.random.Generator) -> Episode:
    return episode._replace(actions=rng.permutation(episode.actions))


def _resampled(episode: Episode, rng: np.random.Generator) -> Episode:
    step = rng.choice([0.5, 1.5, 2, 3])
    return _rows(episode, np.arange(rng.uniform(0, step), len(episode.seen), step).astype(int))


def _interpolated(episode: Episode, _: np.random.Generator) -> Episode:
    times, rows = np.arange(0, len(episode.seen) - 1, 1.5), np.arange(len(episode.seen))
    seen = np.column_stack([np.interp(times, rows, column) for column in episode.seen.T])
    return Episode(seen.astype(np.float32), episode.actions[times.astype(int)])


def _cut(episode: Episode, rng: np.random.Generator) -> Episode:
    count = len(episode.seen)
    start = rng.integers(count // 5, count // 2)
    return _rows(episode, np.delete(np.arange(count), slice(start, start + rng.integers(3, count // 3))))


def _in_turn(*changes: Change) -> Change:
    def change(episode: Episode, rng: np.random.Generator) -> Episode:
        for each in changes:
            episode = each(episode, rng)
        return episode

    return change


_h264 = _seen(lambda frames: as_video(frames, 23))
_rounded = _seen(lambda vectors: vectors.round(3))
_OF_ROWS: dict[str, Change] = {"relabelled": _relabelled, "resampled": _resampled, "cut": _cut}
OF_PICTURES: dict[str, Change] = _OF_ROWS | {
    "H.264": _h264,
    "JPEG": _seen(lambda frames: as_jpeg(frames, 75)),
    "cut, resampled, relabelled and H.264": _in_turn(_cut, _resampled, _relabelled, _h264),
}
OF_STATES: dict[str, Change] = _OF_ROWS | {
    "float16 or rounded": lambda episode, rng: (
        _rounded if rng.random() < 0.5 else _seen(lambda vectors: vectors.astype(np.float16).astype(np.float32))
    )(episode, rng),
    "interpolated": _interpolated,
    "cut, resampled, relabelled and rounded": _in_turn(_cut, _resampled, _relabelled, _rounded),
}
to_84 = _seen(lambda frames: resized(frames, 84, 84))
"""A dataset has one size, so a copy of another size takes its original's place."""
