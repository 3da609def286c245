import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playmill.config.settings import Settings
from playmill.edits.file import Edit
from playmill.versions.diff import diff
from playmill.versions.manifest import MANIFEST, Version, read_manifest
from playmill.versions.tags import find_version
from playmill_cli.output import Output

_MOST_LINES = 20


def show_diff(before: str, after: str, settings: Settings, output: Output) -> None:
    found = diff(_version(before, settings), _version(after, settings))
    output.answer(found)
    output.say("From {} to {}".format(*found["versions"]), "bold")
    sections = {title: list(lines) for title, lines in _sections(found).items()}
    for title, lines in sections.items():
        if lines:
            output.say(title, "bold")
            output.table(lines[:_MOST_LINES])
        if len(lines) > _MOST_LINES:
            output.say(f"  and {len(lines) - _MOST_LINES:,} more, which --json lists")
    if not any(sections.values()):
        output.say("They have the same recordings, episodes, splits, settings and edits.")


def _version(name: str, settings: Settings) -> Version:
    folder = find_version(name) if (Path(name) / MANIFEST).exists() else find_version(settings.store, name)
    return Version(folder, read_manifest(folder))


def _sections(found: dict[str, Any]) -> dict[str, Iterator[tuple[str, str]]]:
    shares = sorted(found["class_shares"].items(), key=lambda each: -abs(each[1][1] - each[1][0]))
    return {
        "Recordings": (
            (change, each if isinstance(each, str) else " -> ".join(each))
            for change, some in found["recordings"].items()
            for each in some
        ),
        "Episodes": _episodes(found["episodes"]),
        "Samples": ((split, f"{old:,} -> {new:,}") for split, (old, new) in found["splits"].items()),
        "Settings": ((key, " -> ".join(map(_as_text, pair))) for key, pair in found["settings"].items()),
        "Edits": ((change, str(Edit(**each))) for change, some in found["edits"].items() for each in some),
        "Class shares": ((name, f"{old:.2%} -> {new:.2%}") for name, (old, new) in shares),
    }


def _episodes(episodes: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields (kind of change, description) for each episode that differs between the two versions.

    Episodes that moved to another split come first, since they spoil a comparison of models.
    """
    name = "{recording}, episode {episode}".format_map
    for old, new in episodes["moved"]:
        yield "moved", f"{name(new)}: {old['split']} -> {new['split']}"
    for old, new in episodes["changed"]:
        steps = f"{old['steps']:,} -> {new['steps']:,} samples" if old["steps"] != new["steps"] else "other steps"
        yield "changed", f"{name(new)}: {steps}"
    for change in ("added", "removed"):
        yield from (
            (change, f"{name(each)}: {each['steps']:,} samples in {each['split']}") for each in episodes[change]
        )


def _as_text(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
