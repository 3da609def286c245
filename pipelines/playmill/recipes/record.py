"""A recipe as the manifest gives it: with the schema, all that is needed to apply it again."""

from playmill.config.settings import OwnRecipe
from playmill.model.records import Record

OWN = "own"


class Statistics(Record):
    """Of the train split, after `scale`, for each channel or each entry of a vector."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class RecipeRecord(Record):
    name: str | None
    """A built-in recipe, `own`, or a function as `file.py:name`. None where vectors pass unchanged."""
    dtype: str
    flip_vertical: bool = False
    hide_map_box: tuple[int, ...] | None = None
    own: OwnRecipe | None = None
    source_hash: str | None = None
    """Of a function's file."""
    statistics: dict[str, Statistics] = {}
    """By input."""

    def without_statistics(self) -> "RecipeRecord":
        """As the settings chose it."""
        return self.model_copy(update={"statistics": {}})

    @property
    def measures_train(self) -> bool:
        return self.own is not None and "train" in (self.own.mean, self.own.std)
