"""Opens a version for the commands that read its samples."""

from pathlib import Path

from playmill.config.settings import Settings
from playmill.loading.dataset import Dataset, open_dataset
from playmill.recipes.choose import function_of
from playmill.recipes.function import load_function
from playmill.versions.manifest import read_manifest


def open_with_recipe(version: Path, split: str, settings: Settings) -> Dataset:
    """A raw version with a Python recipe gets its function from the settings."""
    manifest = read_manifest(version)
    function = function_of(manifest.recipe, settings) if manifest.frame_files else None
    return open_dataset(version, split, recipe=load_function(function) if function else None)
