"""Previews for the command line: a stretch of a recording as a GIF, and a sample as a PNG."""

from collections.abc import Mapping
from pathlib import Path

from playmill.columns import Array
from playmill.pictures import drawing
from playmill.pictures.footage import Footage
from playmill.schema import FRAMES

MOST_FRAMES = 300
_WIDTH, _TILE_WIDTH = 480, 240
_FRAME_MILLISECONDS = 100
_MOST_STEPS = 8


def save_stretch(footage: Footage, rows: range, file: Path) -> None:
    """A long stretch is played faster."""

    def shown(row: int) -> drawing.Picture:
        if footage.has_frames:
            return footage.with_keys(row, _WIDTH)
        return drawing.captioned(
            footage.plot(rows.start, rows.stop, _WIDTH, (row, row + 1)), f"{row}: {footage.action(row)}"
        )

    first, *rest = map(shown, rows[:: -(-len(rows) // MOST_FRAMES)])
    first.save(file, "gif", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)


def save_sample(inputs: Mapping[str, Array], title: str, file: Path) -> None:
    """Each input as the model gets it, oldest step first."""
    rows = [[drawing.heading(title, 3 * _TILE_WIDTH)]]
    for name, values in inputs.items():
        if name == FRAMES:
            steps = list(enumerate(values))[-_MOST_STEPS:]
            rows.append(
                [drawing.captioned(drawing.of_tensor(step, _TILE_WIDTH), f"{name}[{at}]") for at, step in steps]
            )
        else:
            rows.append([drawing.captioned(drawing.plot(values.reshape(-1, 1), 3 * _TILE_WIDTH, height=120), name)])
    drawing.grid(rows).save(file, "png")
