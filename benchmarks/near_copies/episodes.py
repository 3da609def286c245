"""Builds a game's episodes, then adds near copies of each, and counts what the builds put in one family."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.near_copies import changes
from benchmarks.near_copies.games import Episode
from playmill.config.source import SettingsSource
from playmill.merge import splits
from playmill.merge.ledger import Ledger
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from playmill.sessions import sink

_COPIES_OF_EACH = 2


def trial(episodes: list[Episode], folder: Path) -> Counter[str]:
    """Returns counts under "planted: CHANGE", "joined: CHANGE", "episodes" and "wrongly joined", and CPU seconds."""
    has_pictures, rng, counts = episodes[0].seen.ndim > 2, np.random.default_rng(0), Counter[str]()
    ways = list((changes.OF_PICTURES if has_pictures else changes.OF_STATES).items())
    for number, episode in enumerate(episodes):
        _save(folder / "captures" / f"{number}-original.npz", episode)
    with _timing(counts):
        build(folder)
    # Games may be so forgiving that two episodes show the very same pictures. Those are one play.
    plays: dict[bytes, int] = {}
    play_of = [plays.setdefault(each.seen.tobytes(), number) for number, each in enumerate(episodes)]
    planted = {}
    for number, episode in enumerate(episodes):
        for nth in range(_COPIES_OF_EACH):
            name, change = ways[(number // 2 * _COPIES_OF_EACH + nth) % len(ways)]
            planted[f"{number}-copy{nth}.npz"] = name
            _save(folder / "captures" / f"{number}-copy{nth}.npz", change(episode, rng))
    family = _families(folder)
    if has_pictures:
        shutil.rmtree(folder / "captures")
        for number, episode in enumerate(episodes):
            planted[f"{number}-small.npz"] = "resized, in its original's place"
            _save(folder / "captures" / f"{number}-small.npz", changes.to_84(episode, rng))
        later = _families(folder)
        family |= {
            path: family[_original(path)] if later[path] == later[_original(path)] else -1 - later[path]
            for path in planted
            if "small" in path
        }
    for path, name in planted.items():
        counts[f"planted: {name}"] += 1
        counts[f"joined: {name}"] += family[path] == family[_original(path)]
    members = {(family[path], play_of[int(path.split("-")[0])]) for path in family}
    sizes = Counter(each for each, _ in members)
    counts["episodes"], counts["wrongly joined"] = len(plays), len({play for each, play in members if sizes[each] > 1})
    return counts


def build(folder: Path, **settings: object) -> Path:
    flags = {"device": "cpu", "watch.settle_seconds": 0, "workers": 1} | settings
    with take_turn(SettingsSource(folder, flags=flags).load()) as turn:
        return stages.build(turn, turn.look()).version


def _original(path: str) -> str:
    return f"{path.partition('-')[0]}-original.npz"


def _save(path: Path, episode: Episode) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, obs=episode.seen, actions=episode.actions, episode_starts=np.arange(len(episode.seen)) == 0)


def _families(folder: Path) -> dict[str, int]:
    """Builds, and returns the family of each recording that the store has ever had."""
    found, kinship_of = {}, splits.kinship_of

    def noting(ledger: Ledger, *arguments: Any) -> Any:
        kin = kinship_of(ledger, *arguments)
        found.update({path: int(kin.family[entries[0]]) for path, entries in ledger.by_path.items()})
        return kin

    with mock.patch.object(splits, "kinship_of", noting):
        build(folder)
    return found


@contextmanager
def _timing(counts: Counter[str]) -> Iterator[None]:
    """Adds the CPU time of what runs inside to `counts`, and that of its work on near copies."""

    def timed(owner: object, name: str) -> Any:
        function = getattr(owner, name)

        def call(*arguments: Any) -> Any:
            started = time.thread_time()
            result = function(*arguments)
            counts["near copy ms"] += round(1000 * (time.thread_time() - started), 3)
            return result

        return mock.patch.object(owner, name, call)

    started = time.process_time()
    with timed(sink, "picture_signatures"), timed(splits, "find_near_copies"):
        yield
    counts["build ms"] += 1000 * (time.process_time() - started)
