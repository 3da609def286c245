"""Picks the recordings from which each game's model is learnt, and has every recording judged by it, once."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from playmill.model.records import content_name
from playmill.quality.actions import FEWEST_STEPS, MOST_STEPS, Game, Steps, judge_alone, learn
from playmill.quality.peers import FEWEST_TO_COMPARE
from playmill.quality.profile import Judgement, Profile
from playmill.runtime.progress import Advance
from playmill.sessions.session import Session

_STEPS_TO_LEARN_FROM, _FEWEST_TEACHERS, _MOST_TEACHERS = 6000, 6, 48


class Case(NamedTuple):
    """A recording to judge, with the folder of all sessions and the file that keeps its profile."""

    profile: Profile
    session: Session
    sessions: Path
    file: str

    def steps(self) -> Steps:
        return Steps.read(self.session, self.sessions / self.session.name, self.profile)

    def settle(self, judgement: Judgement, teachers: str) -> Judgement:
        """Puts a judgement in the profile, with the name of the recordings that it was learnt from, and saves it."""
        judgement.basis, self.profile.judged = f"{teachers} {self.profile.timing}", judgement
        self.profile.save(self.file)
        return judgement


Run = Callable[[Callable[[Sequence[Case], Advance], list[Judgement]], list[Case]], list[Judgement]]
"""Runs a function on batches of cases, as workers do, and joins the results."""


def can_be_judged(profile: Profile) -> bool:
    return bool(profile.shares and profile.look) and profile.rows > FEWEST_STEPS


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
    steps = median_low(min(each.profile.rows, MOST_STEPS) for each in early)
    count = min(max(_STEPS_TO_LEARN_FROM // steps, _FEWEST_TEACHERS), _MOST_TEACHERS)
    return sorted(early, key=lambda each: each.session.content)[:count]
