"""Defines `Message`, the type of every warning and of every reason why a recording is not used."""

from collections.abc import Sequence
from dataclasses import dataclass

import pydantic


@dataclass(frozen=True)
class Message:
    """Text for the user, with a code for programs. The text may change between releases, but the code does not.

    The manual lists every code: see docs/rejections.md and docs/warnings.md.
    """

    code: str
    text: str

    def __str__(self) -> str:
        return self.text

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_bare_text(cls, stored: object) -> object:
        """Reads a warning that an earlier release stored as a plain string, and gives it the code `stored_warning`."""
        return {"code": "stored_warning", "text": stored} if isinstance(stored, str) else stored


def warnings_as_json(warnings: Sequence[Message]) -> dict[str, list[str]]:
    """Returns the `warnings` and `warning_codes` of a command's JSON output: parallel lists of texts and of codes."""
    return {"warnings": [each.text for each in warnings], "warning_codes": [each.code for each in warnings]}
