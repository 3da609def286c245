"""Every rejection and warning that a reader makes has a code, and the manual explains each code."""

import ast
import re


def calls(repository, names):
    for file in (repository / "pipelines/playmill/formats").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) in names:
                yield node


def test_no_rejection_is_left_with_the_general_code(repository):
    rejections = list(calls(repository, {"RecordingError"}))
    assert rejections
    assert [ast.unparse(each) for each in rejections if not any(word.arg == "code" for word in each.keywords)] == []


def test_the_manual_has_a_row_for_every_code(repository):
    errors = calls(repository, {"RecordingError", "BrokenFileError", "DoubtError"})
    given = [word.value for each in errors for word in each.keywords if word.arg == "code"]
    given += [each.args[0] for each in calls(repository, {"Message"})]
    codes = {each.value for each in given if isinstance(each, ast.Constant)}
    manual = "".join(page.read_text(encoding="utf-8") for page in (repository / "docs").glob("*.md"))
    assert {"lfs_pointer", "spare_actions"} <= codes
    assert codes - set(re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE)) == set()
