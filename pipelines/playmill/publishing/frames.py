"""Checks the `storage`, `compact` and `video` settings against the recordings and the recipe."""

from collections.abc import Callable, Iterator

from playmill.config.settings import OwnRecipe, Settings, VideoSettings
from playmill.config.stages import Encoding, ShardSettings
from playmill.model.errors import SettingsError
from playmill.model.messages import Message
from playmill.model.schema import Schema
from playmill.recipes.builtin import RECIPES
from playmill.recipes.choose import ChosenRecipe
from playmill.storage.forms import as_stored, forms_for


def require_fit(recorded: Schema, recipe_for: Callable[[Schema], ChosenRecipe], encoding: Encoding) -> None:
    """Raises if the recipe does not suit the recordings as stored, or needs exact colours that they have lost."""
    stored = as_stored(recorded, encoding)
    try:
        chosen = recipe_for(recorded)
        chosen.fit(stored)
    except SettingsError as error:
        if stored == recorded:
            raise
        raise SettingsError(f"{error} That size is {encoding.storage}.size's, which comes before the recipe.") from None
    for image in recorded.images:
        name = chosen.record.of(image, recorded).name
        if name in RECIPES and RECIPES[name].matches_colours and not forms_for(image, encoding)[0].is_exact:
            raise SettingsError(
                f"The recipe {name} looks for exact colours, which {encoding.loss} would change: "
                f"{'set storage=compact' if encoding.video else 'remove that'}."
            )


def storage_hints(recorded: Schema, settings: Settings) -> Iterator[Message]:
    """Yields a warning for each `compact` or `video` setting that has no effect, or changes what another one means."""
    encoding, storage = ShardSettings.of(settings), settings.storage
    if settings.compact != encoding.compact:
        yield Message("compact_unused", f"{settings.compact} has no effect without storage=compact.")
    if settings.video != VideoSettings() and not encoding.video:
        yield Message("video_unused", "The video.* settings have no effect without storage=video.")
    forms = [forms_for(image, encoding)[0] for image in recorded.images]
    if not any(form.quality for form in forms):
        if encoding.compact.quality:
            yield Message(
                "compact_quality_unused",
                "compact.quality has no effect, since only uint8 pictures in colour or grey can be JPEG.",
            )
        if encoding.video and forms:
            yield Message(
                "no_video_frames",
                "No image is stored as video, which takes only uint8 colour frames that are 16×16 or more at any "
                "video.size. They are compressed with no loss instead.",
            )
    is_shrunk = any(form.size for form in forms)
    if encoding.size and not is_shrunk:
        yield Message("compact_size_unused", f"{storage}.size has no effect, since no image is larger than that.")
    tables = [each for each in (settings.recipe, *settings.recipes.values()) if isinstance(each, OwnRecipe)]
    if is_shrunk and (settings.hide_map_box or any(each.crop or each.mask for each in tables)):
        yield Message(
            "boxes_count_shrunk_pixels",
            f"{storage}.size comes before the recipe, so its crop and mask, and hide_map_box, "
            "count the smaller pixels.",
        )
