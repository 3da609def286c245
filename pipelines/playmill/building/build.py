"""Defines `build`, which checks its arguments, has a process do the build, and shows what that process reports."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from playmill.building.display import show_line, show_task
from playmill.building.process import Event, build_process
from playmill.building.result import Build
from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.summary import Summary
from playmill.runtime.progress import Advance

_MOST_LINES_QUOTED = 20
_OF_OPEN_DATASET = ("windows", "pad", "only", "version")


def build(
    captures: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    strict: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Build:
    """Brings a store's dataset up to date with a folder of recordings, as `playmill run` does.

    It reads only the recordings that are new, and records the run in the store's Dagster history. Rejected recordings
    and warnings are printed on stderr, and are in the result. The work is done in a process of its own, so it changes
    nothing in yours. If you interrupt it, the next call goes on from where it stopped.

    Args:
        captures: The folder of recordings. Default: the settings file's, else `captures`.
        store: Where playmill keeps its work and the datasets. Default: the settings file's, else `store`.
        config: The settings file. Default: the one that `PLAYMILL_CONFIG` names, else `playmill.toml` in the current
            folder, if there is one.
        strict: Raise if a recording is rejected, or a cut or label matches nothing. The rest is still published.
        progress: Show progress bars, or lines where stderr is not a terminal.
        **settings: Any settings, which override the file's for this call. Give a section as a dict, as in
            `video={"size": [128, 224]}`, or by dotted names, as in `**{"split.dev": 0.2}`.

    Returns:
        The current version, with the fields of `playmill run --json`. `open_dataset` takes it as its path.

    Raises:
        PlaymillError: If a setting is wrong, or the build fails. The message says what to do.

    Example:
        ```python
        version = playmill.build("captures", "store", rate=20, storage="video", video={"size": [128, 224]})
        data = playmill.open_dataset(version)
        ```
    """
    for name in filter(settings.__contains__, _OF_OPEN_DATASET):
        raise SettingsError(f"{name}= is an argument of open_dataset: give it there, with the result of this build.")
    if isinstance(settings.get("split"), str):
        raise SettingsError('A build makes every split, and open_dataset picks one. Size them with split={"dev": 0.2}.')
    folders = {"captures": captures, "store": store}
    flags = {name: _as_path(name, folder) for name, folder in folders.items() if folder is not None}
    flags |= {name: _as_setting(name, value) for name, value in settings.items()}
    source = SettingsSource.here(None if config is None else Path(_as_path("config", config)).expanduser(), flags)
    source.load()  # A wrong setting is then raised at once.
    file = source.file and str(source.file)
    request = {"folder": str(source.working_folder), "file": file, "flags": flags, "strict": bool(strict)}
    with build_process(request) as events:
        return _follow(events, with_progress=progress)


def _as_path(name: str, value: object) -> str:
    if isinstance(value, Build):
        raise TypeError(f"{name} takes a path, and not the result of a build. To read that, call open_dataset on it.")
    if not isinstance(value, str | os.PathLike):
        several = " For several folders, give the one above them, and choose with include=[...]."
        is_several = name == "captures" and isinstance(value, list | tuple | set)
        as_keywords = " Give settings as keywords, as in build(**settings)." * isinstance(value, Mapping)
        raise TypeError(f"{name} takes one path, not a {type(value).__name__}.{several * is_several}{as_keywords}")
    if not (path := os.fsdecode(value)):
        raise ValueError(f'{name} is empty. Give a path, such as "." for the current folder, or leave it out.')
    if "://" in path:
        raise ValueError(f"{name} takes a path on this machine. To put a dataset at a URL, run `playmill push`.")
    return path


def _as_setting(name: str, value: Any) -> Any:
    """Converts a setting's value to the plain types that a settings file can hold."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {str(key): _as_setting(f"{name}.{key}", each) for key, each in value.items()}
    if hasattr(value, "tolist"):
        return _as_setting(name, value.tolist())
    if isinstance(value, list | tuple | range | set | frozenset):
        return [_as_setting(name, each) for each in (sorted(value) if isinstance(value, set | frozenset) else value)]
    if callable(value):
        function = own if (own := getattr(value, "__name__", "")).isidentifier() else "my_function"
        raise SettingsError(
            f'The setting {name} takes a function by its file and name, as in "functions.py:{function}", so that a '
            "later build can tell whether it has changed. In a notebook, begin its cell with %%writefile functions.py."
        )
    raise SettingsError(
        f"The setting {name} cannot be a {type(value).__name__}: give text, a number, a list or a dict."
    )


def _follow(events: Iterator[Event], *, with_progress: bool) -> Build:
    """Shows a build's events as they come, and returns its result or raises its error."""
    tasks: dict[int, tuple[ExitStack, Advance]] = {}
    printed, rows, title, answer = list[str](), list[list[str]](), "", None
    error: PlaymillError | None = None
    with ExitStack() as shown:
        for event in events:
            match event:
                case ["start", number, description, total]:
                    task = shown.enter_context(ExitStack())
                    tasks[number] = task, task.enter_context(show_task(description, total, wanted=with_progress))
                case ["advance", number, amount] if number in tasks:
                    tasks[number][1](amount)
                case ["finish", number]:
                    tasks.pop(number)[0].close()
                case ["note", line]:
                    show_line(line)
                case ["print", line]:
                    show_line(line)
                    printed = [*printed, line][-_MOST_LINES_QUOTED:]
                case ["say", line]:
                    title = title or line
                case ["table", more_rows]:
                    rows += more_rows
                case ["answer", fields]:
                    answer = fields
                case ["error", message, is_about_settings, details]:
                    error = (SettingsError if is_about_settings else PlaymillError)(message)
                    if details:
                        error.add_note(details)
                case ["exit", code] if error or answer is None:  # By now, all that the process printed was shown.
                    raise error or _crash(code, printed)
    assert answer
    del answer["error"]
    rows += [["warning", text] for text in answer["warnings"]]
    return Build(**answer | {"dataset": Path(answer["dataset"])}, _summary=Summary(title, rows))


def _crash(code: int, printed: list[str]) -> PlaymillError:
    error = PlaymillError(
        f"The build's process ended with code {code} before it had finished. If memory ran out, give fewer workers, "
        "as in workers=1. The next build goes on from where this one stopped."
    )
    if printed:
        error.add_note("\n".join(["It last printed:", *printed]))
    return error
