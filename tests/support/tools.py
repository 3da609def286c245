"""Skips a test whose tool is missing, except where PLAYMILL_REQUIRE_TOOLS says that none may be."""

import importlib.util
import os

import pytest


def require_package(name):
    if importlib.util.find_spec(name) is None:
        missing(f"{name} is not installed")


def missing(reason):
    if os.environ.get("PLAYMILL_REQUIRE_TOOLS"):
        pytest.fail(f"PLAYMILL_REQUIRE_TOOLS is set, but {reason}", pytrace=False)
    pytest.skip(reason)
