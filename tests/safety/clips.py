"""A reader of clip files that shares no code with ours."""

import struct

import av
import numpy as np

from formats.writers import BAR, BITS


def pictures_in(content):
    """Every picture that FFmpeg finds in a clip file, as (n, H, W, 3). It trusts nothing in the index."""
    slots, _, _, magic = struct.unpack("<QII16s", content[-32:])
    assert magic == b"playmill-clip-1\n"
    codec = av.CodecContext.create("h264", "r")
    packets = [*codec.parse(content[: -32 - 24 * -(-slots // 32)]), *codec.parse(None), None]
    frames = [frame for packet in packets for frame in codec.decode(packet)]
    return np.array([_from_ycgco(frame.to_ndarray().astype(int), frame.height) for frame in frames])


def _from_ycgco(planes, height):
    light = planes[:height]
    green, orange = planes[height:].reshape(2, height // 2, -1).repeat(2, 1).repeat(2, 2) - 128
    return np.uint8(np.dstack([light - green + orange, light + green, light - green - orange]).clip(0, 255))


def numbers_shown(pictures):
    """Of (n, H, W, 3) bytes whose top is `numbered`."""
    return ((pictures[:, 16, BAR // 2 :: BAR, 1] > 127) << np.arange(BITS)).sum(axis=1).tolist()
