"""Loads and applies a recipe that is a user's Python function. Only the settings can name one, never a manifest."""

import importlib
import importlib.util
import math
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from playmill.model.errors import SettingsError
from playmill.model.records import content_name
from playmill.model.schema import Tensor
from playmill.normalize.program import NO_BOX
from playmill.recipes.transforms import StoredFrames, Transform, cast
from playmill.runtime.user_files import loading_a_file
from playmill.storage.files import file_hash
from playmill.tables.columns import Array
from playmill.tables.hashing import uniform

Function = Callable[[Array], ArrayLike]
Functions = Function | Mapping[str, Function]
"""What a user may pass as `recipe=`: one function, or one for each input."""
_NOISE_TOPS: dict[str, tuple[float, ...]] = {"uint8": (256, 16), "uint16": (65536, 4096, 256)}
_FLOAT_NOISE_TOPS = (1, 1e-2, 1e2, 1e4, 1e8, -1, -1e2, -1e8)
_DIGEST_LENGTH = 3
_PROBE_TOLERANCE = 1e-4
_IMPORTING = threading.Lock()
_helpers: set[str] = set()


def source_file(reference: str, setting: str = "recipe") -> Path:
    """Returns the file behind `file.py:name` or `package.module:name`, which is the value of `setting`."""
    place = reference.rpartition(":")[0]
    try:
        spec = None if place.endswith(".py") else importlib.util.find_spec(place)
    except (ImportError, ValueError):
        spec = None
    file = Path(spec.origin if spec and spec.origin else place)
    if not file.is_file():
        raise SettingsError(f"{place} was not found: in {setting}, name a function as file.py:name or module:name.")
    return file


class LoadedFunction(NamedTuple):
    function: Function
    source_hash: str
    helpers_hash: str | None


def load_function(reference: str, setting: str = "recipe") -> LoadedFunction:
    place, _, name = reference.rpartition(":")
    file = source_file(reference, setting)
    source = file.read_bytes()
    try:
        with loading_a_file():
            module, helpers = _run(file, source) if place.endswith(".py") else (importlib.import_module(place), [])
    except Exception as error:
        raise SettingsError(f"The file {file}, which {setting} names, failed to load ({error!r}): mend it.") from None
    function: Function | None = getattr(module, name, None)
    if not callable(function):
        raise SettingsError(f"{file} has no function {name}: mend the setting {setting}.")
    helpers_hash = content_name(list(map(file_hash, helpers))) if helpers else None
    return LoadedFunction(function, xxhash.xxh3_128_hexdigest(source), helpers_hash)


def probe_of(function: Function, stream: Tensor) -> tuple[float, ...]:
    """Returns a fingerprint of a Python recipe: a few sums of its results on fixed noise of the stream's shape.

    It reveals most changes of behaviour, even where the cause is in a package or a data file. It is empty for a
    function that gives two different results for the same noise.
    """
    tops = _noise_tops(stream)
    first, *digests = (_digest(function, stream, top) for top in (tops[0], *tops))
    return tuple(float(f"{number:.6g}") for number in np.ravel(digests)) if first == digests[0] else ()


