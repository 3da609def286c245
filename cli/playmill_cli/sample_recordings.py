"""Makes synthetic driving recordings in the T.E.D.D. format, for the demo, the tests and the benchmark.

They imitate T.E.D.D.'s recorder: BGR frames, a window of five that slides one frame a tick, and ticks
dropped to balance the classes. Frames deflate to about 75%, as real ones do. The road bends toward the
steering key and a lamp shows the pedal, so a model can learn the labels.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from playmill.formats.tedd import WINDOW
from playmill.formats.tedd_classes import CLASS_KEYS
from playmill.tables.columns import Array

Row = list[Array]

_HEIGHT, _WIDTH, _HORIZON = 270, 480, 100
_KEYS = CLASS_KEYS.astype(np.int32)
_CLASS_SHARES = [0.16, 0.07, 0.07, 0.40, 0.05, 0.11, 0.015, 0.11, 0.015]


def drive(seed: int, shrink: int = 1) -> Iterator[Row]:
    """Yields synthetic rows without end: five frames, and then which of four keys are down.

    `shrink` divides the frames' height and width.
    """
    rng = np.random.default_rng(seed)
    kept = np.zeros(len(_KEYS))
    distance = itertools.count(0, 0.22)
    label = 3
    window = [_draw(rng, _KEYS[label], next(distance), shrink) for _ in range(WINDOW)]
    while True:
        if rng.random() < 0.3:
            label = rng.choice(len(_KEYS), p=_CLASS_SHARES)
        window = [*window[1:], _draw(rng, _KEYS[label], next(distance), shrink)]
        chance = (1 - kept[label] / max(kept.sum(), 1)) ** 2
        if rng.random() <= (chance if chance >= 0.5 else 0.1):
            kept[label] += 1
            yield [array.copy() for array in (*window, _KEYS[label])]


def save_recording(path: Path, rows: Sequence[Sequence[object]]) -> None:
    table = np.empty((len(rows), len(rows[0])), object)
    for row, column in np.ndindex(table.shape):
        table[row, column] = rows[row][column]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.savez_compressed(file, table)


def _draw(rng: np.random.Generator, keys: Array, distance: float, shrink: int) -> Array:
    left, right, forward, back = keys
    rows, columns = np.ogrid[:_HEIGHT:shrink, :_WIDTH:shrink]
    depth = np.clip((rows - _HORIZON) / (_HEIGHT - _HORIZON), 0, 1)
    centre = _WIDTH / 2 + (right - left) * 150 * (1 - depth) ** 2 + rng.normal(0, 6)
    ground = rows >= _HORIZON
    road = ground & (abs(columns - centre) < 15 + 170 * depth)
    stripes = ground & ((2 / (depth + 0.2) + distance) % 2 < 1)
    lamp = (abs(rows - 245) < 15) & (abs(columns - 440) < 20)
    minimap = (rows >= 215) & (columns < 80)

    frame = np.full((rows.size, columns.size, 3), (225, 170, 110), np.int16)
    frame[ground[:, 0]] = (70, 130, 90)
    frame[road] = (115, 120, 125)
    frame[stripes[:, 0]] -= 35
    frame[lamp] = (40, 40 + 170 * forward, 40 + 170 * back)
    frame[minimap] = (150, 60, 130)
    frame += rng.integers(-12, 13, (*frame.shape[:2], 1), np.int16)
    frame += rng.integers(-3, 4, frame.shape, np.int16)
    return frame.astype(np.uint8)
