"""`playmill init` reads a few recordings, and writes a settings file that suits them."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rich.filesize import decimal

from playmill.captures.paths import task_in
from playmill.captures.scan import Capture
from playmill.config.settings import Settings, function_in, is_table, usable_cores
from playmill.config.source import FILE_NAME, FOLDERS, as_toml, dotted, locate_function, refuse_overlap, validate
from playmill.config.stages import ReadSettings
from playmill.formats.arrays import ARRAYS
from playmill.formats.containers.pictures import PICTURE_SUFFIXES
from playmill.formats.containers.video import VIDEO_SUFFIXES
from playmill.formats.reader import Source
from playmill.formats.screen.reading import USUAL_RATE
from playmill.formats.screenshots import SCREENSHOTS
from playmill.formats.tables import TABLE
from playmill.merge.splits import FEWEST_TO_SPLIT
from playmill.model.errors import EmptyFolderError, NothingReadableError, SettingsError, counted
from playmill.sessions.forecast import cost_of, plain_bytes
from playmill.sessions.selection import Verdict
from playmill.sessions.session import Session
from playmill.sessions.survey import Screen, a_few_of, recordings_at, screens_among, survey
from playmill.timed.controls import MOUSE, PAD
from playmill_cli.output import Output
from playmill_cli.settings_file import write_settings
from playmill_cli.verdicts import report_kinds, report_reasons, report_warnings

_RECORDINGS_READ = 6
_LONG_VIDEO_BYTES = 20 * 10**6
_VIDEO_SIDE = 224
_BLOCK_SIDE = 16  # Video codecs and vision models both cut a frame into squares of this size.
_SECONDS_TO_START = 5
_LARGE_BYTES = 5 * 10**9
_AS_READ = "Later recordings are read in the same way, or else rejected."
_REASONS = {
    "events.keys": "Your logs use these keys in play. Each becomes a control. No other key is ever stored.",
    "events.mouse": "Your logs have no click and hardly a move of the mouse, so the mouse gives no controls. "
    "Delete this line if you come to play with the mouse.",
    "rate": "Steps a second. Each step has one frame, and the keys and mouse movement until the next step.",
    "storage": "Frames are stored as video, which is far smaller than tensors and loses some detail.",
    "video.size": "Frames are shrunk to this [height, width], about the size that vision models take.",
    "compact.size": "Frames are shrunk to this [height, width], about the size that vision models take.",
    "split.by": "Your recordings have several tasks, so each task gets its share of train, dev and test.",
    "arrays.observations": f"The arrays that were read as observations. {_AS_READ}",
    "arrays.actions": "The array that was read as the actions.",
    "arrays.action_kind": "What the actions seem to be, judging by their values.",
}
_REASON_FOR_COMPACT = "Your frames are large when uncompressed. compact compresses each one, and loses nothing."
_NONE_CAN_BE_USED = "None of these recordings can be used yet. Mend what is named above, and then run `playmill run`."


class _Survey(NamedTuple):
    fitting: dict[str, Any]
    """The suggested settings, by their dotted names."""
    rejected: int
    """How many of the recordings that were read cannot be used."""
    are_all_rejected: bool


def init(folder: Path, file: Path | None, given: Mapping[str, Any], output: Output) -> None:
    """Writes the settings file, with the settings that were `given` as flags and those that fit the recordings."""
    file, given = Path(os.path.normpath((file or folder / FILE_NAME).absolute())), dotted(given)
    if file.exists():
        raise SettingsError(f"{file} already exists: edit it, or delete it first.")
    # A path in a flag is relative to the current folder, but a path in the settings file is relative to that file.
    places = {name: Path(given[name]).expanduser().resolve() for name in (*FOLDERS, "edits") if name in given}
    here = file.parent.resolve()
    paths = {name: _seen_from(here, path) for name, path in places.items()}
    for key, value in given.items():
        if key.startswith(("recipe", "columns.")) and function_in(value):
            paths[key] = _seen_from(here, Path(locate_function(value, Path.cwd())))
        elif key.startswith("columns.") and is_table(str(value)):
            paths[key] = _seen_from(here, Path(value).expanduser().resolve())
    captures, store = (places.get(name, here / name) for name in FOLDERS)
    if here.is_relative_to(captures):
        raise SettingsError(
            f"playmill never writes among your recordings, and {here} is inside them. "
            f"Run `playmill init --captures {captures}` in another folder."
        )
    if "captures" not in given and not captures.is_dir():
        _refuse_a_folder_of_recordings(here, folder)
    refuse_overlap(captures, store)
    try:
        found = _survey(validate({**given, "captures": captures}), output) if captures.is_dir() else None
    except NothingReadableError:
        write_settings(file, {**given, **paths})
        output.on_error["config"] = str(file)
        output.say(f"Wrote {file}. If a reason given here names a setting, add it to that file.")
        raise
    fitting = found.fitting if found else {}
    # The size belongs to the storage that is used, which the user may have chosen.
    if size := fitting.pop("video.size", None) or fitting.pop("compact.size", None):
        storage = given.get("storage", fitting["storage"])
        fitting |= {f"{storage}.size": size} if storage in ("video", "compact") else {}
    fitting = {key: value for key, value in fitting.items() if key not in given}
    reasons = _REASONS | ({"storage": _REASON_FOR_COMPACT} if fitting.get("storage") == "compact" else {})
    write_settings(file, {**given, **paths}, {key: (value, reasons[key]) for key, value in fitting.items()})
    if "captures" in given and not captures.is_dir():
        output.note(f"Warning: there is no folder {captures}. If that is a typo, change captures in {file}.", "yellow")
    if found and found.are_all_rejected:
        output.on_error |= {"config": str(file), "fitted": fitting}
        output.say(f"Wrote {file}, with the settings that suit your recordings.")
        raise NothingReadableError(_NONE_CAN_BE_USED)
    forecast = _forecast(validate({**fitting, **given, "captures": captures})) if fitting else None
    output.answer({"config": str(file), "fitted": fitting, "forecast": forecast and forecast._asdict()})
    output.say(f"Wrote {file}{'. It explains these settings, which suit your recordings:' if fitting else ''}")
    for key, value in fitting.items():
        output.say(f"  {key} = {as_toml(value)}")
    if forecast:
        output.say(
            f"The store will take about {decimal(forecast.bytes)}, and the build about {_spoken(forecast.seconds)}."
        )
    if not found:
        output.say(
            f"{captures} has no recordings yet, so the file has no settings that suit them. "
            "Once you have some, delete the file and run `playmill init --captures FOLDER`."
        )
    where = "" if here == Path.cwd().resolve() else f" in {here}"
    without = f", without the {counted(found.rejected, 'recording')} rejected above" if found and found.rejected else ""
    output.say(f"{'Next' if found else 'Then'}, `playmill run`{where} builds the dataset{without}.")


def _refuse_a_folder_of_recordings(project: Path, as_typed: Path) -> None:
    """Raises if the project's folder is another than the current one, and holds recordings.

    `playmill init ~/recordings` is an easy mistake for `playmill init --captures ~/recordings`.
    """
    if project.is_dir() and not Path.cwd().resolve().is_relative_to(project):
        with suppress(EmptyFolderError):
            example = recordings_at(project, Settings(captures=project))[0].path
            raise SettingsError(
                f"{as_typed} holds recordings, such as {example}, and playmill never writes among them. "
                f"Name that folder with --captures: `playmill init --captures {as_typed}`."
            )


def _survey(settings: Settings, output: Output) -> _Survey | None:
    """Reads a few of the recordings, prints what they hold, and suggests settings.

    It returns None for a folder with no recordings. It raises `NothingReadableError` if there are files, and a build
    would get no sample from those that it read, unless they are screen recordings, whose logs still suggest settings.
    """
    try:
        captures = recordings_at(settings.captures, settings)
    except NothingReadableError:
        raise
    except EmptyFolderError as error:
        output.note(str(error), "yellow")
        return None
    verdicts = survey(_quick_to_read(a_few_of(captures, _RECORDINGS_READ)), settings, output)
    some_of = f"{len(verdicts):,} of the " if len(verdicts) < len(captures) else ""
    output.say(f"Read {some_of}{counted(len(captures), 'recording')} in {settings.captures}.")
    report_kinds(verdicts, settings, output)
    report_reasons(verdicts, output)
    report_warnings(verdicts, output)
    taken = [each for each in captures if not each.excluded]
    rejected = sum(each.status == "rejected" for each in verdicts)
    return _Survey(_fitting(verdicts, taken, settings, output), rejected, 0 < rejected == len(taken))


def _fitting(
    verdicts: Sequence[Verdict], taken: Sequence[Capture], settings: Settings, output: Output
) -> dict[str, Any]:
    """Returns the settings that suit the recordings `taken`, of which a few were read and have `verdicts`."""
    sessions = [each.session for each in verdicts if each.session]
    by_task = {"split.by": "task"} if sessions and _has_tasks(sessions, taken) else {}
    if screens := screens_among(taken, settings, output):
        return _for_screens(screens) | by_task
    if verdicts and all(each.status == "rejected" for each in verdicts):
        raise NothingReadableError(_NONE_CAN_BE_USED)
    if not sessions:
        return {}
    # If the file named the arrays, recordings of another kind would be refused for lacking them.
    is_one_kind = len({(each.files.found_by, each.location.suffix) for each in taken}) == 1 and len(sessions) == len(
        verdicts
    )
    fitting = (_members(sessions) if is_one_kind else {}) | by_task
    with_video = {each.path for each in taken if _has_video(each)}
    if videos := [each.session for each in verdicts if each.session and each.path in with_video]:
        return fitting | _for_videos(videos)
    frames = _frame_bytes({each.path: each.session for each in verdicts if each.session}, taken)
    if _may_shrink(settings) and _are_screenshots(sessions, taken) and (size := _smaller_size(_shapes(sessions))):
        fitting |= {"storage": "compact", "compact.size": size}
        output.say(
            f"At their full size and uncompressed, the pictures would take about {decimal(frames)}, so they will be "
            f"shrunk to {size[0]}×{size[1]} pixels, about the size that vision models take, and compressed."
        )
    elif frames >= _LARGE_BYTES:
        fitting["storage"] = "compact"
        output.say(
            f"Uncompressed, the frames would take about {decimal(frames)}, so they will be stored as compact, which "
            'loses nothing. storage = "video" is far smaller, and loses some detail.'
        )
    return fitting


def _may_shrink(settings: Settings) -> bool:
    """Tells whether the user has left the frames' size open. A recipe's boxes may count on the recorded size."""
    can_shrink = settings.storage in ("compact", "video") or "storage" not in settings.model_fields_set
    return can_shrink and not (settings.recipe or settings.recipes or settings.compact.size or settings.video.size)


def _are_screenshots(sessions: Sequence[Session], captures: Sequence[Capture]) -> bool:
    """Tells whether the frames are picture files, with their actions in their names or in a plain log or array."""
    formats = {each.format for each in sessions if each.sample_schema.images}
    has_pictures = any(file.lower().endswith(PICTURE_SUFFIXES) for each in captures for _, file in each.files.beside)
    return formats == {SCREENSHOTS.name} or (has_pictures and formats in ({TABLE.name}, {ARRAYS.name}))


def _quick_to_read(captures: list[Capture]) -> list[Capture]:
    """Leaves out all but the shortest of any long videos, each of which takes minutes to decode."""
    long = sorted(
        (each for each in captures if _has_video(each) and each.stamp.size > _LONG_VIDEO_BYTES),
        key=lambda each: each.stamp.size,
    )
    return [each for each in captures if each not in long[1:]]


def _for_screens(screens: Sequence[Screen]) -> dict[str, Any]:
    """Returns settings with the keys that play uses, and a rate and a size of frame fit for training."""
    keys = {name for each in screens for name in each.controls if name not in MOUSE and not name.startswith(PAD)}
    has_mouse = any(name in MOUSE for each in screens for name in each.controls)
    needs_mouse = any(each.uses_mouse or set(each.controls) <= set(MOUSE) for each in screens)
    mouse = {"events.mouse": False} if has_mouse and not needs_mouse else {}
    storage = _as_video([each.frame_shape for each in screens])
    return {"events.keys": sorted(keys), **mouse, "rate": USUAL_RATE, **storage}


def _for_videos(sessions: Sequence[Session]) -> dict[str, Any]:
    """Returns settings for videos with a row for each frame. Those are the user's steps, so they keep their rate."""
    return _as_video(shapes) if (shapes := _shapes(sessions)) else {}


