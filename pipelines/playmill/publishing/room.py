"""Works out the disk that a build needs, and makes room for it or refuses it with the settings that would fit."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from rich.filesize import decimal

from playmill.config.settings import usable_cores
from playmill.config.stages import Encoding
from playmill.normalize.picks import read_frames
from playmill.publishing.conversion import Conversion, conversions_for, convert
from playmill.publishing.observations import with_statistics
from playmill.publishing.plan import Plan, can_append_to, stored_tensors
from playmill.runtime.progress import SILENT, Progress
from playmill.runtime.workers import Workers, run_on
from playmill.sessions.archive import Archive
from playmill.sessions.frame_files import first_of
from playmill.sessions.room import free_bytes, no_room
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session, find_session
from playmill.storage.forms import EXACT
from playmill.storage.frames import Form
from playmill.tables.columns import Array
from playmill.versions import retention
from playmill.versions.manifest import latest_version
from playmill.versions.tensor_file import sample_bytes

_LABEL_ROW_BYTES = 72
_SPARE_BYTES = 1 << 20
_BY_SIZE = ("normalized", "raw", "compact", "video")
_SESSIONS_TO_ESTIMATE_BY, _FRAMES_TO_ESTIMATE_BY = 4, 8


def prepare_frames(
    plan: Plan,
    selected: Sequence[Selected],
    only_copies: Collection[str],
    workers: Workers,
    at_once: int,
    progress: Progress,
) -> None:
    """Converts the selected sessions' frames to the plan's form. It may delete old versions to make room.

    `only_copies` are the paths of recordings that cannot be read again, which keep their lossless frames too. `at_once`
    is how many conversions may run together, for the estimate of the room.
    """
    if not (conversions := conversions_for(plan.store, selected, plan.settings, only_copies)):
        return
    published = [Path(file.path) for each in conversions for file in each.published.values()]
    make_room(plan, _peak_bytes(conversions, at_once), published, progress)
    work = sum(each.pixel_bytes * len(each.missing) for each in conversions)
    shown_as = progress.task(f"Converting frames ({plan.settings.storage})", work)
    run_on(workers, partial(convert, plan.store), conversions, shown_as)


def make_room(plan: Plan, new_bytes: int, reused: Collection[Path], progress: Progress) -> None:
    """Deletes old versions, oldest first, until `new_bytes` and the plan's tables fit on the disk.

    If they cannot fit, it deletes none and raises. A version that holds one of the `reused` files is spared.
    """
    store, needed = plan.store, new_bytes + _table_bytes(plan)
    if needed <= free_bytes(store):
        return
    spared = {path.parent.parent for path in reused}
    old = [folder for folder in retention.removable(store, Archive.load(store)) if folder not in spared]
    if needed > free_bytes(store) + (freed := retention.bytes_freed_by(old)):
        ways = [f"{setting} needs {decimal(size + _table_bytes(plan))}" for setting, size in _smaller_builds(plan)]
        if freed:
            ways.append(f"`playmill gc --all` frees {decimal(freed)} of old versions")
        raise no_room(store, f"The build needs {decimal(needed)}", ways, "free some space, or move the store")
    for folder in old:
        if free_bytes(store) < needed and retention.remove(store, folder):
            progress.note(f"Removed the version {folder.name} to make room.")


def bytes_to_convert(conversions: Sequence[Conversion]) -> list[int]:
    """Estimates the bytes that each conversion will write, by encoding a few frames of the first few sessions."""
    trials: defaultdict[tuple[str, Form], list[float]] = defaultdict(list)

    def share(conversion: Conversion, form: Form) -> float:
        if len(shares := trials[conversion.image.name, form]) < _SESSIONS_TO_ESTIMATE_BY:
            shares.append(form.estimate(conversion.image, partial(_some_frames, conversion, form.coded_together)))
        return fmean(shares)

    return [int(each.pixel_bytes * sum(share(each, form) for form in each.to_make)) for each in conversions]


def _some_frames(conversion: Conversion, run: int) -> Array:
    """Returns a few frames from all over a session, in runs of this many consecutive ones."""
    exact = first_of(conversion.held, EXACT)
    assert exact
    frames = exact.form.open(exact.path, conversion.image)
    firsts = np.linspace(0, max(0, len(frames) - run), max(2, _FRAMES_TO_ESTIMATE_BY // run)).astype(int)
    return read_frames(frames, (firsts[:, None] + np.arange(min(run, len(frames)))).ravel())


def _peak_bytes(conversions: Sequence[Conversion], at_once: int) -> int:
    """Estimates the most extra disk that the conversions need at any moment, if `at_once` of them run together."""
    written = bytes_to_convert(conversions)
    surplus = (Path(file.path).stat() for each in conversions for file in each.surplus)
    freed = sum(status.st_size for status in surplus if status.st_nlink == 1)
    in_flight = sum(sorted(written)[-at_once:])
    return min(sum(written), max(0, sum(written) - freed) + in_flight)


def _table_bytes(plan: Plan) -> int:
    return sum(plan.merged.summary.samples.values()) * _LABEL_ROW_BYTES + _SPARE_BYTES


def _smaller_builds(plan: Plan) -> Iterator[tuple[str, int]]:
    """Yields each setting that would make the build smaller, with the size of its shards and converted frames."""
    store, summary = plan.store, plan.merged.summary
    samples = sum(summary.samples.values())
    if plan.schema.images:
        found = [(each, find_session(store, each.session)) for each in summary.sources]
        exact = [
            Selected(each.path, each.day, session)
            for each, session in found
            if isinstance(session, Session) and session.can_give(store.sessions / session.name, Encoding())
        ]
        shards = samples * sample_bytes(stored_tensors(plan.tensors, plan.schema, "raw"))
        for storage in _BY_SIZE[_BY_SIZE.index(plan.settings.storage) + 1 :] if exact else ():
            conversions = conversions_for(store, exact, Encoding(storage=storage))
            yield f"storage={storage}", shards + _peak_bytes(conversions, usable_cores())

    latest, edits = latest_version(store), [each.as_written for each in summary.edits]
    if not latest or plan.base or plan.links_frames:
        return
    if can_append_to(latest.manifest, summary.sample_schema, plan.chosen, summary.settings, plan.settings, edits):
        kept = {shard.name for shard in latest.manifest.all_shards}
        appended = with_statistics(replace(plan, base=latest), SILENT)  # An append measures nothing.
        new = sum(len(shard) for shard in appended.shards if shard.name not in kept)
        if new < samples:
            yield "mode=append", new * sample_bytes(plan.stored_tensors)
