"""Skips a test whose tool is missing, except where PLAYMILL_REQUIRE_TOOLS says that none may be."""

import importlib.util
import os
import shutil

import pytest


def require_cupy():
    if importlib.util.find_spec("cupy") is None:
        _missing("CuPy is not installed: install playmill's cuda13 or cuda12 extra")


def require_module(name):
    if importlib.util.find_spec(name) is None:
        _missing(f"{name} is not installed")


def require_compiler():
    return shutil.which("g++") or shutil.which("clang++") or _missing("there is no C++ compiler: install g++")


def _missing(reason):
    if os.environ.get("PLAYMILL_REQUIRE_TOOLS"):
        pytest.fail(f"PLAYMILL_REQUIRE_TOOLS is set, but {reason}", pytrace=False)
    pytest.skip(reason)