def same_probe(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Tells whether two fingerprints from `probe_of` agree, within what another machine's rounding can change."""
    if len(one) != len(other):
        return False
    ours, theirs = (np.reshape(each, (-1, _DIGEST_LENGTH)) for each in (one, other))
    return bool((abs(ours - theirs) <= _PROBE_TOLERANCE * abs(ours).max(axis=1, keepdims=True)).all())


def _digest(function: Function, stream: Tensor, top: float) -> list[float]:
    """Runs the function on fixed noise from 0 to `top`, and returns three weighted sums of its result.

    If it fails or the sums are not finite, they are zeros: no real recording need hold such values.
    """
    with suppress(SettingsError), np.errstate(all="ignore"):
        result = _call(function, _noise(stream, top), stream).astype(np.float64).ravel()
        # Weights that differ from place to place, so that moving or swapping values shows too.
        weights = _uniform(len(result), "weights")
        sums = result.mean(), (result * weights).mean(), (result * (weights - 0.5)).sum() / math.sqrt(len(result))
        if np.isfinite(sums).all():
            return list(sums)
    return [0.0] * _DIGEST_LENGTH


def _noise_tops(stream: Tensor) -> tuple[float, ...]:
    return _NOISE_TOPS.get(stream.dtype, _FLOAT_NOISE_TOPS)


def _noise(stream: Tensor, top: float) -> Array:
    return np.asarray(_uniform(math.prod(stream.shape), "noise") * top, stream.dtype).reshape(stream.shape)


def _uniform(count: int, seed: int | str) -> Array:
    return uniform(np.arange(count), "probe", seed)


def function_transform(
    function: Function, tensor: Tensor, frames: StoredFrames | None, dtype: np.dtype[Any]
) -> Transform:
    """Wraps a user's function of one observation as a `Transform`. `frames` is None unless the input is an image.

    The function is called once on noise, to learn its result's shape and to raise early if it fails.
    """
    shape = _call(function, _noise(tensor, _noise_tops(tensor)[0]), tensor).shape

    def apply(block: Array) -> Array:
        out = np.empty((len(block), *shape), dtype)
        for row, observation in enumerate(frames.upright(block) if frames else block):
            result = _call(function, np.ascontiguousarray(observation), tensor)
            if result.shape != shape:
                raise SettingsError(f"The recipe's function gave shape {shape} and then {result.shape}: mend it.")
            if not np.isfinite(result).all():
                raise SettingsError("The recipe's function gave a NaN or an infinity: mend it, also for blank input.")
            out[row] = cast(result, dtype).reshape(shape)
        return out

    return Transform(tensor, shape, dtype, apply, frames.stored_box(frames.hide_box) if frames else NO_BOX)


def _call(function: Function, observation: Array, tensor: Tensor) -> Array:
    try:
        result = np.asarray(function(observation))
    except Exception as error:
        raise SettingsError(f"The recipe's function failed on {tensor} ({error!r}): mend it.") from None
    if result.dtype.kind not in "biuf" or not result.size:
        raise SettingsError(f"The recipe's function gave no array of numbers for {tensor}: mend it.")
    return result


def _run(file: Path, source: bytes) -> tuple[types.ModuleType, list[Path]]:
    """Executes `source` as a new module, and returns that with the files which it imported from `file`'s folder.

    An ordinary import would be cached, and so would miss later edits to the file.
    """
    module = sys.modules[f"_playmill_recipe_{file.stem}"] = types.ModuleType(f"_playmill_recipe_{file.stem}")
    module.__file__ = str(file)
    with _importing_from(file.parent) as helpers:
        exec(compile(source, file, "exec"), vars(module))
    return module, helpers


@contextmanager
def _importing_from(folder: Path) -> Iterator[list[Path]]:
    """Puts `folder` on `sys.path` for the block, and yields a list that afterwards holds the files imported from it.

    The folder's modules are imported afresh each time, since a cluster's worker outlives edits to them.
    """
    files: list[Path] = []
    with _IMPORTING:
        _forget({name for name in _helpers if (folder / f"{name}.py").exists() or (folder / name).is_dir()})
        before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.path.append(str(folder))
        sys.dont_write_bytecode = True  # Bytecode is trusted by size and whole seconds, and would miss a quick edit.
        try:
            yield files
        finally:
            sys.dont_write_bytecode = wrote_bytecode
            sys.path.remove(str(folder))
            new = sorted(set(sys.modules) - before)
            _helpers.update(name for name in new if _came_from(folder, name))
            modules = [sys.modules[name] for name in new if name.partition(".")[0] in _helpers]
            files += [Path(file) for module in modules if (file := getattr(module, "__file__", None))]


def _forget(helpers: set[str]) -> None:
    _helpers.difference_update(helpers)
    for name in list(sys.modules):
        if name.partition(".")[0] in helpers:
            del sys.modules[name]


def _came_from(folder: Path, name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None)
    places = {spec.origin, *(spec.submodule_search_locations or ())} if spec else set()
    return not places.isdisjoint({str(folder / f"{name}.py"), str(folder / name)})
