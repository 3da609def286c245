"""A recipe as the manifest gives it: with the schema, all that is needed to apply it again."""

from typing import Any

import pydantic

from playmill.config.settings import ActionScale, OwnRecipe
from playmill.model.records import Record
from playmill.model.schema import Schema, Stream

OWN = "own"
_ADDED_IN_FORMAT_2 = ("helpers_hash", "probe", "others", "action_scale", "resize")


class Statistics(Record):
    """Of the train split: what to subtract and divide by, for each channel, entry of a vector or control."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class RecipeRecord(Record):
    """The recipe of the main input, which holds those of the others."""

    name: str | None
    """A built-in recipe, `own`, or a function as `file.py:name`. None where vectors pass unchanged."""
    dtype: str
    flip_vertical: bool = False
    hide_map_box: tuple[int, ...] | None = None
    own: OwnRecipe | None = None
    source_hash: str | None = None
    """Of a function's file."""
    statistics: dict[str, Statistics] = {}
    """By input, and for `action`."""
    helpers_hash: str | None = None
    """Of the modules that a function's file imports from its own folder."""
    probe: tuple[float, ...] = ()
    """A digest of what a function makes of fixed noise."""
    others: dict[str, "RecipeRecord"] = {}
    """By input, for each further image, and for vectors with a recipe of their own."""
    action_scale: ActionScale | None = None

    @pydantic.model_serializer(mode="wrap")
    def _without_unused_additions(self, serialize: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Shards are named after this record, so one that format 1 could hold has to be written as it wrote it."""
        fields = _in_use(serialize(self))
        return fields | {"own": _in_use(fields["own"])} if fields.get("own") else fields

    def of(self, stream: Stream, schema: Schema) -> "RecipeRecord":
        if stream.name == schema.main_input.name:
            return self
        return self.others.get(stream.name) or beside_images(self.own)

    def without_statistics(self) -> "RecipeRecord":
        """As the settings chose it."""
        return self.model_copy(update={"statistics": {}})

    @property
    def measures_train(self) -> bool:
        return self.own is not None and "train" in (self.own.mean, self.own.std)


def _in_use(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value or key not in _ADDED_IN_FORMAT_2}


def beside_images(own: OwnRecipe | None) -> RecipeRecord:
    """The recipe of vectors, where `own` is the images'. Its numbers suit only those, but "train" carries over."""
    measured = {name: "train" for name in ("mean", "std") if own and getattr(own, name) == "train"}
    return RecipeRecord(
        name=OWN if measured else None, dtype="float32", own=OwnRecipe.model_validate(measured) if measured else None
    )
