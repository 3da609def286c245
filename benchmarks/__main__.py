"""Runs the benchmarks in one sitting. Run nothing beside it."""

import argparse
import json
import warnings
from pathlib import Path

from benchmarks import (
    building,
    cluster,
    doom,
    fidelity,
    formats,
    hundred_hours,
    interfaces,
    kernel,
    loading,
    merging,
    near_copies,
    resizing,
    scaling,
    screen,
    search,
    video,
)
from benchmarks.bench import Bench
from benchmarks.scores import cost as score_cost
from benchmarks.scores import trials as score_trials

SECTIONS = {
    "doom": doom.run,
    "build": building.run,
    "files": building.further_files,
    "load": loading.run,
    "kernel": kernel.run,
    "resize": resizing.run,
    "formats": formats.run,
    "video": video.run,
    "screen-build": screen.building,
    "screen-long": screen.one_long_video,
    "screen-read": screen.reading,
    "hours": hundred_hours.opening,
    "bucket": hundred_hours.from_a_bucket,
    "search-pictures": search.among_pictures,
    "search-vectors": search.among_vectors,
    "search-likeness": search.likeness,
    "mix": search.mixing,
    "calls": interfaces.run,
    "fidelity": fidelity.run,
    "scale": scaling.tenfold,
    "append": scaling.append,
    "year": scaling.year,
    "many": scaling.one_more_file,
    "cluster": cluster.run,
    "merge": merging.run,
    "near-copies": near_copies.run,
    "scores": score_trials.held_out,
    "scores-tuned": score_trials.tuned_on,
    "scores-cost": score_cost.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--folder", type=Path, default=Path(".bench"), help="needs 55 GB")
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers/bin/python"), help="the peers' Python")
    parser.add_argument("--lerobot", type=Path, default=Path(".venv-lerobot/bin/python"), help="LeRobot's Python")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "buffer_mb=")  # The buffers are small on purpose.
    bench = Bench(arguments.folder.absolute(), arguments.peers.absolute(), arguments.lerobot.absolute())
    bench.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.sections or SECTIONS:
        print(f"\n{name}", flush=True)
        SECTIONS[name](bench)
        (bench.folder / "results.json").write_text(json.dumps(bench.results, indent=1))


if __name__ == "__main__":
    main()
