"""Writes text on and under pictures, for `Dataset.show` and for the previews."""

from collections.abc import Iterator, Sequence
from functools import cache

from PIL import Image, ImageDraw, ImageFont

PAPER, INK = (255, 255, 255), (30, 33, 45)
_LONGEST_LINE = 400


def captioned(picture: Image.Image | None, lines: Sequence[str], size: int, least_width: int = 0) -> Image.Image:
    """Returns the picture with lines of text under it, wrapped to its width or to `least_width`."""
    own_width, top = picture.size if picture else (0, 0)
    width, spacing = max(own_width, least_width), size + 4
    wrapped = [part for line in lines for part in _wrapped(in_ascii(line)[:_LONGEST_LINE], size, width - 4)]
    sheet = Image.new("RGB", (width, top + spacing * len(wrapped) + 2 * bool(wrapped)), PAPER)
    if picture:
        sheet.paste(picture)
    for number, line in enumerate(wrapped):
        ImageDraw.Draw(sheet).text((2, top + 2 + spacing * number), line, INK, font(size))
    return sheet


def _wrapped(text: str, size: int, width: int) -> Iterator[str]:
    """Breaks text into lines at spaces, or within a word that is wider than a line, as a path may be."""
    while text:
        ends = range(1, len(text))
        end = next((end for end in ends if font(size).getlength(text[: end + 1]) > width), len(text))
        if end < len(text):
            end = text.rfind(" ", 0, end + 1) + 1 or end
        yield text[:end]
        text = text[end:]


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def in_ascii(text: str) -> str:
    """Spells text in ASCII, since Pillow's built-in font has few other characters."""
    return text.encode("ascii", "backslashreplace").decode()
