"""Runs the example notebook, and an interrupted build, in real Jupyter kernels."""

import ast
import base64
import io
import shutil

import nbformat
import numpy as np
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from PIL import Image

from building.test_build import WAITING_COLUMN, runs_in
from support.tools import require_package

pytestmark = pytest.mark.examples


def run(cells, folder):
    """Runs the cells in a kernel whose current folder is `folder`, and returns the outputs of each."""
    notebook = nbformat.v4.new_notebook(cells=cells)
    manager = KernelManager(ip="127.0.0.1", client_class="jupyter_client.asynchronous.AsyncKernelClient")
    NotebookClient(notebook, manager, timeout=600, resources={"metadata": {"path": folder}}).execute(cleanup_kc=True)
    return [cell.get("outputs", []) for cell in notebook.cells]


def value_of(outputs):
    return ast.literal_eval(outputs[-1].data["text/plain"])


@pytest.fixture(autouse=True)
def _own_jupyter_folders(monkeypatch, tmp_path):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))


def test_the_example_trains_a_model_that_beats_guessing(repository, tmp_path):
    require_package("torch")
    shutil.copy(repository / "examples/practice_game.py", tmp_path)
    cells = nbformat.read(repository / "examples/screen_recordings.ipynb", 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    facts = "result.controls, [each['status'] for each in version.recordings], int(everything.labels.change.count())"
    outputs = run([*cells, nbformat.v4.new_code_cell(facts)], tmp_path)

    controls, statuses, changes = value_of(outputs[-1])
    assert (statuses, changes) == (["valid"] * 8, 8 * 15 * 20)
    for key in ("left", "right"):
        assert controls[key]["accuracy"] > max(0.85, controls[key]["commonest_share"] + 0.2)
    shown = [each.data for cell in outputs for each in cell if "data" in each]
    pictures = [
        np.asarray(Image.open(io.BytesIO(base64.b64decode(each["image/png"])))) for each in shown if "image/png" in each
    ]
    is_gold = [(abs(each.astype(int) - (255, 215, 0)).max(axis=2) < 30).any() for each in pictures]
    assert is_gold == [True] * 4  # Each picture has the coin.
    assert any('<progress value="1.000">' in each.get("text/html", "") for each in shown)


def test_an_interrupted_build_stops_and_the_next_one_finishes(project):
    for number in range(8):
        project.record_arrays(f"{number}.npz", observations=np.arange(10.0)[:, None] + 50 * number, actions=[0, 1] * 5)
    (project.folder / "own.py").write_text(WAITING_COLUMN)
    interrupted = """
import os, pathlib, signal, threading, time
import playmill, psutil

def press_stop():  # Jupyter's button signals the kernel's process group.
    while not os.path.exists("pid"):
        time.sleep(0.02)
    os.killpg(os.getpgid(0), signal.SIGINT)

assert os.getpgid(0) == os.getpid()
settings = {"columns": {"slow": "own.py:slow"}, "workers": 1, "watch": {"settle_seconds": 0}}
threading.Thread(target=press_stop, daemon=True).start()
try:
    ending = playmill.build(**settings)
except KeyboardInterrupt:
    ending = "interrupted"
ending, psutil.pid_exists(int(pathlib.Path("pid").read_text())), os.path.exists("store/datasets/LATEST")
"""
    on_a_thread = """
from concurrent.futures import ThreadPoolExecutor

version = ThreadPoolExecutor(1).submit(playmill.build, **settings).result()
sorted(playmill.open_dataset(version, "all").labels.slow)
"""
    first, second = run(list(map(nbformat.v4.new_code_cell, (interrupted, on_a_thread))), project.folder)
    assert value_of(first) == ("interrupted", False, False)
    assert value_of([each for each in second if each.output_type == "execute_result"]) == sorted(list(range(10)) * 8)
    statuses = [status for _, status, _ in runs_in(project.store)]
    assert statuses[0] == "SUCCESS"
    assert statuses[1:] in (["FAILURE"], ["CANCELED"])
