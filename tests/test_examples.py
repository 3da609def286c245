"""The programs in examples/ learn, when they are run as their docstrings say."""

import re
import subprocess
import sys
import sysconfig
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


def test_a_cloned_policy_balances_the_pole(repository, public_data, tmp_path):
    require_package("torch")
    require_package("gymnasium")
    recording = public_data / "stable-baselines/expert_cartpole.npz"
    figures = run(sys.executable, repository / "examples/clone_cartpole.py", recording, folder=tmp_path)
    assert figures["mean return"] >= 450
