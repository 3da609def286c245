"""Reads the small JSON files in which a store remembers things."""

from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import pydantic

from playmill.errors import PlaymillError

Shape = TypeVar("Shape")


def remembered(path: Path, shape: type[Shape]) -> Shape:
    """Empty if there is no such file. A damaged one is never taken for an empty one, which would forget it all."""
    try:
        return cast(Shape, _parser(cast(Any, shape)).validate_json(path.read_bytes() if path.exists() else b"{}"))
    except pydantic.ValidationError:
        raise PlaymillError(f"{path} is damaged: bring back a copy, or delete it to forget what it held.") from None


@cache
def _parser(shape: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(shape)
