"""Tunes Python for a build. Only playmill's own processes call this, so importing playmill changes nothing."""

import gc
import os
import sys


def tune_interpreter() -> None:
    # Collect garbage rarely: importing Dagster or reading 20,000 sessions makes millions of objects that all stay.
    gc.set_threshold(100_000, 50)
    # Threads release the GIL for each block of data. At Python's default of 5 ms, they would mostly wait to regain it.
    sys.setswitchinterval(1e-4)
    # The workers already use every core, and the audits' small matrices would only make BLAS's threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
