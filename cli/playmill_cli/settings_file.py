"""Writes a project's first `playmill.toml`: the settings that were given or chosen, and a few that people change."""

import textwrap
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from playmill.config.settings import setting_fields
from playmill.config.source import as_toml, validate

_HEADING = "# Settings for playmill. Paths are relative to this file. `playmill settings` lists every setting.\n"
_OFTEN_CHANGED: dict[str, tuple[object, str]] = {
    "captures": ("captures", "Your recordings. Put a Windows path in single quotes: 'D:\\recordings'."),
    "store": ("store", "Where the datasets go."),
    "exclude": (["old/**"], "Recordings to leave out."),
    "drop": (["frozen", "idle"], "Leave out steps with a frozen picture, or with no input."),
    "split.dev": (0.1, "The share of the samples that is held out for validation."),
    "split.test": (0.1, "The share that is held out for testing."),
}
_OFTEN_CHANGED_FOR_A_MOUSE = {
    "action_bins.mouse_dx": (11, "If you play with a mouse: turn its movement into 11 classes.")
}


def write_settings(file: Path, given: Mapping[str, Any], chosen: Mapping[str, tuple[Any, str]] | None = None) -> None:
    """Writes a settings file with the values that the user has `given`, and those `chosen` for them with the reasons.

    Every key is written with dots and not under a [section], so that a line added at the end means what it says.
    """
    chosen = chosen or {}
    settings = validate({key: value for key, (value, _) in chosen.items()} | dict(given))
    # A flag's value is text. The settings have it with its real type.
    values = settings.model_dump(mode="json") | settings.model_dump(
        mode="json", include={"recipes"}, exclude_unset=True
    )
    tables = [name for name in ("recipes", "action_bins", "columns") if getattr(settings, name)]
    own = [key for key in setting_fields() if key in given or key in tables]
    paragraphs = [_HEADING, "".join(f"{key} = {as_toml(reduce(getitem, key.split('.'), values))}\n" for key in own)]
    paragraphs += [f"{comment(reason)}\n{key} = {as_toml(value)}\n" for key, (value, reason) in chosen.items()]

    may_have_mouse = "events.keys" in chosen and settings.events.mouse is not False
    offered = _OFTEN_CHANGED | (_OFTEN_CHANGED_FOR_A_MOUSE if may_have_mouse else {})
    lines = [
        f"# {f'{key} = {as_toml(example)}':<28}# {meaning}\n"
        for key, (example, meaning) in offered.items()
        if key not in own and key.partition(".")[0] not in own
    ]
    paragraphs.append("# People often change these. Remove the first # of a line to use it.\n" + "".join(lines))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(filter(None, paragraphs)), encoding="utf-8")


def comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ")
