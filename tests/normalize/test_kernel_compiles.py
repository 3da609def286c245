"""NVRTC needs no card and no driver."""

import pytest

from normalize.cases import DTYPES, Case
from normalize.tools import require_cupy


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvrtc_compiles_the_kernel_without_warnings(architecture, dtype):
    require_cupy()
    from cupy.cuda import nvrtc

    from playmill.normalize import gpu

    options = gpu.compiler_options(Case("compiled", dtype=dtype).program().word)
    program = nvrtc.createProgram(gpu.KERNEL_SOURCE, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, [*options, "-std=c++17", f"-arch={architecture}"])
    except nvrtc.NVRTCError as error:
        pytest.fail(f"{error}\n{nvrtc.getProgramLog(program)}")
    else:
        assert nvrtc.getProgramLog(program) == ""
        # CuPy looks the kernel up by this name, so it must not be mangled.
        assert b".text.normalize\0" in nvrtc.getCUBIN(program)
    finally:
        nvrtc.destroyProgram(program)
