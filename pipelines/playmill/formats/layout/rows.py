"""Builds a recording's table of rows: each row's episode, reward, end, time and task, and each episode's own split."""

from collections import defaultdict

import numpy as np

from playmill.captures.paths import SPLIT_NAMES, split_in_name
from playmill.config.settings import ArraySettings
from playmill.formats import values
from playmill.formats.containers.member import Member, Members
from playmill.formats.layout.episodes import EpisodeBounds
from playmill.formats.layout.joining import episode_groups
from playmill.formats.layout.steps import Notes, Steps, unequal
from playmill.formats.layout.timing import Alignment
from playmill.model.errors import RecordingError, listed
from playmill.model.messages import Message
from playmill.model.names import EPISODE, HAS_TARGET, MISSING, REWARD, TASK, TERMINATED, TRAIN, UNPLACED
from playmill.tables.columns import Array, Columns, highest_in

_MASKS = "mask"
"""The group in which robomimic lists the episodes of each split, as in `mask/train` and `mask/valid`."""


def read_rewards(steps: Steps) -> Array | None:
    """Reads each step's reward. A lone number, or one number an episode, is a return, and is ignored."""
    member, lengths = steps.others.get("rewards"), steps.actions[0].lengths
    if member is None or not member.shape:
        return None
    if lengths is not None and not steps.fits(member) and member.shape == lengths.shape:
        return None
    member.require_numbers()
    return steps.column(member)


def read_times(steps: Steps, settings: ArraySettings) -> Array | None:
    """Reads each row's time in seconds. Integers count only if the settings name them, or their unit is evident."""
    member, is_named = steps.others.get("time"), bool(settings.time)
    if member is None:
        return None
    rows = {steps.count, steps.observations[0].rows}
    if member.dtype.kind not in "iuf" or member.rows not in rows or member.shape[1:] not in ((), (1,)):
        if is_named:
            raise RecordingError(
                f"{member} is not a number for each step, which arrays.time needs. Name another member.",
                code="bad_times",
            )
        return None
    times = member.read().ravel().astype(np.float64)
    times = steps.in_order(times if member.blank is None else np.where(member.blank, np.nan, times))
    if not (is_named or np.isfinite(times).all()):
        return None
    unit = values.ticks_a_second(member.name, values.as_seconds(times, member.name))
    return times / (unit or 1) if unit or is_named or member.dtype.kind == "f" else None


def read_tasks(steps: Steps, settings: ArraySettings, episodes: EpisodeBounds) -> tuple[tuple[str, ...], Columns]:
    """Reads the task's text, given once, for each episode or for each step. Returns the texts and their column."""
    member, counts = steps.others.get("task"), (0, 1, steps.count, episodes.ends.sum())
    if member and member.is_text and len(member.shape) < 2 and member.rows in counts and (texts := member.texts()):
        tasks, numbers = values.as_tasks(texts, len(texts))
        is_by_step = len(texts) == steps.count
        return tasks, {TASK: steps.in_order(numbers) if is_by_step else numbers[episodes.numbers % len(texts)]}
    if member and settings.task:
        raise RecordingError(
            f"{member} is not one text, or one for each step, which arrays.task needs. Name another member.",
            code="bad_task",
        )
    return (), {}


def outcomes(steps: Steps, episodes: EpisodeBounds, alignment: Alignment, rewards: Array | None) -> Columns:
    """Starts the table of rows. Each reward and end goes on the row of the action that led to it."""
    terminated, acted = episodes.terminated, ~alignment.dummies & ~episodes.padding
    if alignment.timing == "same":
        on_a_last_observation = terminated & alignment.dummies & ~episodes.firsts
        terminated = (terminated & ~alignment.dummies) | np.append(on_a_last_observation[1:], False)
    rows = {EPISODE: episodes.numbers, HAS_TARGET: acted, TERMINATED: terminated, MISSING: episodes.padding}
    if rewards is not None:
        rewards = np.append(rewards[1:], 0) if alignment.rewards_come_late else rewards
        rows[REWARD] = values.as_float32(np.where(acted, rewards, 0), steps.others["rewards"].name)
    return rows


