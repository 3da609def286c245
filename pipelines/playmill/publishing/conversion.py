"""Converts a session's frames to the form that the settings want, from its lossless frames and not the recording.

A conversion adds the missing forms, checks those that stay, and only then deletes the others. The summary is not
touched, so a kill at any moment leaves a whole session, at worst with a form too many.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.settings import CompactSettings, VideoSettings
from playmill.config.stages import Encoding
from playmill.model.errors import PlaymillError
from playmill.model.names import FRAMES
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance
from playmill.sessions.frame_files import (
    SessionFile,
    added_path,
    damaged_session,
    first_of,
    frame_files,
    require_checksum,
    require_first_of,
)
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session
from playmill.storage.files import Hasher, file_hash, put_in_place
from playmill.storage.forms import EXACT, LOSSLESS, Clipped, forms_for
from playmill.storage.frames import Form
from playmill.storage.store import Store
from playmill.versions.manifest import versions


class Conversion(NamedTuple):
    """The change that one image of one session needs: from the forms that are `held` to those that are `wanted`."""

    session: Session
    image: Stream
    held: dict[Form, SessionFile]
    wanted: list[Form]
    published: dict[Form, SessionFile]
    """The version's file for each missing form that some version still has. It is hard-linked, and not made again."""

    @property
    def missing(self) -> list[Form]:
        return [form for form in self.wanted if form not in self.held]

    @property
    def to_make(self) -> list[Form]:
        return [form for form in self.missing if form not in self.published]

    @property
    def surplus(self) -> list[SessionFile]:
        return [file for form, file in self.held.items() if form not in self.wanted]

    @property
    def pixel_bytes(self) -> int:
        """The uncompressed size of all the session's frames of this image, at their recorded height and width."""
        return self.session.kept[self.image.name] * self.image.bytes


def conversions_for(
    store: Store, selected: Sequence[Selected], encoding: Encoding, only_copies: Collection[str] = ()
) -> list[Conversion]:
    """Lists the images of the selected sessions that are not stored in just the forms that `encoding` wants.

    `only_copies` are the paths of recordings that cannot be read again, whose lossless frames are therefore kept.
    Raises if a wanted form cannot be had because a session has only lossy frames.
    """
    conversions, in_versions = [], cache(partial(_published_frames, store))
    for path, _, session in selected:
        for image in session.recorded_schema.images:
            held = frame_files(f"{store.sessions}/{session.name}", image, session.checksums)
            forms = forms_for(image, encoding)
            form = next((each for each in forms if each in held), forms[0])
            if form.is_exact:  # The recorder's own JPEGs could come back only by reading the recording again.
                keeps_pack = LOSSLESS in held and image.name in session.from_jpeg
            else:  # Exact frames that no recording can bring back are never given up.
                keeps_pack = path in only_copies and first_of(held, EXACT) is not None
            wanted = [form, LOSSLESS] if keeps_pack and form != LOSSLESS else [form]
            if held.keys() == set(wanted):
                continue
            missing = {each: file_in_version(session.name, each, image.name) for each in wanted if each not in held}
            published = {each: in_versions()[file] for each, file in missing.items() if file in in_versions()}
            if published.keys() != missing.keys() and not first_of(held, EXACT):
                raise _without_exact_frames(store, path, session)
            conversions.append(Conversion(session, image, held, wanted, published))
    return conversions


def file_in_version(session: str, form: Form, image: str) -> str:
    """Returns the path in a version of a session's frame file."""
    return f"frames/{session}{form.file_name(image).removeprefix(FRAMES)}"


def write_black(image: Stream, form: Form, path: Path) -> str:
    """Writes the frame file of a camera that a recording lacks, which is one black frame. Returns its checksum."""
    with path.open("wb") as file:
        hasher = Hasher(file)
        writer = form.write(hasher.write, image)
        writer.add(np.zeros((1, *image.shape), image.dtype), ())
        writer.finish()
    return hasher.checksum


def _published_frames(store: Store) -> dict[str, SessionFile]:
    """Returns the frame files of the store's versions that have no blanked frames, by their paths in a version."""
    return {
        file.file: SessionFile(file.form, f"{folder}/{file.file}", file.xxh3_128)
        for folder, manifest in versions(store)
        for file in manifest.frame_files
        if not file.blank
    }


def convert(store: Store, conversion: Conversion, advance: Advance) -> None:
    """Adds the wanted forms of an image to its session, and then deletes the others. Running it twice is harmless."""
    session, image = conversion.session, conversion.image
    folder = store.sessions / session.name
    conversion = conversion._replace(held=frame_files(folder, image, session.checksums))
    for file in conversion.held.values():
        if conversion.surplus and file.form in conversion.wanted:
            require_checksum(file.path, file.checksum)
    for form in conversion.missing:
        published, name = conversion.published.get(form), form.file_name(image.name)
        if published and Path(published.path).exists() and file_hash(Path(published.path)) == published.checksum:
            store.link(Path(published.path), added_path(folder, image, form, published.checksum))
            advance(conversion.pixel_bytes)
        else:
            with store.staging() as staged:
                exact = require_first_of(conversion.held, EXACT, folder)
                checksum = write_form(session, image, exact, form, staged / name, advance)
                put_in_place(staged / name, added_path(folder, image, form, checksum))
    for file in conversion.surplus:
        with suppress(PermissionError):  # Windows keeps a file that a trainer has mapped. The next build tries again.
            Path(file.path).unlink(missing_ok=True)


def write_form(session: Session, image: Stream, exact: SessionFile, form: Form, path: Path, advance: Advance) -> str:
    """Checks the lossless file `exact`, writes its frames to `path` in `form`, and returns the new file's checksum."""
    require_checksum(exact.path, exact.checksum)
    with path.open("wb") as file:
        hasher = Hasher(file)
        writer = form.write(hasher.write, image, is_bgr=session.sample_schema.channel_order == "bgr")
        for block in exact.form.blocks(exact.path, image):
            writer.add(block, ())
            advance(block.nbytes)
        writer.finish()
    return hasher.checksum


def _without_exact_frames(store: Store, path: str, session: Session) -> PlaymillError:
    """Returns the error for a session that has only lossy frames, with the settings that would use those."""
    folder, images = store.sessions / session.name, session.recorded_schema.images
    held = {image: frame_files(folder, image, session.checksums) for image in images}
    if not all(held.values()):
        return damaged_session(folder)
    forms = {image: min(files, key=lambda form: form.is_exact) for image, files in held.items()}
    heights, widths = zip(*(form.size or image.shape[:2] for image, form in forms.items()), strict=True)
    lossy = next((form for form in forms.values() if form.quality), None)
    size = (max(heights), max(widths)) if any(form.size for form in forms.values()) else None
    loss = (VideoSettings if isinstance(lossy, Clipped) else CompactSettings).model_validate(
        {"quality": lossy and lossy.quality, "size": size}
    )
    return PlaymillError(
        f"{path} has left the folder or is out of reach, and its session was kept with {loss}: "
        "set that again, bring it back, or add it to exclude."
    )
