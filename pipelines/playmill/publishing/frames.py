"""The frames behind a version: brings its sessions' into the wanted form."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from playmill.config.settings import OwnRecipe, Settings
from playmill.config.stages import Encoding, ShardSettings
from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.messages import Message
from playmill.model.names import FRAMES
from playmill.model.schema import Schema
from playmill.recipes.builtin import RECIPES
from playmill.recipes.choose import ChosenRecipe
from playmill.sessions.conversion import Conversion, SizeEstimate, plan_conversion
from playmill.sessions.selection import Selected
from playmill.storage.forms import EXACT, as_stored, forms_for
from playmill.storage.store import Store
from playmill.versions.manifest import versions


class Cost(NamedTuple):
    written: int
    at_most: int
    """The room that is taken at any time, since each conversion frees the old files that no version links."""


def conversions_for(
    store: Store, selected: Sequence[Selected], encoding: Encoding, only_copies: Collection[str] = ()
) -> list[Conversion]:
    """`only_copies` are the paths of the recordings that cannot be read again."""
    planned = {path: plan_conversion(each, encoding, is_only_copy=path in only_copies) for path, _, each in selected}
    if not any(planned.values()):
        return []
    published = {
        file.file: (folder / file.file, file.xxh3_128)
        for folder, manifest in versions(store).items()
        for file in manifest.frame_files
    }

    def with_twins(path: str, conversion: Conversion) -> Conversion:
        names = [form.file_name(image.name) for image, form in conversion.missing]
        twins = {name: published.get(file_in_version(conversion.session.name, name)) for name in names}
        conversion = replace(conversion, twins={name: twin for name, twin in twins.items() if twin})
        if not all(conversion.session.file_in(image, EXACT) for image, _ in conversion.to_make):
            raise PlaymillError(
                f"{path} has left the folder or is out of reach, and its session was kept with "
                f"{conversion.session.loss}: set that again, bring it back, or add it to exclude."
            )
        return conversion

    return [with_twins(path, conversion) for path, conversion in planned.items() if conversion]


def bytes_for(store: Store, conversions: Sequence[Conversion], at_once: int) -> Cost:
    estimate, written, freed = SizeEstimate(store), [], 0
    for each in conversions:
        written.append(estimate.of(each.session, each.to_make))
        old = [file.stat() for name in each.surplus if (file := store.sessions / each.session.name / name).exists()]
        freed += sum(status.st_size for status in old if status.st_nlink == 1)
    total, in_flight = sum(written), sum(sorted(written)[-at_once:])
    return Cost(total, min(total, max(0, total - freed) + in_flight))


def require_fit(recorded: Schema, recipe_for: Callable[[Schema], ChosenRecipe], encoding: Encoding) -> None:
    """Raises early if the recipe does not fit the schema, or needs colours that the storage would change."""
    stored = as_stored(recorded, encoding)
    try:
        chosen = recipe_for(recorded)
        chosen.fit(stored)
    except SettingsError as error:
        if stored == recorded:
            raise
        raise SettingsError(f"{error} That size is compact.size's, which comes before the recipe.") from None
    for image in recorded.images:
        name = chosen.record.of(image, recorded).name
        if name in RECIPES and RECIPES[name].matches_colours and not forms_for(image, encoding)[0].is_exact:
            raise SettingsError(
                f"The recipe {name} looks for exact colours, which {encoding.loss} would change: remove that."
            )


def compact_hints(recorded: Schema, settings: Settings) -> Iterator[Message]:
    """Yields a warning for each `compact` setting that has no effect, or that changes what another setting means."""
    compact, encoding = settings.compact, ShardSettings.of(settings)
    if compact != encoding.compact:
        yield Message("compact_unused", f"{compact} has no effect without storage=compact.")
        return
    forms = [forms_for(image, encoding)[0] for image in recorded.images]
    if compact.quality and not any(form.quality for form in forms):
        yield Message(
            "compact_quality_unused",
            "compact.quality has no effect, since only uint8 pictures in colour or grey can be JPEG.",
        )
    is_shrunk = any(form.size for form in forms)
    if compact.size and not is_shrunk:
        yield Message("compact_size_unused", "compact.size has no effect, since no image is larger than that.")
    tables = [each for each in (settings.recipe, *settings.recipes.values()) if isinstance(each, OwnRecipe)]
    if is_shrunk and (settings.hide_map_box or any(each.crop or each.mask for each in tables)):
        yield Message(
            "boxes_count_shrunk_pixels",
            "compact.size comes before the recipe, so its crop and mask, and hide_map_box, count the smaller pixels.",
        )


def file_in_version(session: str, file_name: str) -> str:
    return f"frames/{session}{file_name.removeprefix(FRAMES)}"
