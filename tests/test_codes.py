"""The manual explains every code of a rejection or a warning, and no code that playmill does not give."""

import ast
import re
from typing import get_args

import pytest

from playmill.quality.finding import Kind

TAKE_A_CODE_FIRST = {"Message", "Postponed"}


@pytest.fixture(scope="module")
def nodes(repository):
    files = (repository / "pipelines").rglob("*.py")
    return [node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]


@pytest.fixture(scope="module")
def explained(repository):
    pages = [(repository / "docs" / name).read_text(encoding="utf-8") for name in ("rejections.md", "warnings.md")]
    return re.findall(r"^\| `([a-z0-9_]+)` \|", "\n".join(pages), re.MULTILINE)


def test_the_manual_has_one_row_for_each_code(nodes, explained):
    calls = [each for each in nodes if isinstance(each, ast.Call)]
    given = [word.value for each in calls for word in each.keywords if word.arg == "code"]
    given += [each.args[0] for each in calls if getattr(each.func, "id", None) in TAKE_A_CODE_FIRST]
    codes = {each.value for each in given if isinstance(each, ast.Constant)} | set(get_args(Kind))
    assert {"lfs_pointer", "spare_actions", "still_writing", "episodes_moved"} <= codes
    assert {code: explained.count(code) for code in codes if explained.count(code) != 1} == {}


def test_each_code_in_the_manual_is_in_the_source(nodes, explained):
    assert set(explained) - {each.value for each in nodes if isinstance(each, ast.Constant)} == set()
