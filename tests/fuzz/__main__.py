"""PYTHONPATH=tests python -m fuzz [--seconds 600] [--seed N] [PARSER...]"""

import argparse
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

os.environ |= {"PLAYMILL_DEBUG": "1", "OPENBLAS_NUM_THREADS": "1"}

from fuzz.cases import PARSERS
from fuzz.trial import is_valid

MEMORY_BYTES = 2 * 10**9
HANG_SECONDS = 20


def fuzz(parser, seed, seconds, folder):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    counts, places, end = Counter(), set(), time.monotonic() + seconds
    for number in itertools.count():
        if time.monotonic() > end:
            break
        signal.alarm(HANG_SECONDS)  # With no handler it ends the process, even inside C code.
        try:
            counts["valid" if is_valid(parser, f"{seed}-{number}", folder / parser) else "rejected"] += 1
        except Exception as error:
            counts["failed"] += 1
            place = (type(error), *(frame.lineno for frame in traceback.extract_tb(error.__traceback__)))
            if place not in places:
                places.add(place)
                saved = shutil.copytree(folder / parser / "captures", folder / f"{parser}-{seed}-{number}")
                print(f"{saved}\n{traceback.format_exc(-4)}", file=sys.stderr)
    signal.alarm(0)
    shutil.rmtree(folder / parser, ignore_errors=True)
    tally = ", ".join(f"{counts[kind]:,} {kind}" for kind in ("valid", "rejected", "failed"))
    print(f"{parser}: {counts.total():,} cases, {tally}")
    sys.exit(bool(places))


def main():
    options = argparse.ArgumentParser(prog="python -m fuzz")
    options.add_argument("--seconds", type=float, default=600)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("parsers", nargs="*", metavar="PARSER", help=f"default: {' '.join(PARSERS)}")
    given = options.parse_args()
    if unknown := set(given.parsers) - set(PARSERS):
        options.error(f"there is no parser {unknown.pop()}: choose from {', '.join(PARSERS)}")
    folder = Path(tempfile.mkdtemp(prefix="playmill-fuzz-"))
    processes = {
        parser: multiprocessing.get_context("fork").Process(
            target=fuzz, args=(parser, given.seed, given.seconds, folder)
        )
        for parser in given.parsers or PARSERS
    }
    for process in processes.values():
        process.start()
    for parser, process in processes.items():
        process.join()
        if process.exitcode < 0:
            fate = "hung" if process.exitcode == -signal.SIGALRM else f"died of signal {-process.exitcode}"
            print(f"{parser}: {fate} on {folder / parser / 'captures'}")
    if any(process.exitcode for process in processes.values()):
        sys.exit(f"The failing inputs are in {folder}")
    folder.rmdir()


if __name__ == "__main__":
    main()
