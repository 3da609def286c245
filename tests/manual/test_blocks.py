"""No example escapes: each is run by tests/manual, or is listed with the reason why not."""

import re
import shlex

import pytest
import typer

from manual.blocks import NOT_RUN, REPOSITORY, Example, examples_in, manual, release_2
from manual.reader import runner_of
from manual.scenes import SCENES
from playmill_cli.main import app

EXAMPLES = [each for pages in (manual(), release_2()) for examples in pages.values() for each in examples]
# In a shell line, in systemd's ExecStart, or in the argument of a Windows task.
A_COMMAND = re.compile(r"(?:^playmill|/bin/playmill|playmill\.exe' `\s+-Argument) '?([^'\n]+|.+)")


def test_every_example_is_run_or_listed():
    assert [f"{each} {each.code}" for each in EXAMPLES if not (each.is_listed or runner_of(each))] == []


def test_every_reason_is_for_an_example_that_exists():
    assert [pattern for pattern in NOT_RUN if not any(each.matches(pattern) for each in EXAMPLES)] == []


def test_every_scene_is_for_a_page_with_examples():
    assert SCENES.keys() <= manual().keys()


def test_the_examples_that_are_not_run_call_commands_and_programs_that_exist():
    commands, parsed = typer.main.get_command(app).commands, set()
    for example in (each for each in EXAMPLES if each.is_listed):
        for line in A_COMMAND.findall(example.code):
            name, *arguments = shlex.split(line, comments=True)
            commands[name].make_context(name, arguments)  # This raises for an unknown flag or a missing argument.
            parsed.add(example.language)
        for program in re.findall(r"^python (examples/\S+)", example.code):
            flags = re.findall(r'add_argument\(\s*"(--[\w-]+)', (REPOSITORY / program).read_text(encoding="utf-8"))
            assert {word for word in example.words if word.startswith("--")} <= set(flags), example
        for target in re.findall(r"^make ([\w-]+)", example.code):
            assert f"\n{target}:" in (REPOSITORY / "Makefile").read_text(encoding="utf-8"), example
    assert parsed == {"sh", "ini", "powershell"}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("a\n```python\nx = 1\n```\n```text\nout\n```", [(3, "python", "x = 1\n")]),
        ("1. Do:\n\n   ```toml title\n   a = 1\n   ```", [(4, "toml", "a = 1\n")]),
        ("```sh\n# why\na && b \\\n-c\n```", [(2, "sh", "a"), (2, "sh", "b  -c")]),
        ("```text\npython a.py b\npython is fine\n```", [(2, "sh", "python a.py b")]),
        ("```console\n$ a\nout\n```\n~~~\nb\n~~~", [(2, "sh", "a"), (6, "", "b\n")]),
    ],
)
def test_a_block_is_found_however_it_is_fenced(text, found):
    assert examples_in("page", text) == [Example("page", *each) for each in found]
