"""Files come, change, move and go between runs, and a plain model says what the dataset should hold."""

import itertools
import random

import pytest

from support import reference
from support.project import read_samples


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_each_run_holds_exactly_the_valid_samples_and_no_episode_changes_split(project, seed):
    chance, numbers, keep_missing = random.Random(seed), itertools.count(), seed == 2
    files, archived, split_of = {}, {}, {}  # A file is its episode's number, and its rows if it is valid.

    def new_path():
        return f"2020-04-0{chance.randint(1, 3)}/{next(numbers)}.npz"

    def write(path, episode, *, valid=True):
        rows = project.record(path, next(numbers), count=chance.randint(3, 7) if valid else 2)
        files[path] = episode, rows if valid else []

    for _ in range(5):
        write(new_path(), next(numbers))
    for _ in range(12):
        version = project.build(mode=chance.choice(["full", "append"]), shard_mb=0.02, keep_missing=keep_missing)
        kept, samples = files | archived, read_samples(version)
        assert sorted((each["recording"], each["index"]) for each in samples) == sorted(
            (path, index) for path, (_, rows) in kept.items() for index in range(len(rows))
        )
        for sample in samples:
            episode, rows = kept[sample["recording"]]
            row = rows[sample["index"]]
            reference.assert_same_bits(sample["frames"], [reference.tedd(frame) for frame in row[:5]])
            assert (sample["label"], sample["day"]) == (reference.label(row), sample["recording"][:10])
            assert split_of.setdefault(episode, sample["split"]) == sample["split"]

        valid = [path for path, (_, rows) in files.items() if rows]
        # Each file suffers one thing: one that both moves and changes between two runs is a new recording.
        for path in chance.sample(valid, 2):
            action = chance.choice(["change", "move", "remove", "spoil"])
            if action in ("change", "spoil"):
                write(path, files[path][0], valid=action == "change")
            elif action == "move":
                files[moved := new_path()] = files.pop(path)
                (project.captures / moved).parent.mkdir(exist_ok=True)
                (project.captures / path).rename(project.captures / moved)
            else:
                (project.captures / path).unlink()
                gone = files.pop(path)
                archived |= {path: gone} if keep_missing else {}
            if action in ("remove", "spoil"):
                spoilt = [each for each, (_, rows) in files.items() if not rows and each != path]
                back = chance.choice([new_path(), *spoilt])
                write(back, files[back][0] if back in files else next(numbers))
    assert set(split_of.values()) == {"train", "dev", "test"}