def _shapes(sessions: Sequence[Session]) -> list[tuple[int, ...]]:
    return [each.sample_schema.images[0].shape for each in sessions if each.sample_schema.images]


def _as_video(shapes: Sequence[tuple[int, ...]]) -> dict[str, Any]:
    """Returns the settings that store frames of the commonest of these shapes as video, at about 224 pixels.

    As recorded, the frames of an hour at 720p would take 200 GB.
    """
    return {"storage": "video"} | ({"video.size": size} if (size := _smaller_size(shapes)) else {})


def _smaller_size(shapes: Sequence[tuple[int, ...]]) -> list[int] | None:
    """Returns the commonest of these shapes' height and width, shrunk to about 224 pixels, or None if it is smaller."""
    ((height, width, _), _), *_ = Counter(shapes).most_common(1)
    if (scale := _VIDEO_SIDE / max(height, width)) >= 1:
        return None
    return [min(side, _BLOCK_SIDE * max(1, round(side * scale / _BLOCK_SIDE))) for side in (height, width)]


class _Forecast(NamedTuple):
    bytes: int
    seconds: int


def _forecast(settings: Settings) -> _Forecast | None:
    """Estimates the size of a video store and the time of its first build, if the recordings have videos."""
    if settings.storage != "video":
        return None
    reading = ReadSettings.of(settings)
    sources = [Source(each.files, reading) for each in recordings_at(settings.captures, settings) if not each.excluded]
    cost, plain = cost_of(sources, reading), sum(map(plain_bytes, sources))
    seconds = _SECONDS_TO_START + plain * cost.cpu_seconds / usable_cores()
    return _Forecast(round(plain * cost.bytes), round(seconds)) if cost.cpu_seconds else None


