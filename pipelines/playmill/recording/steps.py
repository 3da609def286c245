"""Turns what a game gives into the arrays of one step, and refuses whatever a build would refuse later."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from playmill.formats.observations import holds_measurements
from playmill.formats.values import first_rounded
from playmill.model.errors import listed, printable
from playmill.model.names import LONGEST_FILE_NAME, as_file_name, other_image
from playmill.recording.info import copy_info
from playmill.tables.columns import Array, Columns

_OBSERVATIONS, _ACTIONS = "observations", "actions"
_STACK_AXES = 4
_LONGEST_NAME = 1000
_MOST_CLASSES = 1 << 16
"""The limit on an action's class number. A larger one is probably a key code, and would make that many classes."""
_LARGEST_FLOAT16, _LARGEST_FLOAT32 = (float(np.finfo(dtype).max) for dtype in (np.float16, np.float32))
_LARGEST_INT64 = np.iinfo(np.int64).max


class StepLayout:
    """Copies a recorder's steps into arrays, and checks each against the first step's names, shapes and types."""

    def __init__(self, action_names: Sequence[str]) -> None:
        self._action_names = [str(name) for name in action_names]
        if isinstance(action_names, str) or _repeated(printable(name.rstrip("\0")) for name in self._action_names):
            raise ValueError(f"action_names takes a list of different names, not {action_names!r}.")
        self._observations: Columns = {}
        self._actions: Columns = {}
        self._info: Columns = {}

    @property
    def action_names(self) -> list[str]:
        """The names of the controls or classes: those that the user gave, or else the keys of a dict of actions."""
        return self._action_names or _control_names(self._actions)

    def copy_step(
        self, observation: Any, action: Any, reward: float, time: float, info: Mapping[str, Any] | None
    ) -> Columns:
        """Returns the step's arrays by their names in the file, or raises a ValueError that says what is wrong."""
        observations = self.copy_observation(observation)
        actions = _copy_parts(action, _ACTIONS, self._actions)
        self._require_names_for(actions)
        numbers = {"rewards": _copy_number(reward, "reward"), "timestamp": _copy_number(time, "time")}
        own = {} if info is None else copy_info(info, self._info)
        if not self._actions:
            _require_buildable_pictures(observations)
            if repeated := _repeated(self._action_names or _control_names(actions)):
                raise ValueError(f"Two controls would be called {repeated}: rename one, or give action_names.")
            self._observations, self._actions = observations, actions
        return observations | actions | numbers | own

    def copy_observation(self, observation: Any) -> Columns:
        return _copy_parts(observation, _OBSERVATIONS, self._observations)

    def _require_names_for(self, actions: Columns) -> None:
        """Raises if the action is not a usable class number, or if `action_names` does not fit it."""
        names = self._action_names
        first, *_ = actions.values()
        controls = sum(values.size for values in actions.values())
        if not _is_class(actions):
            if names and len(names) != controls:
                raise ValueError(f"action_names has {len(names)} names, and the action has {controls} controls.")
        elif not 0 <= first.item() < _MOST_CLASSES:
            raise ValueError(
                f"An action of one whole number is a class, which cannot be {first.item()}: "
                "number the classes from 0, and give amounts as floats."
            )
        elif names and first.item() >= len(names):
            raise ValueError(f"action_names has {len(names)} names, so there is no class {first.item()}.")


def _copy_parts(given: Any, role: str, settled: Columns) -> Columns:
    """Copies the arrays of an observation or an action, and returns them by their names in the file.

    `role` is "observations" or "actions". `settled` has the first step's arrays, or is empty at that step. Raises a
    ValueError if the names, shapes or types do not fit those.
    """
    named = list(_named_arrays(given, role, role))
    parts = dict(named)
    if not settled or len(parts) < len(named):
        _require_usable_names([name for name, _ in named])
    first = settled or parts
    if not parts or parts.keys() != first.keys():
        raise ValueError(f"This step has {listed(parts) or 'nothing'}, and each needs {listed(first) or role}.")
    return {name: _copy_like(like, parts[name], name) for name, like in first.items()}


