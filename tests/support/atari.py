"""Real Atari frames, from random play."""

import ale_py
import numpy as np
from ale_py import roms

_TICKS_A_STEP = 4


def play(game, steps, seed=0):
    """The 210×160 RGB screens, and the number of the action taken on seeing each."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.setInt("random_seed", seed)
    console.setInt("frame_skip", _TICKS_A_STEP)
    console.loadROM(roms.get_rom_path(game))
    buttons = console.getMinimalActionSet()
    actions = np.random.default_rng(seed).integers(len(buttons), size=steps)
    screens = []
    for action in actions:
        screens.append(console.getScreenRGB())
        console.act(buttons[action])
        if console.game_over():
            console.reset_game()
    return np.stack(screens), actions
