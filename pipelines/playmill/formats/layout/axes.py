"""Brings two leading axes, (episodes, steps) or (steps, envs), down to one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from playmill.formats.containers.member import Member
from playmill.formats.layout.names import END_FLAGS
from playmill.formats.layout.notes import Notes
from playmill.formats.layout.roles import Roles
from playmill.formats.values import MOST_COLOUR_CHANNELS
from playmill.model.errors import DoubtError, RecordingError
from playmill.tables.columns import Array

STEPS, EPISODES, ENVS = "steps", "episodes,steps", "steps,envs"
_MOST_CONTROLS = 32
_VALUES_TO_JUDGE_BY = 1 << 21
_CLEARLY_LESS = 0.7


class Flattened(NamedTuple):
    """Members stream in the order stored, so that nothing is transposed on disk."""

    roles: Roles
    axes: str = STEPS
    envs: int = 1

    def in_order(self, column: Array) -> Array:
        """Each environment's steps together."""
        if self.envs == 1:
            return column
        return column.reshape(-1, self.envs, *column.shape[1:]).swapaxes(0, 1).reshape(column.shape)


def flatten(roles: Roles, chosen: str | None, notes: Notes) -> Flattened:
    seen, taken = roles.observations[0], roles.actions[0]
    if chosen == STEPS or not (chosen or _has_two_axes(roles, notes)):
        return Flattened(roles)
    if min(len(seen.shape), len(taken.shape)) < 2 or taken.lengths is not None:
        raise RecordingError(
            f"{seen} and {taken} do not have the two leading axes of arrays.axes. Remove that setting."
        )
    axes, why = (chosen, "as the settings say") if chosen else _which_is_time(roles, notes)
    notes.evidence["axes"] = f"({axes.replace(',', ', ')}), {why}"
    outer, steps = (1, 0) if axes == ENVS else (0, 1)

    def flat(member: Member) -> Member:
        shape = member.shape
        if len(shape) < 2 or shape[outer] != taken.shape[outer] or shape[steps] - taken.shape[steps] not in (0, 1):
            return member  # It has a value for each episode, or else the rules for steps will name it.
        member.limits.require("rows", shape[0] * shape[1], "it has {} steps")
        return replace(member.flattened(), lengths=np.full(shape[outer], shape[steps]))

    return Flattened(roles.changed(flat), axes, taken.shape[1] if axes == ENVS else 1)


def _has_two_axes(roles: Roles, notes: Notes) -> bool:
    """The actions show it, where their first two axes are the observations'."""
    seen, taken = roles.observations[0], roles.actions[0]
    if len(taken.shape) < 2 or taken.lengths is not None or len(seen.shape) < (2 if seen.is_text else 3):
        return False
    spare = (seen.shape[0] - taken.shape[0], seen.shape[1] - taken.shape[1])
    if spare not in ((0, 0), (0, 1), (1, 0)):
        return False
    if taken.shape[1] == 1:  # One environment, unless it is the one channel of (n, 1, H, W).
        return spare[1] == 0 and len(seen.shape) != 4
    beside = [each.shape for role, each in roles.others.items() if role in ("rewards", "masks", *END_FLAGS)]
    if seen.is_text or len(taken.shape) > 2 or any(shape[:2] == taken.shape[:2] for shape in beside):
        return True
    if spare == (0, 0) and (taken.name == "acs" or taken.shape[1] > _MOST_CONTROLS):
        return True
    if any(shape in (taken.shape[:1], (taken.rows, 1)) for shape in beside) or spare != (0, 0):
        return False
    return _is_no_image(seen, taken, notes)


def _is_no_image(seen: Member, taken: Member, notes: Notes) -> bool:
    """The actions are one number for each step of an episode, or else as many controls as an image has rows."""
    _, first, *rest = seen.shape
    if len(rest) == 1 and seen.dtype != np.uint8 and first != rest[0]:
        return True
    if len(rest) == 2 and min(first, rest[1]) <= MOST_COLOUR_CHANNELS:
        return False
    if taken.dtype.kind in "iu" and taken.read().max() > 1:  # They are labels, and not buttons.
        return True
    doubt = f"{seen.name} could be images with {first} controls each (steps), or episodes of {first} steps."
    if len(rest) > 2:
        raise DoubtError(doubt, {"axes": STEPS if first <= 2 * MOST_COLOUR_CHANNELS else EPISODES})
    notes.doubts.append(f'{doubt} It is taken as images: set arrays.axes="{EPISODES}", or "{STEPS}" to keep that.')
    return False


def _which_is_time(roles: Roles, notes: Notes) -> tuple[str, str]:
    seen, taken = roles.observations[0], roles.actions[0]
    if taken.shape[1] == 1:
        return ENVS, "since the second axis has one entry"
    if taken.shape[0] == 1 or taken.name == "acs":
        return EPISODES, "since the first axis has one entry" if taken.shape[
            0
        ] == 1 else "as OpenAI baselines saves acs"
    if seen.shape[:2] != taken.shape[:2]:
        return ENVS if seen.rows > taken.rows else EPISODES, "since time has one more observation than actions"
    if any(role in roles.others for role in ("masks", "episode_lengths")):
        return EPISODES, "since the episodes are padded to one length"
    ends = np.zeros(taken.shape[:2], bool)
    for member in (
        each
        for role, each in roles.others.items()
        if role in END_FLAGS and role != "discounts" and each.name != "not_done" and each.shape[:2] == ends.shape
    ):
        ends |= member.read().reshape(*ends.shape, -1).any(axis=2)
    if ends[:, -1].all() != ends[-1].all():
        return EPISODES if ends[:, -1].all() else ENVS, "since the flags end episodes along that axis"
    along_first, along_second = _changes(seen)
    if min(along_first, along_second) < _CLEARLY_LESS * max(along_first, along_second):
        return ENVS if along_first < along_second else EPISODES, "since the observations change less along that axis"
    axes, other = (ENVS, EPISODES) if ends.any() and not ends.any(axis=1).all() else (EPISODES, ENVS)
    notes.doubts.append(
        f"nothing shows which of its two leading axes is time, so they are taken as {axes}. "
        f'Set arrays.axes="{other}" if that is wrong, or "{axes}" if it is right.'
    )
    return axes, "for want of a clear sign"


def _changes(observations: Member) -> tuple[float, float]:
    """The mean change along each leading axis, in a few values of each of the first rows."""
    if not observations.is_numeric:
        return 0, 0
    width, taken, count = observations.shape[1], [], 0
    for block in observations.flattened().blocks():
        values = block.reshape(len(block), -1)
        taken.append(values[:, :: -(-values.shape[1] // 61)].astype(np.float64))
        if (count := count + len(block)) >= 3 * width and count * values.shape[1] >= _VALUES_TO_JUDGE_BY:
            break
    grid = np.concatenate(taken)[: count // width * width].reshape(count // width, width, -1)
    with np.errstate(all="ignore"):
        first, second = (float(np.nan_to_num(abs(np.diff(grid, axis=axis))).mean()) for axis in (0, 1))
    return first, second
