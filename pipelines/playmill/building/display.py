"""Shows a build's progress to a Python caller: as bars in a notebook or a terminal, and otherwise as lines."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from html import escape

from playmill.runtime.progress import SILENT, Advance, LoggedProgress

_SECONDS_BETWEEN_DRAWINGS = 0.25


def show_line(line: str) -> None:
    if sys.stderr:  # A Windows program without a console has none.
        print(line, file=sys.stderr, flush=True)


def show_task(description: str, total: int, *, wanted: bool) -> AbstractContextManager[Advance]:
    """Shows the progress of `total` units of work during a `with` block, in the way that suits where Python runs."""
    if not wanted:
        return SILENT.task(description, total)
    if _is_in_a_notebook():
        return _notebook_bar(description, total)
    if sys.stderr and sys.stderr.isatty():
        from playmill.runtime.bars import terminal_bar

        return terminal_bar(description, total)
    return LoggedProgress(show_line).task(description, total)


def _is_in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


@contextmanager
def _notebook_bar(description: str, total: int) -> Iterator[Advance]:
    """Draws one output that updates in place. It is plain HTML, so it needs no widgets and survives saving."""
    started = drawn = paced_from = time.monotonic()
    done = first_amount = 0

    def bar(note: str) -> dict[str, str]:
        share = min(done / total, 1) if total else 1
        return {
            "text/plain": f"{description}: {share:.0%}{note}",
            "text/html": f'<progress value="{share:.3f}"></progress> {escape(description)}: {share:.0%}{note}',
        }

    output = sys.modules["IPython"].display.display(bar(""), raw=True, display_id=True)

    def advance(amount: int) -> None:
        nonlocal done, first_amount, paced_from, drawn
        now = time.monotonic()
        if not done:  # Preparing may take long, and says nothing of the pace.
            first_amount, paced_from = amount, now
        done += amount
        if first_amount < done < total and now - drawn >= _SECONDS_BETWEEN_DRAWINGS:
            drawn, left = now, (now - paced_from) * (total - done) / (done - first_amount)
            output.update(bar(f", {timedelta(seconds=round(left))} left"), raw=True)

    ending = ", stopped"
    try:
        yield advance
        ending = f" in {timedelta(seconds=round(time.monotonic() - started))}"
    finally:
        output.update(bar(ending), raw=True)
