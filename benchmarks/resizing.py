"""Resizing and normalising on one core, beside OpenCV's `INTER_AREA` and a look-up table."""

from dataclasses import replace

import cv2
import numpy as np

from benchmarks.bench import Bench
from benchmarks.frames import TEDD, every_augmentation, interleaved_rates
from playmill.normalize.cpu import CpuBackend
from playmill.normalize.picks import ArrayFrames, Picks

# From, to, and the least that playmill's speed should be of OpenCV's.
SIZES = [((120, 160), (84, 84), 2), ((270, 480), (96, 160), 2), ((270, 480), (135, 240), 1), ((120, 160), (60, 80), 1)]
_STORED_BYTES = 200_000_000  # More than any cache holds.
_BATCH = 64


def run(bench: Bench) -> None:
    cv2.setNumThreads(1)
    for recorded, size, least in SIZES:
        title = "{}×{} to {}×{}".format(*recorded, *size)
        rates = {
            name: bench.tell(f"{title}, {name}", each, "frames/s") for name, each in _rates(recorded, size).items()
        }
        opencv = max(rate for name, rate in rates.items() if "OpenCV" in name)
        bench.target(f"{title}: playmill / OpenCV", rates["playmill"] / opencv, least=least)


def _rates(recorded: tuple[int, int], size: tuple[int, int]) -> dict[str, list[float]]:
    random, shape = np.random.default_rng(0), (*recorded, 3)
    count = _STORED_BYTES // int(np.prod(shape))
    frames, slots = random.integers(0, 256, (count, *shape), np.uint8), random.permutation(count).astype(np.int32)
    picks = Picks(lambda _: ArrayFrames(frames), np.zeros_like(slots), slots, np.zeros(count, bool))
    changed = replace(picks, changes=every_augmentation(count))
    program = replace(TEDD, frame_shape=shape, rows=range(shape[0]), columns=range(shape[1]), resize=size, red=2)
    backend, out, small = CpuBackend(program), np.ones((_BATCH, 3, *size), np.float16), np.empty((*size, 3), np.uint8)
    tables, words = TEDD.table.view(np.uint16), out.view(np.uint16)
    one_table, planes = np.ascontiguousarray(tables.T)[None], list(np.empty((3, *size), np.uint8))

    def ours(picks: Picks) -> None:
        for batch in picks.chunks(_BATCH):
            backend.fill(batch, out[: len(batch)])

    def by_plane() -> None:
        for place, slot in enumerate(slots.tolist()):
            cv2.split(cv2.resize(frames[slot], size[::-1], small, interpolation=cv2.INTER_AREA), planes)
            for plane, table, target in zip(planes[::-1], tables, words[place % _BATCH], strict=True):
                cv2.LUT(plane, table, target)

    def channels_last() -> None:
        """Less work than the others do, since the channels stay together."""
        for place, slot in enumerate(slots.tolist()):
            cv2.resize(frames[slot], size[::-1], small, interpolation=cv2.INTER_AREA)
            cv2.LUT(small, one_table, words[place % _BATCH].reshape(*size, 3))

    jobs = {
        "playmill": lambda: ours(picks),
        "with every augmentation": lambda: ours(changed),
        "OpenCV": by_plane,
        "OpenCV, channels last": channels_last,
    }
    return interleaved_rates({name: (count, job) for name, job in jobs.items()})
