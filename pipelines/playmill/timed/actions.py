"""Judges a recording's actions by a model of their effects, which is fitted to other recordings of the same game."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from playmill.tables.columns import Array, Columns
from playmill.timed.effects import LAGS, Effects, Evidence, Scale, agreement, delayed, explained_by_lag, gain, reflected

_FOLDS, _ROUNDS = 6, 4
_LAGGED, _IN_STEP, _REVERSED = Evidence(10, 1), Evidence(3, 0.5), Evidence(25, 3)
_FITS, _LEARNT = 3, 5  # The z-scores by which a model must agree with one recording, and with all of them.
_EXPLAINED, _EXPLAINED_ALONE, _CLEARLY_BETTER, _NEXT_TO_NOTHING = 0.4, 0.6, 0.1, 0.25


@dataclass(slots=True)
class Judgement:
    """What the motion says of a recording's actions."""

    lag: int | None = None
    """How many steps late they are, or None if that is unclear."""
    meaning: str | None = None
    """The evidence that a control does the opposite, or another's job."""
    odds: float = 0
    """The log odds by which that lag or meaning sets it apart from the other recordings, or 0 if nothing does."""
    keys: dict[str, float] = field(default_factory=dict)
    """The log odds that a key's longest run is a fault, by kind and key, as in "dead_key w"."""
    basis: str = ""
    """Names the recordings and the timing that it was judged by. With others, it has to be judged again."""


class Steps(NamedTuple):
    """Some of a recording's sound steps, in order: their rows, the motion that followed each, and their controls."""

    rows: Array
    motion: Array
    controls: Columns
    suspects: dict[tuple[str, str], tuple[int, int]]
    """The rows of the keys' unusually long runs, by the kind of fault that each would be and the key."""
    own_timing: str | None
    """Its `action_timing`, or None if its lag cannot be told from it alone, or need not be."""

    def table(self, names: Sequence[str]) -> Array:
        """Returns these controls as columns, with zeros for one that the recording never uses."""
        columns = [self.controls.get(name, np.zeros(len(self.rows))) for name in names]
        return np.nan_to_num(np.stack(columns, axis=1).astype(np.float32)).clip(-1e15, 1e15)


class Game(NamedTuple):
    """What some recordings show of a game's controls."""

    names: list[str]
    scale: Scale
    effects: Effects
    shared_lag: int
    """How many steps late those recordings' own actions are."""

    def fit_of(self, motion: Array, controls: Array) -> float:
        return agreement(self.effects.seen(motion), self.effects.expected(delayed(controls, -self.shared_lag)))

    def judge(self, steps: Steps, motion: Array | None = None) -> Judgement:
        """Finds which account of the actions fits best. `motion` is that of `steps` after scaling, if it is at hand."""
        effects, controls = self.effects, delayed(steps.table(self.names), -self.shared_lag)
        seen = effects.seen(self.scale.of(steps.motion) if motion is None else motion)
        logged = effects.expected(controls)
        change, (first, second) = effects.likeliest_change(seen, controls)
        accounts: dict[int | str, Array] = {lag: delayed(logged, -lag) for lag in LAGS if lag}
        accounts |= {"reflected": reflected(seen, logged), "changed": effects.expected(change)}
        gains = {name: gain(seen, expected, logged) for name, expected in accounts.items()}
        # A model of another game fits no account, however much better it likes one than another.
        if found := [
            name
            for name, evidence in gains.items()
            if evidence.reaches(_LAGGED if name in LAGS else _REVERSED) and agreement(seen, accounts[name]) > _FITS
        ]:
            best = max(found, key=lambda name: gains[name].odds)
            if isinstance(best, int):
                return Judgement(lag=self.shared_lag + best, odds=gains[best].odds)
            does = "the opposite of what it" if first == second else f"what {self.names[second]}"
            return Judgement(meaning=f"{self.names[first]} does here {does} does elsewhere.", odds=gains[best].odds)
        is_in_step = all(gains[lag].against().reaches(_IN_STEP) for lag in LAGS if lag)
        lag = self.shared_lag if is_in_step and agreement(seen, logged) > _FITS else judge_alone(steps).lag
        judgement, unit = Judgement(lag=lag), (seen - logged).std(axis=0).clip(min=1)
        never_used = {("dead_key", name): (0, steps.rows[-1] + 1) for name in self.names if name not in steps.controls}
        for (kind, name), (start, stop) in (never_used | steps.suspects).items():
            if name in self.names:
                at = slice(*np.searchsorted(steps.rows, [start + 2, stop]))  # Its start still shows what came before.
                key = self.names.index(name) if kind == "dead_key" else None
                judgement.keys[f"{kind} {name}"] = round(effects.unlogged_odds(seen[at], logged[at], unit, key), 2)
        return judgement


