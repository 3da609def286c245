"""Measures the CPU time that scoring takes: beside a first build's, and for 7 million steps in 20,000 recordings."""

import time
import tracemalloc
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import made_up_sessions
from benchmarks.bench import Bench
from benchmarks.scores import games, players
from playmill.config.settings import Settings
from playmill.config.stages import MergeSettings
from playmill.edits.placed import Edits
from playmill.merge.merged_set import MergedSet, write_merged
from playmill.merge.samples import gather
from playmill.merge.splits import Assignment
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from playmill.quality.audit import Audit, find_profile
from playmill.scores.scoring import scores_of
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session
from playmill.storage.store import Store

_RECORDINGS, _STEPS = 20_000, 350


def run(bench: Bench) -> None:
    for name in ("CartPole", "Pong"):
        with closing(games.TUNED_ON[name]()) as game:
            players.record(game, captures := bench.fresh("scores-captures"), 0)
        _beside_a_build(bench, name, captures)
    _many_recordings(bench)
    bench.fresh("scores-captures")
    bench.fresh("out")


def _beside_a_build(bench: Bench, name: str, captures: Path) -> None:
    """Builds twice, so that loading the code is not counted, and then scores again from nothing."""
    for _ in range(2):
        settings, started = _settings(bench, captures), time.process_time()
        with take_turn(settings) as turn:
            built = stages.build(turn, turn.look())
        whole = time.process_time() - started
    store = built.snapshot.store
    for file in store.sessions.glob("*/sketches-*"):
        file.unlink()
    seconds = _scoring_seconds(store, built.merged, [each.session for each in built.snapshot.selection.recordings])
    bench.tell(f"{name}: scoring", [seconds], "CPU-s", f", {seconds / whole:.1%} of a build of {whole:.2f} CPU-s")


def _many_recordings(bench: Bench) -> None:
    with closing(games.TUNED_ON["Pong"]()) as game:
        game.most_steps = _STEPS
        players.record(game, captures := bench.fresh("scores-captures"), 0)
    settings = _settings(bench, captures, include=["noisy-00.npz"], storage="raw")
    made_up_sessions.make_up(settings, _RECORDINGS)
    with (store := Store(settings.store)).writing(None):
        selected = list(made_up_sessions.selected(store, _RECORDINGS))
        merged = _all_in_train(store, selected, MergeSettings.of(settings))
    name, sessions = f"{sum(merged.summary.samples.values()):,} steps", [each.session for each in selected]
    bench.tell(f"{name}: scoring", [_scoring_seconds(store, merged, sessions)], "CPU-s")
    tracemalloc.start()
    _scoring_seconds(store, merged, sessions)
    bench.tell(f"{name}: memory", [tracemalloc.get_traced_memory()[1] / 1e6], "MB", ", without mapped files")
    tracemalloc.stop()


def _all_in_train(store: Store, selected: list[Selected], settings: MergeSettings) -> MergedSet:
    """Merges without audits or a search for copies, since the made-up sessions all show the same pictures."""
    profile = find_profile(store, selected[0].session)
    assert profile
    audit, nothing = Audit([replace(profile, path=each.path) for each in selected], True), np.empty((0, 2), int)
    store.merged.mkdir()
    with store.staging() as scratch:
        gathered = gather(store, selected, audit, settings, Edits(), [0] * len(selected), scratch, 1, nothing)
        return write_merged(store.merged, store, gathered, Assignment(np.zeros(len(selected)), [], [], nothing), 1)


def _settings(bench: Bench, captures: Path, **more: object) -> Settings:
    store = bench.fresh("out")
    return Settings.model_validate({"captures": captures, "store": store, "edits": store / "edits.toml"} | more)


def _scoring_seconds(store: Store, merged: MergedSet, sessions: list[Session]) -> float:
    for file in merged.folder.glob("scores-*"):
        file.unlink()
    started = time.process_time()
    scores_of(store, merged, 1, sessions)
    return time.process_time() - started
