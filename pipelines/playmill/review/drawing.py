"""The few shapes that every picture is made of."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from playmill.formats.values import channels_last
from playmill.tables.columns import Array

Picture = Image.Image

_GAP = 4
_PAPER, _INK = (255, 255, 255), (30, 33, 45)
_COLOURS = ((79, 67, 221), (230, 143, 36), (33, 161, 121), (208, 66, 102), (45, 156, 219), (130, 130, 140))


def of_pixels(pixels: Array, width: int, *, stretch: bool = False) -> Picture:
    """From (H, W, C). With `stretch`, or floats outside 0 to 1, the least value is black and the greatest white."""
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
    if stretch or shown.dtype != np.uint8:
        values = shown.astype(np.float64)
        low, high = values.min(), values.max()
        if stretch or low < 0 or high > 1:
            values = (values - low) / (high - low or 1)
        shown = np.rint(values * 255).astype(np.uint8)
    picture = Image.fromarray(np.ascontiguousarray(shown))
    height = min(max(round(width * picture.height / picture.width), width // 4), 2 * width)
    return picture.resize((width, height), Image.Resampling.NEAREST if width > picture.width else Image.Resampling.BOX)


def of_tensor(values: Array, width: int) -> Picture:
    """What a recipe made of one observation, whatever its axes."""
    squeezed = np.squeeze(values)
    if squeezed.ndim not in (2, 3):
        return plot(values.reshape(-1, 1), width)
    return of_pixels(channels_last(squeezed[None])[0], width, stretch=True)


def plot(series: Array, width: int, marked: tuple[int, int] | None = None, height: int | None = None) -> Picture:
    """A line for each of the first columns, each on its own scale, with some rows shaded."""
    height, scale = height or width // 3, 2
    picture = Image.new("RGB", (width * scale, height * scale), (246, 247, 250))
    pen, step = ImageDraw.Draw(picture), picture.width / max(len(series) - 1, 1)
    if marked:
        pen.rectangle(
            (marked[0] * step, 0, max(marked[1] - 1, marked[0]) * step + scale, picture.height), (255, 226, 190)
        )
    rows = np.unique(np.linspace(0, len(series) - 1, picture.width).astype(int))
    for line, colour in zip(series[rows].astype(np.float64).T, _COLOURS, strict=False):
        heights = (0.92 - 0.84 * (line - line.min()) / (np.ptp(line) or 1)) * picture.height
        pen.line(list(zip((rows * step).tolist(), heights.tolist(), strict=True)), colour, scale)
    return picture.reduce(scale)


def captioned(picture: Picture, text: str, size: int = 12) -> Picture:
    ImageDraw.Draw(picture, "RGBA").rectangle((0, 0, picture.width, size + 6), (0, 0, 0, 170))
    ImageDraw.Draw(picture).text((4, 2), text, _PAPER, _font(size))
    return picture


def heading(text: str, width: int) -> Picture:
    picture = Image.new("RGB", (width, 18), _PAPER)
    # The built-in font has little beyond ASCII.
    ImageDraw.Draw(picture).text((0, 4), ascii(text)[1:-1][-110:], _INK, _font(12))
    return picture


def with_keys(picture: Picture, down: Mapping[str, bool]) -> Picture:
    """W, A, S and D, as they lie on a keyboard."""
    pen, side = ImageDraw.Draw(picture, "RGBA"), max(picture.width // 16, 14)
    for key, (column, row) in {"W": (1, 0), "A": (0, 1), "S": (1, 1), "D": (2, 1)}.items():
        left, top = (picture.width - 3 * side) // 2 + column * side, picture.height - (2 - row) * side - _GAP
        pen.rounded_rectangle(
            (left, top, left + side - 3, top + side - 3), 3, (255, 196, 0, 255) if down[key] else (0, 0, 0, 150)
        )
        pen.text(
            (left + side / 2 - 1, top + side / 2 - 1), key, _INK if down[key] else _PAPER, _font(side * 2 // 3), "mm"
        )
    return picture


def grid(rows: Sequence[Sequence[Picture]]) -> Picture:
    heights = [max(each.height for each in row) + _GAP for row in rows]
    width = max(sum(each.width + _GAP for each in row) for row in rows)
    sheet = Image.new("RGB", (width - _GAP, sum(heights) - _GAP), _PAPER)
    for number, row in enumerate(rows):
        for column, picture in enumerate(row):
            sheet.paste(picture, (sum(each.width + _GAP for each in row[:column]), sum(heights[:number])))
    return sheet


def bars(shares: Mapping[str, Mapping[str, float]]) -> Picture:
    """A group of bars for each class, with a bar for each series."""
    classes = list(next(iter(shares.values())))
    group, tall, top = len(shares) * 16 + 22, 170, 30
    picture = Image.new("RGB", (max(len(classes) * group + 20, 80 * len(shares)), top + tall + 24), _PAPER)
    pen, most = ImageDraw.Draw(picture), max(max(each.values()) for each in shares.values()) or 1
    for number, ((name, series), colour) in enumerate(zip(shares.items(), _COLOURS, strict=False)):
        pen.rectangle((12 + 70 * number, 6, 22 + 70 * number, 16), colour)
        pen.text((27 + 70 * number, 11), name, _INK, _font(12), "lm")
        for position, share in enumerate(series.values()):
            left, up = 16 + position * group + 16 * number, top + tall - (tall - 14) * share / most
            pen.rectangle((left, up, left + 13, top + tall), colour)
            pen.text((left + 7, up - 2), f"{100 * share:.0f}", _INK, _font(10), "ms")
    for position, name in enumerate(classes):
        pen.text((15 + position * group + 8 * len(shares), top + tall + 6), name, _INK, _font(12), "mt")
    return picture


def data_url(picture: Picture, kind: str = "jpeg") -> str:
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
