"""Decodes JPEG, PNG, BMP, WebP and TIFF pictures with Pillow: one at a time, or as a member with a frame a row."""

import io
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from playmill.formats.containers.member import BLOCK_BYTES, BYTES, Member, as_text, shape_changes
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError
from playmill.tables.columns import Array

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_MAGIC = {b"\xff\xd8\xff": "JPEG", b"\x89PNG": "PNG", b"BM": "BMP", b"RIFF": "WEBP", b"II*\0": "TIFF", b"MM\0*": "TIFF"}
_EXACT_MODES = ("L", "I;16", "I;16B", "I", "F", "RGBA")
"""Pillow's modes that RGB cannot hold: grey in 8, 16 or 32 bits, floats, and colour with alpha."""
_SHORTEST_PICTURE = 64
_ROWS_TO_JUDGE_BY = 20


def is_picture_name(text: str) -> bool:
    return text.rstrip().lower().endswith(PICTURE_SUFFIXES)


def decode(data: bytes, kind: str, limits: Limits, *, keeps_mode: bool = False) -> Array:
    """Decodes a picture to (H, W, 3) RGB, or with `keeps_mode` leaves grey, depth and RGBA as they are.

    Only the decoder for `kind` sees the bytes, so a file cannot reach Pillow's other decoders.
    """
    # Pillow is imported late, since every command imports the readers and few folders have pictures.
    from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

    opener: Callable[[io.BytesIO], Any] = {
        "JPEG": JpegImagePlugin.JpegImageFile,
        "PNG": PngImagePlugin.PngImageFile,
        "BMP": BmpImagePlugin.BmpImageFile,
        "WEBP": WebPImagePlugin.WebPImageFile,
        "TIFF": TiffImagePlugin.TiffImageFile,
    }[kind]
    try:
        with opener(io.BytesIO(data)) as picture:
            limits.require("frame_mb", picture.height * picture.width * 3, "a picture in it takes {}")
            is_kept = picture.mode == "RGB" or (keeps_mode and picture.mode in _EXACT_MODES)
            return np.asarray(picture if is_kept else picture.convert("RGB"))
    except (OSError, SyntaxError, ValueError, EOFError, struct.error):
        raise BrokenFileError(f"it holds no whole {kind} where one belongs") from None


def names_pictures(member: Member) -> bool:
    return member.is_text and any(is_picture_name(as_text(each[-16:])) for each in _first_entries(member))


def holds_pictures(member: Member) -> bool:
    """Returns whether any of the first rows holds a JPEG, PNG or TIFF file, as bytes or as padded uint8."""
    is_padded = member.dtype == np.uint8 and len(member.shape) == 2 and member.shape[1] >= _SHORTEST_PICTURE
    if not (is_padded or member.dtype.kind == "S"):
        return False
    kinds = (_kind_of(each) for each in _first_entries(member) if isinstance(each, bytes))
    return any(kind in ("JPEG", "PNG", "TIFF") for kind in kinds)


def as_bytes(member: Member) -> Member:
    """Turns padded uint8 rows into strings of bytes, so that episodes padded to different lengths can be joined."""
    if member.is_text:
        return member
    return member.mapped(lambda block: np.array([row.tobytes() for row in block], object), (), BYTES)


def with_pictures_decoded(member: Member, files: Mapping[str, Path]) -> Member:
    """Returns a member of decoded frames if this one holds pictures' bytes or file names, or else the same member.

    `files` gives the location of each named picture that was found.
    """

    def named() -> Iterator[tuple[str, bytes]]:
        for name in map(str.strip, member.texts()):
            if file := files.get(name):
                member.limits.require("frame_mb", file.stat().st_size, "a picture in it takes {}")
            yield name, file.read_bytes() if file else b""

    if member.origin != "array":
        return member
    if holds_pictures(member):
        return replace(_decoded(member, lambda: (("", each) for each in _entries(member))), origin="encoded")
    return replace(_decoded(member, named), origin="file") if names_pictures(member) else member


def _entries(member: Member) -> Iterator[bytes]:
    return (each or b"" for each in as_bytes(member).entries())


def _first_entries(member: Member) -> list[bytes]:
    return list(islice(_entries(member), _ROWS_TO_JUDGE_BY)) if member.rows and 0 not in member.shape else []


def _kind_of(data: bytes) -> str | None:
    return next((kind for magic, kind in _MAGIC.items() if data.startswith(magic)), None)


def _decoded(member: Member, contents: Callable[[], Iterator[tuple[str, bytes]]]) -> Member:
    """Returns a member of decoded frames. `contents` yields each row's picture, as its name and its bytes.

    A missing or damaged picture makes its row blank. That row repeats the frame before, which takes no more disk. If no
    picture can be decoded, it raises `BrokenFileError`.
    """

    def pictures() -> Iterator[tuple[str, Array | None]]:
        for name, data in contents():
            try:
                kind = _kind_of(data) if isinstance(data, bytes) else None
                yield name, decode(data, kind, member.limits, keeps_mode=True) if kind else None
            except BrokenFileError:
                yield name, None

    first = next((picture for _, picture in pictures() if picture is not None), None)
    if first is None:
        example = next((f", such as {name}," for name, _ in contents() if name), "")
        cause = f"the pictures of {member.name}{example} are all missing or damaged"
        raise BrokenFileError(cause, "leave that stream out of arrays.observations", code="missing_pictures")
    # A constant alpha channel is dropped. A varying one is data: stable-baselines saves four stacked frames as RGBA.
    channels = slice(None if first.shape[2:] == (4,) and first[..., 3].min() < first[..., 3].max() else 3)
    first = first[..., channels] if first.ndim == 3 else first
    blank = np.zeros(member.rows, bool)

    def load() -> Iterator[Array]:
        block, last = [], first
        for row, (name, picture) in enumerate(pictures()):
            blank[row] = picture is None
            last = last if picture is None else picture[..., channels] if picture.ndim == 3 else picture
            if (last.shape, last.dtype) != (first.shape, first.dtype):
                raise shape_changes(member.name, first.shape, last.shape, f"at {name or f'row {row}'}")
            block.append(last)
            if len(block) * last.nbytes >= BLOCK_BYTES or row == member.rows - 1:
                yield np.stack(block)
                block = []

    def jpegs() -> Iterator[bytes]:
        return (data.rstrip(b"\0") if isinstance(data, bytes) else b"" for _, data in contents())

    shape, is_jpeg = (member.rows, *first.shape), next(filter(None, map(_kind_of, jpegs()))) == "JPEG"
    decoded = Member(member.name, shape, first.dtype, member.limits, load, None, member.lengths, blank)
    return replace(decoded, jpegs=jpegs if is_jpeg else None)
