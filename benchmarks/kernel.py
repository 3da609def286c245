"""The CPU kernel on one core."""

import numpy as np

from benchmarks.baseline import normalized
from benchmarks.bench import Bench
from benchmarks.frames import TEDD, WINDOW, interleaved_rates, shuffled_windows
from playmill.normalize.cpu import CpuBackend

_SAMPLES, _SLOW_SAMPLES = 200, 10


def run(bench: Bench) -> None:
    frames, picks = shuffled_windows(_SAMPLES)
    backend = CpuBackend(TEDD)
    out, source = np.ones((2, len(picks), *TEDD.shape), np.float16)

    def frame_by_frame() -> None:
        for position in range(_SLOW_SAMPLES * WINDOW):
            out[position] = normalized(frames[picks.slots[position]])

    jobs = {
        "kernel": (_SAMPLES, lambda: backend.fill(picks, out)),
        "plain copy of its output": (_SAMPLES, lambda: np.copyto(out, source)),
        "frame-by-frame NumPy": (_SLOW_SAMPLES, frame_by_frame),
    }
    kernel, copy, plain = (bench.tell(name, rates, "samples/s") for name, rates in interleaved_rates(jobs).items())
    bench.target("kernel / NumPy", kernel / plain, least=80)
    bench.target("kernel / copy", kernel / copy, least=0.5)
