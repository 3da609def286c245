"""The tools that compile and run the GPU's kernel."""

import importlib.util
import shutil

import pytest

from playmill.normalize.backend import why_no_gpu
from support.tools import missing


def require_gpu():
    """Skips even under PLAYMILL_REQUIRE_TOOLS, since a card cannot be installed."""
    if reason := why_no_gpu():
        pytest.skip(f"this needs a GPU, but {reason}")


def require_cupy():
    if importlib.util.find_spec("cupy") is None:
        missing("CuPy is not installed: install playmill's cuda13 or cuda12 extra")


def require_compiler():
    return shutil.which("g++") or shutil.which("clang++") or missing("there is no C++ compiler: install g++")
