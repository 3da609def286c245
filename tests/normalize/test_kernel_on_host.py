"""kernel.cu alone, without gpu.py, so that a failure says which of the two is wrong."""

import math
from importlib import resources

import numpy as np
import pytest

from normalize.cases import CASES
from normalize.oracle import expected
from playmill.normalize.picks import BLANK
from support.reference import assert_same_bits

SOURCE = resources.files("playmill.normalize").joinpath("kernel.cu").read_text(encoding="utf-8")
WORDS = {
    "uint8": "unsigned char",
    "float16": "unsigned short",
    "float32": "unsigned int",
    "float64": "unsigned long long",
}
UNWRITTEN = 77
THREADS = 96  # Not the number that gpu.py takes: the kernel must suit any.


@pytest.mark.parametrize("case", CASES, ids=str)
def test_fills_its_part_of_a_larger_buffer_with_the_right_bits(host_compiler, case):
    program, picks = case.program(), case.picks()
    stores = [picks.frames_of(store).frames for store in range(picks.recordings.max() + 1)]
    starts = np.cumsum([0, *map(len, stores)])
    rows = picks.for_kernel()
    rows[:, 0] = np.where(picks.slots == BLANK, BLANK, starts[picks.recordings] + picks.slots)
    out = np.full((len(picks) + 1, *program.shape), UNWRITTEN, case.dtype)

    kernel = host_compiler.kernel(SOURCE, "normalize", (f"-DWORD={WORDS[case.dtype]}",))
    kernel(
        (math.ceil(math.prod(program.area) / THREADS), len(picks)),
        (THREADS,),
        [
            np.concatenate(stores),
            rows,
            *program.constants(),
            out,
        ],
    )

    assert_same_bits(out[:-1], expected(case, picks))
    assert (out[-1] == UNWRITTEN).all()
