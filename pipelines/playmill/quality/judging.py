"""Picks the recordings from which each game's model is learnt, and has every recording judged by it, once."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from playmill.model.names import EPISODE, MISSING
from playmill.model.records import content_name
from playmill.quality.peers import FEWEST_TO_COMPARE
from playmill.quality.profile import Profile
from playmill.quality.profiling import keys_of, rows_with_action
from playmill.runtime.progress import Advance
from playmill.sessions.session import Session, pair, read_rows
from playmill.sessions.view import SHORTEST_STRETCH, view_of
from playmill.timed.actions import Game, Judgement, Steps, judge_alone, learn

_FEWEST_STEPS, _MOST_STEPS, _MOST_RUNS, _RUN_STEPS = 60, 1000, 3, 300
_STEPS_TO_LEARN_FROM, _FEWEST_TEACHERS, _MOST_TEACHERS = 6000, 6, 48


class Case(NamedTuple):
    """A recording to judge, with its session's folder and the file that keeps its profile."""

    profile: Profile
    session: Session
    folder: str
    file: str

    def steps(self) -> Steps:
        """Reads the first sound steps, and some from the runs in which a key is most unusually held or unused."""
        profile, rows, schema = self.profile, read_rows([self.session], [self.folder]), self.session.sample_schema
        is_missing, episodes = rows.get(MISSING, np.zeros(profile.rows, bool)), rows[EPISODE]
        is_sound = rows_with_action(rows) & ~is_missing
        for _, start, stop in profile.stretches:
            is_sound[start:stop] = False
        pairs = np.array(pair(rows, episodes, profile.timing == "previous"))
        pairs = pairs[:, is_sound[pairs[1]] & (pairs[0] + 1 < len(episodes))]
        if pairs.shape[1] < _FEWEST_STEPS:
            return Steps(pairs[1], pairs[1], {}, {}, None)
        runs = {("stuck_key", name): run for name, run in profile.held.items()}
        runs |= {("dead_key", name): run for name, run in profile.released.items()}
        is_taken = np.arange(pairs.shape[1]) < _MOST_STEPS
        oddest = sorted(runs.values(), key=lambda run: (run[0] - run[1]) / (run[2] + SHORTEST_STRETCH))
        for start, stop, *_ in oddest[:_MOST_RUNS]:
            is_taken[slice(*np.searchsorted(pairs[1], [start, min(stop, start + _RUN_STEPS)]))] = True
        observed, acted = pairs[:, is_taken]
        motion = view_of(rows, self.session, Path(self.folder)).motion_after(observed)
        # Steps with no next picture stay in, since leaving them out would shift the rest.
        motion[(episodes[observed] != episodes[observed + 1]) | is_missing[observed + 1]] = 0
        controls = keys_of({each.name: rows[each.name][acted] for each in schema.targets}, schema)
        suspects = {key: run[:2] for key, run in runs.items() if run[1] - run[0] >= max(SHORTEST_STRETCH, run[2])}
        timing = profile.timing if schema.timeline and not profile.is_from_events else None
        return Steps(acted, motion, controls, suspects, timing)

    def settle(self, judgement: Judgement, teachers: str) -> Judgement:
        """Puts a judgement in the profile, with the name of the recordings that it was learnt from, and saves it."""
        judgement.basis, self.profile.judged = f"{teachers} {self.profile.timing}", judgement
        self.profile.save(self.file)
        return judgement


Run = Callable[[Callable[[Sequence[Case], Advance], list[Judgement]], list[Case]], list[Judgement]]
"""Runs a function on batches of cases, as workers do, and joins the results."""


def can_be_judged(profile: Profile) -> bool:
    return bool(profile.shares and profile.look) and profile.rows > _FEWEST_STEPS


@np.errstate(all="ignore")  # Recordings may hold any finite number.
def judge_game(cases: Sequence[Case], run: Run) -> None:
    """Brings `judged` up to date in the profiles of one game's recordings. Those that already are cost nothing."""
    teachers = _teachers(cases) if len(cases) >= FEWEST_TO_COMPARE else []
    name = content_name([(each.session.name, Path(each.file).name, each.profile.timing) for each in teachers])
    if not (waiting := [each for each in cases if each.profile.judged.basis != f"{name} {each.profile.timing}"]):
        return
    game, taught = None, [(each, steps) for each in teachers if (steps := each.steps()).controls]
    if len(taught) >= FEWEST_TO_COMPARE:
        game, judgements = learn([steps for _, steps in taught])
        for (case, _), judgement in zip(taught, judgements, strict=True):
            case.settle(judgement, name)
        waiting = [each for each in waiting if all(each is not case for case, _ in taught)]
    for case, judgement in zip(waiting, run(partial(_judge, game, name), waiting), strict=True):
        case.profile.judged = judgement


@np.errstate(all="ignore")
def _judge(game: Game | None, name: str, cases: Sequence[Case], advance: Advance) -> list[Judgement]:
    judgements = []
    for case in cases:
        steps = case.steps()
        judgements.append(case.settle(game.judge(steps) if game and steps.controls else judge_alone(steps), name))
        advance(1)
    return judgements


def _teachers(cases: Sequence[Case]) -> list[Case]:
    """Returns a sample of the recordings. In a growing dataset it changes only when their number has doubled."""
    early = cases[: max(2 * _FEWEST_TEACHERS, 1 << (len(cases).bit_length() - 1))]
    steps = median_low(min(each.profile.rows, _MOST_STEPS) for each in early)
    count = min(max(_STEPS_TO_LEARN_FROM // steps, _FEWEST_TEACHERS), _MOST_TEACHERS)
    return sorted(early, key=lambda each: each.session.content)[:count]
