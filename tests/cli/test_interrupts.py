import subprocess
import sys

from support.servers import heed_ctrl_c

_INTERRUPTED_IN_A_FINALISER = """
import time
import playmill_cli.commands.status, playmill_cli.main

class Garbage:
    def __del__(self):
        raise KeyboardInterrupt

def status(*_):
    Garbage()
    for _ in range(1000):
        time.sleep(0.01)

playmill_cli.commands.status.status = status
playmill_cli.main.main()
"""


def test_a_ctrl_c_that_lands_in_a_finaliser_still_stops_the_command(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", _INTERRUPTED_IN_A_FINALISER, "status"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=heed_ctrl_c,
    )
    assert (run.returncode, run.stderr) == (130, "Stopped. The next run goes on from here.\n")
