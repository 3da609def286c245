"""Every rejection that a built-in reader makes has a code of its own."""

import ast


def test_no_rejection_is_left_with_the_general_code(repository):
    files = (repository / "pipelines/playmill/formats").rglob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    calls = [each for each in nodes if isinstance(each, ast.Call)]
    rejections = [each for each in calls if getattr(each.func, "id", None) == "RecordingError"]
    assert rejections
    assert [ast.unparse(each) for each in rejections if not any(word.arg == "code" for word in each.keywords)] == []
