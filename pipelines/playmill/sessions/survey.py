"""Reads recordings outside any store, to say what they hold before anything is built."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.captures.inventory import no_recording
from playmill.captures.scan import Capture, scan
from playmill.config.settings import Settings
from playmill.config.stages import Encoding, ReadSettings, ScanSettings, SelectSettings
from playmill.formats.folders import natural_order
from playmill.formats.reader import Files, Source, Stamp
from playmill.formats.registry import readers
from playmill.model.errors import MissingPackageError, PlaymillError, SettingsError
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.sessions.ingest import Postponed
from playmill.sessions.intake import Outcome
from playmill.sessions.reading import identify, read, read_with_its_reader
from playmill.sessions.selection import Verdict, judge
from playmill.sessions.sink import SessionSink
from playmill.timed.controls import MOUSE_BUTTONS, MOUSE_DX, MOUSE_DY, WHEEL, Amounts, Controls, Spans

_DEEPEST_FILE_OF_A_DATASET = 4
_SHARE_OF_STRAY_MOVES = 0.02


def recordings_at(path: Path, settings: Settings) -> list[Capture]:
    """Returns the recordings that a user means by a path: a folder, a file, or a path as `status` shows it."""
    captures = ScanSettings.of(settings)
    if not path.exists() and settings.captures.is_dir():
        listed = scan(captures, 0).captures if not (settings.captures / path).exists() else []
        if shown := [each for each in listed if each.path == path.as_posix()]:
            return shown
        path = settings.captures / path if (settings.captures / path).exists() else path
    if not path.exists():
        raise SettingsError(f"{path} does not exist: give the path of a recording, or of a folder of them.")
    path = path.absolute()
    if path.is_dir():
        unfiltered = captures.model_copy(update={"captures": path, "include": (), "exclude": ()})
        listing = scan(captures if path.resolve() == settings.captures.resolve() else unfiltered, 0)
        if not listing.captures:
            raise no_recording(str(path), listing, unfiltered)
        return sorted(listing.captures, key=lambda each: natural_order(each.path))
    for folder in path.parents[:_DEEPEST_FILE_OF_A_DATASET]:
        # The folder above is in reach too, since a log's video or pictures may lie in one beside its own.
        around = captures.model_copy(update={"captures": folder.parent, "include": (), "exclude": ()})
        listed = scan(around, 0, only_in=folder.name).captures
        if found := [each for each in listed if _is_among(path, each.files)]:
            return found
    return [Capture(path.name, Files(path), Stamp.of(path), excluded=False)]


def _is_among(path: Path, files: Files) -> bool:
    return files.location == path or any(file == str(path) for _, file in files.beside)


def a_few_of(captures: Sequence[Capture], most: int) -> list[Capture]:
    """Returns up to `most` of the recordings that are not excluded, from as many formats and folders as possible."""
    kinds: defaultdict[object, defaultdict[Path, list[Capture]]] = defaultdict(lambda: defaultdict(list))
    for each in (each for each in captures if not each.excluded):
        kinds[each.files.found_by, each.location.suffix.lower()][each.location.parent].append(each)
    in_turn = [[each for each in chain(*zip_longest(*folders.values())) if each] for folders in kinds.values()]
    return [each for each in chain(*zip_longest(*in_turn)) if each][:most]


def look_at(
    capture: Capture, settings: Settings, advance: Advance, folder: Path | None = None, *, keeps_images: bool = False
) -> Outcome:
    """Reads a recording as a build would, but into no store. Returns its session, or why it has none.

    The session's files are written to `folder` if that is given, and include the frames only with `keeps_images`.
    """
    source = Source(capture.files, ReadSettings.of(settings))
    try:
        return read(
            source, identify(source), folder, advance, Encoding(storage="raw") if folder and keeps_images else None
        )
    except MissingPackageError as error:
        return Postponed("needs_package", str(error))


class Screen(NamedTuple):
    """What a screen recording is known to hold before any of its frames is decoded."""

    controls: tuple[str, ...]
    frame_shape: tuple[int, ...]
    uses_mouse: bool


def _uses_mouse(controls: Controls) -> bool:
    """Tells whether a log has a click or a turn of the wheel, or more moves than a mouse that lies unused may make."""
    seconds = set[float]()
    for name, control in controls.streams.items():
        if name in MOUSE_BUTTONS and isinstance(control, Spans) and len(control.starts):
            return True
        if name in (MOUSE_DX, MOUSE_DY, WHEEL) and isinstance(control, Amounts):
            for times, amounts in control.blocks():
                if name == WHEEL and amounts.any():
                    return True
                seconds.update(np.unique(np.floor(times[amounts != 0])).tolist())
    return len(seconds) > _SHARE_OF_STRAY_MOVES * (controls.stop - controls.start)


def screens_among(captures: Sequence[Capture], settings: Settings, progress: Progress) -> list[Screen]:
    """Reads the log of each screen recording among `captures`, and decodes no video."""
    found, reading = list[Screen](), ReadSettings.of(settings)

    class StopsBeforeFrames(SessionSink):
        def expect_screen(self, controls: Controls, frame_shape: tuple[int, ...]) -> None:
            found.append(Screen(controls.names, frame_shape, _uses_mouse(controls)))
            raise EOFError

    def look(capture: Capture, report: Advance) -> None:
        source = Source(capture.files, reading)
        with suppress(EOFError, PlaymillError, OSError):  # A build will say what is wrong with it.
            read_with_its_reader(source, StopsBeforeFrames(None, lambda _: None, source.limits, None))
        report(capture.stamp.size)

    of_events = [each for each in captures if each.files.found_by and readers()[each.files.found_by].default_rate]
    with progress.task("Reading the logs", sum(each.stamp.size for each in of_events)) as advance:
        run_tasks(look, of_events, settings.worker_count, advance)
    return sorted(found)


def survey(captures: Sequence[Capture], settings: Settings, progress: Progress) -> list[Verdict]:
    """Reads and judges each recording on its own, so that none is rejected for being unlike the others."""
    taken, judging = [each for each in captures if not each.excluded], SelectSettings.of(settings)
    with progress.task("Reading", sum(each.stamp.size for each in taken)) as advance:
        outcomes = run_tasks(
            lambda capture, report: look_at(capture, settings, report), taken, settings.worker_count, advance
        )
    return [
        judge(capture.path, "", outcome, judging, path_under_captures(capture, settings))
        for capture, outcome in zip(taken, outcomes, strict=True)
    ]


def path_under_captures(capture: Capture, settings: Settings) -> str:
    """Returns the path by which edits name a recording, though it may have been listed from another folder."""
    files, root = capture.files, settings.captures.resolve()
    location = files.location.parent.resolve() / (files.location.name if files.name is None else files.name)
    return location.relative_to(root).as_posix() if location.is_relative_to(root) else capture.path