def with_last_observations(rows: Columns, episodes: EpisodeBounds, steps: Steps) -> Columns:
    """Adds a row with no action after each episode, for its last observation.

    In a padded episode, the first row of padding holds that observation.
    """
    seen, totals = steps.observations[0], np.flatnonzero(episodes.ends) + 1
    ends_agree = seen.lengths is None or np.array_equal(np.cumsum(seen.lengths - 1)[seen.lengths > 1], totals)
    if seen.rows != steps.count + len(totals) or not ends_agree:
        raise unequal(steps.shortest, seen)
    longer = {
        name: np.insert(column, totals, column[totals - 1] if name in (EPISODE, TASK, MISSING) else 0, axis=0)
        for name, column in rows.items()
    }
    return longer | {MISSING: longer[MISSING] & np.append(False, longer[MISSING][:-1])}


def time_of_each_row(times: Array, episodes: Array) -> Array:
    """Returns a time for every row. A last observation that has none gets the time of the last action."""
    if len(times) == len(episodes):
        return times
    is_last = np.diff(episodes, append=-1) != 0
    return np.asarray(times[np.cumsum(~is_last) - 1])


def is_mask(member: Member) -> bool:
    return member.name.rpartition("/")[0] == _MASKS and member.is_text


def read_pins(
    members: Members, settings: ArraySettings, steps: Steps, episodes: EpisodeBounds, notes: Notes
) -> tuple[int, ...]:
    """Returns the split that the file's masks give each episode, or `UNPLACED`. It is empty if none is held out."""
    masks = {name: each.texts() for name, each in members.items() if is_mask(each) and split_in_name(name) != UNPLACED}
    if not any(names and split_in_name(mask) > TRAIN for mask, names in masks.items()):
        return ()
    groups, lengths = episode_groups(members, settings), steps.actions[0].lengths
    if len(groups) != 1 and (lengths is None or len(lengths) != len(groups)):
        doubt = f"its episodes are not one group each, so {listed(masks)} cannot pin their splits."
        notes.doubts.append(Message("masks_without_groups", doubt))
        return ()
    notes.evidence["splits"] = f"from {listed(masks)}"
    of_groups = _pins_of_groups(masks, groups, notes)
    of_steps = np.repeat(of_groups, steps.count if lengths is None or len(groups) == 1 else lengths)
    return tuple(highest_in(int(episodes.numbers[-1]) + 1, episodes.numbers, of_steps).tolist())


def _pins_of_groups(masks: dict[str, list[str]], groups: list[str], notes: Notes) -> list[int]:
    """Returns each group's split. A subset's mask, such as `expert_valid`, yields to `train`, `valid` and `test`."""
    names = [group.rpartition("/")[2] for group in groups]
    by_whole: defaultdict[str, set[int]] = defaultdict(set)
    by_subsets: defaultdict[str, set[int]] = defaultdict(set)
    for mask, named in masks.items():
        is_whole = mask.rpartition("/")[2].lower() in SPLIT_NAMES
        for name in named:
            (by_whole if is_whole else by_subsets)[name].add(split_in_name(mask))
        if unknown := sorted(set(named).difference(names)):
            doubt = f"{mask} lists {listed(unknown, 3)}, but the file has no such episode."
            notes.doubts.append(Message("mask_of_unknown_episode", doubt))
    if torn := [name for name in names if len(by_whole[name] or by_subsets[name]) > 1]:
        doubt = (
            f"its masks put {listed(torn, 3)} in several splits. Of train, valid and test the most held out counts, "
            "and masks of subsets that disagree pin nothing."
        )
        notes.doubts.append(Message("masks_disagree", doubt))
    agreed = {name: min(splits) for name, splits in by_subsets.items() if len(splits) == 1}
    return [max(by_whole[name], default=agreed.get(name, UNPLACED)) for name in names]
