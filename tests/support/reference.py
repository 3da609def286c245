"""The right values, the slow and obvious way. This imports nothing from playmill."""

import numpy as np

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
KEYS = [  # [A, D, W, S] for each label.
    (0, 0, 0, 0),
    (1, 0, 0, 0),
    (0, 1, 0, 0),
    (0, 0, 1, 0),
    (0, 0, 0, 1),
    (1, 0, 1, 0),
    (1, 0, 0, 1),
    (0, 1, 1, 0),
    (0, 1, 0, 1),
]


def load_rows(path):
    """For files that a test made: this unpickles without restriction."""
    return np.load(path, allow_pickle=True)["arr_0"]


def label(row):
    return KEYS.index(tuple(int(key) for key in row[5]))


def without_map(frame):
    frame = frame.copy()
    frame[215:, :80] = 0
    return frame


def tedd(bgr, dtype=np.float16):
    return ((bgr[..., ::-1] / 255 - MEAN) / STD).astype(dtype).transpose(2, 0, 1)


def tedd_legacy(bgr, dtype=np.float16):
    shift = np.array(MEAN, dtype) / np.array(STD, dtype)
    return (bgr.astype(dtype) / np.dtype(dtype).type(255) - shift).transpose(2, 0, 1)


def unit(rgb, dtype=np.float16):
    return (rgb / 255).astype(dtype).transpose(2, 0, 1)


def assert_same_bits(found, expected):
    """Stricter than equality, which takes 0.0 for -0.0 and float16 for float32."""
    expected = np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    word = f"u{found.dtype.itemsize}"
    np.testing.assert_array_equal(np.ascontiguousarray(found).view(word), np.ascontiguousarray(expected).view(word))
