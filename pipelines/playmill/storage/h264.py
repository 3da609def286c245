"""Codes a short run of planar frames as H.264, and decodes it again.

A video codec stores one *key frame* whole, and each other frame as changes to its neighbours. So frames are small, but
none can be decoded without those that it depends on. A run here has one key frame, and depends on nothing outside it.
The standard fixes every bit of a decoder's output, so a run gives the same pixels on every machine.
"""

import re
import threading
from fractions import Fraction
from typing import Any

import numpy as np

from playmill.tables.columns import Array

_OPTIONS = {
    "preset": "veryfast",
    # A model sees every error alike, so nothing is spent on what only looks better. `fastdecode` halves the time to
    # decode, for a tenth more bytes.
    "tune": "psnr,fastdecode",
    # Each colour sample stands for four pixels, so it is worth more precision. The last makes every CPU agree.
    "x264-params": "chroma-qp-offset=-4:rc-lookahead=32:scenecut=0:cpu-independent=1",
}
_NOMINAL_STEP = Fraction(1, 20)  # x264's quality depends on the frame rate, and ours must not.
_WORST_CRF, _CRF_A_QUALITY = 51, 0.44
_ENCODER_NOTE = re.compile(rb"\x00\x00\x01\x06.*?(?=\x00\x00\x01)", re.DOTALL)
"""Matches the 700 bytes in which x264 lists its settings."""
_decoders = threading.local()


def encode(planar: Array, size: tuple[int, int], quality: int | None) -> bytes:
    """Codes planar frames of this height and width, at a `quality` from 1 to 100, or with None without loss."""
    import av

    height, width = _even(size)
    codec: Any = av.CodecContext.create("libx264", "w")
    codec.height, codec.width, codec.pix_fmt, codec.time_base = height, width, "yuv420p", _NOMINAL_STEP
    codec.thread_count = 1  # The bytes would depend on the number of threads.
    codec.options = _OPTIONS | ({"crf": f"{_WORST_CRF - _CRF_A_QUALITY * quality:.2f}"} if quality else {"qp": "0"})
    packets = []
    for number, sources in enumerate(zip(*_planes(planar, height, width), strict=True)):
        # PyAV 18.0's own conversion from NumPy garbles a frame whose height is not a multiple of four.
        frame = av.VideoFrame(width, height, "yuv420p")
        frame.pts = number
        for source, plane in zip(sources, frame.planes, strict=True):
            _pixels_of(plane, source.shape)[:] = source
        packets += codec.encode(frame)
    return _ENCODER_NOTE.sub(b"", b"".join(map(bytes, [*packets, *codec.encode(None)])), count=1)


def decode(content: bytes, size: tuple[int, int], out: Array, rows: Array) -> None:
    """Decodes a run into these `rows` of `out`. Raises ValueError unless it has just that many frames, of this size."""
    import av

    height, width = _even(size)
    # Opening a decoder takes as long as several frames do, so one that ends cleanly is used again.
    idle = _decoders.__dict__.setdefault("by_size", {})  # FFmpeg's decoder keeps the crop of an earlier size.
    codec: Any = idle.pop(size, None) or av.CodecContext.create("h264", "r")
    if not codec.is_open:
        codec.thread_count = 1
    targets = _planes(out, height, width)
    try:
        packets = [*codec.parse(content), *codec.parse(None), None]
        frames = (frame for packet in packets for frame in codec.decode(packet))
        for row, frame in zip(rows.tolist(), frames, strict=True):
            if (frame.height, frame.width) != (height, width) or frame.is_corrupt:
                raise ValueError("the frame is not as the index says")
            for target, plane in zip(targets, frame.planes, strict=True):
                target[row] = _pixels_of(plane, target.shape[1:])
    except av.FFmpegError as error:
        raise ValueError(error) from None
    codec.flush_buffers()
    idle[size] = codec


def _planes(planar: Array, height: int, width: int) -> tuple[Array, Array, Array]:
    """Returns views of the three planes of planar frames, each of shape (frames, rows, columns)."""
    colours = planar[:, height * width :].reshape(len(planar), 2, height // 2, width // 2)
    return planar[:, : height * width].reshape(len(planar), height, width), colours[:, 0], colours[:, 1]


def _pixels_of(plane: Any, shape: tuple[int, ...]) -> Array:
    """Returns a view of one plane of a PyAV frame, without the padding at the end of each row."""
    return np.ndarray(shape, np.uint8, plane, 0, (plane.line_size, 1))


def _even(size: tuple[int, int]) -> tuple[int, int]:
    return size[0] + size[0] % 2, size[1] + size[1] % 2
