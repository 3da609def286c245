"""Finds rows that look like steps and hold no play: the unused end of an array, and the rows in which a game resets."""

import numpy as np

from playmill.formats.containers.member import Member
from playmill.formats.layout.steps import ENVS, Notes, Steps
from playmill.model.messages import Message
from playmill.tables.columns import Array, mask_at

_SHORTEST_TAIL = 2
_MOST_VALUES_A_ROW = 256
_CLEARLY_FURTHER = 3


def unwritten_rows(steps: Steps, is_idle: Array, notes: Notes) -> Array:
    """Returns a mask of the rows of zeros at the end of arrays that were made too long, and warns of them in `notes`.

    `is_idle` marks the steps whose action is zero.
    """
    lengths = steps.actions[0].lengths
    is_last = steps.ends_at(np.array([steps.count]) if lengths is None else np.cumsum(lengths))
    beside = [each for role, each in steps.others.items() if role in ("rewards", "time") and steps.fits(each)]
    members = sorted([*filter(_is_plain, beside), *steps.observations], key=lambda each: len(each.shape))
    is_zero, none = is_idle, np.zeros(steps.count, bool)
    if steps.has_last_observations or not all(map(_is_plain, members)):
        return none
    for member in members:  # Images come last, since reading them takes long and is seldom needed.
        if not _long_tails(is_zero, is_last).any():
            return none
        rows = [~block.reshape(len(block), -1).any(axis=1) for block in member.blocks()]
        is_zero = is_zero & steps.in_order(np.concatenate(rows))
    tails = _long_tails(is_zero, is_last)
    # In a game with numbered states, state 0 and action 0 are play like any other.
    if not tails.any() or tails.all() or (len(members[-1].shape) <= 2 and (is_zero & ~tails).any()):
        return none
    text = f"left out {tails.sum():,} rows of zeros from row {tails.argmax()}, as at the end of an array made too long."
    notes.doubts.append(Message("zero_tail", text))
    return tails


def _is_plain(member: Member) -> bool:
    return member.is_numeric and member.origin == "array" and member.blank is None


def _long_tails(mask: Array, is_last: Array) -> Array:
    """Returns the runs in `mask` that reach a row in `is_last`, apart from those of a single row."""
    rows = np.arange(len(mask))
    next_last = np.minimum.accumulate(np.where(is_last, rows, len(rows))[::-1])[::-1]
    next_other = np.minimum.accumulate(np.where(mask, len(rows), rows)[::-1])[::-1]
    tails = next_other > next_last
    return np.asarray(tails & (np.bincount(next_last[tails], minlength=len(rows))[next_last] >= _SHORTEST_TAIL))


def reset_rows(steps: Steps, ends: Array, rewards: Array | None) -> Array:
    """Returns a mask of the rows in which the game only reset itself, as Gymnasium's vector environments do.

    Such a row follows each of the `ends`. It has the ended game's last observation, no reward, and an action that was
    ignored. So the observations jump after that row, where in other recordings they jump before it.
    """
    lengths, none = steps.actions[0].lengths, np.zeros(steps.count, bool)
    goes_on = ~steps.ends_at(np.array([steps.count]) if lengths is None else np.cumsum(lengths))
    rows = np.flatnonzero(ends & goes_on) + 1
    judged = rows[goes_on[rows]]
    seen = min(steps.observations, key=lambda each: np.prod(each.shape))
    is_gymnasiums = steps.axes == ENVS or {"terminals", "timeouts"} <= steps.others.keys()
    if not (len(judged) and steps.end_flags and _is_plain(seen) and seen.rows == steps.count) or ends[judged].any():
        return none
    # Looking at images costs a second reading, so it is done only for files that Gymnasium may have made.
    if (rewards is not None and rewards[rows].any()) or (len(seen.shape) > 2 and not is_gymnasiums):
        return none
    changes = _changes(steps, seen)
    before, after, usual = changes[judged - 1], changes[judged], np.median(changes)
    jumps_late = np.mean(after > before) >= 0.75 and after.mean() > _CLEARLY_FURTHER * max(before.mean(), usual)
    only_those_have_no_reward = rewards is not None and np.count_nonzero(rewards == 0) == len(rows)
    # Where the observations show no jump either way, the rewards alone must tell.
    jumps_early = before.mean() > _CLEARLY_FURTHER * max(after.mean(), usual) / 2
    are_resets = jumps_late or (is_gymnasiums and only_those_have_no_reward and not jumps_early)
    return mask_at(steps.count, rows) if are_resets else none


def _changes(steps: Steps, seen: Member) -> Array:
    """Returns how far the observation moves from each step to the next, with each entry in units of its usual move."""
    rows = (block.reshape(len(block), -1) for block in seen.blocks())
    some = [block[:, :: -(-block.shape[1] // _MOST_VALUES_A_ROW) | 1].astype(np.float32) for block in rows]
    with np.errstate(all="ignore"):
        moves = np.nan_to_num(abs(np.diff(steps.in_order(np.concatenate(some)), axis=0)), posinf=0)
        return np.asarray(np.nan_to_num(moves / moves.mean(axis=0)).mean(axis=1))
