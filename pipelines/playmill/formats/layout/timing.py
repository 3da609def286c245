"""Decides whether a row's action was taken on seeing that row's observation (`same`), or led to it (`previous`).

That is judged from dummy actions, the placeholders that recorders put on an episode's first or last row. Players also
idle, so zeros count as a dummy only with other evidence.
"""

from typing import NamedTuple

import numpy as np

from playmill.config.settings import Timing
from playmill.formats.containers.member import no_value
from playmill.formats.layout import names
from playmill.formats.layout.actions import Controls
from playmill.formats.layout.episodes import EpisodeBounds
from playmill.formats.layout.steps import Steps
from playmill.model.messages import Message
from playmill.tables.columns import Array

_ZEROS_FIRST = Message(
    "zero_first_action",
    "it starts with an action and a reward of zero, which may be dummies. If row t holds the action that led to "
    "frame t, set action_timing=previous, or same to keep this pairing.",
)


class Alignment(NamedTuple):
    timing: Timing
    why: str
    dummies: Array
    """A mask of the rows that hold an observation and no real action."""
    rewards_come_late: bool = False
    """True if each row's reward is for the action of the row before."""
    doubt: Message | None = None


class _Evidence(NamedTuple):
    """The evidence for action timing. The masks mark episodes' first and last steps, and zero or absent actions."""

    steps: Steps
    controls: Controls
    rewards: Array | None
    firsts: Array
    lasts: Array
    zero: Array
    absent: Array

    def is_unpaid(self, rows: Array) -> bool:
        return self.rewards is None or not np.nan_to_num(self.rewards[rows]).any()

    def is_zero_only(self, rows: Array) -> bool:
        return self.controls.has_rare_zeros and bool((self.zero == rows).all() and not rows.all())


def align(
    controls: Controls, steps: Steps, episodes: EpisodeBounds, rewards: Array | None, paired_by: str | None
) -> Alignment:
    """Decides whether each row's action follows its observation (`same`) or led to it, and which rows have no action.

    `paired_by` is the name of the format, if that is known to use `same`. It raises `RecordingError` if an action is
    NaN or blank where no dummy belongs.
    """
    real = ~episodes.padding
    firsts, lasts = episodes.firsts, episodes.ends & real
    absent = (controls.absent | _minus_ones(controls, firsts, lasts)) & real
    seen = _Evidence(steps, controls, rewards, firsts, lasts, controls.is_zero & real, absent)
    if steps.has_last_observations:
        found = Alignment("same", "since each episode has one more observation than actions", controls.absent & lasts)
    elif paired_by:
        found = Alignment("same", f"as {paired_by} saves it", controls.absent & lasts)
    else:
        found = _by_absent_actions(seen) or _by_dreamer_flags(seen) or _by_zeros(seen)
    member = steps.actions[0]
    if (stray := controls.absent & real & ~found.dummies).any() and not member.is_sparse:
        raise no_value(member.name, int(stray.argmax()), is_nan=member.blank is None)
    if member.rows > steps.count:
        doubt = (
            f"it has {member.rows} actions for {steps.count} observations, as world-models rollouts do. Their row t "
            "holds the action that led to frame t: set action_timing=previous, or same to keep this pairing."
        )
        return found._replace(doubt=Message("spare_actions", doubt))
    return found


def dreamer_flags(steps: Steps) -> tuple[Array, Array] | None:
    """Returns the masks `is_first` and `is_last`, or None unless the recording has both."""
    first, last = (steps.others.get(role) for role in ("episode_starts", "lasts"))
    if first and last and names.is_called(last.name, ["is_last"]) and steps.fits(first) and steps.fits(last):
        return steps.column(first) != 0, steps.column(last) != 0
    return None


def _by_absent_actions(seen: _Evidence) -> Alignment | None:
    if not seen.absent.any():
        return None
    if (seen.absent == seen.firsts).all():
        return Alignment("previous", "since each episode's first row has no action", seen.absent)
    if not (seen.absent & ~seen.lasts).any():
        are_late = seen.rewards is not None and bool(np.isnan(seen.rewards[seen.firsts]).all())
        return Alignment("same", "since an episode's last row has no action", seen.absent, are_late)
    return None


