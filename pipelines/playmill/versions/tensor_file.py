"""Lays out a shard as a safetensors file: a length, a JSON header, then each tensor's bytes.

The safetensors library needs whole tensors in memory to write, and copies them to read. We stream shards both ways.
"""

import json
from collections.abc import Sequence

import numpy as np

from playmill.model.schema import Tensor

TYPE_CODES = {
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "int64": "I64",
    "int32": "I32",
    "uint8": "U8",
    "bool": "BOOL",
}
_LENGTH_BYTES = 8
_ALIGNMENT = 64


def in_file_order(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Sorts tensors into a shard's order: widest type first, so that all align without padding, and then by name."""
    return sorted(tensors, key=lambda tensor: (-np.dtype(tensor.dtype).itemsize, tensor.name))


def sample_bytes(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.bytes for tensor in tensors)


def header(tensors: Sequence[Tensor], samples: int) -> bytes:
    entries, start = {}, 0
    for tensor in tensors:
        end = start + samples * tensor.bytes
        shape = [samples, *tensor.shape]
        entries[tensor.name] = {"dtype": TYPE_CODES[tensor.dtype], "shape": shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def offsets(tensors: Sequence[Tensor], samples: int, file_bytes: int) -> dict[str, int]:
    """Returns the byte offset of each tensor in a shard of `samples` samples. `tensors` must be in file order.

    It counts back from the file's size, so the header need not be read.
    """
    return {tensor.name: file_bytes - samples * sample_bytes(tensors[at:]) for at, tensor in enumerate(tensors)}
