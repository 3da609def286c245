"""Makes the pictures in recipes.md: scenes drawn here, and what playmill builds from them."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import playmill
from playmill.config.source import SettingsSource
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from playmill.tables.columns import Array
from playmill_cli.sample_recordings import drive

FOLDER = Path(__file__).parent / "images" / "recipes"
OWN = {"mask": [215, 270, 0, 80], "crop": [90, 270, 0, 480], "stride": 2, "channels": "grey"}
ON_THE_ROAD = ("tedd", "tedd-legacy", "unit", "centered", "grey-centered", "identity", "unity-rgb", "unity-grey")


def road() -> Array:
    return next(drive(seed=3))[-2][..., ::-1]


def pong() -> Array:
    frame = np.full((210, 160, 3), (144, 72, 17), np.uint8)
    frame[24:34] = frame[195:] = frame[100:104, 70:72] = 236
    frame[4:20, 36:44] = frame[80:96, 16:20] = (213, 130, 74)
    frame[4:20, 116:124] = frame[120:136, 140:144] = (92, 186, 92)
    return frame


def breakout() -> Array:
    frame = np.zeros((210, 160, 3), np.uint8)
    for row, colour in enumerate([(220, 60, 60), (180, 130, 50), (120, 170, 60), (70, 90, 210)]):
        frame[56 + 8 * row : 64 + 8 * row] = colour
    frame[72:88, 56:80] = 0
    frame[17:32] = frame[17:196, :8] = frame[17:196, -8:] = 140
    frame[188:192, 84:104] = frame[130:134, 70:74] = (220, 60, 60)
    return frame


def snake() -> Array:
    cells = np.full((12, 12, 3), (0, 255, 0), np.uint8)
    cells[8, 2:7] = cells[5:8, 6] = (1, 0, 0)
    cells[4, 6], cells[2, 9] = (255, 0, 0), (0, 0, 255)
    return cells.repeat(6, axis=0).repeat(6, axis=1)


def build(frame: Array, **settings: object) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        chosen = SettingsSource(Path(folder), flags={"device": "cpu", **settings}).load()
        chosen.captures.mkdir()
        np.savez(chosen.captures / "scene.npz", observations=[frame, frame], actions=[0, 1])
        with take_turn(chosen) as turn:
            return np.float64(
                playmill.open_dataset(stages.build(turn, turn.look()).version, "train")[0]["frames"]
            ).squeeze()


def save(name: str, values: Array, shrink: int = 1) -> None:
    """A result is stretched from black to white."""
    if values.dtype != np.uint8:
        values = np.uint8(255 * (values - values.min()) / np.ptp(values))
    picture = Image.fromarray(np.moveaxis(values, 0, -1) if len(values) == 3 else values)
    picture.reduce(shrink).quantize(64).save(FOLDER / f"{name}.png", optimize=True)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    save("road", road(), shrink=4)
    for recipe in ON_THE_ROAD:
        save(recipe, build(road(), recipe=recipe), shrink=4)
    save("flipped", build(road(), flip_vertical=True), shrink=4)
    save("own", build(road(), recipe=OWN | {"mean": "train", "std": "train"}), shrink=2)
    for recipe, scene, shrink in [("pong", pong(), 2), ("breakout", breakout(), 2), ("snake", snake(), 1)]:
        save(f"{recipe}-scene", scene, shrink)
        save(recipe, build(scene, recipe=recipe))
    save("atari", build(breakout(), recipe="atari"))


if __name__ == "__main__":
    main()
