"""Finds the fenced blocks of the manual's pages, and says which of them cannot run in a test."""

import re
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]
RELEASE_2 = Path(__file__).parent / "release-2"
_FENCE = re.compile(r"^(?P<indent>[ >]*)(?P<fence>```+|~~~+)(\w*).*?\n(.*?)^(?P=indent)(?P=fence)", re.M | re.S)
_COMMAND_IN_OUTPUT = re.compile(r"(?m)^(?:\$ |(?=python \S+\.py))(.+)")

NOT_RUN = {
    r"^sh: (python3? -m venv|source |pip install|git clone)": "It installs, as tests/test_install.py does.",
    r"^sh: make dataset": "It installs. tests/test_install.py runs it with this environment.",
    r"^sh: make test": "CI runs it.",
    r"^sh: make bench": "It takes hours.",
    r"^sh: python -m benchmarks": "It measures the audits, which takes minutes.",
    r"^sh: playmill ui\b": "It starts Dagster's processes, as tests/ui does.",
    r"^sh: (dask |playmill .*cluster\.address)": "It needs a cluster. tests/cluster starts one on ports of its own.",
    r"^yaml: distributed:": "It configures Dask. tests/cluster runs a cluster with TLS.",
    r"^sh: (ssh|sudo systemctl|journalctl) ": "It needs a second machine, or systemd.",
    r"^ini: \[Unit\]": "It needs systemd.",
    r"^powershell: ": "It needs Windows.",
    r"^sh: python examples/(log_input\.py|play\.py|practice_game\.py$)": "It needs a screen, as in tests/desktop.",
    r"^sh: python examples/embeddings\.py": "It trains for a while. tests/test_examples.py runs it.",
    r"^python: import d3rlpy": "d3rlpy needs an environment of its own, in which tests/test_examples.py runs it.",
}
"""Why an example is not run here, by a pattern for its language and code. Its playmill commands are still parsed."""


class Example(NamedTuple):
    """One fenced block, or one command of a shell block."""

    page: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def matches(self, pattern):
        return bool(re.search(pattern, f"{self.language}: {self.code}", re.S))

    @property
    def is_listed(self):
        return any(map(self.matches, NOT_RUN))

    @property
    def words(self):
        return shlex.split(self.code, comments=True)


def examples_in(page, text):
    """Returns a page's examples in order. A shell block gives one for each command."""
    found = []
    for fence in _FENCE.finditer(text):
        language, code, line = fence[3], textwrap.dedent(fence[4]), text.count("\n", 0, fence.start()) + 2
        if language in ("sh", "console", "text"):
            lines = code.replace("\\\n", " ").splitlines()
            lines = lines if language == "sh" else _COMMAND_IN_OUTPUT.findall("\n".join(lines))
            commands = [command.strip() for each in lines for command in each.split(" && ")]
            found += [Example(page, line, "sh", each) for each in commands if each and not each.startswith("#")]
        elif language != "mermaid":
            found.append(Example(page, line, language, code))
    return found


def manual():
    """Returns the examples of each page that has any, by the page's path in the repository."""
    files = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
    return _by_page((file.relative_to(REPOSITORY).as_posix(), file.read_text(encoding="utf-8")) for file in files)


def release_2():
    """Returns the same for release 2. Its blocks are kept in one file, under a heading for each page."""
    _, *parts = re.split(r"(?m)^## (\S+\.md)$", (RELEASE_2 / "blocks.md").read_text(encoding="utf-8"))
    return _by_page(zip(parts[::2], parts[1::2], strict=True))


def with_something_to_run(pages):
    return [page for page, examples in pages.items() if not all(each.is_listed for each in examples)]


def _by_page(texts):
    return {page: examples for page, text in texts if (examples := examples_in(page, text))}
