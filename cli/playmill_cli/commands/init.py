"""`playmill init` reads a few recordings, and writes a settings file that suits them."""

import json
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from rich.filesize import decimal

from playmill.captures.paths import task_in
from playmill.captures.scan import Capture
from playmill.config.settings import Settings, function_in, setting_fields, usable_cores
from playmill.config.source import FILE_NAME, FOLDERS, dotted, locate_function, refuse_overlap, validate
from playmill.config.stages import ReadSettings
from playmill.formats.containers.video import VIDEO_SUFFIXES
from playmill.formats.reader import Source
from playmill.formats.screen.reading import USUAL_RATE
from playmill.merge.splits import FEWEST_TO_SPLIT
from playmill.model.errors import EmptyFolderError, NothingReadableError, SettingsError, counted
from playmill.sessions.forecast import cost_of, plain_bytes
from playmill.sessions.session import Session
from playmill.sessions.survey import Screen, a_few_of, recordings_at, screens_among, survey
from playmill.timed.controls import MOUSE, PAD
from playmill_cli.output import Output
from playmill_cli.verdicts import report_kinds, report_reasons, report_warnings

_RECORDINGS_READ = 6
_LONG_VIDEO_BYTES = 20 * 10**6
_VIDEO_SIDE = 224
_BLOCK_SIDE = 16  # Video codecs and vision models both cut a frame into squares of this size.
_SECONDS_TO_START = 5
_LARGE_BYTES = 5 * 10**9
_HEADING = """\
# Settings for playmill. Remove the # before a line to change it.
# Paths are relative to this file. Put Windows paths in single quotes: captures = 'D:\\recordings'
"""


def init(folder: Path, file: Path | None, chosen: Mapping[str, Any], output: Output) -> None:
    file, chosen = (file or folder / FILE_NAME).absolute(), dotted(chosen)
    if file.exists():
        raise SettingsError(f"{file} already exists: edit it, or delete it first.")
    # A path in a flag is relative to the current folder, but a path in the settings file is relative to that file.
    given = {name: Path(chosen[name]).expanduser().resolve() for name in (*FOLDERS, "edits") if name in chosen}
    here = file.parent.resolve()
    paths = {name: _seen_from(here, path) for name, path in given.items()}
    for key in (key for key in chosen if key.startswith("recipe") and function_in(chosen[key])):
        paths[key] = _seen_from(here, Path(locate_function(chosen[key], Path.cwd())))
    captures, store = (given.get(name, here / name) for name in FOLDERS)
    if here.is_relative_to(captures):
        raise SettingsError(f"{here} is inside the captures, where playmill never writes: give init another folder.")
    refuse_overlap(captures, store)
    try:
        fitting = _fitting(validate({**chosen, "captures": captures}), output) if captures.is_dir() else {}
    except NothingReadableError:
        write_settings(file, {**chosen, **paths})
        output.on_error["config"] = str(file)
        output.say(f"Wrote {file}, for the settings that these files need.")
        raise
    if (storage := chosen.get("storage", "video")) != "video" and (size := fitting.pop("video.size", None)):
        fitting |= {"compact.size": size} if storage == "compact" else {}
    fitting = {key: value for key, value in fitting.items() if key not in chosen}
    forecast = _forecast(validate({**fitting, **chosen, "captures": captures})) if fitting else None
    write_settings(file, {**fitting, **chosen, **paths})
    if "captures" in chosen and not captures.is_dir():
        output.note(f"Warning: {captures} is not a folder yet. If that is a slip, mend captures in the file.", "yellow")
    output.answer({"config": str(file), "fitted": fitting, "forecast": forecast and forecast._asdict()})
    output.say(f"Wrote {file}{', with:' if fitting else ''}")
    for key, value in fitting.items():
        output.say(f"  {key} = {_as_toml(value)}")
    if forecast:
        output.say(
            f"From a sample, the store will take about {decimal(forecast.bytes)}, "
            f"and the build about {_spoken(forecast.seconds)}."
        )
    if "captures" not in chosen and not captures.is_dir():
        output.say("Set captures in it to your folder of recordings.")
    output.say("`playmill run` in that folder builds the dataset, and `playmill ui` keeps it up to date.")


