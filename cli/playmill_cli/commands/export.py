from pathlib import Path

from playmill.dataset.manifest import read_manifest
from playmill.dataset.tags import find_version
from playmill.exports.export import export
from playmill.loading.dataset import Dataset, open_dataset
from playmill.recipes.choose import function_of
from playmill.recipes.function import load_function
from playmill.settings import Settings
from playmill.upkeep.verify import require_sound
from playmill_cli.destinations import destination
from playmill_cli.output import Output


def export_split(
    layout: str, out: Path, split: str, samples_a_file: int | None, settings: Settings, output: Output
) -> None:
    out = destination(out, settings)
    data = open_with_recipe(find_version(settings.store), split, settings)
    require_sound(data.path, split, settings.worker_count, output)
    files = export(data, layout, out, samples_a_file, output)
    output.answer({"dataset": str(data.path), "split": split, "samples": len(data), "files": list(map(str, files))})
    output.say(f"Wrote the {len(data):,} {split} samples of {data.path.name} to {out}")


def open_with_recipe(version: Path, split: str, settings: Settings) -> Dataset:
    """A raw version with a Python recipe gets its function from the settings."""
    manifest = read_manifest(version)
    function = function_of(manifest.recipe, settings) if manifest.frame_files else None
    return open_dataset(version, split, recipe=load_function(function) if function else None)
