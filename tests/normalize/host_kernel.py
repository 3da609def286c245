"""CUDA source, compiled for the host."""

import ctypes
import subprocess
from pathlib import Path

_FLAGS = ("-std=c++17", "-O1", "-ffp-contract=off", "-Wall", "-Werror", "-shared", "-fPIC")
_SHIM = Path(__file__).with_name("host_shim.h")


class HostCompiler:
    def __init__(self, executable, folder):
        self._executable, self._folder = executable, folder
        self._kernels = {}

    def kernel(self, source, name, options):
        key = source, name, options
        if key not in self._kernels:
            library = self._folder / f"kernel{len(self._kernels)}.so"
            command = [self._executable, *_FLAGS, *options, "-include", _SHIM, "-x", "c++", "-", "-o", library]
            subprocess.run(command, input=f"{source}\nEXPORT_LAUNCH({name})\n", encoding="utf-8", check=True)
            self._kernels[key] = HostKernel(library)
        return self._kernels[key]


class HostKernel:
    def __init__(self, library):
        self._launch = ctypes.CDLL(str(library)).launch
        self._launch.restype = ctypes.c_bool

    def __call__(self, grid, block, arrays):
        (columns, rows), (threads,) = grid, block
        assert all(array.flags.c_contiguous for array in arrays), "a kernel sees no strides"
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        assert self._launch(columns, rows, threads, pointers, len(arrays)), "wrong number of arguments"
