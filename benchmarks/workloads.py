"""The recordings that the benchmarks run on. Each folder is made once and kept."""

import datetime
import itertools
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from playmill_cli.sample_recordings import drive, save_recording


def driving(folder: Path, days: int = 2, files: int = 2, rows: int = 500, shrink: int = 1) -> Path:
    """The defaults are the standard work: 2,000 samples in 2.8 GB."""
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(_record_day, unfinished, files, rows, shrink), range(days)))
        unfinished.rename(folder)
    return folder


def _record_day(folder: Path, files: int, rows: int, shrink: int, number: int) -> None:
    day, played = datetime.date(2020, 4, 3) + datetime.timedelta(number), drive(number, shrink)
    for file in range(files):
        save_recording(folder / str(day) / f"training_data{file}.npz", list(itertools.islice(played, rows)))
