"""Makes the project of `playmill demo`: three days of synthetic driving recordings, two of them faulty on purpose."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from playmill.config.source import FILE_NAME
from playmill.formats.tedd import WINDOW
from playmill.model.errors import SettingsError
from playmill_cli.output import Output
from playmill_cli.sample_recordings import Row, drive, save_recording
from playmill_cli.settings_file import write_settings

_MARKER = ".playmill-demo"
_DAYS = ("2020-04-03", "2020-04-04", "2020-04-05")
_FILES_A_DAY = 3
_ROWS = 40
_FROZEN = slice(10, 32)
_SHRINK = 2
_MINIMAP = [108, 135, 0, 40]  # The default box is for frames of twice this size.
_SPARE = "2020-04-06_spare.npz"
_SETTINGS = {
    "watch.build_after_seconds": (5, "`playmill ui` builds this many seconds after a new recording arrives."),
    "hide_map_box": (_MINIMAP, "Where the demo's frames have their minimap, as [top, bottom, left, right]."),
}


def prepare(folder: Path, output: Output) -> Path:
    """Writes the demo's recordings and settings file into `folder` unless they exist, and returns that file's path.

    Raises if the folder holds other files and was not made by the demo.
    """
    settings_file = folder / FILE_NAME
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise SettingsError(f"{folder} holds other files: give the demo a new or empty folder.")
    if not settings_file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARKER).touch()
        _record(folder, output)
        write_settings(settings_file, {}, _SETTINGS)
    return settings_file


def suggest_next_steps(folder: Path, output: Output) -> None:
    for line in (
        "Two of the demo's recordings are faulty on purpose: one has no keys, and the picture freezes in another.",
        f"Things to try, with {folder} as the current folder:",
        "  Cut the frozen rows on the review page, which `playmill review` and `playmill ui` both serve.",
        f"  While `playmill ui` runs, copy {_SPARE} into captures. It builds a new version of the dataset.",
    ):
        output.note(line)


def _record(folder: Path, output: Output) -> None:
    files: dict[Path, Iterator[Row]] = {}
    for seed, day in enumerate(_DAYS):
        rows = drive(seed, _SHRINK)
        files |= {folder / "captures" / day / f"training_data{n}.npz": rows for n in range(_FILES_A_DAY)}
    files[folder / _SPARE] = drive(len(_DAYS), _SHRINK)
    # The commonest fault: without administrator rights, the recorder sees no key.
    deaf = ([*row[:-1], row[-1] * 0] for row in drive(len(_DAYS) + 1, _SHRINK))
    files[folder / "captures" / _DAYS[1] / f"training_data{_FILES_A_DAY}.npz"] = deaf
    frozen = folder / "captures" / _DAYS[2] / "training_data1.npz"
    with output.task("Making recordings", len(files)) as advance:
        for path, rows in files.items():
            played = list(itertools.islice(rows, _ROWS))
            if path == frozen:  # A fault that loads perfectly: the keys go on, and the capture stands still.
                played[_FROZEN] = [[played[_FROZEN.start][-2]] * WINDOW + row[-1:] for row in played[_FROZEN]]
            save_recording(path, played)
            advance(1)
