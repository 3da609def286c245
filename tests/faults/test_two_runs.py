import os
import subprocess
import sys

import pytest

from faults.running import flags
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn


@pytest.mark.slow
def test_a_second_run_says_what_it_waits_for_and_then_uses_its_work(recorded):
    command = [sys.executable, "-m", "playmill_cli", "run", *flags(recorded.captures, recorded.store)]
    with take_turn(recorded.settings(), doing="the sensor's build") as first:
        second = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        waiting = second.stderr.readline()
        version = stages.build(first, first.look()).version
    stdout, stderr = second.communicate(timeout=180)
    assert waiting == f"Waiting for the sensor's build (process {os.getpid()}) to finish with {recorded.store}.\n"
    assert second.returncode == 0, stderr
    assert str(version) in stdout
    assert list(recorded.store.glob("datasets/*/")) == [version]
