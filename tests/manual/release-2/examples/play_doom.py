"""Record a scripted player in Doom, build a dataset, clone the player, and let the clone play.

Needs `pip install vizdoom torch`. It takes about three minutes on two cores, and 4 GB of disk.

python examples/play_doom.py
"""

import argparse
import contextlib
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import vizdoom
from torch import nn

import playmill

PLAYMILL = Path(sysconfig.get_path("scripts"), "playmill")
BUTTONS = ["ATTACK", "TURN_LEFT_RIGHT_DELTA"]
MONSTERS, TICS, CENTRE = {"MarineChainsawVzd", "MarineChainsaw", "Demon"}, 2, 80
WINDOWS = {"frames": [-2, 0]}
SETTINGS = """
storage = "raw"
dtype = "float32"
action_scale = "range"
drop = ["frozen"]  # Out of ammunition, the player stands and holds fire.
recipe = { crop = [40, 80, 0, 160], resize = [20, 160], mean = "train", std = "train" }
"""


def start(seed: int) -> vizdoom.DoomGame:
    game = vizdoom.DoomGame()
    game.load_config(str(Path(vizdoom.scenarios_path, "defend_the_center.cfg")))
    game.set_window_visible(False)
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_labels_buffer_enabled(True)
    game.set_available_buttons([getattr(vizdoom.Button, name) for name in BUTTONS])
    game.set_seed(seed)
    game.init()
    return game


def scripted(state: vizdoom.GameState) -> list[float]:
    """Turn to the nearest monster and shoot it. The game tells this player where they are, and not its clone."""
    standing = [each for each in state.labels if each.object_name in MONSTERS and each.height > 0.8 * each.width]
    if not standing:
        return [0, 5]
    target = max(standing, key=lambda each: each.height - 0.08 * abs(each.x + each.width / 2 - CENTRE))
    offset = target.x + target.width / 2 - CENTRE
    turn = np.clip(np.degrees(np.arctan(offset / CENTRE)) / TICS * 0.7, -6, 6)
    return [abs(offset) < max(2, target.width / 2), turn]


def play(game: vizdoom.DoomGame, player: Callable[[vizdoom.GameState], list[float]]) -> dict[str, Any]:
    steps = []
    game.new_episode()
    while not game.is_episode_finished():
        action = player(state := game.get_state())
        steps.append((state.screen_buffer, action, game.make_action(action, TICS), game.is_player_dead()))
    return dict(zip(["screen", "action", "reward", "done"], zip(*steps, strict=True), strict=True))


def train(data: playmill.Dataset, epochs: int) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Flatten(1, 2), nn.Conv2d(3 * len(WINDOWS["frames"]), 16, 4, 2, 1), nn.ReLU()),
        *(nn.Conv2d(16, 32, (4, 3), (2, 1), 1), nn.ReLU(), nn.Conv2d(32, 32, (5, 4), (1, 2), (0, 1)), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 40, 256), nn.ReLU(), nn.Linear(256, len(BUTTONS))),
    )
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=epochs * len(data.batches(64)))
    for epoch in range(epochs):
        for batch in data.batches(64, epoch=epoch, augment=playmill.Augment(brightness=0.1, contrast=0.1)):
            error = model(torch.from_numpy(batch["frames"])) - torch.from_numpy(batch["action"])
            optimizer.zero_grad()
            (error[:, 0].square() + error[:, 1].abs()).mean().backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def main(record: int, epochs: int, games: int) -> None:
    game = start(seed=1)
    Path("captures").mkdir()
    for number in range(record):
        np.savez(f"captures/{number}.npz", **play(game, scripted), button_names=BUTTONS)
    Path("playmill.toml").write_text(SETTINGS, encoding="utf-8")
    subprocess.run([PLAYMILL, "run"], check=True)

    data, dev = (playmill.open_dataset("store", split, windows=WINDOWS) for split in ("train", "dev"))
    print(f"scripted return: {data.episodes.recorded_return.mean():.1f}")
    started, model = time.monotonic(), train(data, epochs)
    print(f"seconds of training: {time.monotonic() - started:.0f}")
    scores = playmill.evaluate(lambda batch: model(torch.from_numpy(batch["frames"])), dev).controls
    print(f"accuracy of ATTACK: {scores['ATTACK']['accuracy']:.3f}")
    print(f"error of turning, in degrees: {scores['TURN_LEFT_RIGHT_DELTA']['mae']:.2f}")

    live, returns = playmill.Preprocessor.from_dataset("store", windows=WINDOWS), []

    def clone(state: vizdoom.GameState) -> list[float]:
        frames = live.push({"screen": state.screen_buffer})
        attack, turn = live.action(model(torch.from_numpy(frames)[None])[0])
        return [attack > 0.5, turn]

    for _ in range(games):
        live.reset()
        returns.append(sum(play(game, clone)["reward"]))
    game.close()
    print(f"mean return: {np.mean(returns):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--record", type=int, default=60, help="episodes to record")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--games", type=int, default=20, help="episodes for the clone to play")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        main(**vars(parser.parse_args()))
