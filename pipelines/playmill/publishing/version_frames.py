"""Puts the frame files into a version, without the frames that it does not use, such as cut ones.

If the shards use all of a recording's frames, the version hard-links its session's file. If they use only some, it gets
a copy with zeros in place of the rest. If they use none, it gets no file. The gaps between the splits of a long
recording count as used: they hide nothing, and would have nearly every screen recording copied.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.edits.placed import CUT, Edits
from playmill.merge.summary import SourceRecording
from playmill.model.names import FRAMES, MISSING, SESSION_ID
from playmill.model.records import content_name
from playmill.model.schema import Stream
from playmill.publishing.conversion import file_in_version, write_black
from playmill.publishing.plan import Plan
from playmill.publishing.room import make_room
from playmill.publishing.shards import ShardSet
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.sessions.frame_files import SessionFile, damaged_session, frame_files, require_first_of
from playmill.sessions.session import Session, read_frame_hashes, read_rows
from playmill.storage.files import link_or_copy
from playmill.storage.forms import forms_for
from playmill.tables.columns import Array, mask_at
from playmill.versions.checksums import check_file
from playmill.versions.manifest import FrameFile, latest_version
from playmill.versions.served import served_frames, unserved_ranges, write_frame_file


class _Original(NamedTuple):
    """A session's frame file at `path`, and the manifest's record for it. `file` has the checksum before blanking."""

    source: SourceRecording
    session: Session
    image: Stream | None
    """The image as the session has it. None for a camera that it lacks, whose `path` has one black frame."""
    path: Path
    file: FrameFile


def place_frames(
    folder: Path, plan: Plan, shards: ShardSet, threads: int, progress: Progress
) -> list[tuple[FrameFile, bytes]]:
    """Links or copies the sessions' frames into the staged version `folder`. It may delete old versions for room.

    Returns the manifest's record of each file, with its block checksums.
    """
    with plan.store.staging() as scratch:
        return _place(folder, _wanted_files(plan, shards, scratch), plan, shards.vouched, threads, progress)


def _place(
    folder: Path, wanted: Sequence[_Original], plan: Plan, vouched: dict[str, bytes], threads: int, progress: Progress
) -> list[tuple[FrameFile, bytes]]:
    def check_and_place(original: _Original, advance: Advance) -> tuple[FrameFile, bytes]:
        *_, path, file = original
        block_checksums = check_file(path, file.xxh3_128, advance)
        if file.blank:
            return write_frame_file(path, folder, file, plan.schema, None, advance)
        link_or_copy(path, folder / file.file)
        return file, block_checksums

    (folder / "frames").mkdir()
    latest, placed = latest_version(plan.store), {}
    if latest:  # What the current version has already is linked without being read.
        earlier = {each.file: each for each in latest.manifest.frame_files if each.xxh3_128 in vouched}
        for *_, path, file in wanted:
            if file.blank and (copy := earlier.get(file.file)):
                link_or_copy(latest.folder / copy.file, folder / copy.file)
                placed[file.file] = copy.model_copy(update={"tensor": file.tensor}), vouched[copy.xxh3_128]
            elif not file.blank and file.xxh3_128 in vouched:
                link_or_copy(path, folder / file.file)
                placed[file.file] = file, vouched[file.xxh3_128]
    new = [each for each in wanted if each.file.file not in placed]
    new.sort(key=lambda each: not each.file.blank)  # Copies take longest, so the other files are checked meanwhile.
    if copied_bytes := sum(each.file.bytes for each in new if each.file.blank):
        make_room(plan, copied_bytes, (), progress)
    with progress.task("Checking frames", sum(each.file.bytes for each in new)) as advance:
        placed |= {file.file: (file, blocks) for file, blocks in run_tasks(check_and_place, new, threads, advance)}
    return [placed[each.file.file] for each in wanted]


def _wanted_files(plan: Plan, shards: ShardSet, scratch: Path) -> list[_Original]:
    originals = _originals(plan, scratch)
    counts = [each.session.kept[each.image.name] if each.image else 1 for each in originals]
    located = [(each.shard, each.location) for each in shards.files]
    served = served_frames(located, [each.file for each in originals], counts)
    kept = _with_shared_frames(originals, served) if plan.merged.summary.dropped["shared_frame"] else served
    return [
        original._replace(file=_blanked(original, unserved_ranges(is_kept | _harmless(original, plan))))
        for original, is_served, is_kept in zip(originals, served, kept, strict=True)
        if is_served.any()
    ]


def _harmless(original: _Original, plan: Plan) -> Array | bool:
    """Returns a mask of the slots that need no blanking: zeros already, or in a gap between splits and not cut."""
    source, session, image, path, file = original
    if not image:
        return True
    zeros = file.form.known_zeros(path, image)
    if not source.parts:
        return zeros
    rows = read_rows([session], [path.parent])
    in_gap = np.ones(session.rows, bool)
    for part in source.parts:
        in_gap[part.start : part.stop] = False
    is_private = rows.get(MISSING, np.zeros(session.rows, bool))
    for label, recording, (start, stop) in Edits(plan.merged.summary.edits).ranges:
        is_private[start:stop] |= (label, recording) == (CUT, source.path)
    slots, count = rows[file.tensor], session.kept[image.name]
    return np.asarray(zeros | mask_at(count, slots[in_gap].ravel()) & ~mask_at(count, slots[is_private].ravel()))


def _originals(plan: Plan, scratch: Path) -> list[_Original]:
    """Lists a file for each image of each recording. Those of lacking cameras are written into `scratch`."""
    originals, summary = [], plan.merged.summary
    forms_of = cache(lambda image: forms_for(image, plan.settings))

    @cache
    def black(image: Stream) -> SessionFile:
        path = scratch / (form := forms_of(image)[0]).file_name(image.name)
        return SessionFile(form, str(path), write_black(image, form, path))

    numbers = plan.merged.sources[SESSION_ID].tolist()
    for source, session, number in zip(summary.sources, plan.sessions, numbers, strict=True):
        folder = f"{plan.store.sessions}/{source.session}"
        for image in summary.sample_schema.images:
            # A file is named after the session's own image, by which conversions and repairs look for it.
            if own := session.recorded_input(image):
                form, path, checksum = require_first_of(
                    frame_files(folder, own, session.checksums), forms_of(own), folder
                )
                listed = file_in_version(session.name, form, own.name)
            else:
                form, path, checksum = black(image)
                listed = file_in_version(f"{session.name}-black", form, image.name)
            if not checksum:
                raise damaged_session(folder)
            size = (location := Path(path)).stat().st_size
            file = FrameFile(file=listed, bytes=size, xxh3_128=checksum, id=number, tensor=image.name)
            originals.append(_Original(source, session, own, location, file.with_index(location)))
    return originals


def _with_shared_frames(originals: Sequence[_Original], served: Sequence[Array]) -> list[Array]:
    """Returns the `served` masks of the frames to keep, also true where an identical frame is kept in any recording.

    T.E.D.D.'s files overlap by a few frames. Blanking those would hide nothing, and copy every dev and test file.
    """
    numbers = [number for number, each in enumerate(originals) if each.file.tensor == FRAMES]
    hashes = {n: read_frame_hashes(originals[n].path.parent, originals[n].session) for n in numbers}
    unserved = np.concatenate([hashes[number][~served[number]] for number in numbers])
    all_served = np.concatenate([hashes[number][served[number]] for number in numbers])
    shared = unserved[np.isin(unserved, all_served)]
    return [
        mask | np.isin(hashes[number], shared) if number in hashes and not mask.all() else mask
        for number, mask in enumerate(served)
    ]


def _blanked(original: _Original, blank: tuple[tuple[int, int], ...]) -> FrameFile:
    """Returns the manifest's record for a copy of the file with the slot ranges `blank` zeroed. It writes nothing.

    The copy gets a name of its own, so that it cannot pass for the original. With no ranges, nothing changes.
    """
    file = original.file
    if not (blank and original.image):
        return file
    stem = f"{original.session.name}-{content_name(file.xxh3_128, blank)}"
    return file.model_copy(update={"file": file_in_version(stem, file.form, original.image.name), "blank": blank})
