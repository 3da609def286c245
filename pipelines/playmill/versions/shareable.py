"""Prepares a version for other people: without notes, masked pixels, or frames that it does not serve."""

from collections.abc import Iterator
from pathlib import Path

from playmill.captures.paths import matches
from playmill.config.settings import OwnRecipe, Settings
from playmill.config.stages import RecipeSettings
from playmill.edits.file import Edit, read_edits, without_notes
from playmill.edits.memory import EditedSteps
from playmill.edits.placing import name_of, path_of
from playmill.edits.recordings import file_name
from playmill.model.errors import SettingsError
from playmill.old_stores.tables import may_hold_unserved_frames
from playmill.recipes.choose import choose_recipe
from playmill.runtime.progress import Advance
from playmill.storage.store import Store
from playmill.versions.checksums import CHECKSUMS, check_file, checked_path, read_block_checksums, with_block_checksums
from playmill.versions.manifest import FrameFile, Manifest, StoredFile, Version
from playmill.versions.masks import masked_pixels
from playmill.versions.served import served_frames, unserved_ranges, write_frame_file


class Shareable:
    """A version that serves the same bits as the stored one, and holds nothing more.

    Frame files that have to change are copied one at a time, so sharing needs little spare disk.
    """

    def __init__(self, version: Version) -> None:
        self._folder, stored = version
        changed = {"edits": without_notes(stored.edits), "frame_files": _served_files(version)}
        self._manifest = stored.model_copy(update=changed)
        self._masks = masked_pixels(stored)
        self._images = {each.name: each for each in stored.stored_schema.images}
        self._copies: dict[str, FrameFile] = {}
        self._block_checksums = read_block_checksums(*version)
        as_stored = set(stored.frame_files)
        self.to_copy = [f for f in self._manifest.frame_files if f.tensor in self._masks or f not in as_stored]
        """The frame files that hold something private. Pass each to `copy`."""
        left_out = {CHECKSUMS, *(file.file for file in self.to_copy)}
        self.as_stored = [file for file in self._manifest.files if file.file not in left_out]
        """The files that can go as they are."""

    def copy(self, file: FrameFile, scratch: Path, advance: Advance) -> StoredFile:
        """Writes one of `to_copy` into `scratch` without what is private, and returns the copy's entry."""
        check_file(source := self._folder / file.file, file.xxh3_128, advance)
        image, mask = self._images[file.tensor], self._masks.get(file.tensor)
        copy, block_checksums = write_frame_file(source, scratch, file, image, mask, advance)
        self._copies[file.file], self._block_checksums[copy.xxh3_128] = copy, block_checksums
        return copy

    def manifest(self, scratch: Path) -> Manifest:
        """Returns the manifest, once every copy has been made. Its `block_checksums` are written into `scratch`."""
        assert len(self._copies) == len(self.to_copy)
        frame_files = [self._copies.get(file.file, file) for file in self._manifest.frame_files]
        manifest = self._manifest.model_copy(update={"frame_files": frame_files})
        return with_block_checksums(scratch, manifest, self._block_checksums) if manifest.block_checksums else manifest


def not_yet_left_out(manifest: Manifest, settings: Settings) -> list[str]:
    """Names the user's cuts, exclusions and masks that a version does not apply."""
    return [
        *(f"the {cut}" for cut in _cuts_not_applied(manifest, settings)),
        *(f"the exclusion of {each.path}" for each in manifest.sources if matches(each.path, settings.exclude)),
        *(f"the mask of {image}" for image in _images_masked_since(manifest, settings)),
    ]


def _cuts_not_applied(manifest: Manifest, settings: Settings) -> Iterator[Edit]:
    """Yields the cuts that came after the version, and those that missed rows which it may still have.

    A cut that matched nothing is harmless only if its steps are known, and they and their file have both gone.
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
        recipe = choose_recipe(manifest.stored_schema, RecipeSettings.of(settings)).record
        wanted, built = masked_pixels(manifest.model_copy(update={"recipe": recipe})), masked_pixels(manifest)
    except SettingsError:  # The settings are for other images than this version has.
        return [image.name for image in manifest.stored_schema.images]
    return [image for image, mask in wanted.items() if image not in built or (mask & ~built[image]).any()]


def _served_files(version: Version) -> list[FrameFile]:
    """Lists the frame files that serve anything, each with the frames that it must have blank."""
    folder, manifest = version
    files, images = manifest.frame_files, {each.name: each for each in manifest.stored_schema.images}
    if not (files and may_hold_unserved_frames(manifest.format)):
        return files
    counts = [len(each.form.open(checked_path(folder, each), images[each.tensor])) for each in files]
    served = served_frames([(shard, folder / shard.file) for shard in manifest.all_shards], files, counts)
    return [
        file.model_copy(update={"blank": unserved_ranges(is_served)})
        for file, is_served in zip(files, served, strict=True)
        if is_served.any()
    ]
