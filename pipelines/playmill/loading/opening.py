"""Opens a version for the commands and the page that read its samples."""

from pathlib import Path

from playmill.config.settings import Settings
from playmill.config.stages import RecipeSettings
from playmill.loading.dataset import Dataset, open_dataset
from playmill.recipes.choose import recorded_recipe
from playmill.versions.manifest import read_manifest


def open_with_recipe(version: Path, split: str, settings: Settings) -> Dataset:
    """Opens a split, and takes from the settings any Python recipe that reading its frames needs."""
    manifest = read_manifest(version)
    schema = manifest.stored_schema
    images = schema.images if manifest.frame_files else ()
    chosen = recorded_recipe(manifest.recipe, schema, images, RecipeSettings.of(settings))
    return open_dataset(version, split, recipe=chosen.load_functions(images, schema) or None)
