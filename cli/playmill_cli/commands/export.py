from pathlib import Path

from playmill.config.settings import Settings
from playmill.exports.export import export, require_exportable
from playmill.loading.opening import open_with_recipe
from playmill.versions.tags import find_version
from playmill.versions.verify import require_sound
from playmill_cli.destinations import destination
from playmill_cli.output import Output


def export_split(
    layout: str, out: Path, split: str, samples_a_file: int | None, settings: Settings, output: Output
) -> None:
    out = destination(out, settings)
    require_exportable(layout, out)  # Before the checksums, which read the whole split.
    data = open_with_recipe(find_version(settings.store), split, settings)
    require_sound(data.path, split, settings.worker_count, output)
    files = export(data, layout, out, samples_a_file, output)
    output.answer({"dataset": str(data.path), "split": split, "samples": len(data), "files": list(map(str, files))})
    output.say(f"Wrote the {len(data):,} {split} samples of {data.path.name} to {out}")
