"""`playmill trace` shows where one sample came from."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playmill.config.settings import Settings
from playmill.config.source import as_toml, dotted
from playmill.storage.store import Store
from playmill.versions.tables import trace
from playmill_cli.destinations import destination
from playmill_cli.output import Output

_NAMES = {"content": "file hash", "dataset": "version"}


def show_trace(sample_id: int, preview: Path | None, settings: Settings, output: Output) -> None:
    found = trace(Store(settings.store), sample_id)
    if preview:
        found["preview"] = str(_save_preview(found, destination(preview, settings, ".png"), settings))
    output.answer(found)
    output.say(f"Sample {sample_id} is row {found['index']} of {found['recording']}", "bold")
    output.table(_lines(found))


def _lines(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the facts that the headline has not given. `row` counts within the shard, so it is shown there."""
    in_words = {"shard": f"{found['shard']}, at position {found['row']}", "settings": _flat(found["settings"])}
    for name, value in (found | in_words).items():
        if name not in ("sample_id", "recording", "index", "row") and value not in (None, ""):
            yield _NAMES.get(name, name), value if isinstance(value, str) else json.dumps(value)


def _flat(settings: dict[str, Any]) -> str:
    given = {key: value for key, value in dotted(settings).items() if value is not None}
    return ", ".join(f"{key} = {as_toml(value)}" for key, value in given.items())


def _save_preview(found: dict[str, Any], file: Path, settings: Settings) -> Path:
    from playmill.loading.dataset import open_with_recipe

    data = open_with_recipe(Path(found["dataset"]), found["split"], settings)
    data.show((data.labels["sample_id"] == found["sample_id"]).argmax()).save(file, "png")
    return file