def _fitting(settings: Settings, output: Output) -> dict[str, Any]:
    """Reads a few of the recordings, prints what they hold, and returns suggested settings by their dotted names.

    It raises `NothingReadableError` if there are files, and a build would get no sample from those that it read.
    """
    try:
        captures = recordings_at(settings.captures, settings)
    except NothingReadableError:
        raise
    except EmptyFolderError as error:
        output.note(str(error), "yellow")
        return {}
    verdicts = survey(_quick_to_read(a_few_of(captures, _RECORDINGS_READ)), settings, output)
    output.say(f"Read {len(verdicts):,} of the {counted(len(captures), 'recording')} in {settings.captures}.")
    report_kinds(verdicts, settings, output)
    report_reasons(verdicts, output)
    report_warnings(verdicts, output)
    taken = [each for each in captures if not each.excluded]
    sessions = [each.session for each in verdicts if each.session]
    by_task = {"split.by": "task"} if sessions and _has_tasks(sessions, taken) else {}
    if screens := screens_among(taken, settings, output):
        return _for_screens(screens) | by_task
    if verdicts and all(each.status == "rejected" for each in verdicts):
        raise NothingReadableError(
            "None of these can be built as it is. Do as the reasons above say, and then `playmill run`."
        )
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
    if frames >= _LARGE_BYTES:
        fitting["storage"] = "compact"
        output.say(
            f"Uncompressed, their frames would take about {decimal(frames)}. compact loses nothing. "
            "storage=video is far smaller, and loses some detail."
        )
    return fitting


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
    return {"events.keys": sorted(keys), "rate": USUAL_RATE} | _as_video([each.frame_shape for each in screens])


def _for_videos(sessions: Sequence[Session]) -> dict[str, Any]:
    """Returns settings for videos with a row for each frame. Those are the user's steps, so they keep their rate."""
    shapes = [each.sample_schema.images[0].shape for each in sessions if each.sample_schema.images]
    return _as_video(shapes) if shapes else {}


def _as_video(shapes: Sequence[tuple[int, ...]]) -> dict[str, Any]:
    """Returns the settings that store frames of the commonest of these shapes as video, at about 224 pixels.

    As recorded, the frames of an hour at 720p would take 200 GB.
    """
    ((height, width, _), _), *_ = Counter(shapes).most_common(1)
    if (scale := _VIDEO_SIDE / max(height, width)) >= 1:
        return {"storage": "video"}
    size = [min(side, _BLOCK_SIDE * max(1, round(side * scale / _BLOCK_SIDE))) for side in (height, width)]
    return {"storage": "video", "video.size": size}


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


def write_settings(file: Path, chosen: Mapping[str, Any]) -> None:
    """Writes a TOML settings file that lists every setting under its description.

    The settings in `chosen` get those values. The others are commented out, and show an example or their default.
    """
    settings: Settings = validate(chosen)
    values = settings.model_dump(mode="json") | settings.model_dump(
        mode="json", include={"recipes"}, exclude_unset=True
    )
    paragraphs = [_HEADING]
    for key, field in setting_fields().items():
        is_chosen = key in chosen or (key in ("recipes", "action_bins", "columns") and bool(getattr(settings, key)))
        shown = field.examples[0] if field.examples and not is_chosen else reduce(getitem, key.split("."), values)
        comment = textwrap.fill(field.description or "", 100, initial_indent="# ", subsequent_indent="# ")
        paragraphs.append(f"{comment}\n{'' if is_chosen else '# '}{key} = {_as_toml(shown)}\n")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(paragraphs), encoding="utf-8")


def _as_toml(value: object) -> str:
    """Spells a value in TOML. Strings, numbers and lists are spelt as in JSON."""
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{_as_toml(key)} = {_as_toml(each)}" for key, each in value.items() if each is not None)
            + " }"
        )
    return json.dumps(value, ensure_ascii=False)
