"""Frames and a program for the kernels' benchmarks, which need only NumPy, Numba and CuPy."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from playmill.normalize.picks import ArrayFrames, Picks, changes_of
from playmill.normalize.program import LinearMap, Program

SHAPE, WINDOW = (270, 480, 3), 5
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
TEDD = Program(
    frame_shape=SHAPE,
    rows=range(SHAPE[0]),
    columns=range(SHAPE[1]),
    channels=(2, 1, 0),
    table=((np.arange(256) / 255 - MEAN[:, None]) / STD[:, None]).astype(np.float16),
    line=LinearMap(1 / 255 / STD, -MEAN / STD),
)


def shuffled_windows(samples: int, distinct: int = 1000) -> tuple[np.ndarray, Picks]:
    """More frames than any cache holds."""
    random = np.random.default_rng(0)
    frames = random.integers(0, 256, (distinct, *SHAPE), np.uint8)
    slots = (random.integers(0, distinct - WINDOW, (samples, 1)) + np.arange(WINDOW)).astype(np.int32).ravel()
    return frames, Picks(lambda _: ArrayFrames(frames), np.zeros_like(slots), slots, np.zeros(len(slots), bool))


def filmed(count: int) -> Iterator[np.ndarray]:
    """Smooth frames with grain, as from a camera."""
    random, (y, x) = np.random.default_rng(0), np.indices(SHAPE[:2])
    for phase in random.uniform(0, 6, count):
        light = 120 + 90 * np.sin(x / 19 + y / 31 + phase) + random.integers(0, 4, x.shape)
        yield (light[..., None] * [1, 0.9, 0.8]).astype(np.uint8)


def every_augmentation(count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    shifts, factors = random.integers(-4, 5, (2, count)), random.uniform(0.8, 1.2, (3, count))
    return changes_of(*shifts, random.random(count) < 0.5, *factors)


def interleaved_rates(jobs: dict[str, tuple[int, Callable[[], object]]], rounds: int = 5) -> dict[str, list[float]]:
    """Samples a second for jobs that each do so many samples, after a round to warm up."""
    rates: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + rounds):
        for name, (samples, job) in jobs.items():
            started = time.perf_counter()
            job()
            rates[name].append(samples / (time.perf_counter() - started))
    return {name: values[1:] for name, values in rates.items()}
