"""Tries each built-in recipe on this machine's devices, as a build would."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from playmill.config.settings import usable_cores
from playmill.model.errors import first_line
from playmill.model.names import FRAMES
from playmill.model.schema import Stream
from playmill.normalize.backend import Backend
from playmill.normalize.cpu import CpuBackend
from playmill.normalize.picks import Picks, probe_picks
from playmill.normalize.program import Program
from playmill.recipes.builtin import RECIPES
from playmill.recipes.minimap import TEDD_MINIMAP, TEDD_SIZE
from playmill.recipes.transforms import StoredFrames, image_transform
from playmill.runtime.threads import run_tasks

_DTYPES = ("float16", "float32", "float64")
_TIMED_REPEATS = 20


class Trial(NamedTuple):
    """One recipe's measured speeds in frames a second, and the GPU's error if it failed.

    The speeds are for float16 output with every core at work, and include copying to and from the GPU.
    """

    recipe: str
    cpu_speed: float
    gpu_speed: float | None = None
    fault: str | None = None


def try_recipes(gpu_memory_bytes: int | None) -> Iterator[Trial]:
    """Times each recipe on the CPU, and on the GPU too unless `gpu_memory_bytes` is None."""
    for name, recipe in RECIPES.items():
        frames = Stream(name=FRAMES, kind="image", shape=(*(recipe.size or TEDD_SIZE), 3), dtype="uint8")
        stored = StoredFrames(frames, bgr=True, upside_down=False, hide_box=TEDD_MINIMAP)
        hows = [image_transform(recipe, stored, np.dtype(dtype)).how for dtype in _DTYPES]
        programs = [how for how in hows if isinstance(how, Program)]
        trial = Trial(name, _speed(CpuBackend(programs[0]), programs[0]))
        yield trial if gpu_memory_bytes is None else _on_gpu(trial, programs, gpu_memory_bytes)


def _on_gpu(trial: Trial, programs: list[Program], memory_bytes: int) -> Trial:
    timed, *others = programs
    try:
        from playmill.normalize.gpu import open_proven

        for program in others:
            open_proven(program, memory_bytes, callers=1, on_device=True)
        return trial._replace(gpu_speed=_speed(open_proven(timed, memory_bytes, usable_cores()), timed))
    except Exception as error:
        return trial._replace(fault=first_line(error))


def _speed(backend: Backend, program: Program) -> float:
    def drain(picks: Picks, _: object = None) -> int:
        return sum(map(len, backend.stream(picks)))

    drain(probe_picks(program))  # The first call compiles.
    shares, started = [probe_picks(program, _TIMED_REPEATS)] * usable_cores(), time.perf_counter()
    return sum(run_tasks(drain, shares, len(shares), lambda _: None)) / (time.perf_counter() - started)
