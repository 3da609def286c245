"""Clean recordings: drawn driving, Atari games, and the public files."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import ale_py
import numpy as np
from ale_py import roms

from playmill.config.settings import Settings, Timing
from playmill.config.stages import ReadSettings
from playmill.formats.reader import Source
from playmill.formats.registry import reader_for
from playmill.model.names import EPISODE, HAS_TARGET
from playmill.sessions.sink import MemorySink
from playmill.tables.columns import Array
from playmill_cli.sample_recordings import drive, save_recording

_RECORDINGS, _ROWS, _MOST_CUT_ROWS = 6, 300, 2000
_ATARI = ("pong", "breakout", "boxing")
_CARTPOLE = ("stable-baselines/expert_cartpole", "imitation/cartpole_final", "imitation/CartPole-v1_PPO2_300")


@dataclass
class Play:
    seen: Array
    """A frame or a vector a row, or five frames in driving."""
    actions: Array
    starts: Array

    def rows(self, rows: slice = slice(None)) -> "Play":
        return Play(self.seen[rows].copy(), self.actions[rows].copy(), self.starts[rows].copy())

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.seen.ndim == 5:
            save_recording(path, [[*frames, keys] for frames, keys in zip(self.seen, self.actions, strict=True)])
        else:
            np.savez(path, obs=self.seen, actions=self.actions, episode_starts=self.starts)


@dataclass
class Game:
    name: str
    plays: list[Play]
    timing: Timing = "same"
    mirror: list[int] = field(default_factory=lambda: [1, 0])
    """For each class, the one with left and right exchanged."""
    files: list[Path] = field(default_factory=list)
    """The untouched public files behind `plays`."""


def made_games(seed: int) -> Iterator[Game]:
    seeds = range(seed * _RECORDINGS, (seed + 1) * _RECORDINGS)
    yield Game("driving", [_driven(each) for each in seeds])
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    for name in _ATARI:
        console = ale_py.ALEInterface()
        console.setInt("random_seed", seed)
        console.setInt("frame_skip", 4)
        console.loadROM(str(roms.get_rom_path(name)))
        names = [button.name for button in console.getMinimalActionSet()]
        mirrored = [
            each.replace("LEFT", "RIGHT") if "LEFT" in each else each.replace("RIGHT", "LEFT") for each in names
        ]
        yield Game(name, [_played(console, each) for each in seeds], mirror=list(map(names.index, mirrored)))


def real_games(folder: Path) -> Iterator[Game]:
    rollouts = sorted(folder.glob("carracing/*.npz"))
    yield Game("CarRacing", [_read(file)[0] for file in rollouts], "previous", files=rollouts)
    demos = [file for file in sorted(folder.glob("ml-agents/*.demo")) if "legacy" not in file.name]
    for file in (*(folder / f"{name}.npz" for name in _CARTPOLE), *demos):
        play, timing = _read(file)
        count = min(len(play.seen) // _ROWS, _RECORDINGS) or 1
        rows = min(len(play.seen) // count, _MOST_CUT_ROWS)
        yield Game(file.stem, [play.rows(slice(n * rows, (n + 1) * rows)) for n in range(count)], timing, files=[file])


def _driven(seed: int) -> Play:
    rows = list(itertools.islice(drive(seed, shrink=12), _ROWS))
    return Play(np.array([row[:-1] for row in rows]), np.array([row[-1] for row in rows]), np.zeros(_ROWS, bool))


def _played(console: ale_py.ALEInterface, seed: int) -> Play:
    """The player holds each action for two to six steps. The screen is halved."""
    rng, buttons = np.random.default_rng(seed), console.getMinimalActionSet()
    actions = np.repeat(rng.integers(len(buttons), size=_ROWS), rng.integers(2, 7, _ROWS))[:_ROWS]
    screens, starts = [], np.zeros(_ROWS, bool)
    for row, action in enumerate(actions):
        if row == 0 or console.game_over():
            console.reset_game()
            starts[row] = True
        screens.append(console.getScreenRGB()[::2, ::2])
        console.act(buttons[action])
    return Play(np.stack(screens), actions, starts)


def _read(file: Path) -> tuple[Play, Timing]:
    """The first input and the first target, so that every format can be changed and saved as arrays."""
    source = Source(file, ReadSettings.of(Settings()))
    reader = reader_for(source)
    assert reader, file
    with MemorySink() as sink:
        recording = reader.read(source, sink)
        rows, tensor = recording.rows, recording.schema.inputs[0]
        seen = sink.stored(tensor)[rows[tensor.name][:, 0]]
    kept = rows[HAS_TARGET]
    starts = np.diff(rows[EPISODE][kept], prepend=-1) != 0
    return Play(seen[kept], rows[recording.schema.targets[0].name][kept], starts), recording.conventions.timing