def _by_dreamer_flags(seen: _Evidence) -> Alignment | None:
    """Decides the action timing from `is_first` and `is_last`, or returns None if they do not settle it.

    DreamerV3, DreamerV2 and RLDS each use those flags differently.
    """
    if not (flags := dreamer_flags(seen.steps)):
        return None
    (is_first, is_last), others = flags, seen.steps.others
    ends_blank = seen.zero[is_last].all()
    holds_an_episode = is_first.any() and is_last.any()
    has_v3_names = "discounts" not in others and "terminals" in others and others["terminals"].name == "is_terminal"
    # DreamerV3 is known by `stepid`, or by `is_terminal` with no `discount` and no action on `is_last`.
    if "step_ids" in others or (has_v3_names and (not holds_an_episode or (ends_blank and seen.is_unpaid(is_first)))):
        why = "as DreamerV3 saves them, with each reward a row late"
        return Alignment("same", why, is_last | seen.lasts, rewards_come_late=True)
    are_dummies_last = ends_blank and is_last.any() and not seen.zero[is_first].all()
    if are_dummies_last and (seen.controls.has_rare_zeros or "discounts" in others):
        return Alignment("same", "since the rows marked is_last have no action", is_last)
    return None


def _by_zeros(seen: _Evidence) -> Alignment:
    """Decides the timing from where the all-zero actions are. It is `same` unless they are clearly dummies."""
    steps, none, doubt = seen.steps, np.zeros(seen.steps.count, bool), None
    is_zero_first = bool(seen.zero[seen.firsts].all()) and seen.is_unpaid(seen.firsts)
    dummies = seen.firsts if seen.controls.is_one_hot else none
    if (discount := steps.others.get("discounts")) and (is_zero_first or seen.is_zero_only(seen.firsts)):
        is_crafters = steps.fits(discount) and not steps.column(discount)[seen.firsts].any()
        is_dreamers = dreamer_flags(steps) or steps.observations[0].name == "image"
        is_nowhere_else = seen.zero.sum() == seen.firsts.sum() > 1
        if seen.controls.has_rare_zeros or is_crafters or is_dreamers or is_nowhere_else:
            why = "since each episode starts with a dummy action and reward, as in DreamerV2, Crafter and ExORL"
            return Alignment("previous", why, dummies)
        doubt = _ZEROS_FIRST
    if is_zero_first and seen.is_zero_only(seen.firsts):
        # Zeros are no class of a one-hot action, but a player may well begin with no key held.
        is_no_class = seen.controls.is_one_hot and not names.is_under(steps.actions[0].name, names.BUTTONS)
        if seen.firsts.sum() > 1 or (is_no_class and len(seen.controls.columns) == 1):
            return Alignment("previous", "since only each episode's first row has an action of zeros", dummies)
        has_several_controls = sum(column.shape[1] for column in seen.controls.columns.values()) > 1
        doubt = (
            _ZEROS_FIRST if has_several_controls and (seen.controls.is_one_hot or seen.rewards is not None) else doubt
        )
    if seen.is_zero_only(seen.lasts) and seen.lasts.sum() > 1:
        return Alignment("same", "since only each episode's last row has an action of zeros", seen.zero)
    why = "since each action seems to answer the observation in its own row"
    return Alignment("same", why, none, doubt=doubt)


def _minus_ones(controls: Controls, firsts: Array, lasts: Array) -> Array:
    """Returns a mask of the labels of −1, if they are on exactly the first, or the last, rows of several episodes.

    Such labels are dummies. Otherwise the mask is all false.
    """
    column, *others = controls.columns.values()
    is_label = not others and column.shape[1] == 1 and column.dtype.kind == "i"
    marked = (column[:, 0] == -1) & is_label
    return np.asarray(marked & (marked.sum() > 1 and ((marked == firsts).all() or (marked == lasts).all())))
