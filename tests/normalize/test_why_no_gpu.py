"""Each answer is a cause and a remedy, to fit "device=cuda needs a GPU, but …, or set device=cpu." """

import sys
from types import SimpleNamespace

import pytest

from playmill.normalize.backend import why_no_gpu


class DriverError(RuntimeError):
    pass


def _raising(error):
    def call():
        raise error

    return call


def _cupy(count_devices=lambda: 1, nvrtc_version=lambda: (13, 0)):
    runtime = SimpleNamespace(getDeviceCount=count_devices, CUDARuntimeError=DriverError)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime, nvrtc=SimpleNamespace(getVersion=nvrtc_version)))


@pytest.mark.parametrize(
    ("cupy", "answer"),
    [
        pytest.param(_cupy(), None, id="all-there"),
        pytest.param(None, "CuPy is not installed: install playmill's cuda13 or cuda12 extra", id="no-cupy"),
        pytest.param(
            _cupy(count_devices=_raising(DriverError("cudaErrorNoDevice"))),
            "CuPy finds no NVIDIA card with a working driver (cudaErrorNoDevice): install or update the driver",
            id="no-card",
        ),
        pytest.param(
            _cupy(nvrtc_version=_raising(RuntimeError("no libnvrtc"))),
            "CuPy cannot load NVRTC, which compiles the kernel: install playmill's cuda13 or cuda12 extra",
            id="no-nvrtc",
        ),
    ],
)
def test_says_what_is_missing_and_what_to_do(monkeypatch, cupy, answer):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert why_no_gpu() == answer


def test_a_broken_cupy_is_not_called_absent(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart.so.13: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert why_no_gpu() == (
        "CuPy is installed but cannot be loaded: "
        "install only the one of playmill's cuda13 and cuda12 extras that suits the driver"
    )
