"""The tools that compile the GPU's kernel."""

import importlib.util
import shutil

from support.tools import missing


def require_cupy():
    if importlib.util.find_spec("cupy") is None:
        missing("CuPy is not installed: install playmill's cuda13 or cuda12 extra")


def require_compiler():
    return shutil.which("g++") or shutil.which("clang++") or missing("there is no C++ compiler: install g++")
