"""The step index against plain loops, on sequences of a game with few states."""

import numpy as np
import pytest

from playmill.steps.alignment import align
from playmill.steps.index import StepIndex
from playmill.tables.hashing import scramble


def hashed(states):
    return scramble(np.array(states, np.uint64))


def copies_by_loop(values, gone=()):
    firsts, pairs = {}, []
    for place, value in enumerate(values):
        if place not in gone and firsts.setdefault(value, place) != place:
            pairs.append((place, firsts[value]))
    return pairs


@pytest.mark.parametrize("bits", [64, 32])
@pytest.mark.parametrize("lengths", [(), (0,), (40, 0, 25)])
def test_locate_finds_every_place_of_each_step_in_order(lengths, bits):
    random = np.random.default_rng(0)
    sequences = [random.integers(0, 9, length).tolist() for length in lengths]
    index, wanted = StepIndex.of([hashed(each) for each in sequences]), [3, 99, 0, 3]
    which, places = index.locate(hashed(wanted) >> np.uint64(64 - bits), bits).pairs(np.arange(len(wanted)))
    numbers = index.sequence_at(places)
    assert list(zip(which, numbers, places - index.starts[numbers], strict=True)) == [
        (position, number, row)
        for position, step in enumerate(wanted)
        for number, sequence in enumerate(sequences)
        for row, state in enumerate(sequence)
        if state == step
    ]


@pytest.mark.parametrize(("states", "width"), [(2, 1), (2, 5), (3, 4), (60, 2), (2, 300)])
def test_copied_runs_and_what_remains_of_them_are_those_that_a_loop_finds(monkeypatch, states, width):
    monkeypatch.setattr("playmill.tables.columns._PIECE_ROWS", 7)
    random = np.random.default_rng(width)
    steps = random.integers(0, states, 200).tolist()
    runs = [tuple(steps[start : start + width]) for start in range(len(steps) - width + 1)]
    index, is_gone = StepIndex.of([hashed(steps)]), random.random(len(runs)) < 0.4
    copies = index.copied_runs(index.copies(), width)
    assert list(zip(*copies, strict=True)) == copies_by_loop(runs)
    assert list(zip(*copies.without(is_gone), strict=True)) == copies_by_loop(runs, set(np.flatnonzero(is_gone)))


def test_an_episode_that_lost_some_steps_and_had_one_altered_is_lined_up_with_its_old_self():
    kept = [*range(5, 20), *range(30, 50)]
    new = [999 if step == 40 else step for step in kept]
    ((old_number, new_number, alignment),) = align([hashed(range(50))], [hashed(range(100, 150)), hashed(new)], {})
    assert (old_number, new_number, alignment.first) == (0, 1, 0)
    assert (alignment.sources.tolist(), alignment.differing.tolist()) == (kept, [40])
