"""Makes recordings of drawn driving, Atari games and Doom's scenarios."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import ale_py
import numpy as np
import vizdoom
from ale_py import roms

from benchmarks import doom_play
from benchmarks.audits.play import ROWS, Game, Play
from playmill.tables.columns import Array
from playmill_cli.sample_recordings import drive

_RECORDINGS = 6
_EVEN_PLAYERS = ("pong", "breakout", "boxing")
_SCRIPTED = ("defend_the_center", "health_gathering")
_ROAMING = ("deadly_corridor", "health_gathering_supreme", "my_way_home", "deathmatch")
_UNARMED = ("health_gathering", "health_gathering_supreme", "my_way_home", "take_cover")
_MONSTERS = ("Zombieman", "ShotgunGuy", "ChaingunGuy", "DoomImp", "Demon", "Cacodemon", "HellKnight", "MarineChainsaw")
_ATTACK, _FORWARD, _LEFT, _RIGHT, _TURN = range(len(doom_play.BUTTONS))
_AMMUNITION = 1
_MOST_DOOM_ROWS = 600


def driving(name: str, seed: int) -> Game:
    plays = []
    for each in _seeds(seed):
        rows = list(itertools.islice(drive(each, shrink=12), ROWS))
        frames, keys = np.array([row[:-1] for row in rows]), np.array([row[-1] for row in rows])
        plays.append(Play(frames, keys, np.zeros(ROWS, bool)))
    return Game(name, plays)


def atari(name: str, seed: int) -> Game:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.setInt("random_seed", seed)
    console.setInt("frame_skip", 4)
    console.loadROM(str(roms.get_rom_path(name)))
    names = [button.name for button in console.getMinimalActionSet()]
    mirrored = [each.replace("LEFT", "RIGHT") if "LEFT" in each else each.replace("RIGHT", "LEFT") for each in names]
    liking = None if name in _EVEN_PLAYERS else _rng(name, seed).dirichlet(np.full(len(names), 2))
    plays = [_atari_play(console, liking, _rng(name, each)) for each in _seeds(seed)]
    return Game(name, plays, mirror=list(map(names.index, mirrored)))


def doom(name: str, seed: int) -> Game:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # The game writes its settings there.
        game = doom_play.start(name, seed)
        plays = [_doom_play(game, name, np.random.default_rng(each)) for each in _seeds(seed)]
        game.close()
    return Game(name, plays, turn=_TURN)


def _rng(name: str, seed: int) -> np.random.Generator:
    """Gives each game its own key presses, so that one unlucky run of them is not counted in every game."""
    return np.random.default_rng([seed, *name.encode()])


def _seeds(seed: int) -> range:
    return range(seed * _RECORDINGS, (seed + 1) * _RECORDINGS)


def _atari_play(console: ale_py.ALEInterface, liking: Array | None, rng: np.random.Generator) -> Play:
    """Records random keys in an Atari game, with the screen at half size and a wall clock that jitters.

    An even player holds any key for two to six steps. One with a `liking` has favourites, and some long presses.
    """
    buttons = console.getMinimalActionSet()
    holds = rng.integers(2, 7, ROWS) if liking is None else np.ceil(rng.lognormal(1.1, 0.6, ROWS)).astype(int)
    actions = np.repeat(rng.choice(len(buttons), ROWS, p=liking), holds)[:ROWS]
    screens, starts = [], np.zeros(ROWS, bool)
    for row, action in enumerate(actions):
        if row == 0 or console.game_over():
            console.reset_game()
            starts[row] = True
        screens.append(console.getScreenRGB()[::2, ::2])
        console.act(buttons[action])
    return Play(np.stack(screens), actions, starts, (np.arange(ROWS) + rng.exponential(0.07, ROWS)) / 15)


def _doom_play(game: vizdoom.DoomGame, scenario: str, rng: np.random.Generator) -> Play:
    """Records whole episodes until there are enough rows. An episode ends when the ammunition runs out."""
    shoots = scenario not in _UNARMED
    rows: list[tuple[Array, Array, bool, float]] = []
    while len(rows) < ROWS:
        game.new_episode()
        player: Callable[[vizdoom.GameState], Array] = (
            partial(doom_play.scripted, shoots=shoots) if scenario in _SCRIPTED else _Hand(scenario, rng)
        )
        for step, state in enumerate(itertools.islice(_states(game), _MOST_DOOM_ROWS - len(rows))):
            if scenario == "defend_the_center" and not np.asarray(state.game_variables)[_AMMUNITION]:
                break
            action = player(state)
            rows.append((state.screen_buffer.copy(), action, step == 0, state.tic / doom_play.TICS_A_SECOND))
            game.make_action(action.tolist(), doom_play.TICS)
    return Play(*map(np.array, zip(*rows, strict=True)))


def _states(game: vizdoom.DoomGame) -> Iterator[vizdoom.GameState]:
    while not game.is_episode_finished():
        yield game.get_state()


class _Hand:
    """Plays more as a person does: it aims unsteadily, reacts late, and sidesteps and looks about on a whim."""

    def __init__(self, scenario: str, rng: np.random.Generator) -> None:
        self._scenario, self._rng = scenario, rng
        self._action = np.zeros(len(doom_play.BUTTONS), np.float32)
        self._sidestep, self._glance, self._way_out = 0, 0.0, 1

    def __call__(self, state: vizdoom.GameState) -> Array:
        rng, dodges = self._rng, self._scenario == "take_cover"
        if rng.random() < 0.12:
            self._sidestep = int(rng.choice([-1, 0, 1], p=[0.4, 0.2, 0.4] if dodges else [0.2, 0.6, 0.2]))
        if rng.random() < 0.1:
            self._glance = rng.normal(0, 2) * (rng.random() < 0.6)
        if rng.random() < 0.02:
            self._way_out *= -1
        if rng.random() < 0.7:
            wish = self._wish(state)
            wish[_LEFT], wish[_RIGHT] = self._sidestep < 0, self._sidestep > 0
            # A mouse moves smoothly, and in whole counts.
            wish[_TURN] = 0 if dodges else round(4 * (wish[_TURN] + self._action[_TURN]) * rng.normal(1, 0.2)) / 8
            self._action = wish
        return self._action

    def _wish(self, state: vizdoom.GameState) -> Array:
        wish = np.zeros_like(self._action)
        wish[_TURN] = self._glance
        things = state.labels or []
        monsters = [x for x in things if x.object_name.startswith(_MONSTERS) and x.height > 0.8 * x.width]
        if monsters and self._scenario not in _UNARMED:
            target = max(monsters, key=lambda x: x.height)
            offset = target.x + target.width / 2 - doom_play.CENTRE
            wish[_ATTACK], wish[_TURN] = abs(offset) < max(4, target.width), offset / 6
        elif self._scenario in _ROAMING:
            is_blocked = np.median(np.asarray(state.depth_buffer)[50:60, 60:100]) < 8
            wish[_FORWARD], wish[_TURN] = not is_blocked, 6 * self._way_out if is_blocked else self._glance
        return wish
