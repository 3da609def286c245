"""A recipe that is a Python function of the user's. Only the settings can name one: a manifest never does."""

import importlib
import importlib.util
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from playmill.model.errors import SettingsError
from playmill.model.schema import Tensor
from playmill.recipes.transforms import StoredFrames, Transform, cast
from playmill.tables.columns import Array

Function = Callable[[Array], ArrayLike]
_IMPORTING = threading.Lock()
_helpers: set[str] = set()


def source_file(reference: str) -> Path:
    """The file behind `file.py:name` or `package.module:name`."""
    place = reference.rpartition(":")[0]
    try:
        spec = None if place.endswith(".py") else importlib.util.find_spec(place)
    except (ImportError, ValueError):
        spec = None
    file = Path(spec.origin if spec and spec.origin else place)
    if not file.is_file():
        raise SettingsError(f"The recipe's {place} was not found: name a function as file.py:name or module:name.")
    return file


def load_function(reference: str) -> Function:
    place, _, name = reference.rpartition(":")
    file = source_file(reference)
    try:
        module = _run(file) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:
        raise SettingsError(f"The recipe's file {file} failed to load ({error!r}): mend it.") from None
    function: Function | None = getattr(module, name, None)
    if not callable(function):
        raise SettingsError(f"{file} has no function {name}: mend the setting recipe.")
    return function


def function_transform(
    function: Function, tensor: Tensor, frames: StoredFrames | None, dtype: np.dtype[Any]
) -> Transform:
    """The function is tried on one observation of noise, which shows a misfit before any work."""
    noise = np.random.default_rng(0).random(tensor.shape) * (255 if tensor.dtype == "uint8" else 1)
    shape = _call(function, noise.astype(tensor.dtype), tensor).shape

    def apply(block: Array, hidden: Array) -> Array:
        out = np.empty((len(block), *shape), dtype)
        for row, observation in enumerate(frames.upright(block, hidden) if frames else block):
            result = _call(function, np.ascontiguousarray(observation), tensor)
            if result.shape != shape:
                raise SettingsError(f"The recipe's function gave shape {shape} and then {result.shape}: mend it.")
            if not np.isfinite(result).all():
                raise SettingsError("The recipe's function gave a NaN or an infinity: mend it, also for blank input.")
            out[row] = cast(result, dtype).reshape(shape)
        return out

    return Transform(shape, dtype, apply)


def _call(function: Function, observation: Array, tensor: Tensor) -> Array:
    try:
        result = np.asarray(function(observation))
    except Exception as error:
        raise SettingsError(f"The recipe's function failed on {tensor} ({error!r}): mend it.") from None
    if result.dtype.kind not in "biuf" or not result.size:
        raise SettingsError(f"The recipe's function gave no array of numbers for {tensor}: mend it.")
    return result


def _run(file: Path) -> types.ModuleType:
    """From its source each time: an import would keep, or take from a cache, the file as it once was."""
    module = sys.modules[f"_playmill_recipe_{file.stem}"] = types.ModuleType(f"_playmill_recipe_{file.stem}")
    module.__file__ = str(file)
    with importing_from(file.parent):
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Afresh each time, since a cluster's worker outlives edits."""
    with _IMPORTING:
        _forget({name for name in _helpers if (folder / f"{name}.py").exists() or (folder / name).is_dir()})
        before = set(sys.modules)
        sys.path.append(str(folder))
        try:
            yield
        finally:
            _helpers.update(name for name in set(sys.modules) - before if _came_from(folder, name))
            sys.path.remove(str(folder))


def _forget(helpers: set[str]) -> None:
    _helpers.difference_update(helpers)
    for name in list(sys.modules):
        if name.partition(".")[0] in helpers:
            del sys.modules[name]


def _came_from(folder: Path, name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None)
    places = {spec.origin, *(spec.submodule_search_locations or ())} if spec else set()
    return not places.isdisjoint({str(folder / f"{name}.py"), str(folder / name)})
