"""A first build of the standard work, beside the baseline."""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks import workloads
from benchmarks.measure import describe, measure, median_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="needs 15 GB")
    folder = parser.parse_args().folder
    captures, out = workloads.driving(folder / "standard"), folder / "out"
    run = [sys.executable, "-m", "playmill_cli", "run", "--captures", captures, "--store", out]

    first, again = [], []
    for _ in range(3):
        shutil.rmtree(out, ignore_errors=True)
        first.append(measure(run))
        again.append(measure(run))
    shutil.rmtree(out)
    baseline = measure([sys.executable, "-m", "benchmarks.baseline", captures, out])
    shutil.rmtree(out)
    print(f"baseline     {describe([baseline])}")
    print(f"first build  {describe(first)}: {baseline.seconds / median_seconds(first):.1f} times as fast")
    print(f"nothing new  {describe(again)}")


if __name__ == "__main__":
    main()
