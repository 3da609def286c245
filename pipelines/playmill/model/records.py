"""The base class of everything that is stored as JSON, and the hash that names artefacts after their inputs."""

import pydantic
import pydantic_core
import xxhash


class Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)


def content_name(*parts: object) -> str:
    """Returns a short hash of some records or JSON values, to name whatever is made from them."""
    return xxhash.xxh3_128_hexdigest(pydantic_core.to_json(parts))[:20]
