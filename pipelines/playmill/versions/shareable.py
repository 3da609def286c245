"""Prepares a version for other people: without notes, masked pixels, or frames that it does not serve."""

from collections.abc import Iterable
from pathlib import Path

from playmill.config.settings import OwnRecipe, Settings
from playmill.edits.file import read_edits, without_notes
from playmill.runtime.progress import Advance
from playmill.storage.frames import open_frames
from playmill.versions.checksums import CHECKSUMS, check_file, checked_path, read_block_checksums, with_block_checksums
from playmill.versions.manifest import FrameFile, Manifest, StoredFile, Version
from playmill.versions.masks import masked_pixels
from playmill.versions.served import served_frames, unserved_ranges, write_frame_file

_FIRST_FORMAT_WITH_ONLY_SERVED_FRAMES = 3


class Shareable:
    """A version that serves the same bits as the stored one, and holds nothing more.

    Frame files that have to change are copied one at a time, so sharing needs little spare disk.
    """

    def __init__(self, version: Version) -> None:
        self._folder, stored = version
        changed = {"edits": without_notes(stored.edits), "frame_files": _served_files(version)}
        self._manifest, self._masks = stored.model_copy(update=changed), masked_pixels(stored)
        self._images = {each.name: each for each in stored.stored_schema.images}
        self._copies: dict[str, FrameFile] = {}
        self._block_checksums, as_stored = read_block_checksums(*version), set(stored.frame_files)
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
    """Names the user's cuts and masks that a version was built without, and so would give away."""
    built_cuts = {(each.recording, each.rows, each.episode) for each in manifest.edits if each.decision == "cut"}
    cuts = (edit for edit in read_edits(settings.edits) if edit.decision == "cut")
    built_masks = _boxes(each.own for each in (manifest.recipe, *manifest.recipe.others.values()))
    masks = _boxes((settings.recipe, *settings.recipes.values()))
    return [
        *(f"the {cut}" for cut in cuts if (cut.recording, cut.rows, cut.episode) not in built_cuts),
        *(f"the mask {list(box)}" for box in sorted(masks - built_masks)),
    ]


def _boxes(recipes: Iterable[object]) -> set[tuple[int, ...]]:
    return {box for recipe in recipes if isinstance(recipe, OwnRecipe) for box in recipe.masks}


def _served_files(version: Version) -> list[FrameFile]:
    """Lists the frame files that serve anything, each with the frames that it must have blank."""
    folder, manifest = version
    files, images = manifest.frame_files, {each.name: each for each in manifest.stored_schema.images}
    if manifest.format >= _FIRST_FORMAT_WITH_ONLY_SERVED_FRAMES or not files:
        return files
    counts = [len(open_frames(checked_path(folder, each), images[each.tensor])) for each in files]
    served = served_frames([(shard, folder / shard.file) for shard in manifest.all_shards], files, counts)
    return [
        file.model_copy(update={"blank": unserved_ranges(is_served)})
        for file, is_served in zip(files, served, strict=True)
        if is_served.any()
    ]
