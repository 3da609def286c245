"""python -m benchmarks.audits [--validation | --held-out] [--seeds A:B] [--data DIR] [--cache DIR] [--misses]"""

import argparse
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.audits.faults import FAULTS
from benchmarks.audits.games import HELD_OUT, TUNED_ON, VALIDATION, Games, made_games, real_games
from benchmarks.audits.trials import BYSTANDER, CLEAN, Trial, trials, untouched_trials

_DATA = os.environ.get("PLAYMILL_TEST_DATA", Path(__file__).parents[3] / "shared" / "data")


def main() -> None:
    parser = argparse.ArgumentParser(description="Plant faults in recordings, and count those that the audits find.")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--validation", action="store_true", help="Use the games that were set aside during tuning.")
    choice.add_argument("--held-out", action="store_true", help="Use the games that no threshold was tuned on.")
    parser.add_argument("--seeds", default="200:203", help="From A up to B. The thresholds were tuned on 0:10.")
    parser.add_argument("--data", type=Path, default=Path(_DATA), help="The folder of public recordings.")
    parser.add_argument("--cache", type=Path, help="A folder that keeps the made play between runs.")
    parser.add_argument("--misses", action="store_true", help="List the faults missed and the false warnings.")
    options = parser.parse_args()
    games = HELD_OUT if options.held_out else VALIDATION if options.validation else TUNED_ON
    seeds = range(*map(int, options.seeds.split(":")))
    with tempfile.TemporaryDirectory() as scratch:
        (cache := options.cache or Path(scratch)).mkdir(parents=True, exist_ok=True)
        found = list(_all_trials(games, seeds, options.data, cache))
    print_table(games.title, found)
    for trial in found if options.misses else []:
        if trial.flagged != (trial.fault in FAULTS):
            print(f"{trial.game}, {'mild ' * trial.mild}{trial.fault}: {' '.join(trial.told)}")


def _all_trials(games: Games, seeds: range, data: Path, cache: Path) -> Iterator[Trial]:
    for seed in seeds:
        for game in made_games(games, seed, cache):
            yield from trials(game, seed, with_clean=True)
    if games.real and not data.is_dir():
        print(f"There is no folder {data}, so the real recordings are left out.")
        return
    for game in real_games(games, data):
        yield from (untouched := list(untouched_trials(game)))
        for seed in seeds:  # No seed changes the clean pieces of a file, so they count once.
            yield from trials(game, seed, with_clean=seed == seeds[0] and len(game.plays) > len(untouched))


def print_table(title: str, found: list[Trial]) -> None:
    planted = [trial for trial in found if trial.fault in FAULTS]
    rows = {fault: [trial for trial in planted if trial.fault == fault] for fault in FAULTS} | {"all faults": planted}
    games = {game: [t for t in found if t.game == game] for game in dict.fromkeys(trial.game for trial in found)}
    print(f"{title:<42}", *(f"{column:>15}" for column in ("plain", "mild", "both", CLEAN, BYSTANDER)))
    for name, row in (rows | games | {"all games": found}).items():
        faulty = [trial for trial in row if trial.fault in FAULTS]
        cells = [[trial for trial in faulty if trial.mild == mild] for mild in (False, True)]
        cells += [faulty, *([trial for trial in row if trial.fault == kind] for kind in (CLEAN, BYSTANDER))]
        print(f"{name:<42}", *(f"{_count(cell):>15}" for cell in cells))


def _count(found: Iterable[Trial]) -> str:
    flags = [trial.flagged for trial in found]
    return f"{sum(flags)}/{len(flags)} {sum(flags) / len(flags):>6.1%}" if flags else ""


if __name__ == "__main__":
    main()
