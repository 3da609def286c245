"""Puts clean and faulty recordings through playmill's readers and merge."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.audits.faults import FAULTS, Planted
from benchmarks.audits.games import captures_of
from benchmarks.audits.play import Game
from playmill.config.source import SettingsSource
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from playmill.quality.finding import Finding

CLEAN = "clean, warned"
BYSTANDER = "beside a fault"
"""The trial of a clean recording. It is flagged if a fault in another recording gets this one a warning."""


class Trial(NamedTuple):
    game: str
    fault: str
    flagged: bool
    told: list[str]
    mild: bool = False


def untouched_trials(game: Game) -> Iterator[Trial]:
    """Audits the public files as they are, with no planted fault."""
    assert game.source
    with tempfile.TemporaryDirectory() as folder:
        yield from _clean(game, _findings(game, Path(folder), captures_of(game.source)))


def trials(game: Game, seed: int, *, with_clean: bool) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        captures = folder / "captures"
        for number, play in enumerate(game.plays + game.others):
            play.save(captures / f"usual/{number}.npz")
        clean = _findings(game, folder, {})
        if with_clean:
            yield from _clean(game, clean)
        for position, (fault, mild, planted) in enumerate(plantings(game, seed)):
            paths = [f"{planted.folder}/{number}-{position}.npz" for number in planted.changed]
            for path, play in zip(paths, planted.changed.values(), strict=True):
                play.save(captures / path)
            found = _findings(game, folder, {"exclude": [f"usual/{number}.npz" for number in planted.changed]})
            flagged = all(any(map(planted.is_found_by, found[path])) for path in paths)
            yield Trial(game.name, fault, flagged, [planted.words, *map(str, found[paths[0]])], mild)
            for path in (path for path in found if path in clean and not clean[path]):
                yield Trial(game.name, BYSTANDER, bool(found[path]), [f"({fault})", *map(str, found[path])])
            for path in paths:
                (captures / path).unlink()


def plantings(game: Game, seed: int) -> Iterator[tuple[str, bool, Planted]]:
    for position, (mild, fault) in enumerate(itertools.product((False, True), FAULTS)):
        if planted := FAULTS[fault](game, np.random.default_rng([seed, position, *game.name.encode()]), mild):
            yield fault, mild, planted


def _clean(game: Game, findings: dict[str, list[Finding]]) -> Iterator[Trial]:
    return (Trial(game.name, CLEAN, bool(found), list(map(str, found))) for found in findings.values())


def _findings(game: Game, folder: Path, settings: dict[str, object]) -> dict[str, list[Finding]]:
    flags = {"device": "cpu", "workers": 1, "watch.settle_seconds": 0, "action_timing": game.timing} | settings
    with take_turn(SettingsSource(folder, flags=flags).load()) as turn:
        snapshot = stages.read_recordings(turn, turn.look())
        merged, findings = stages.merge_and_audit(turn, snapshot)
        if refused := [each for each in snapshot.selection.verdicts if each.status not in ("valid", "excluded")]:
            raise RuntimeError(f"{game.name}: {refused[0].path}: {refused[0].reason}")
    return {
        each.path: [found for found in findings.open if found.recording == each.path] for each in merged.summary.sources
    }
