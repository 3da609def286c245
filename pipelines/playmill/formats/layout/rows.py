"""The table of a recording's rows: each one's episode, outcome, time and task."""

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats import values
from playmill.formats.layout.clock import ticks_a_second
from playmill.formats.layout.episodes import Episodes, Steps, unequal
from playmill.formats.layout.timing import Alignment
from playmill.model.errors import RecordingError
from playmill.model.names import EPISODE, HAS_TARGET, MISSING, REWARD, TASK, TERMINATED
from playmill.tables.columns import Array, Columns


def read_rewards(steps: Steps) -> Array | None:
    """A lone number, or one for each episode of a leading axis, is a return and not a reward."""
    member, lengths = steps.others.get("rewards"), steps.flat.roles.actions[0].lengths
    if (
        member is None
        or not member.shape
        or (lengths is not None and not steps.fits(member) and member.shape == lengths.shape)
    ):
        return None
    member.require_numbers()
    return steps.column(member)


def read_times(steps: Steps, settings: ArraySettings) -> Array | None:
    """In seconds. Whole numbers may be ticks, so they count only where they are named or their unit shows."""
    member, is_named = steps.others.get("time"), bool(settings.time)
    if member is None:
        return None
    rows = {steps.count, steps.flat.roles.observations[0].rows}
    if member.dtype.kind not in "iuf" or member.rows not in rows or member.shape[1:] not in ((), (1,)):
        if is_named:
            raise RecordingError(
                f"{member} is not a number for each step, which arrays.time needs. Name another member."
            )
        return None
    times = member.read().ravel().astype(np.float64)
    times = steps.flat.in_order(times if member.blank is None else np.where(member.blank, np.nan, times))
    if not (is_named or np.isfinite(times).all()):
        return None
    unit = ticks_a_second(member, values.as_seconds(times, member.name))
    return times / (unit or 1) if unit or is_named or member.dtype.kind == "f" else None


def read_tasks(steps: Steps, settings: ArraySettings, episodes: Episodes) -> tuple[tuple[str, ...], Columns]:
    """One text, one for each episode, or one for each step. Any other member of that name is something else."""
    member, counts = steps.others.get("task"), (0, 1, steps.count, episodes.ends.sum())
    if member and member.is_text and len(member.shape) < 2 and member.rows in counts and (texts := member.texts()):
        tasks, numbers = values.as_tasks(texts, len(texts))
        is_by_step = len(texts) == steps.count
        return tasks, {TASK: steps.flat.in_order(numbers) if is_by_step else numbers[episodes.numbers % len(texts)]}
    if member and settings.task:
        raise RecordingError(
            f"{member} is not one text, or one for each step, which arrays.task needs. Name another member."
        )
    return (), {}


def outcomes(steps: Steps, episodes: Episodes, alignment: Alignment, rewards: Array | None) -> Columns:
    """The reward and the end go on the row of the action that led to them."""
    terminated, acted = episodes.terminated, ~alignment.dummies & ~episodes.padding
    if alignment.timing == "same":
        on_a_last_observation = terminated & alignment.dummies & ~episodes.firsts
        terminated = (terminated & ~alignment.dummies) | np.append(on_a_last_observation[1:], False)
    rows = {EPISODE: episodes.numbers, HAS_TARGET: acted, TERMINATED: terminated, MISSING: episodes.padding}
    if rewards is not None:
        rewards = np.append(rewards[1:], 0) if alignment.rewards_come_late else rewards
        rows[REWARD] = values.as_float32(np.where(acted, rewards, 0), steps.others["rewards"].name)
    return rows


def with_last_observations(rows: Columns, episodes: Episodes, steps: Steps) -> Columns:
    """A row more for each episode, which has no action. Under padding that is the first padded row."""
    seen, totals = steps.flat.roles.observations[0], np.flatnonzero(episodes.ends) + 1
    ends_agree = seen.lengths is None or np.array_equal(np.cumsum(seen.lengths - 1)[seen.lengths > 1], totals)
    if seen.rows != steps.count + len(totals) or not ends_agree:
        raise unequal(steps.like, seen)
    longer = {
        name: np.insert(column, totals, column[totals - 1] if name in (EPISODE, TASK, MISSING) else 0, axis=0)
        for name, column in rows.items()
    }
    return longer | {MISSING: longer[MISSING] & np.append(False, longer[MISSING][:-1])}


def time_of_each_row(times: Array, episodes: Array) -> Array:
    """A last observation with no time of its own has that of the last action."""
    if len(times) == len(episodes):
        return times
    is_last = np.diff(episodes, append=-1) != 0
    return np.asarray(times[np.cumsum(~is_last) - 1])