def learn(recordings: Sequence[Steps]) -> tuple[Game | None, list[Judgement]]:
    """Fits a model to some recordings of one game, and judges each by a model that was fitted without it.

    A faulty recording blurs the model and makes sound ones look odd, so the worst are left out, and it starts again.
    If the controls show too faintly to learn, it returns no model, and each recording is judged alone.
    """
    names = list(dict.fromkeys(name for each in recordings for name in each.controls))
    scale = Scale.fit(np.vstack([each.motion for each in recordings]))
    motions, tables = [scale.of(each.motion) for each in recordings], [each.table(names) for each in recordings]
    shared_lag = _lag_of(np.vstack(motions), np.vstack(tables), recordings[0], _EXPLAINED) or 0

    def fit(numbers: Sequence[int]) -> Game:
        controls = np.vstack([delayed(tables[n], -shared_lag) for n in numbers])
        return Game(names, scale, Effects.fit(np.vstack([motions[n] for n in numbers]), controls), shared_lag)

    trusted = list(range(len(recordings)))
    for _ in range(_ROUNDS):
        games = [fit([n for n in trusted if n % _FOLDS != fold]) for fold in range(min(_FOLDS, len(recordings)))]
        judged = [games[n % _FOLDS].judge(each, motions[n]) for n, each in enumerate(recordings)]
        odd = sorted((n for n in trusted if judged[n].odds), key=lambda n: -judged[n].odds)
        rest = [n for n in trusted if n not in odd[: -(-len(odd) // 3)]]
        if not odd or 2 * len(rest) <= len(recordings) or len({n % _FOLDS for n in rest}) < 2:
            break
        trusted = rest
    fits = [games[n % _FOLDS].fit_of(motions[n], tables[n]) for n in trusted]
    if sum(fits) < _LEARNT * len(fits) ** 0.5:
        return None, list(map(judge_alone, recordings))
    return fit(trusted), judged


def judge_alone(steps: Steps) -> Judgement:
    """Judges a recording's timing by how well its own motion predicts its actions."""
    if not steps.controls or not steps.own_timing:
        return Judgement()
    motion = Scale.fit(steps.motion).of(steps.motion)
    return Judgement(lag=_lag_of(motion, steps.table(list(steps.controls)), steps, _EXPLAINED_ALONE))


def _lag_of(motion: Array, controls: Array, like: Steps, enough: float) -> int | None:
    """Returns the lag at which the motion explains the controls best, or None if it explains less than `enough`."""
    if not like.own_timing:
        return None
    shares = dict(zip(LAGS, explained_by_lag(motion, controls).tolist(), strict=True))
    lag = max(shares, key=shares.__getitem__)
    if lag == 0:
        return 0 if shares[0] >= _EXPLAINED else None
    # A game or a robot that is slow to answer makes all its actions seem early.
    may_be_the_game = lag < 0 and (lag, like.own_timing) != (-1, "previous")
    bar = _NEXT_TO_NOTHING * shares[lag] if may_be_the_game else shares[lag] - _CLEARLY_BETTER
    return lag if shares[lag] >= enough and shares[0] < bar else None
