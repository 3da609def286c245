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


def pong(rgb):
    red = rgb[35:195:2, ::2, 0]
    return np.where((red == 0) | (red == 109) | (red == 144), 0, 1)[None]


def breakout(rgb):
    return rgb[35:195, 8:-8][::2, ::2, 0][None]


def snake(rgb):
    out = np.zeros(rgb.shape[:2])
    out[rgb[..., 0] == 1] = 1
    out[rgb[..., 0] == 255] = 1.5
    out[rgb[..., 1] == 255] = 0
    out[rgb[..., 2] == 255] = 0.33
    return out[None]


def centered(image):
    v = np.float32(image) / np.float32(255 if image.dtype == np.uint8 else 1)
    return (3 * (v - 0.5) / 0.5).transpose(2, 0, 1)


def grey_centered(rgb):
    red, green, blue = centered(rgb)
    return ((red + green + blue) / 3)[None]


def unity_grey(rgba):
    return np.float32(rgba[..., :3].sum(axis=2, keepdims=True)) / 3 / 255


_BEFORE_THE_CAST = {
    "unit": lambda image: (image / 255 if image.dtype == np.uint8 else image).transpose(2, 0, 1),
    "pong": pong,
    "breakout": breakout,
    "snake": snake,
    "centered": centered,
    "grey-centered": grey_centered,
    "identity": lambda image: image[None],
    "unity-rgb": lambda rgba: np.float32(rgba[..., :3]) / 255,
    "unity-grey": unity_grey,
    "atari": lambda rgb: (resized(rgb, (84, 84)) @ [299, 587, 114] / 255_000)[None],
}
_FROM_BGR = {"tedd": tedd, "tedd-legacy": tedd_legacy}
IMAGE_RECIPES = (*_FROM_BGR, *_BEFORE_THE_CAST)


def recipe(name, rgb, dtype=np.float16):
    return _FROM_BGR[name](rgb[..., ::-1], dtype) if name in _FROM_BGR else _BEFORE_THE_CAST[name](rgb).astype(dtype)


def assert_same_bits(found, expected):
    """Stricter than equality, which takes 0.0 for -0.0 and float16 for float32."""
    expected = np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    word = f"u{found.dtype.itemsize}"
    np.testing.assert_array_equal(np.ascontiguousarray(found).view(word), np.ascontiguousarray(expected).view(word))


def area_sums(image, size):
    """With each pixel cut into equal parts, so that every new pixel is a whole number of them."""
    (height, width), (new_height, new_width) = image.shape[:2], size
    rows = image.astype(np.result_type(image, np.int64)).repeat(new_height, 0)
    rows = rows.reshape(new_height, height, width, -1).sum(axis=1)
    return rows.repeat(new_width, 1).reshape(new_height, new_width, width, -1).sum(axis=2)


def resized(frame, size):
    """The mean over each new pixel's area, rounded half up."""
    parts = frame.shape[0] * frame.shape[1]
    return ((2 * area_sums(frame, size) + parts) // (2 * parts)).astype(np.uint8)


def shifted(image, down, right):
    (height, width), most = image.shape[:2], max(abs(down), abs(right))
    padded = np.pad(image, ((most, most), (most, most), (0, 0)), mode="edge")
    return padded[most - down : most - down + height, most - right : most - right + width]
