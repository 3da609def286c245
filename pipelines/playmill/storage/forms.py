"""The forms in which a store can keep an image's frames, and which of them the settings want."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.stages import Encoding
from playmill.model.names import FRAMES, as_file_name
from playmill.model.schema import Schema, Tensor
from playmill.normalize.resizing import by_area, by_nearest
from playmill.tables.columns import Array

_PLAIN_SUFFIX = ".bin"


class Form(NamedTuple):
    """Plain frames lie end to end with no header. Those of a pack are compressed, and may be JPEG or smaller."""

    is_pack: bool
    quality: int | None = None
    size: tuple[int, int] | None = None

    @property
    def is_exact(self) -> bool:
        return not (self.quality or self.size)

    @cache  # noqa: B019  There are only a few forms, and this is asked for each of 20,000 sessions.
    def file_name(self, stream: str) -> str:
        loss = (f"-q{self.quality}" if self.quality else "") + ("-{}x{}".format(*self.size) if self.size else "")
        return as_file_name(stream) + (f".pack{loss}" if self.is_pack else _PLAIN_SUFFIX)


PLAIN, LOSSLESS = EXACT = Form(is_pack=False), Form(is_pack=True)


def forms_for(image: Tensor, encoding: Encoding) -> tuple[Form, ...]:
    """The forms that serve these settings. Only `normalized` has a choice, since its sessions are a cache."""
    if encoding.storage != "compact":
        return (PLAIN,) if encoding.storage == "raw" else EXACT
    height, width, channels = image.shape
    most_high, most_wide = encoding.compact.size or (height, width)
    size = min(height, most_high), min(width, most_wide)
    takes_jpeg = image.dtype == "uint8" and channels in (1, 3) and not _may_be_measurements(image)
    return (Form(True, encoding.compact.quality if takes_jpeg else None, size if size != (height, width) else None),)


def with_spare(form: Form, *, is_jpeg: bool, needs_exact: bool) -> list[Form]:
    """The forms to keep, where `form` is wanted. A lossless pack stays beside it if that has more.

    Beside plain frames it has the recorder's own JPEGs, which only reading the recording again would bring back.
    """
    has_more = is_jpeg if form.is_exact else needs_exact
    return [form, LOSSLESS] if has_more and form != LOSSLESS else [form]


def as_stored(schema: Schema, encoding: Encoding) -> Schema:
    """With its images at the size that the store keeps, which is the size that recipes work on."""
    if not encoding.compact.size:
        return schema
    sizes = {each: forms_for(each, encoding)[0].size for each in schema.images}
    inputs = [
        each.model_copy(update={"shape": (*size, each.shape[2])}) if (size := sizes.get(each)) else each
        for each in schema.inputs
    ]
    return schema.model_copy(update={"inputs": tuple(inputs)})


def shrunk(block: Array, image: Tensor, size: tuple[int, int] | None) -> Array:
    """By area, or by the nearest pixel where the values may be measurements."""
    if size is None:
        return block
    return np.ascontiguousarray((by_nearest if _may_be_measurements(image) else by_area)(block, size), block.dtype)


def _may_be_measurements(image: Tensor) -> bool:
    """Such as depth or object numbers, which no blur or mean may touch. Grey bytes are a picture if they come first."""
    return image.shape[2] == 1 and (image.dtype != "uint8" or image.name != FRAMES)


def is_file_of(file_name: str, stream: str) -> bool:
    return file_name.rpartition(".")[0] == as_file_name(stream)


def is_pack(file: Path | str) -> bool:
    return not str(file).endswith(_PLAIN_SUFFIX)
