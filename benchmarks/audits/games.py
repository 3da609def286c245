"""The games that the thresholds were tuned on, and those that they were not."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.audits import players
from benchmarks.audits.play import ROWS, Game, Play
from playmill.captures.scan import scan
from playmill.config.settings import Settings, Timing
from playmill.config.stages import ReadSettings, ScanSettings
from playmill.formats.reader import Source
from playmill.formats.registry import reader_for
from playmill.model.names import EPISODE, HAS_TARGET, TIME
from playmill.sessions.sink import MemorySink

_MOST_PIECES, _MOST_PIECE_ROWS = 6, 2000
_OF_A_SECOND_TASK = 4
_RECORDED_LATE = ("carracing", "xy-pair")  # Each row has the action that led to it.


class Games(NamedTuple):
    title: str
    made: dict[Callable[[str, int], Game], str]
    mixtures: str
    """Pairs of made games whose recordings share one folder."""
    real: str
    """Paths of real recordings, under the folder of public recordings."""


TUNED_ON = Games(
    "Tuned on",
    {
        players.driving: "driving",
        players.atari: "pong breakout boxing seaquest ms_pacman enduro space_invaders frostbite "
        "assault beam_rider krull road_runner name_this_game time_pilot",
        players.doom: "defend_the_center health_gathering health_gathering_supreme deadly_corridor basic",
    },
    "health_gathering+defend_the_center deadly_corridor+health_gathering_supreme seaquest+boxing assault+time_pilot",
    "carracing stable-baselines/expert_cartpole.npz imitation/cartpole_final.npz imitation/CartPole-v1_PPO2_300.npz "
    "ml-agents/Expert3DBall.demo ml-agents/ExpertBasic.demo ml-agents/ExpertGridWorld.demo ml-agents/RevLeft.demo "
    "ml-agents/test.demo ml-agents/testdcvis.demo ml-agents/testhybridvis.demo "
    "wild/udacity wild/donkeycar wild/xy-pair wild/minari-arrow wild/minari-hdf5 wild/lerobot-v3",
)
VALIDATION = Games(
    "Validation",
    {
        players.atari: "qbert riverraid asterix demon_attack bank_heist kung_fu_master",
        players.doom: "defend_the_line my_way_home take_cover deathmatch predict_position",
    },
    "my_way_home+defend_the_line take_cover+deathmatch riverraid+bank_heist",
    "wild/mario wild/robosuite wild/d3rlpy-hdf5 wild/pusht-zarr wild/tensorkart wild/lerobot-v2 wild/autorccar",
)
"""Games set aside for testing. They were at hand while the thresholds were tuned, and may have influenced those."""
HELD_OUT = Games(
    "Held out",
    {players.atari: "centipede gopher phoenix kangaroo chopper_command crazy_climber star_gunner up_n_down"},
    "",
    "",
)
"""Games first played after the thresholds were final. A game that leads to a change in the audits moves to TUNED_ON."""


def made_games(games: Games, seed: int, cache: Path) -> Iterator[Game]:
    """Yields each made game, and each mixture of two. There the faults go to the task with fewer recordings."""
    makers = {name: maker for maker, names in games.made.items() for name in names.split()}

    def made(name: str) -> Game:
        if not (file := cache / f"{name}-{seed}.pickle").exists():
            file.write_bytes(pickle.dumps(makers[name](name, seed)))
        game: Game = pickle.loads(file.read_bytes())
        return game

    yield from map(made, makers)
    for name in games.mixtures.split():
        fewer, more = map(made, name.split("+"))
        yield replace(fewer, name=name, plays=fewer.plays[:_OF_A_SECOND_TASK], others=more.plays)


def real_games(games: Games, folder: Path) -> Iterator[Game]:
    for source in (folder / name for name in games.real.split()):
        plays, timings = zip(*_read(source), strict=True)
        timing: Timing = "previous" if source.name in _RECORDED_LATE else timings[0]
        yield Game(source.stem, _pieces(plays[0]) if len(plays) == 1 else list(plays), timing, source=source)


def captures_of(source: Path) -> dict[str, object]:
    """Returns the settings that read this file or folder alone."""
    return {"captures": source} if source.is_dir() else {"captures": source.parent, "include": [source.name]}


def _pieces(play: Play) -> list[Play]:
    """Cuts a recording into its episodes if it has a few long ones, or else into equal parts."""
    total = len(play.seen)
    bounds = [*np.flatnonzero(play.starts).tolist(), total]
    if 1 < len(bounds) - 1 <= _MOST_PIECES and np.diff(bounds).min() >= ROWS / 3:
        return [play.rows(slice(*ends)) for ends in pairwise(bounds)]
    count = min(total // ROWS, _MOST_PIECES) or 1
    rows = min(total // count, _MOST_PIECE_ROWS)
    return [play.rows(slice(n * rows, (n + 1) * rows)) for n in range(count)]


def _read(path: Path) -> Iterator[tuple[Play, Timing]]:
    """Reads the main input and the first target, so that a recording of any format can be changed as arrays."""
    settings = Settings.model_validate(captures_of(path))
    for capture in scan(ScanSettings.of(settings), 0).captures:
        source = Source(capture.files, ReadSettings.of(settings))
        if capture.excluded or not (reader := reader_for(source)):
            continue
        with MemorySink() as sink:
            recording = reader.read(source, sink)
            rows, stream = recording.rows, recording.schema.main_input
            seen = sink.stored(stream)[rows[stream.name][:, -1]]
        kept, actions = rows[HAS_TARGET], rows[recording.schema.targets[0].name]
        starts = np.diff(rows[EPISODE][kept], prepend=-1) != 0
        play = Play(seen[kept], actions[kept], starts, rows[TIME][kept] if TIME in rows else None)
        yield play, recording.conventions.timing
