"""Draws a progress bar in a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rich import progress
from rich.console import Console

from playmill.runtime.progress import Advance


@contextmanager
def terminal_bar(description: str, total: int, console: Console | None = None) -> Iterator[Advance]:
    """Draws a bar on `console`, or else on stderr, during a `with` block."""
    columns = (
        progress.TextColumn("{task.description:<22}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=console or Console(stderr=True), redirect_stderr=not console) as bars:
        yield partial(bars.advance, bars.add_task(description, total=total))
