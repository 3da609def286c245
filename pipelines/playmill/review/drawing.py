"""Draws the frames, plots and captions that the previews and the Dagster UI's pictures are made of."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from playmill.formats.values import channels_last
from playmill.loading import captions
from playmill.loading.captions import INK, PAPER, font, in_ascii
from playmill.review.overlay import WIDTH, Overlay
from playmill.tables.columns import Array

Picture = Image.Image

_GAP, _LINE = 4, 15
_SOFT, _LANE = (101, 106, 126), (243, 244, 248)
_COLOURS = ((79, 67, 221), (230, 143, 36), (33, 161, 121))
_LIT, _UNLIT = (255, 196, 0, 255), (0, 0, 0, 150)
_LANE_HEIGHT, _NAME_WIDTH, _SCALE_WIDTH = 30, 150, 56


def of_pixels(pixels: Array, *, stretch: bool = False) -> Picture:
    return Image.fromarray(np.ascontiguousarray(as_rgb(pixels, stretch=stretch)))


def as_rgb(pixels: Array, *, stretch: bool = False) -> Array:
    """Converts (H, W, C) pixels to three uint8 channels. `stretch` makes the least value black and the greatest white.

    Floats outside 0 to 1 are always stretched.
    """
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
    if stretch or shown.dtype != np.uint8:
        values = np.nan_to_num(shown.astype(np.float64), posinf=0, neginf=0)
        low, high = values.min(), values.max()
        if stretch or low < 0 or high > 1:
            values = (values - low) / (high - low or 1)
        shown = np.rint(values * 255).astype(np.uint8)
    return shown


def fitted(picture: Picture, width: int) -> Picture:
    height = min(max(round(width * picture.height / picture.width), width // 4), 2 * width)
    return picture.resize((width, height), Image.Resampling.NEAREST if width > picture.width else Image.Resampling.BOX)


def of_tensor(values: Array, name: str, width: int | None = None) -> Picture:
    """Draws one normalised observation: as an image if it has two or three axes longer than 1, and else as a plot.

    An image's values are stretched from black to white, and without `width` it keeps its own size.
    """
    squeezed = np.squeeze(values)
    if squeezed.ndim not in (2, 3):
        return of_vector(values, name, max(width or 0, 3 * _NAME_WIDTH))
    picture = of_pixels(channels_last(squeezed[None])[0], stretch=True)
    return fitted(picture, width) if width else picture


def of_vector(values: Array, name: str, width: int) -> Picture:
    flat = values.reshape(-1).astype(np.float64)
    return plot([(name, flat, flat)], range(len(flat)), "entry", width, lane_height=4 * _LANE_HEIGHT)


def plot(
    lines: Sequence[tuple[str, Array, Array]],
    places: range,
    axis: str,
    width: int,
    marked: int | None = None,
    lane_height: int = _LANE_HEIGHT,
) -> Picture:
    """Draws line plots one below the other, each with its name on the left and its scale on the right.

    Each of `lines` is a name, and the least and the greatest value at each x. NaN leaves a gap. `places` is the range
    of the x axis, `axis` is its caption, and `marked` is an x at which to draw a cursor.
    """
    left, right, bottom = _NAME_WIDTH, width - _SCALE_WIDTH, len(lines) * lane_height
    picture = Image.new("RGB", (width, bottom + _LINE + _GAP), PAPER)
    pen = ImageDraw.Draw(picture)
    for number, (name, low, high) in enumerate(lines):
        top, end = number * lane_height + 2, (number + 1) * lane_height - 2
        pen.rectangle((left, top, right, end), _LANE)
        pen.text((left - _GAP, (top + end) / 2), in_ascii(name)[-24:], INK, font(10), "rm")
        if not np.isfinite(low).any():
            continue
        least, most = np.nanmin(low), np.nanmax(high)
        pen.text((right + _GAP, top), f"{most:.3g}", _SOFT, font(10), "lt")
        pen.text((right + _GAP, end), f"{least:.3g}", _SOFT, font(10), "ls")
        xs = np.linspace(left, right, len(low) + 1)
        tops, ends = (end - 1 - (end - top - 2) * (each - least) / (most - least or 1) for each in (high, low))
        # Each place reaches to the one before it, which joins them into a line.
        joined = np.fmin(tops, np.append(np.nan, ends[:-1])), np.fmax(ends, np.append(np.nan, tops[:-1]))
        for at in np.flatnonzero(np.isfinite(tops)).tolist():
            pen.line((xs[at], joined[0][at], xs[at], joined[1][at]), _COLOURS[0])
            pen.rectangle((xs[at], tops[at], xs[at + 1], ends[at]), _COLOURS[0])
    if marked is not None:
        x = left + (right - left) * (marked - places.start + 0.5) / len(places)
        pen.line((x, 0, x, bottom), _COLOURS[1], 2)
    for x, text, anchor in ((left, places[0], "lt"), ((left + right) / 2, axis, "mt"), (right, places[-1], "rt")):
        pen.text((x, bottom + _GAP), str(text), _SOFT, font(10), anchor)
    return picture


def captioned(picture: Picture, text: str) -> Picture:
    """Returns the picture with the text under it, on as many lines as the text needs."""
    return captions.captioned(picture, [text], size=11)


def padded(picture: Picture, height: int) -> Picture:
    taller = Image.new("RGB", (picture.width, height), PAPER)
    taller.paste(picture)
    return taller


def heading(text: str, width: int) -> Picture:
    return captioned(Image.new("RGB", (width, 2), PAPER), text)


def with_keys(picture: Picture, down: Mapping[str, bool]) -> Picture:
    """Draws the keys W, A, S and D on the picture, and highlights those that are down."""
    pen, side = ImageDraw.Draw(picture, "RGBA"), max(picture.width // 16, 14)
    for key, (column, row) in {"W": (1, 0), "A": (0, 1), "S": (1, 1), "D": (2, 1)}.items():
        left, top = (picture.width - 3 * side) // 2 + column * side, picture.height - (2 - row) * side - _GAP
        pen.rounded_rectangle((left, top, left + side - 3, top + side - 3), 3, _LIT if down[key] else _UNLIT)
        pen.text((left + side / 2 - 1, top + side / 2 - 1), key, INK if down[key] else PAPER, font(side * 2 // 3), "mm")
    return picture


def with_overlay(picture: Picture, overlay: Overlay, values: Array) -> Picture:
    """Draws one step's controls on a picture that is as wide as the overlay. `page/overlay.js` draws the same."""
    pen, values = ImageDraw.Draw(picture, "RGBA"), np.nan_to_num(values)
    for cap in (each for each in overlay.caps if values[each.column] or not each.is_rare):
        value, middle, bottom = values[cap.column], cap.left + cap.width / 2, picture.height - cap.bottom
        top, is_lit = bottom - cap.height, bool(value) and not cap.reach
        pen.rounded_rectangle((cap.left, top, cap.left + cap.width, bottom), 3, _LIT if is_lit else _UNLIT)
        if value and cap.reach:
            end = middle + value / cap.reach * cap.width / 2
            pen.rectangle((min(middle, end), bottom - 6, max(middle, end), bottom), _LIT)
        pen.text((middle, (top + bottom) / 2), in_ascii(cap.label), INK if is_lit else PAPER, font(13), "mm")
    if move := complex(*(0 if column is None else values[column] for column in overlay.mouse)):
        heading, start = move / abs(move), complex(WIDTH, picture.height) / 2
        length = 12 + min(1, abs(move) / overlay.fast) * WIDTH / 4
        half = [2.5j, length - 12 + 2.5j, length - 12 + 8j]
        outline = [start + heading * each for each in (*half, length, *(each.conjugate() for each in half[::-1]))]
        pen.polygon([(each.real, each.imag) for each in outline], _LIT, INK)
    return picture


