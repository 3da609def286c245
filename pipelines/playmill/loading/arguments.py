"""Checks the arguments of public calls, and says what to do about the usual mistakes."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Integral
from pathlib import Path
from typing import NoReturn, ParamSpec, TypeVar

from playmill.model.errors import PlaymillError
from playmill.storage.object_store import is_url
from playmill.storage.store import LATEST, Store
from playmill.versions.manifest import MANIFEST
from playmill.versions.splits import require_split_name

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_LONGEST_QUOTE = 60
_MIX = 'open each, and join them with playmill.mix({"a": (a, 1), "b": (b, 1)})'


def made_by(call: str) -> Callable[[Callable[Arguments, None]], Callable[Arguments, None]]:
    """Decorates an internal `__init__`, so that a user who calls the class is told the `call` to make instead."""

    def decorate(init: Callable[Arguments, None]) -> Callable[Arguments, None]:
        signature = inspect.signature(init)

        @wraps(init)
        def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
            try:
                signature.bind(*arguments, **keywords)
            except TypeError:
                raise TypeError(f"To get a {type(arguments[0]).__name__}, call {call}.") from None
            init(*arguments, **keywords)

        return checked

    return decorate


_FROM_A_DATA_LOADER = {
    "batch_size": "Give the size first, as in data.batches(64).",
    "shuffle": "Batches are always shuffled. For steps in order, use data.episode(episode_id), or consecutive=True.",
    "num_workers": "It reads on threads, and workers= says how many.",
    "drop_last": "Only the last batch may be smaller, so skip a batch by its length.",
}


def unlike_a_data_loader(batches: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates `batches`, so that a keyword of PyTorch's `DataLoader` is answered with what to do instead."""

    @wraps(batches)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        for name in (each for each in keywords if each in _FROM_A_DATA_LOADER):
            raise TypeError(f"batches takes no {name}. {_FROM_A_DATA_LOADER[name]}")
        return batches(*arguments, **keywords)

    return checked


def quoted(value: object) -> str:
    """Returns a wrong argument as an error should show it: its `repr` if that is short, and else its type."""
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE and "\n" not in text else f"a {type(value).__name__}"


def require_place(call: str, path: object, version: object) -> None:
    """Raises unless `path` can be a store, a version's folder or a URL, and `version` can be a tag or a name."""
    if isinstance(path, list | tuple | set | Mapping):
        several = f" To train on several stores, {_MIX}. To use several capture folders, build the folder above them."
        raise TypeError(f"{call} takes one path, not a {type(path).__name__}.{several * (call == 'open_dataset')}")
    if not isinstance(path, str | os.PathLike):
        if isinstance(getattr(path, "path", None), Path):
            raise TypeError(f"{call} takes a path, not an open dataset: give its folder, as in {call}(data.path).")
        raise TypeError(
            f"{call} takes the path of a store, a URL, or the result of playmill.build, not {quoted(path)}."
        )
    if isinstance(version, os.PathLike):
        raise TypeError(f"version takes a tag or a name. To open a version's folder or a build, call {call}(version).")
    if not isinstance(version, str | None):
        raise TypeError(f'version takes a tag or a version\'s name, as in version="baseline", not {quoted(version)}.')
    if not is_url(path):
        _require_store(Path(path).expanduser().absolute(), version)


def _require_store(folder: Path, version: str | None) -> None:
    def is_store(path: Path) -> bool:
        return Store(path).latest_pointer.exists()

    def refuse(advice: str) -> NoReturn:
        raise PlaymillError(f"{folder} holds no dataset. {advice}")

    if (folder / MANIFEST).exists() and version not in (None, LATEST):
        raise PlaymillError(f"{folder} is one version already. To choose another with version=, give the store.")
    if (folder / MANIFEST).exists() or is_store(folder) or (version and Store(folder).datasets.is_dir()):
        return
    if store := next(filter(is_store, [folder / "store", *folder.parents]), None):
        refuse(f"The store is {store}: open that, or a folder in its datasets.")
    if Store(folder).sessions.is_dir() or Store(folder).datasets.is_dir():
        refuse("No build of this store has finished yet: call playmill.build, or run `playmill run`.")
    beside = folder.parent / "store"
    if not folder.exists():
        advice = f"Did you mean {beside}?" if is_store(beside) else "Build it with playmill.build or `playmill run`."
        refuse(f"There is no such folder. {advice}")
    captures = folder if folder.is_dir() else folder.parent
    new_store = str(captures.parent / "store") if Path.cwd().is_relative_to(captures) else "store"
    refuse(
        f"If recordings are there, build them first: open_dataset(playmill.build({str(captures)!r}, {new_store!r}))."
        + f" There is a store at {beside}." * is_store(beside)
    )


def require_split_argument(split: object) -> None:
    if isinstance(split, list | tuple | set):
        raise TypeError(
            'split takes one name. For several splits, open split="all", and choose with '
            'data.subset(data.labels.split != "test").'
        )
    if isinstance(split, os.PathLike) or (isinstance(split, str) and re.search(r"[/\\]", split)):
        raise TypeError(f"The second argument of open_dataset is the split. To train on several stores, {_MIX}.")
    if not isinstance(split, str):
        raise TypeError(f'split takes "train", "dev", "test" or "all", not {quoted(split)}.')
    require_split_name(split)


def require_functions(recipe: object) -> None:
    if recipe is not None and not all(map(callable, recipe.values() if isinstance(recipe, Mapping) else [recipe])):
        raise TypeError(
            f"recipe takes the Python function that the version was built with, not {quoted(recipe)}. To choose "
            "another recipe, build again, as in playmill.build(recipe=...)."
        )


def require_whole(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Integral):
            raise TypeError(f"{name} takes a whole number, not {quoted(value)}.")
