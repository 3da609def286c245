"""Unity `.demo` files, encoded by hand so that they share no code with the reader."""

import io

import numpy as np
from PIL import Image


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def framed(message):
    return varint(len(message)) + message


def whole(field, number):
    return varint(field << 3) + varint(int(number))


def nested(field, message):
    return varint(field << 3 | 2) + framed(message)


def wholes(field, numbers):
    return nested(field, b"".join(map(varint, numbers)))


def floats(field, numbers):
    return nested(field, np.asarray(numbers, "<f4").tobytes())


def sensor(values, name="eyes"):
    return wholes(1, np.shape(values)) + nested(4, floats(1, values)) + nested(8, name.encode())


def camera(pixels, shape=None, mapping=(), name="camera"):
    """A PNG for every three channels of (H, W, C) pixels."""
    file = io.BytesIO()
    padded = np.pad(pixels, [(0, 0), (0, 0), (0, -pixels.shape[2] % 3)])
    for first in range(0, padded.shape[2], 3):
        Image.fromarray(padded[..., first : first + 3]).save(file, "PNG")
    described = wholes(1, shape or pixels.shape) + whole(2, 1) + wholes(5, mapping) + nested(8, name.encode())
    return described + nested(3, file.getvalue())


def record(*sensors, continuous=(), discrete=(), old=(), reward=0, done=False, limit=False):
    info = varint(7 << 3 | 5) + np.array(reward, "<f4").tobytes() + whole(8, done) + whole(9, limit) + whole(10, 1)
    info += b"".join(nested(13, each) for each in sensors)
    return nested(1, info) + nested(2, floats(1, old) + floats(6, continuous) + wholes(7, discrete))


def brain(continuous=0, branches=()):
    return nested(7, b"Agent") + nested(9, whole(1, continuous) + wholes(3, branches))


def old_brain(sizes, *, is_continuous):
    return wholes(3, sizes) + whole(6, is_continuous)


def demo(brain, records, *, crashed=False):
    metadata = framed(whole(1, 1) + nested(2, b"Made by hand") + whole(3, 0 if crashed else len(records)))
    stray = b"" if crashed else metadata
    return metadata.ljust(33, b"\0") + framed(brain) + b"".join(map(framed, records)) + stray
