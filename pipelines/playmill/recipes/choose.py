"""Turns the settings into the record of a recipe."""

from pathlib import PurePath

from playmill.config.settings import OwnRecipe, Settings
from playmill.model.errors import SettingsError
from playmill.model.schema import FRAMES, Schema, Tensor
from playmill.normalize.program import Box
from playmill.recipes.builtin import ATARI_SIZE
from playmill.recipes.function import load_function, source_file
from playmill.recipes.own import box_within
from playmill.recipes.record import OWN, RecipeRecord
from playmill.recipes.resolve import Recipe, resolve_recipe
from playmill.storage.store import file_hash

_MINIMAPS = {(270, 480): Box(215, 270, 0, 80)}


def choose_recipe(schema: Schema, settings: Settings) -> RecipeRecord:
    frames, chosen, function = schema.input(FRAMES), settings.recipe, settings.recipe_function
    for setting in ("hide_map_prob", "flip_vertical"):
        if frames is None and getattr(settings, setting):
            raise SettingsError(f"{setting} needs images, and these recordings hold none: remove the setting.")
    if isinstance(chosen, OwnRecipe):
        name: str | None = OWN
    elif function:
        name = PurePath(function).name  # Where its folder is changes nothing.
    else:
        name = chosen or (schema.default_recipe or "unit" if frames else None)
    return RecipeRecord(
        name=name,
        dtype=settings.dtype if frames else "float32",
        flip_vertical=settings.flip_vertical,
        hide_map_box=_hide_box(frames, settings) if frames else None,
        own=chosen if isinstance(chosen, OwnRecipe) else None,
        source_hash=file_hash(source_file(function)) if function else None,
    )


def fit_recipe(record: RecipeRecord, schema: Schema, settings: Settings) -> Recipe:
    function = settings.recipe_function
    return resolve_recipe(record, schema, load_function(function) if function else None)


def function_of(record: RecipeRecord, settings: Settings) -> str | None:
    """The settings' function, if a version needs one, provided that it is still the one that built the version."""
    function = settings.recipe_function
    if record.source_hash and not (function and file_hash(source_file(function)) == record.source_hash):
        raise SettingsError(f"The version needs the function {record.name} as it then was: set recipe to that.")
    return function if record.source_hash else None


def recipe_hints(schema: Schema, settings: Settings) -> list[str]:
    frames = schema.input(FRAMES)
    if settings.recipe is None and frames and frames.shape == (*ATARI_SIZE, 3):
        return ["These look like Atari frames: recipe=pong and recipe=breakout crop and shrink them for those games."]
    return []


def _hide_box(frames: Tensor, settings: Settings) -> Box | None:
    """Recorded even when nothing is hidden, so that the loader can hide maps."""
    height, width, _ = frames.shape
    if settings.hide_map_box:
        return box_within(frames, "hide_map_box", settings.hide_map_box)
    if settings.hide_map_prob and (height, width) not in _MINIMAPS:
        raise SettingsError(
            f"hide_map_prob knows the minimap of 270×480 frames only, and these are {height}×{width}: "
            "set hide_map_box=[top,bottom,left,right]."
        )
    return _MINIMAPS.get((height, width))