def grid(rows: Sequence[Sequence[Picture]]) -> Picture:
    heights = [max(each.height for each in row) + _GAP for row in rows]
    width = max(sum(each.width + _GAP for each in row) for row in rows)
    sheet = Image.new("RGB", (width - _GAP, sum(heights) - _GAP), PAPER)
    for number, row in enumerate(rows):
        for column, picture in enumerate(row):
            sheet.paste(picture, (sum(each.width + _GAP for each in row[:column]), sum(heights[:number])))
    return sheet


def bars(shares: Mapping[str, Mapping[str, float]]) -> Picture:
    """Draws a bar chart of `shares[series][class]` in percent, with a group of bars for each class."""
    classes = list(next(iter(shares.values())))
    group, tall, top = len(shares) * 16 + 22, 170, 30
    picture = Image.new("RGB", (max(len(classes) * group + 20, 80 * len(shares)), top + tall + 24), PAPER)
    pen, most = ImageDraw.Draw(picture), max(max(each.values()) for each in shares.values()) or 1
    for number, ((name, series), colour) in enumerate(zip(shares.items(), _COLOURS, strict=False)):
        pen.rectangle((12 + 70 * number, 6, 22 + 70 * number, 16), colour)
        pen.text((27 + 70 * number, 11), name, INK, font(12), "lm")
        for position, share in enumerate(series.values()):
            left, up = 16 + position * group + 16 * number, top + tall - (tall - 14) * share / most
            pen.rectangle((left, up, left + 13, top + tall), colour)
            pen.text((left + 7, up - 2), f"{100 * share:.0f}", INK, font(10), "ms")
    for position, name in enumerate(classes):
        pen.text((15 + position * group + 8 * len(shares), top + tall + 6), name, INK, font(12), "mt")
    return picture


def data_url(picture: Picture, kind: str = "jpeg") -> str:
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=85, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
