"""`playmill trace` shows where one sample came from."""

import json
from pathlib import Path
from typing import Any

from playmill.config.settings import Settings
from playmill.loading.dataset import open_with_recipe
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from playmill.versions.tables import trace
from playmill_cli.destinations import destination
from playmill_cli.output import Output


def show_trace(sample_id: int, preview: Path | None, settings: Settings, output: Output) -> None:
    found = trace(Store(settings.store), sample_id)
    if preview:
        found["preview"] = str(_save_preview(found, destination(preview, settings, ".png"), settings))
    output.answer(found)
    output.say(f"Sample {sample_id} is row {found['index']} of {found['recording']}", "bold")
    output.table((name, value if isinstance(value, str) else json.dumps(value)) for name, value in found.items())


def _save_preview(found: dict[str, Any], file: Path, settings: Settings) -> Path:
    from playmill.review.pictures import save_sample

    data = open_with_recipe(Path(found["dataset"]), found["split"], settings)
    batch = data[(data.labels["sample_id"] == found["sample_id"]).to_numpy()]
    inputs = {stream: batch[stream.name][0] for stream in read_manifest(data.path).sample_schema.inputs}
    action = next((found[name] for name in ("label_name", "label", "action", "branches") if name in found), "")
    action = [round(number, 2) for number in action] if isinstance(action, list) else action
    save_sample(inputs, f"{found['recording']}, row {found['index']}: {action}", file)
    return file
