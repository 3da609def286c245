"""The base of everything kept as JSON, and the content names made from it."""

import pydantic
import pydantic_core
import xxhash


class Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)


def content_name(*parts: object) -> str:
    """A name that changes exactly when one of the parts does. Parts are records or plain JSON values."""
    return xxhash.xxh3_128_hexdigest(pydantic_core.to_json(parts))[:20]
