"""The GPU path beside its rivals. It needs only NumPy, Numba and CuPy: python -m benchmarks.gpu"""

import os
import statistics
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.frames import (
    MEAN,
    SHAPE,
    STD,
    TEDD,
    WINDOW,
    every_augmentation,
    filmed,
    interleaved_rates,
    shuffled_windows,
)
from playmill.normalize.backend import Backend, why_no_gpu
from playmill.normalize.cpu import CpuBackend
from playmill.normalize.picks import ArrayFrames, Picks
from playmill.normalize.planar import to_planar
from playmill.normalize.program import Program
from playmill.storage import codecs
from playmill.storage.packs import Pack, PackWriter, decoding_together

_SHARD_SAMPLES, _SLOW_SAMPLES = 64, 64
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def main(samples: int = 2048, rounds: int = 5) -> None:
    if missing := why_no_gpu():
        sys.exit(f"This needs a GPU, but {missing}.")
    import cupy

    from playmill.normalize.gpu import GpuBackend

    frames, picks = shuffled_windows(samples)
    gpu, cpu = GpuBackend(TEDD, 512_000_000, _CORES), CpuBackend(TEDD)
    mean, std = cupy.asarray(MEAN), cupy.asarray(STD)

    def on_every_core(work: Callable[[Picks], object], source: Callable = _unchanged) -> Callable[[], None]:
        def job() -> None:
            with ThreadPoolExecutor(_CORES) as pool:
                deque(pool.map(lambda shard: work(source(shard)) is None, picks.chunks(_SHARD_SAMPLES * WINDOW)), 0)

        return job

    def streamed(backend: Backend) -> Callable[[], None]:
        return on_every_core(lambda shard: deque(backend.stream(shard), 0))

    def frame_by_frame() -> None:
        for slot in picks.slots[: _SLOW_SAMPLES * WINDOW]:
            ((cupy.asarray(frames[slot])[..., ::-1] / 255 - mean) / std).astype(np.float16).transpose(2, 0, 1).get()

    jobs = {
        "ours, host to host": (samples, streamed(gpu)),
        "pinned copy, up and down": (samples, _pinned_copy(samples, download=True)),
        "ours, host to device": (samples, on_every_core(gpu.on_device)),
        "pinned copy, up": (samples, _pinned_copy(samples, download=False)),
        "frame-by-frame CuPy": (_SLOW_SAMPLES, frame_by_frame),
        f"our CPU path, {_CORES} cores": (samples, streamed(cpu)),
    }
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    medians = tell(jobs, rounds)
    print(f"  Of the copy: {medians[0] / medians[1]:.0%} to host, {medians[2] / medians[3]:.0%} to device")

    print("Batches for training: to the device, and on the CPU")
    for name, (program, source) in training_works(picks).items():
        gpu, cpu = GpuBackend(program, 512_000_000, _CORES), CpuBackend(program)
        works = {f"{name}, GPU": gpu.on_device, f"{name}, CPU": partial(_into_new_memory, cpu, program)}
        tell({title: (samples, on_every_core(work, source)) for title, work in works.items()}, rounds)


def training_works(picks: Picks, distinct: int = 1000) -> dict[str, tuple[Program, Callable[[Picks], Picks]]]:
    """Each has a program, and what gives a batch's picks their changes or their compressed frames."""
    from benchmarks import system_zstd

    codecs.compress, codecs.decompress = system_zstd.compress, system_zstd.decompress
    writer = PackWriter((parts := []).append)
    for frame in filmed(distinct):
        writer.add(frame)
    writer.finish()
    pack, small = (
        Pack(np.frombuffer(b"".join(parts), np.uint8), "pack", 3, "uint8"),
        replace(TEDD, resize=(96, 160), red=2),
    )
    changes = every_augmentation(len(picks))

    def augmented(batch: Picks) -> Picks:
        return replace(batch, changes=changes[: len(batch)])

    def compact(batch: Picks) -> Picks:
        return decoding_together(replace(batch, frames_of=lambda _: pack), SHAPE, "uint8")

    planar = ArrayFrames(np.concatenate([to_planar(frame[None]) for frame in filmed(distinct)]))

    def decoded_video(batch: Picks) -> Picks:
        return replace(batch, frames_of=lambda _: planar, are_planar=True)

    return {
        "96×160": (small, _unchanged),
        "96×160, augmented": (small, augmented),
        "from compact": (TEDD, compact),
        "all three": (small, lambda batch: compact(augmented(batch))),
        "from decoded video": (TEDD, decoded_video),
    }


def _unchanged(batch: Picks) -> Picks:
    return batch


def _into_new_memory(backend: Backend, program: Program, picks: Picks) -> None:
    backend.fill(picks, np.empty((len(picks), *program.shape), program.dtype))


def tell(jobs: dict[str, tuple[int, Callable[[], object]]], rounds: int) -> list[float]:
    medians = []
    for name, rates in interleaved_rates(jobs, rounds).items():
        medians.append(statistics.median(rates))
        print(f"  {name:<28}{medians[-1]:,.0f} samples/s ({min(rates):,.0f} to {max(rates):,.0f})")
    return medians


def _pinned_copy(samples: int, *, download: bool) -> Callable[[], None]:
    """The same bytes over the bus, each way on a stream of its own."""
    import cupy
    import cupyx

    count = _SHARD_SAMPLES * WINDOW
    pinned_in, pinned_out = (
        cupyx.empty_pinned((count, *SHAPE), np.uint8),
        cupyx.empty_pinned((count, *SHAPE), np.float16),
    )
    card_in, card_out = cupy.empty(pinned_in.shape, np.uint8), cupy.empty(pinned_out.shape, np.float16)
    up, down = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)

    def job() -> None:
        for _ in range(samples // _SHARD_SAMPLES):
            card_in.set(pinned_in, stream=up)
            if download:
                card_out.get(stream=down, out=pinned_out, blocking=False)
        up.synchronize()
        down.synchronize()

    return job


if __name__ == "__main__":
    main()