def _named_arrays(given: Any, name: str, role: str) -> Iterator[tuple[str, Array]]:
    """Yields the arrays inside nested dicts and tuples, each named by its path."""
    if isinstance(given, tuple) and not all(map(np.isscalar, given)):
        given = dict(enumerate(given))
    if isinstance(given, Mapping):
        for key, part in given.items():
            yield from _named_arrays(part, f"{name}/{key}", role)
        return
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(f"{name} must hold numbers, and is {given!r:.60}: leave it out, or give text as the task.")
    # Store native byte order, and long doubles as float64, since their layout differs between machines.
    values = values.astype(np.float64 if values.dtype.char == "g" else values.dtype.newbyteorder("="), copy=False)
    if role == _OBSERVATIONS and values.ndim < 2 and first_rounded(np.atleast_1d(values)):
        raise ValueError(f"{name} has a whole number that float32 would round: split it up, or give it as float32.")
    if role == _ACTIONS:
        # Keep an axis on each part. The reader would join plain columns such as x1 and x2, and change their order.
        yield name, values if name == _ACTIONS and not values.ndim else values.ravel()
    elif values.ndim < 2 and values.dtype.kind != "f":  # Vectors become floats, since a value may be 0 and later 0.5.
        yield name, np.atleast_1d(values.astype(np.float64))
    else:
        yield name, np.atleast_1d(values)


def _require_usable_names(names: list[str]) -> None:
    for name in names:
        if printable(name) != name or len(name) > _LONGEST_NAME:
            raise ValueError(f"{name!r:.60} cannot name an array in a file: give it a short key of printable text.")
    # A zip that is read on Windows has its backslashes turned into slashes.
    if repeated := _repeated(name.replace("\\", "/") for name in names):
        raise ValueError(f"Two parts of this step would both be saved as {repeated}: rename one.")


def _require_buildable_pictures(observations: Columns) -> None:
    pictures = {name: values for name, values in observations.items() if values.ndim > 1}
    for name, values in pictures.items():
        if values.ndim > _STACK_AXES:
            raise ValueError(
                f"{name} has the shape {values.shape}, which is neither a picture nor a stack: flatten it."
            )
        if len(as_file_name(other_image(name))) > LONGEST_FILE_NAME:
            raise ValueError(f"{name:.60}… is too long to name the files of its pictures: give it a shorter key.")
    if repeated := _repeated(name.casefold() for name in pictures):
        raise ValueError(f"Two pictures called {repeated} would share a file on Windows and macOS: rename one.")
    if len({len(values) if values.ndim == _STACK_AXES else 1 for values in observations.values()}) > 1:
        raise ValueError(
            f"Only some of {listed(observations)} are stacks of pictures, or their lengths differ: "
            "record single pictures, and let the build stack them."
        )


def _copy_number(value: float, name: str) -> Array:
    return _copy_like(np.zeros(()), np.asarray(value, np.float64).squeeze(), name)


def _copy_like(like: Array, values: Array, name: str) -> Array:
    """Returns a copy of `values` in the type of `like`, the first step's array.

    Raises a ValueError if the shape differs, or if a value is not finite or does not fit that type.
    """
    if values.shape != like.shape:
        raise ValueError(f"{name} has the shape {values.shape}, and had {like.shape} at the first step.")
    _require_servable(values, name)
    if values.dtype == like.dtype:
        return values.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        copy = values.astype(like.dtype, order="C")
    may_round = like.dtype.name in ("float32", "float64")
    if not may_round and (copy != values).any():
        raise ValueError(
            f"{name} was {like.dtype} at the first step, which cannot hold this step's {values.dtype}: "
            "give one type from the start, such as 0.0 for an amount."
        )
    _require_servable(copy, name)  # Check again, since a dataset may serve the new type with a smaller range.
    return copy


def _require_servable(values: Array, name: str) -> None:
    """Raises if a value is not finite, or is too large for the type that a dataset would give it by default."""
    if values.dtype.kind == "f":
        largest = float(np.abs(values).max())
        if not np.isfinite(largest):
            raise ValueError(f"{name} holds a NaN or an infinity, which no model can learn from.")
        is_colour = values.ndim > 2 and not holds_measurements(values.reshape(-1, *values.shape[-3:]))
        if largest > (limit := _LARGEST_FLOAT16 if is_colour else _LARGEST_FLOAT32):
            raise ValueError(f"{name} reaches {largest:g}, and a dataset holds it only up to {limit:g}: scale it down.")
    elif values.dtype.name == "uint64" and values.max() > _LARGEST_INT64:
        raise ValueError(f"{name} reaches {values.max()}, which is too large for int64: give it as floats or as bits.")


def _is_class(actions: Columns) -> bool:
    first, *others = actions.values()
    return not others and first.size == 1 and first.dtype.kind in "iu"


def _control_names(actions: Columns) -> list[str]:
    """Names each control after its key in a dict. Returns no names for a plain array, or for a class."""
    if _ACTIONS in actions or _is_class(actions):
        return []
    return [
        name.partition("/")[2] + (f"_{number}" if values.size > 1 else "")
        for name, values in actions.items()
        for number in range(values.size)
    ]


def _repeated(names: Iterable[str]) -> str:
    """Lists the names that come more than once, as text for a message. The text is empty if there are none."""
    return listed(repr(name) for name, count in Counter(names).items() if count > 1)
