"""Works out what to remove from a version before sharing it, and which cuts, exclusions and masks it lacks."""

from collections.abc import Iterator

from playmill.captures.paths import matches
from playmill.config.settings import OwnRecipe, Settings
from playmill.config.stages import RecipeSettings
from playmill.edits.file import Edit, read_edits, without_notes
from playmill.edits.placing import EditedSteps, name_of, path_of
from playmill.edits.recordings import file_name
from playmill.model.errors import SettingsError
from playmill.old_stores.tables import may_hold_unserved_frames
from playmill.recipes.choose import choose_recipe
from playmill.storage.store import Store
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Manifest, Version
from playmill.versions.masks import masked_pixels
from playmill.versions.served import served_frames, unserved_ranges


def for_sharing(version: Version) -> Manifest:
    """Returns the manifest to share: it has no notes or labels, and lists the version's unused frames as `blank`.

    No file is changed. The caller has to zero those frames in an old version's files, which still hold them.
    """
    folder, manifest = version
    files = manifest.frame_files
    if files and may_hold_unserved_frames(manifest.format):
        images = {each.name: each for each in manifest.stored_schema.images}
        counts = [len(each.form.open(checked_path(folder, each), images[each.tensor])) for each in files]
        served = served_frames([(shard, folder / shard.file) for shard in manifest.all_shards], files, counts)
        files = [
            file.model_copy(update={"blank": unserved_ranges(is_served)})
            for file, is_served in zip(files, served, strict=True)
            if is_served.any()
        ]
    # A label may describe rows that were cut. The label tables have the values for the others.
    edits = [each for each in without_notes(manifest.edits) if each.decision != "label"]
    return manifest.model_copy(update={"edits": edits, "frame_files": files})


def not_yet_left_out(manifest: Manifest, settings: Settings) -> list[str]:
    """Describes each of the user's present cuts, exclusions and masks that a version does not apply, for a message."""
    return [
        *(f"the {cut}" for cut in _cuts_not_applied(manifest, settings)),
        *(f"the exclusion of {each.path}" for each in manifest.sources if matches(each.path, settings.exclude)),
        *(f"the mask of {image}" for image in _images_masked_since(manifest, settings)),
    ]


def _cuts_not_applied(manifest: Manifest, settings: Settings) -> Iterator[Edit]:
    """Yields the user's cuts that were made after the version was built, or that matched no rows in that build.

    A cut that matched nothing is not yielded if its steps are known and no file of its name is in the version.
    """
    built, lost = {name_of(each) for each in manifest.edits}, {name_of(e) for e in manifest.edits if not e.found}
    once_found = EditedSteps.load(Store(settings.store)).first_places if lost else {}
    file_names = {file_name(source.path).casefold() for source in manifest.sources}
    for cut in (edit for edit in read_edits(settings.edits) if edit.decision == "cut"):
        name = name_of(cut)
        has_gone = (cut.content or name in once_found) and file_name(path_of(cut)).casefold() not in file_names
        if name not in built or (name in lost and not has_gone):
            yield cut


def _images_masked_since(manifest: Manifest, settings: Settings) -> list[str]:
    """Returns the images in which the settings mask a pixel that the version's own recipe does not."""
    if not any(isinstance(each, OwnRecipe) and each.mask for each in (settings.recipe, *settings.recipes.values())):
        return []
    try:
        of_images = RecipeSettings.of(settings).model_copy(update={"action_bins": {}})
        recipe = choose_recipe(manifest.stored_schema, of_images).record
        wanted, built = masked_pixels(manifest.model_copy(update={"recipe": recipe})), masked_pixels(manifest)
    except SettingsError:  # The settings are for other images than this version has.
        return [image.name for image in manifest.stored_schema.images]
    return [image for image, mask in wanted.items() if image not in built or (mask & ~built[image]).any()]
