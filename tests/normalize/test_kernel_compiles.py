"""NVRTC needs no card and no driver."""

from types import SimpleNamespace

import numpy as np
import pytest

from normalize.cases import DTYPES, Case
from normalize.tools import require_cupy


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*DTYPES, "uint8"])
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvrtc_compiles_the_kernel_without_warnings(architecture, dtype):
    require_cupy()
    from cupy.cuda import nvrtc

    from playmill.normalize import gpu

    options = gpu.compiler_options(np.dtype(dtype))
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


@pytest.mark.parametrize("dtype", DTYPES)
def test_cupys_own_compiler_takes_the_kernel(dtype, monkeypatch):
    """As `RawKernel.compile` does, with CuPy's options and headers. Only loading the result needs a driver."""
    require_cupy()
    from cupy._core import core
    from cupy.cuda import compiler

    from playmill.normalize import gpu

    loaded = []
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    monkeypatch.setattr(compiler, "_get_arch", lambda: "86")
    uncached = compiler._get_arch_for_options_for_nvrtc.__wrapped__  # The cache asks which card is current.
    monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", uncached)
    module = SimpleNamespace(load=loaded.append, _set_mapping=lambda _: None)
    monkeypatch.setattr(compiler, "function", SimpleNamespace(Module=lambda: module))
    options = core.assemble_cupy_compiler_options(gpu.compiler_options(Case("compiled", dtype=dtype).program().word))
    compiler._compile_module_with_cache(gpu.KERNEL_SOURCE, options)
    assert b".text.normalize\0" in loaded[0]
