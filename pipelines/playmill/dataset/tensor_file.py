"""The safetensors layout: a length, a JSON header, then each tensor's bytes.

The library wants whole tensors in memory to write, and copies to read. Shards are streamed and mapped.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from playmill.columns import Columns
from playmill.schema import Tensor

TYPE_CODES = {"float16": "F16", "float32": "F32", "float64": "F64", "int64": "I64"}
_TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}
_LENGTH_BYTES = 8
_ALIGNMENT = 64


def in_file_order(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Widest types first, so that every tensor is aligned with no gap, which the format forbids."""
    return sorted(tensors, key=lambda tensor: (-np.dtype(tensor.dtype).itemsize, tensor.name))


def sample_bytes(tensors: Sequence[Tensor]) -> int:
    return sum(math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize for tensor in tensors)


def header(tensors: Sequence[Tensor], samples: int) -> bytes:
    entries, start = {}, 0
    for tensor in tensors:
        end = start + samples * sample_bytes([tensor])
        shape = [samples, *tensor.shape]
        entries[tensor.name] = {
            "dtype": TYPE_CODES[tensor.dtype],
            "shape": shape,
            "data_offsets": [start, end],
        }
        start = end
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def map_tensors(path: Path) -> Columns:
    """Read-only views of the file, which closes when the last of them goes."""
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    data_start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES].tobytes(), "little")
    data = content[data_start:]
    return {
        name: data[slice(*entry["data_offsets"])].view(_TYPE_NAMES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in json.loads(content[_LENGTH_BYTES:data_start].tobytes()).items()
    }
