"""A tiny game to follow the tutorial with: walk to the coin with the arrow keys, and take it with Space.

python examples/practice_game.py                        # opens the game in a window
python examples/practice_game.py --record captures      # a script plays, and saves screen videos with key logs
python examples/practice_game.py --screenshots shots    # a script plays, and saves a folder of pictures for each action
"""

import argparse
import json
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT, FPS = 320, 180, 20
SPEED, REACH, SCENERY_WIDTH = 6, 24, 4096  # In pixels.
CLASSES = {"left": "left", "right": "right", "space": "take", None: "wait"}


class Game:
    """The figure stays in the middle of the screen, and the scenery and the coin move as it walks."""

    def __init__(self, seed: int) -> None:
        self.rng, self.position, self.coins = np.random.default_rng(seed), 0, 0
        blots = Image.fromarray(self.rng.integers((0, 40, 60), (90, 170, 220), (12, 256, 3), np.uint8))
        self.scenery = np.asarray(blots.resize((SCENERY_WIDTH, HEIGHT), Image.Resampling.BICUBIC))
        self.drop_coin()

    def drop_coin(self) -> None:
        self.to_coin = int(self.rng.choice([-1, 1]) * self.rng.integers(50, 140))

    def step(self, keys: set[str | None]) -> None:
        walked = SPEED * (("right" in keys) - ("left" in keys))
        self.position, self.to_coin = self.position + walked, self.to_coin - walked
        if "space" in keys and abs(self.to_coin) <= REACH:
            self.coins += 1
            self.drop_coin()
        elif abs(self.to_coin) > WIDTH / 2:
            self.drop_coin()

    def draw(self) -> Image.Image:
        picture = Image.fromarray(self.scenery.take(self.position + np.arange(WIDTH), axis=1, mode="wrap"))
        pen, middle = ImageDraw.Draw(picture), WIDTH // 2
        pen.rectangle([middle - 8, 120, middle + 8, 160], "white")
        pen.ellipse([middle + self.to_coin - 14, 76, middle + self.to_coin + 14, 104], "gold")
        return picture


def scripted_play(seed: int, seconds: float) -> Iterator[tuple[Image.Image, str | None]]:
    """Yields each frame with the key that is held on seeing it. Like a person, the script sometimes hesitates."""
    game, rng = Game(seed), np.random.default_rng(seed)
    for _ in range(round(seconds * FPS)):
        key = "space" if abs(game.to_coin) <= REACH * 0.7 else "left" if game.to_coin < 0 else "right"
        if rng.random() < (0.3 if key == "space" else 0.03):
            key = None
        yield game.draw(), key
        game.step({key})


def record(path: Path, seed: int, seconds: float) -> None:
    """Saves a video and a log as OBS and log_input.py would. Neither file says when the video began."""
    began, held = time.time(), None
    events = [{"time": began - 2.5, "event": "start"}]
    with av.open(path.with_suffix(".mp4"), "w") as file:
        video = file.add_stream("libx264", FPS, {"preset": "veryfast"}, width=WIDTH, height=HEIGHT)
        for number, (picture, key) in enumerate(scripted_play(seed, seconds)):
            file.mux(video.encode(av.VideoFrame.from_image(picture)))
            # Events lie in the middle of a step, so that a clock that is a few milliseconds off changes no action.
            if held and key != held:
                events.append({"time": began + (number - 0.45) / FPS, "event": "key_release", "key": held})
            if key and key != held:
                events.append({"time": began + (number + 0.5) / FPS, "event": "key_press", "key": key})
            held = key
        file.mux(video.encode())
    events.append({"time": began + seconds + 1, "event": "end"})
    path.with_suffix(".jsonl").write_text("".join(json.dumps(event) + "\n" for event in events), encoding="utf-8")


def save_screenshots(folder: Path, seed: int, seconds: float) -> None:
    for number, (picture, key) in enumerate(scripted_play(seed, seconds)):
        (folder / CLASSES[key]).mkdir(parents=True, exist_ok=True)
        picture.save(folder / CLASSES[key] / f"{number}.jpg")


def open_window() -> None:
    import tkinter

    from PIL import ImageTk

    game, held, tapped, window = Game(seed=1000), set(), set(), tkinter.Tk()
    photo = ImageTk.PhotoImage("RGB", (2 * WIDTH, 2 * HEIGHT))
    tkinter.Label(window, image=photo, borderwidth=0, padx=0, pady=0).pack()
    window.resizable(False, False)
    window.bind("<KeyPress>", lambda event: (held.add(event.keysym.lower()), tapped.add(event.keysym.lower())))
    window.bind("<KeyRelease>", lambda event: held.discard(event.keysym.lower()))

    def tick() -> None:
        window.after(1000 // FPS, tick)
        game.step(held | tapped)
        tapped.clear()
        photo.paste(game.draw().resize((2 * WIDTH, 2 * HEIGHT)))
        region = f"{window.winfo_rootx()} {window.winfo_rooty()} {2 * WIDTH} {2 * HEIGHT}"
        window.title(f"{game.coins} coins    --region {region}")

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Tk would swallow Ctrl+C.
    tick()
    window.mainloop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="save videos and logs here")
    parser.add_argument("--screenshots", type=Path, metavar="FOLDER", help="save pictures here")
    parser.add_argument("--games", type=int, default=6, help="how many games the script plays (default: 6)")
    parser.add_argument("--seconds", type=float, default=15, help="the length of each (default: 15)")
    options = parser.parse_args()
    if not (options.record or options.screenshots):
        open_window()
    for seed in range(options.games):
        if options.record:
            options.record.mkdir(parents=True, exist_ok=True)
            record(options.record / f"game{seed + 1}", seed, options.seconds)
        if options.screenshots:
            save_screenshots(options.screenshots / f"game{seed + 1}", seed, options.seconds)
