"""Works out which of the sessions' frames a build has to convert, and checks the storage against the recipe."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from playmill.config.settings import CompactSettings, OwnRecipe, Settings
from playmill.config.stages import Encoding, ShardSettings
from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.messages import Message
from playmill.model.names import FRAMES
from playmill.model.schema import Schema, Stream
from playmill.recipes.builtin import RECIPES
from playmill.recipes.choose import ChosenRecipe
from playmill.sessions.conversion import Conversion, FindPublished, plan_conversions
from playmill.sessions.frame_files import SessionFile, damaged_session, first_of, frame_files
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session
from playmill.storage.forms import EXACT, as_stored, forms_for
from playmill.storage.frames import Form
from playmill.storage.store import Store
from playmill.versions.manifest import versions


def conversions_for(
    store: Store, selected: Sequence[Selected], encoding: Encoding, only_copies: Collection[str] = ()
) -> list[Conversion]:
    """Lists what these settings need converted. `only_copies` are the paths of recordings that cannot be read again."""
    conversions, find_published = [], _finder_of_published(store)
    for path, _, session in selected:
        for each in plan_conversions(store, session, encoding, find_published, is_only_copy=path in only_copies):
            if each.to_make and not first_of(each.held, EXACT):
                raise _without_exact_frames(store, path, session)
            conversions.append(each)
    return conversions


def _finder_of_published(store: Store) -> FindPublished:
    @cache
    def by_name() -> dict[str, SessionFile]:
        return {
            file.file: SessionFile(file.form, f"{folder}/{file.file}", file.xxh3_128)
            for folder, manifest in versions(store).items()
            for file in manifest.frame_files
            if not file.blank
        }

    def find(session: Session, image: Stream, form: Form) -> SessionFile | None:
        return by_name().get(file_in_version(session.name, form.file_name(image.name)))

    return find


def _without_exact_frames(store: Store, path: str, session: Session) -> PlaymillError:
    """Returns the error for a session that has only lossy frames, with the settings that would use those."""
    folder, images = store.sessions / session.name, session.sample_schema.images
    held = {image: frame_files(folder, image, session.checksums) for image in images}
    if not all(held.values()):
        return damaged_session(folder)
    forms = {image: min(files, key=lambda form: form.is_exact) for image, files in held.items()}
    heights, widths = zip(*(form.size or image.shape[:2] for image, form in forms.items()), strict=True)
    loss = CompactSettings(
        quality=next((form.quality for form in forms.values() if form.quality), None),
        size=(max(heights), max(widths)) if any(form.size for form in forms.values()) else None,
    )
    return PlaymillError(
        f"{path} has left the folder or is out of reach, and its session was kept with {loss}: "
        "set that again, bring it back, or add it to exclude."
    )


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
    """Returns the path in a version of a session's frame file."""
    return f"frames/{session}{file_name.removeprefix(FRAMES)}"
