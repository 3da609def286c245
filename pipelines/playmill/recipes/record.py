"""Defines how a manifest records a recipe. The record and the schema are enough to apply the recipe again."""

from playmill.config.settings import ActionScale, OwnRecipe
from playmill.model.records import Record
from playmill.model.schema import Schema, Stream

OWN = "own"


class Statistics(Record):
    """What to subtract and what to divide by, for each channel, vector entry or control, as measured on train."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class RecipeRecord(Record):
    """The recipe of the main input. It also holds the other inputs' recipes, and what applies to the whole sample."""

    name: str | None
    """A built-in recipe, `own`, or a function as `file.py:name`. None where vectors pass unchanged."""
    dtype: str
    flip_vertical: bool = False
    hide_map_box: tuple[int, ...] | None = None
    own: OwnRecipe | None = None
    source_hash: str | None = None
    """The hash of the file that defines a Python recipe."""
    statistics: dict[str, Statistics] = {}
    """The train split's statistics, for each input that needs them and for `action`."""
    helpers_hash: str | None = None
    """The hash of the modules that a Python recipe's file imports from its own folder."""
    probe: tuple[float, ...] = ()
    """A digest of what a function makes of fixed noise."""
    others: dict[str, "RecipeRecord"] = {}
    """The recipe of each further image, and of vectors that have their own, by input."""
    action_scale: ActionScale | None = None

    def of(self, stream: Stream, schema: Schema) -> "RecipeRecord":
        """Returns the recipe of one input."""
        if stream.name == schema.main_input.name:
            return self
        return self.others.get(stream.name) or beside_images(self.own)

    def without_statistics(self) -> "RecipeRecord":
        """Returns the recipe as the settings chose it, before anything was measured."""
        return self.model_copy(update={"statistics": {}})

    @property
    def measures_train(self) -> bool:
        return self.own is not None and "train" in (self.own.mean, self.own.std)

    @property
    def lacks_statistics(self) -> bool:
        """Whether the train split has to be measured before this recipe can be applied."""
        needs_them = self.action_scale or any(each.measures_train for each in (self, *self.others.values()))
        return bool(needs_them) and not self.statistics


def beside_images(own: OwnRecipe | None) -> RecipeRecord:
    """Returns the default recipe of vectors that come with images. Of the images' recipe it takes only "train"."""
    measured = {name: "train" for name in ("mean", "std") if own and getattr(own, name) == "train"}
    return RecipeRecord(
        name=OWN if measured else None, dtype="float32", own=OwnRecipe.model_validate(measured) if measured else None
    )
