"""Results go to stdout, as text or one JSON object. Progress, warnings and errors go to stderr."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import typer

from playmill.model.errors import PlaymillError, SettingsError, printable, sentence
from playmill.model.names import SPLITS
from playmill.runtime.progress import Advance, LoggedProgress

if TYPE_CHECKING:
    from rich.text import Text

NO_DATASET: dict[str, object] = {
    "dataset": None,
    "device": None,
    "samples": dict.fromkeys(SPLITS, 0),
    "recordings": [],
    "dropped": {},
    "warnings": [],
    "warning_codes": [],
}
"""The empty values that `run --json` and `demo --json` print, beside `error`, if they fail before any result."""


class Output:
    """Prints a command's results. As a context manager, it turns any error into one sentence and an exit code."""

    def __init__(self, as_json: bool, on_error: Mapping[str, Any] | None = None, *, quiet: bool = False) -> None:
        from rich.console import Console  # Rich is imported only where it is used, since `--help` does without it.

        self._as_json = as_json
        self._answered = False
        self.on_error = dict(on_error or {})
        """The keys that the JSON object has beside `error` if the command fails."""
        self._stdout = Console(soft_wrap=True, quiet=quiet or as_json)
        self._stderr = Console(soft_wrap=True, stderr=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if (
            error is None
            or isinstance(error, typer.Exit | SystemExit | BrokenPipeError)
            or os.environ.get("PLAYMILL_DEBUG")
        ):
            return
        if isinstance(error, KeyboardInterrupt):
            message, code = "Stopped. The next run goes on from here.", 130
        elif isinstance(error, PlaymillError | OSError):
            message, code = sentence(error), 2 if isinstance(error, SettingsError) else 1
        else:
            message, code = f"playmill met a fault of its own ({error!r}). Set PLAYMILL_DEBUG=1 for a traceback.", 1
        self.note(message, "bold red")
        self.answer(self.on_error | {"error": message})
        raise typer.Exit(code)

    def answer(self, result: Mapping[str, Any]) -> None:
        """Prints `result` as JSON if `--json` was given. Only the first call prints, so stdout has one object."""
        if self._as_json and not self._answered:
            print(json.dumps(result), flush=True)
        self._answered = True

    def say(self, line: str = "", style: str = "") -> None:
        self._stdout.print(_plain(line, style))

    def table(self, rows: Iterable[Sequence[object]]) -> None:
        """Prints aligned columns. Nothing is wrapped or cut, so that paths can be copied and searched for."""
        cells = [[str(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            self.say("  " + "  ".join(map(str.ljust, row, widths)).rstrip())

    def note(self, message: str, style: str = "") -> None:
        self._stderr.print(_plain(message, style))

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Advance]:
        if not sys.stderr.isatty():
            with LoggedProgress(self.note).task(description, total) as advance:
                yield advance
            return
        from playmill.runtime.bars import terminal_bar

        with terminal_bar(description, total, self._stderr) as advance:
            yield advance


def _plain(line: str, style: str) -> "Text":
    """Returns the line as styled text for Rich, in which markup and a terminal's control codes have no effect."""
    from rich.text import Text

    return Text(printable(line), style)
