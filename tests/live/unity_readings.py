"""The sensors' readings in a `.demo` file, decoded by hand so that they share no code with playmill."""

import io

import numpy as np
from PIL import Image


def steps(path):
    """For each record, its readings by sensor name, and whether it ends an episode."""
    file = io.BytesIO(path.read_bytes())
    (count,) = _fields(_framed(file))[3]
    file.seek(33)
    _framed(file)
    for _ in range(count):
        info = _fields(_fields(_framed(file))[1][0])
        sensors = [_fields(each) for each in info[13]]
        yield {sensor[8][0].decode(): _reading(sensor) for sensor in sensors}, 8 in info


def _reading(sensor):
    if 3 in sensor:
        return np.array(Image.open(io.BytesIO(sensor[3][0])).convert("RGB"))
    return np.frombuffer(_fields(sensor[4][0])[1][0], "<f4")


def _fields(message):
    file, fields = io.BytesIO(message), {}
    while file.tell() < len(message):
        number, kind = divmod(_varint(file), 8)
        fields.setdefault(number, []).append({0: _varint, 2: _framed, 5: lambda file: file.read(4)}[kind](file))
    return fields


def _framed(file):
    return file.read(_varint(file))


def _varint(file):
    (byte,) = file.read(1)
    return byte if byte < 128 else byte - 128 + 128 * _varint(file)
