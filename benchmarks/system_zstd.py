"""zstd from the system's own library, for a GPU machine that has no PyArrow. Arrow makes the same calls."""

import ctypes
import ctypes.util

import numpy as np

_ZSTD = ctypes.CDLL(ctypes.util.find_library("zstd") or "libzstd.so.1")
_BUFFERS = [ctypes.c_void_p, ctypes.c_size_t] * 2
_ZSTD.ZSTD_compress.argtypes, _ZSTD.ZSTD_decompress.argtypes = [*_BUFFERS, ctypes.c_int], _BUFFERS
_ZSTD.ZSTD_compress.restype = _ZSTD.ZSTD_decompress.restype = ctypes.c_ssize_t  # Its errors are then negative.


def compress(content: np.ndarray) -> bytes:
    out = np.empty(2 * content.size + 1024, np.uint8)
    size = _ZSTD.ZSTD_compress(out.ctypes.data, out.size, content.ctypes.data, content.size, 1)
    assert size > 0
    return out[:size].tobytes()


def decompress(content: np.ndarray, size: int) -> np.ndarray:
    out = np.empty(size, np.uint8)
    if _ZSTD.ZSTD_decompress(out.ctypes.data, size, content.ctypes.data, content.size) != size:
        raise OSError("zstd did not give the frames")
    return out
