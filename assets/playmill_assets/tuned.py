"""Runs another module as `python -m` does, but tunes Python first, which halves the time of Dagster's import.

python -m playmill_assets.tuned MODULE ARGUMENTS...
"""

import gc
import runpy
import sys

from playmill.runtime.interpreter import tune_interpreter

if __name__ == "__main__":
    tune_interpreter()
    del sys.argv[0]
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    finally:
        gc.freeze()  # Python would otherwise look through all of Dagster's objects as it exits.
