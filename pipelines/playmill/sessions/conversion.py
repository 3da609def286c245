"""Brings a session's images into the form that the settings want, from its exact pixels and with no recording."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from playmill.config.stages import Encoding
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance
from playmill.sessions.session import SUMMARY, Session, require_session, require_sound
from playmill.storage.files import HashedFile, file_hash, link_or_copy, put_in_place
from playmill.storage.forms import EXACT, LOSSLESS, Form, forms_for, is_file_of, shrunk, with_spare
from playmill.storage.frames import FrameWriter, in_blocks, open_frames, read_frames
from playmill.storage.packing import packed_share
from playmill.storage.store import Store

_FRAMES_TO_ESTIMATE_BY = 8


@dataclass(frozen=True)
class Conversion:
    session: Session
    missing: list[tuple[Stream, Form]]
    surplus: list[str]
    """Files that the session then lets go."""
    twins: Mapping[str, tuple[Path, str]]
    """By name, missing files that a version still has, each with its checksum."""

    @property
    def to_make(self) -> list[tuple[Stream, Form]]:
        """Those of the missing files that no version has."""
        return [(image, form) for image, form in self.missing if form.file_name(image.name) not in self.twins]

    @property
    def work(self) -> int:
        """In bytes of pixels."""
        return sum(self.session.kept[image.name] * image.bytes for image, _ in self.missing)


def plan_conversion(session: Session, encoding: Encoding, *, is_only_copy: bool) -> Conversion | None:
    """None if there is nothing to do. Exact pixels that no recording could bring back are never given up."""
    missing, surplus = [], []
    for image in session.sample_schema.images:
        forms = forms_for(image, encoding)
        form = next((each for each in forms if session.file_in(image, [each])), forms[0])
        needs_exact = is_only_copy and bool(session.file_in(image, EXACT))
        wanted = with_spare(form, is_jpeg=image.name in session.from_jpeg, needs_exact=needs_exact)
        missing += [(image, each) for each in wanted if not session.file_in(image, [each])]
        names = [each.file_name(image.name) for each in wanted]
        surplus += [name for name in session.checksums if is_file_of(name, image.name) and name not in names]
    return Conversion(session, missing, surplus, {}) if missing or surplus or session.leftovers else None


def convert(store: Store, encoding: Encoding, conversion: Conversion, advance: Advance) -> None:
    """A task. The summary changes after the new files are in place and before the old ones go."""
    folder = store.sessions / conversion.session.name
    session = require_session(store, folder.name)
    checksums = {name: each for name, each in session.checksums.items() if name not in conversion.surplus}
    for image in session.sample_schema.images:  # What stays must be sound before anything beside it goes.
        if any(is_file_of(name, image.name) for name in conversion.surplus):
            for name in (name for name in checksums if is_file_of(name, image.name)):
                require_sound(folder, session, name)
    with store.staging() as staged:
        for image, form in conversion.missing:
            if (name := form.file_name(image.name)) in checksums:  # A cluster may run a task twice.
                continue
            twin, checksum = conversion.twins.get(name, (None, ""))
            if twin and twin.exists() and file_hash(twin) == checksum:
                link_or_copy(twin, staged / name)
                advance(session.kept[image.name] * image.bytes)
            else:
                checksum = write_form(folder, session, image, form, staged / name, advance)
            put_in_place(staged / name, folder / name)
            checksums[name] = checksum
    from_jpeg = tuple(name for name in session.from_jpeg if LOSSLESS.file_name(name) in checksums)
    leftovers = tuple(sorted({*session.leftovers, *conversion.surplus} - checksums.keys()))
    changed = {"checksums": checksums, "from_jpeg": from_jpeg, "loss": encoding.loss, "leftovers": leftovers}
    converted = session.model_copy(update=changed)
    store.write_json(folder / SUMMARY, converted.model_dump_json())
    with suppress(PermissionError):  # Windows keeps a file that a trainer has mapped. The next build tries again.
        for name in leftovers:
            (folder / name).unlink(missing_ok=True)
        if leftovers:
            store.write_json(folder / SUMMARY, converted.model_copy(update={"leftovers": ()}).model_dump_json())


def write_form(folder: Path, session: Session, image: Stream, form: Form, file: Path, advance: Advance) -> str:
    """From the session's exact frames. Returns the file's checksum."""
    source = session.file_in(image, EXACT) or LOSSLESS.file_name(image.name)
    require_sound(folder, session, source)
    with file.open("wb") as opened:
        hashed = HashedFile(opened)
        writer = FrameWriter(hashed.write, image, form, is_bgr=session.sample_schema.channel_order == "bgr")
        for block in in_blocks(folder / source, image):
            writer.add(block)
            advance(block.nbytes)
        writer.finish()
    return hashed.checksum


class SizeEstimate:
    """The bytes of files that have yet to be made, going by a few frames of a few sessions."""

    _SESSIONS_TO_TRY = 4

    def __init__(self, store: Store) -> None:
        self._store = store
        self._shares: dict[tuple[str, Form], list[float]] = {}

    def of(self, session: Session, missing: Collection[tuple[Stream, Form]]) -> int:
        return sum(int(session.kept[i.name] * i.bytes * self._share(session, i, form)) for i, form in missing)

    def _share(self, session: Session, image: Stream, form: Form) -> float:
        if not form.is_pack:
            return 1
        shares = self._shares.setdefault((image.name, form), [])
        if len(shares) < self._SESSIONS_TO_TRY and (source := session.file_in(image, EXACT)):
            stored = open_frames(self._store.sessions / session.name / source, image)
            frames = read_frames(stored, np.linspace(0, len(stored) - 1, _FRAMES_TO_ESTIMATE_BY).astype(int))
            kept = shrunk(frames, image, form.size)
            shares.append(packed_share(kept, form.quality) * kept.nbytes / frames.nbytes)
        return sum(shares) / len(shares) if shares else 0
