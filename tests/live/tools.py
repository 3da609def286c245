"""Skips a test whose package is missing, except where PLAYMILL_REQUIRE_TOOLS says that none may be."""

import importlib
import os

import pytest


def require_package(name):
    return importlib.import_module(name) if os.environ.get("PLAYMILL_REQUIRE_TOOLS") else pytest.importorskip(name)
