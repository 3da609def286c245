"""Describes the columns that users add to a dataset, and says which names they may have."""

from playmill.model import names
from playmill.model.schema import Tensor

TEXT = "object"
"""The `dtype` of a column of text, whose values are Python strings."""
INFO = "own_columns/"
"""The prefix of the arrays in which `Recorder` saves `info`. Each becomes a column without any setting."""
LARGEST_EXACT = 1 << 53
"""Larger whole numbers are rounded in a column of floats, and by the review page."""

_LONGEST_NAME = 64
_OF_LEROBOT = ("timestamp", "frame_index", "episode_index", "task_index")
_TAKEN = {each for name, each in vars(names).items() if name.isupper() and isinstance(each, str)}
_TAKEN |= {"score", "dataset", "distance", *_OF_LEROBOT}


class OwnColumn(Tensor):
    """One of the user's columns, as a manifest lists it. The shape and the type are those of one sample's value."""

    source: str
    """Where the values came from, in words, with a short hash of any function or table."""

    @property
    def is_from_a_function(self) -> bool:
        return self.source.startswith("the function ")

    def __str__(self) -> str:
        return f"{self.name} text" if self.dtype == TEXT else super().__str__()


def require_column_name(name: str) -> str:
    """Returns `name`, or raises a ValueError with the remedy if a column of the user's cannot have it."""
    if name.lower() in _TAKEN or name.endswith(names.is_pad_of("")):
        raise ValueError(f"playmill has a column {name!r} of its own. Choose another name")
    if not name.isidentifier() or len(name) > _LONGEST_NAME:
        remedy = f"Use up to {_LONGEST_NAME} letters, digits and underscores, with no digit first"
        raise ValueError(f"{name!r} cannot be a column's name. {remedy}")
    return name
