"""Sets Python up for a build, in a process that is playmill's own. Importing playmill never does."""

import gc
import os
import sys


def tune_interpreter() -> None:
    # Importing Dagster, or reading 20,000 sessions, makes millions of objects and no garbage to look for.
    gc.set_threshold(100_000, 50)
    # The workers give up the GIL for every block. At Python's 5 ms, they would mostly wait to get it back.
    sys.setswitchinterval(1e-4)
    # The workers already use every core, and the audits' small matrices would only make BLAS's threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
