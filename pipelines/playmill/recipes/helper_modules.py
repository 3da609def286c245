"""The modules that a recipe's file imports from its own folder."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_IMPORTING = threading.Lock()
_helpers: set[str] = set()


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
