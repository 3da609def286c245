"""The programs in examples/ learn, when they are run as their docstrings say."""

import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.tools import require_package

pytestmark = pytest.mark.examples


def run(*command, folder):
    """The figures that a command prints as `name: number`."""
    printed = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    return {name: float(number) for name, number in re.findall(r"^(.+): (\d+\.?\d*)$", printed, re.MULTILINE)}


def test_a_small_network_clearly_beats_the_commonest_class_of_the_demo(repository, tmp_path):
    require_package("torch")
    run(Path(sysconfig.get_path("scripts"), "playmill"), "demo", "--no-ui", folder=tmp_path)
    figures = run(sys.executable, repository / "examples/train_driver.py", "playmill-demo/store", folder=tmp_path)
    assert figures["accuracy"] >= figures["commonest class"] + 0.4


def test_a_head_on_stored_embeddings_beats_the_commonest_class_of_the_demo(repository, tmp_path):
    """It downloads the model, which takes 88 MB."""
    require_package("torch")
    require_package("transformers")
    run(Path(sysconfig.get_path("scripts"), "playmill"), "demo", "--no-ui", folder=tmp_path)
    figures = run(sys.executable, repository / "examples/embeddings.py", "playmill-demo", folder=tmp_path)
    assert figures["accuracy"] >= figures["commonest class"] + 0.3
    assert figures["nearest moment has the same action"] >= figures["commonest class"] + 0.2


def test_a_cloned_policy_balances_the_pole(repository, public_data, tmp_path):
    require_package("torch")
    require_package("gymnasium")
    recording = public_data / "stable-baselines/expert_cartpole.npz"
    figures = run(sys.executable, repository / "examples/clone_cartpole.py", recording, folder=tmp_path)
    assert figures["mean return"] >= 450


def test_a_briefly_trained_clone_shoots_monsters_in_doom(repository, tmp_path):
    require_package("torch")
    require_package("vizdoom")
    brief = ["--record=12", "--epochs=6", "--games=3"]
    figures = run(sys.executable, repository / "examples/play_doom.py", *brief, folder=tmp_path)
    assert figures["scripted return"] >= 18
    assert figures["mean return"] >= 0.5 * figures["scripted return"]


def test_doom_goes_from_a_screen_recording_to_a_clone_that_plays(repository, tmp_path):
    require_package("torch")
    require_package("vizdoom")
    brief = ["--sessions=1", "--episodes=8", "--epochs=10", "--games=4"]
    figures = run(sys.executable, repository / "examples/play_doom_from_screen.py", *brief, folder=tmp_path)
    assert figures["teacher's return"] >= 15
    assert figures["worst error of the clocks, in ms"] < 50
    assert figures["random return"] < 0.25 * figures["teacher's return"]
    assert figures["clone's return"] >= 0.6 * figures["teacher's return"]


def test_the_manuals_offline_rl_learns_the_experts_actions(repository, public_data, project):
    """d3rlpy pins an older Gymnasium, so it gets an environment of its own, on top of this one."""
    require_package("torch")
    venv.create(own := project.folder / "env", with_pip=True)
    ours = f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    (next(own.glob("lib/*/site-packages")) / "ours.pth").write_text(ours, encoding="utf-8")
    subprocess.run([own / "bin/pip", "install", "--quiet", "d3rlpy==2.8.1"], check=True)
    shutil.copy(public_data / "stable-baselines/expert_cartpole.npz", project.captures)
    project.build()
    page = (repository / "docs/training.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(import d3rlpy.*?)```", page, re.DOTALL)
    score = """
dev = playmill.open_dataset("store", "dev")
result = playmill.evaluate(lambda batch: cql.predict(batch["obs"][:, 0]), dev)
print(f"updates: {cql.grad_step}\\naccuracy: {result.accuracy}\\ncommonest: {result.commonest_share}")
"""
    figures = run(own / "bin/python", "-c", example + score, folder=project.folder)
    assert figures["updates"] > 100
    assert figures["accuracy"] >= figures["commonest"] + 0.1