def _spoken(seconds: int) -> str:
    for unit, length in (("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(seconds, "second")


def _frame_bytes(read: Mapping[str, Session], captures: Sequence[Capture]) -> int:
    """Estimates the uncompressed size of all the captures' frames, from the few recordings that were read."""
    pixels = sum(each.kept[image.name] * image.bytes for each in read.values() for image in each.sample_schema.images)
    share = sum(each.stamp.size for each in captures if each.path in read) / sum(each.stamp.size for each in captures)
    return int(pixels / share)


def _has_video(capture: Capture) -> bool:
    return any(
        name.lower().endswith(VIDEO_SUFFIXES) for name in (capture.path, *(file for _, file in capture.files.beside))
    )


def _members(sessions: Sequence[Session]) -> dict[str, Any]:
    """Returns `arrays.*` settings that name the observation and action arrays which these sessions were read from.

    With them, a later recording is read in the same way or refused. The result is empty if the sessions were read in
    different ways, or if their format does not find its arrays by name. It is also empty for words and for plain
    columns, since a later recording may have more of those, and they are then joined by name.
    """
    readings = {
        (each.conventions.observations, each.conventions.actions, each.sample_schema.targets) for each in sessions
    }
    conventions = [each.conventions for each in sessions]
    if len(readings) > 1 or not all(each.are_by_name and not each.is_in_words for each in conventions):
        return {}
    if any(doubt.code == "footage_left_out" for each in conventions for doubt in each.doubts):
        return {}  # Naming the observations would end that warning.
    observations, actions, (target, *others) = readings.pop()
    if len(actions) > 1 or sum(each.shape == (1,) for each in sessions[0].sample_schema.sensors) > 1:
        return {}
    kind = {} if others else {"arrays.action_kind": target.kind}
    return {"arrays.observations": list(observations), "arrays.actions": list(actions), **kind}


def _has_tasks(sessions: Sequence[Session], captures: Sequence[Capture]) -> bool:
    """Tells whether to suggest `split.by = "task"`: there are several tasks, with enough episodes on average."""
    own_folders = sessions[0].conventions.own_folders
    tasks = {task for each in sessions for task in each.tasks if task}
    tasks = tasks or {task_in(each.path, own_folders) for each in captures}
    episodes = len(captures) * sum(each.episodes for each in sessions) / len(sessions)
    return len(tasks) > 1 and episodes / len(tasks) >= FEWEST_TO_SPLIT


def _seen_from(folder: Path, path: Path) -> str:
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
