"""The manual explains every code of a rejection, a warning or a finding, and no code that playmill does not give."""

import ast
import re
from collections import Counter
from typing import get_args

import pytest

from playmill.quality.finding import Kind


def texts_of(node):
    """Returns the texts that an expression can be: a literal, or the branches of a conditional."""
    if isinstance(node, ast.IfExp):
        return texts_of(node.body) | texts_of(node.orelse)
    return {node.value} if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value else set()


def code_parameter(node):
    """Returns the name that calls a function or class, and the position of its parameter `code`, or else None."""
    if isinstance(node, ast.ClassDef):
        fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
        made = [each for each in node.body if getattr(each, "name", None) == "__init__"]
        names = [each.arg for each in made[0].args.args] if made else fields
    else:
        names = [each.arg for each in node.args.args] if isinstance(node, ast.FunctionDef) else []
    names = [each for each in names if each not in ("self", "cls")]
    return (node.name, names.index("code")) if "code" in names else None


def codes_in(nodes):
    """Returns each text that the source passes, assigns or gives as a default to something named `code`."""
    takers = {found for node in nodes if (found := code_parameter(node))}
    given = []
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name != "__init__":
                given += [each for at, each in enumerate(node.args) if (name, at) in takers]
            case ast.ClassDef(bases=[ast.Name(id=name)]):
                calls = [each for each in ast.walk(node) if isinstance(each, ast.Call)]
                passed_up = [each.args for each in calls if getattr(each.func, "attr", None) == "__init__"]
                given += [each for args in passed_up for at, each in enumerate(args) if (name, at) in takers]
            case ast.keyword(arg="code") | ast.Assign(targets=[ast.Name(id="code")]):
                given.append(node.value)
            case ast.arguments():
                defaults = zip(node.args[::-1], node.defaults[::-1], strict=False)
                given += [default for each, default in defaults if each.arg == "code"]
            case ast.Dict():
                given += [value for key, value in zip(node.keys, node.values, strict=True) if "code" in texts_of(key)]
    return set().union(*map(texts_of, given))


@pytest.fixture(scope="module")
def entries(repository):
    """Each code that has a heading in the manual, with the text under that heading."""
    pages = [(repository / "docs" / name).read_text(encoding="utf-8") for name in ("rejections.md", "warnings.md")]
    return re.findall(r"^### `(\w+)`\n(.*?)(?=^#|\Z)", "\n".join(pages), re.MULTILINE | re.DOTALL)


def test_the_manual_has_one_heading_for_each_code_of_the_source_and_no_other(repository, entries):
    sources = [file.read_text(encoding="utf-8") for file in (repository / "pipelines").rglob("*.py")]
    codes = codes_in([node for source in sources for node in ast.walk(ast.parse(source))]) | set(get_args(Kind))
    assert Counter(code for code, _ in entries) == Counter(codes)


def test_each_code_has_a_cause_and_a_remedy(entries):
    assert entries
    assert [code for code, text in entries if not re.search(r"\S\n\n\*\*Remedy:\*\* \S", text)] == []
