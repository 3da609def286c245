"""Describes an object as a title and a few named facts, in plain text for a terminal or in HTML for a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from playmill.model.errors import printable


class Summary(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]
    """Each fact's name and text."""

    def as_text(self) -> str:
        width = max((len(name) for name, _ in self.rows), default=0)
        return "\n".join(map(printable, [self.title, *(f"  {name:<{width}}  {text}" for name, text in self.rows)]))

    def as_html(self) -> str:
        left = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {left}>{_safe(name)}</th><td {left}>{_safe(text)}</td></tr>" for name, text in self.rows
        )
        return f"<div><strong>{_safe(self.title)}</strong><table>{rows}</table></div>"


def _safe(text: str) -> str:
    return escape(printable(text))
