"""The shape of every warning, and of every reason why a recording is not used."""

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
        """Gives a general code to a warning that was stored as text alone."""
        return {"code": "stored_warning", "text": stored} if isinstance(stored, str) else stored


def warnings_as_json(warnings: Sequence[Message]) -> dict[str, list[str]]:
    """Returns the two keys under which a command's JSON gives warnings: their texts, and their codes in that order."""
    return {"warnings": [each.text for each in warnings], "warning_codes": [each.code for each in warnings]}
