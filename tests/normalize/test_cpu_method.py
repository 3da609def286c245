"""The CPU takes vector arithmetic where it gives the table's bits, and only there."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numba.core.registry import cpu_target

from normalize.cases import DTYPES, PONG, TEDD, TEDD_LEGACY, UNIT, Case
from normalize.oracle import expected
from normalize.running import collect
from playmill.normalize import cpu_kernel
from playmill.normalize.cpu import CpuBackend
from playmill.normalize.program import LinearMap
from support.reference import assert_same_bits


def _converts_to_float16():
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+f16c" in features.split(",") or triple.startswith(("aarch64", "arm64"))


@pytest.mark.skipif(not _converts_to_float16(), reason="this CPU has no instruction for float16")
@pytest.mark.parametrize(
    ("case", "method"),
    [
        (Case("tedd", TEDD), cpu_kernel.LINE),
        (Case("unit", UNIT), cpu_kernel.LINE),
        (Case("tedd-legacy", TEDD_LEGACY), cpu_kernel.LINE_ROUNDED_TWICE),
    ],
    ids=str,
)
def test_float16_takes_vector_arithmetic(case, method):
    assert CpuBackend(case.program()).method == method


def test_float32_takes_vector_arithmetic_on_any_cpu():
    assert CpuBackend(Case("tedd", TEDD, "float32").program()).method == cpu_kernel.LINE


def test_a_program_with_no_line_takes_the_table():
    assert CpuBackend(Case("pong", PONG).program()).method == cpu_kernel.TABLE


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_wrong_line_falls_back_to_the_table(dtype):
    case = Case("wrong-line", dtype=dtype)
    program, picks = case.program(), case.picks()
    backend = CpuBackend(replace(program, line=LinearMap(program.line.slope * 1.01, program.line.intercept)))
    assert backend.method == cpu_kernel.TABLE
    assert_same_bits(collect(backend, picks), expected(case, picks))


@pytest.mark.parametrize("entry", [(0, 0), (1, 100), (2, 255)], ids=str)
def test_a_line_that_misses_one_entry_by_one_bit_is_refused(entry):
    program = Case("one-bit", dtype="float32").program()
    table = program.table.copy()
    table.view(np.uint32)[entry] ^= 1
    assert CpuBackend(replace(program, table=table)).method == cpu_kernel.TABLE


def test_a_cpu_with_no_instruction_for_float16_gives_the_same_bits(tmp_path):
    # Numba fixes its target on import, hence the new process.
    script = """
import sys, numpy
from normalize.cases import Case
from normalize.running import collect
from playmill.normalize.cpu import CpuBackend
case = Case("old-cpu")
numpy.save(sys.argv[1], collect(CpuBackend(case.program()), case.picks()))
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path / "out.npy"], env=environment, check=True)
    case = Case("old-cpu")
    assert_same_bits(np.load(tmp_path / "out.npy"), expected(case, case.picks()))
