"""python -m benchmarks.audits [--seeds A:B] [--data DIR] [--misses]"""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from benchmarks.audits.faults import FAULTS
from benchmarks.audits.games import made_games, real_games
from benchmarks.audits.trials import CLEAN, Trial, trials, untouched_trials

_DATA = os.environ.get("PLAYMILL_TEST_DATA", Path(__file__).parents[3] / "shared" / "data")


def main() -> None:
    parser = argparse.ArgumentParser(description="Plant faults in recordings, and count those that the audits find.")
    parser.add_argument("--seeds", default="200:206", help="From A up to B. The thresholds were tuned on 0:10.")
    parser.add_argument("--data", type=Path, default=Path(_DATA), help="The folder of public recordings.")
    parser.add_argument("--misses", action="store_true", help="List the faults missed and the false warnings.")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))

    results = {"Made": [t for seed in seeds for game in made_games(seed) for t in trials(game, seed, with_clean=True)]}
    if options.data.is_dir():
        real = results["Real"] = []
        for game in real_games(options.data):
            real += untouched_trials(game)
            for seed in seeds:  # No seed changes the clean pieces of a file, so they count once.
                real += trials(game, seed, with_clean=seed == seeds[0] and len(game.plays) > len(game.files))
    else:
        print(f"There is no folder {options.data}, so the real recordings are left out.")
    for title, found in results.items():
        _print_table(title, found)
        for trial in found if options.misses else []:
            if trial.flagged == (trial.fault == CLEAN):
                print(f"{trial.game}, {trial.fault}: {' '.join(trial.told)}")


def _print_table(title: str, found: list[Trial]) -> None:
    games = list(dict.fromkeys(trial.game for trial in found))
    rows = {fault: [trial for trial in found if trial.fault == fault] for fault in FAULTS}
    rows["all faults"] = [trial for trial in found if trial.fault != CLEAN]
    rows[CLEAN] = [trial for trial in found if trial.fault == CLEAN]
    widths = {game: max(len(game), 7) + 1 for game in games}
    print(f"\n{title:<17}{'all':>8}{'':>5}", *(f"{game:>{width}}" for game, width in widths.items()))
    for name, row in rows.items():
        share = f"{sum(trial.flagged for trial in row) / len(row):.0%}" if row else ""
        cells = (f"{_count(t for t in row if t.game == game):>{width}}" for game, width in widths.items())
        print(f"{name:<17}{_count(row):>8}{share:>5}", *cells)


def _count(found: Iterable[Trial]) -> str:
    flags = [trial.flagged for trial in found]
    return f"{sum(flags)}/{len(flags)}" if flags else "-"


if __name__ == "__main__":
    main()
