"""Gives a session its images in the form that the settings want, made from its exact frames and with no recording.

A conversion adds the missing forms, checks those that stay, and only then deletes the others. The summary is not
touched, so a kill at any moment leaves a whole session, at worst with a form too many.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from playmill.config.stages import Encoding
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance
from playmill.sessions.frame_files import (
    SessionFile,
    add_frame_file,
    first_of,
    frame_files,
    require_checksum,
    require_first_of,
)
from playmill.sessions.session import Session
from playmill.storage.files import file_hash, link_or_copy
from playmill.storage.forms import EXACT, LOSSLESS, forms_for
from playmill.storage.frames import Form
from playmill.storage.hasher import Hasher
from playmill.storage.store import Store

FindPublished = Callable[[Session, Stream, Form], SessionFile | None]


class Conversion(NamedTuple):
    """What has to change in the files of one image of one session."""

    session: Session
    image: Stream
    held: dict[Form, SessionFile]
    wanted: list[Form]
    published: dict[Form, SessionFile]
    """The missing forms that a version still has. They are linked back, which takes no room and no exact frames."""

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
        """The size of the image's frames as they were recorded."""
        return self.session.kept[self.image.name] * self.image.bytes


def plan_conversions(
    store: Store, session: Session, encoding: Encoding, find_published: FindPublished, *, is_only_copy: bool
) -> list[Conversion]:
    """Lists the session's images that need converting. `is_only_copy` says that the recording cannot be read again."""
    conversions = []
    for image in session.sample_schema.images:
        held, forms = (
            frame_files(f"{store.sessions}/{session.name}", image, session.checksums),
            forms_for(image, encoding),
        )
        form = next((each for each in forms if each in held), forms[0])
        if form.is_exact:  # The recorder's own JPEGs could come back only by reading the recording again.
            keeps_pack = LOSSLESS in held and image.name in session.from_jpeg
        else:  # Exact frames that no recording can bring back are never given up.
            keeps_pack = is_only_copy and first_of(held, EXACT) is not None
        wanted = [form, LOSSLESS] if keeps_pack and form != LOSSLESS else [form]
        if held.keys() != set(wanted):
            found = {each: find_published(session, image, each) for each in wanted if each not in held}
            published = {each: file for each, file in found.items() if file}
            conversions.append(Conversion(session, image, held, wanted, published))
    return conversions


def convert(store: Store, conversion: Conversion, advance: Advance) -> None:
    """Carries out a conversion, as a task that any worker can run. Running it twice is harmless."""
    session, image = conversion.session, conversion.image
    folder = store.sessions / session.name
    conversion = conversion._replace(held=frame_files(folder, image, session.checksums))
    for file in conversion.held.values():
        if conversion.surplus and file.form in conversion.wanted:
            require_checksum(file.path, file.checksum)
    for form in conversion.missing:
        with store.staging() as staging:
            staged, published = staging / form.file_name(image.name), conversion.published.get(form)
            if published and published.checksum and _is_sound(published):
                link_or_copy(Path(published.path), staged)
                advance(conversion.pixel_bytes)
                checksum = published.checksum
            else:
                checksum = write_form(
                    session, image, require_first_of(conversion.held, EXACT, folder), form, staged, advance
                )
            add_frame_file(staged, folder, image, form, checksum)
    for file in conversion.surplus:
        with suppress(PermissionError):  # Windows keeps a file that a trainer has mapped. The next build tries again.
            Path(file.path).unlink(missing_ok=True)


def write_form(session: Session, image: Stream, exact: SessionFile, form: Form, path: Path, advance: Advance) -> str:
    """Writes the frames of an exact file to `path` in another form, and returns the new file's checksum."""
    require_checksum(exact.path, exact.checksum)
    with path.open("wb") as file:
        hasher = Hasher(file)
        writer = form.write(hasher.write, image, is_bgr=session.sample_schema.channel_order == "bgr")
        for block in exact.form.blocks(exact.path, image):
            writer.add(block, ())
            advance(block.nbytes)
        writer.finish()
    return hasher.checksum


def _is_sound(file: SessionFile) -> bool:
    return Path(file.path).exists() and file_hash(Path(file.path)) == file.checksum
