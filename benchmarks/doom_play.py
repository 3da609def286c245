"""Records a scripted player in ViZDoom, one NPZ an episode."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import vizdoom

BUTTONS = ["ATTACK", "MOVE_FORWARD", "MOVE_LEFT", "MOVE_RIGHT", "TURN_LEFT_RIGHT_DELTA"]
_VARIABLES = ["HEALTH", "AMMO2", "POSITION_X", "POSITION_Y", "ANGLE"]
_TARGETS = {"MarineChainsawVzd", "MarineChainsaw", "Demon", "Medikit"}
TICS, TICS_A_SECOND, CENTRE = 2, 35, 80


def record(folder: Path, scenario: str, seed: int, steps: int = 2500) -> None:
    """At least `steps`, in whole episodes."""
    folder.mkdir(parents=True, exist_ok=True)
    game, number = start(scenario, seed), 0
    while steps > 0:
        np.savez_compressed(folder / f"ep_{number:03}.npz", **(arrays := _episode(game, scenario)))
        steps, number = steps - len(arrays["action"]), number + 1
    game.close()


def start(scenario: str, seed: int) -> vizdoom.DoomGame:
    game = vizdoom.DoomGame()
    game.load_config(str(Path(vizdoom.scenarios_path, f"{scenario}.cfg")))
    game.set_window_visible(False)
    game.set_sound_enabled(False)
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_depth_buffer_enabled(True)
    game.set_labels_buffer_enabled(True)
    game.set_available_buttons([getattr(vizdoom.Button, name) for name in BUTTONS])
    game.set_available_game_variables([getattr(vizdoom.GameVariable, name) for name in _VARIABLES])
    if scenario == "health_gathering":
        game.set_episode_timeout(1050)
    game.set_seed(seed)
    game.init()
    return game


def scripted(state: vizdoom.GameState, *, shoots: bool) -> np.ndarray:
    """Turn to the nearest target, and shoot it or walk to it."""
    action = np.zeros(len(BUTTONS), np.float32)
    seen = [x for x in state.labels if x.object_name in _TARGETS and (not shoots or x.height > 0.8 * x.width)]
    if not seen:
        action[4] = 5
        return action
    target = max(seen, key=lambda x: x.height - 0.08 * abs(x.x + x.width / 2 - CENTRE))
    offset = target.x + target.width / 2 - CENTRE
    action[4] = np.clip(np.degrees(np.arctan(offset / CENTRE)) / TICS * 0.7, -6, 6)
    if shoots:
        action[0] = abs(offset) < max(2, target.width / 2)
    else:
        action[1:4] = abs(offset) < 40, offset < -20, offset > 20
    return action


def _episode(game: vizdoom.DoomGame, scenario: str) -> dict[str, np.ndarray]:
    rows = defaultdict(list)
    game.new_episode()
    while not game.is_episode_finished():
        state = game.get_state()
        action = scripted(state, shoots=not scenario.startswith("health"))
        rows["screen"].append(state.screen_buffer.copy())
        rows["depth"].append(state.depth_buffer.copy())
        rows["game_variables"].append(state.game_variables.astype(np.float32))
        rows["timestamp"].append(state.tic / TICS_A_SECOND)
        rows["action"].append(action)
        rows["reward"].append(np.float32(game.make_action(action.tolist(), TICS)))
        rows["done"].append(game.is_player_dead())
    return {name: np.array(column) for name, column in rows.items()} | {"button_names": np.array(BUTTONS)}
