"""Installs the format that the manual shows as a plugin, without pip."""

import sys
import tomllib
from contextlib import contextmanager

import pytest

from playmill.formats.registry import readers


@contextmanager
def installed(pyproject, source, site):
    """Puts in `site` what `pip install` would: the module, and a record of the entry point that `pyproject` names."""
    ((group, entries),) = tomllib.loads(pyproject)["project"]["entry-points"].items()
    ((name, target),) = entries.items()
    module = target.partition(":")[0]
    (info := site / f"{module}-1.0.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (site / f"{module}.py").write_text(source, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)  # A test may write another source within the same second.
        patch.syspath_prepend(site)
        readers.cache_clear()
        try:
            yield
        finally:
            sys.modules.pop(module, None)
            readers.cache_clear()
