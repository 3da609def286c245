"""Each answer is a cause and a remedy, to fit "device=cuda needs a GPU, but …, or set device=cpu." """

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from normalize.tools import require_cupy
from playmill.normalize.backend import why_no_gpu


class DriverError(RuntimeError):
    pass


def _raising(error):
    def call():
        raise error

    return call


def _cupy(count_devices=lambda: 1, nvrtc_version=lambda: (13, 0), capability="75"):
    runtime, nvrtc = SimpleNamespace(getDeviceCount=count_devices), SimpleNamespace(getVersion=nvrtc_version)
    card = SimpleNamespace(compute_capability=capability)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime, nvrtc=nvrtc, Device=lambda: card))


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
        pytest.param(
            _cupy(capability="70"),
            "CUDA 13 cannot compile for compute capability 7.0: "
            "uninstall cupy-cuda13x, and install playmill's cuda12 extra",
            id="a-v100",
        ),
        pytest.param(_cupy(capability="61", nvrtc_version=lambda: (12, 9)), None, id="a-gtx-1080-with-cuda12"),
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


def test_the_real_cupy_with_a_home_folder_that_cannot_be_written(repository):
    require_cupy()
    program = "from playmill.normalize.backend import look_for_gpu; print(*look_for_gpu())"
    environment = {"HOME": os.devnull, "PYTHONPATH": str(repository / "pipelines")}
    answer = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert answer.endswith("name a folder that can be written in CUPY_CACHE_DIR True\n")
