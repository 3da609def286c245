"""Puts clean and faulty recordings through playmill's readers and merge."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.audits.faults import FAULTS
from benchmarks.audits.games import Game
from playmill.config.source import SettingsSource
from playmill.pipeline import Pipeline
from playmill.quality.finding import Finding

CLEAN = "clean, warned"


class Trial(NamedTuple):
    game: str
    fault: str
    flagged: bool
    told: list[str]


def untouched_trials(game: Game) -> Iterator[Trial]:
    """The public files as they are."""
    with tempfile.TemporaryDirectory() as folder:
        for file in game.files:
            (captures := Path(folder, "captures")).mkdir(exist_ok=True)
            shutil.copyfile(file, captures / file.name)
        if game.files:
            yield from _clean(game, Path(folder))


def trials(game: Game, seed: int, *, with_clean: bool) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        captures = folder / "captures"
        for number, play in enumerate(game.plays):
            play.save(captures / f"usual/{number}.npz")
        if with_clean:
            yield from _clean(game, folder)
        for position, (fault, plant) in enumerate(FAULTS.items()):
            if planted := plant(game, np.random.default_rng([seed, position, *game.name.encode()])):
                paths = [f"{planted.folder}/{number}-{position}.npz" for number in planted.changed]
                for path, play in zip(paths, planted.changed.values(), strict=True):
                    play.save(captures / path)
                found = _findings(game, folder, [f"usual/{number}.npz" for number in planted.changed])
                flagged = all(any(map(planted.is_found_by, found[path])) for path in paths)
                yield Trial(game.name, fault, flagged, [planted.words, *map(str, found[paths[0]])])
                for path in paths:
                    (captures / path).unlink()


def _clean(game: Game, folder: Path) -> Iterator[Trial]:
    for found in _findings(game, folder, []).values():
        yield Trial(game.name, CLEAN, bool(found), list(map(str, found)))


def _findings(game: Game, folder: Path, exclude: list[str]) -> dict[str, list[Finding]]:
    flags = {"device": "cpu", "workers": 1, "watch.settle_seconds": 0, "action_timing": game.timing, "exclude": exclude}
    with Pipeline.writing(SettingsSource(folder, flags=flags).load()) as pipeline:
        summary = pipeline.merged.summary
        if refused := [each for each in pipeline.selection.verdicts if each.status not in ("valid", "excluded")]:
            raise RuntimeError(f"{game.name}: {refused[0].path}: {refused[0].reason}")
    return {
        each.path: [found for found in summary.findings if found.recording == each.path] for each in summary.sources
    }
