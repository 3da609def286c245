"""Brings two leading axes, (episodes, steps) or (steps, envs), down to one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from playmill.formats.containers.member import Member
from playmill.formats.layout.notes import Notes
from playmill.formats.layout.roles import Roles
from playmill.formats.values import MOST_COLOUR_CHANNELS
from playmill.model.errors import DoubtError, RecordingError
from playmill.tables.columns import Array

STEPS, EPISODES, ENVS = "steps", "episodes,steps", "steps,envs"
_FLAGS = ("terminals", "timeouts", "dones", "lasts")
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
    seen, done = roles.observations[0], roles.actions[0]
    if chosen == STEPS or not (chosen or _has_two_axes(roles)):
        return Flattened(roles)
    if min(len(seen.shape), len(done.shape)) < 2 or done.lengths is not None:
        raise RecordingError(f"{seen} and {done} do not have the two leading axes of arrays.axes. Remove that setting.")
    axes, why = (chosen, "as the settings say") if chosen else _which_is_time(roles, notes)
    notes.evidence["axes"] = f"({axes.replace(',', ', ')}), {why}"
    outer, steps = (1, 0) if axes == ENVS else (0, 1)

    def flat(member: Member) -> Member:
        shape = member.shape
        if len(shape) < 2 or shape[outer] != done.shape[outer] or shape[steps] - done.shape[steps] not in (0, 1):
            return member  # It has a value for each episode, or else the rules for steps will name it.
        member.limits.require("rows", shape[0] * shape[1], "it has {} steps")
        return replace(member.flattened(), lengths=np.full(shape[outer], shape[steps]))

    return Flattened(roles.changed(flat), axes, done.shape[1] if axes == ENVS else 1)


def _has_two_axes(roles: Roles) -> bool:
    """The actions show it. With one number an action, the observations could be images as tall as it is wide."""
    seen, done = roles.observations[0], roles.actions[0]
    if len(done.shape) < 2 or done.lengths is not None or len(seen.shape) < 3 - seen.is_text:
        return False
    spare = (seen.shape[0] - done.shape[0], seen.shape[1] - done.shape[1])
    if spare not in ((0, 0), (0, 1), (1, 0)):
        return False
    beside = [each.shape for role, each in roles.others.items() if role in ("rewards", "masks", *_FLAGS)]
    if done.shape[1] == 1 and spare[1] == 0:
        return len(seen.shape) != 4  # (n, 1, H, W) is a grey image either way.
    if seen.is_text or any(shape[:2] == done.shape[:2] for shape in beside):
        return True
    if any(shape in (done.shape[:1], (done.shape[0], 1)) for shape in beside) and len(done.shape) == 2:
        return done.name == "acs" and spare == (0, 0)
    if len(done.shape) > 2 or (done.name == "acs" and spare == (0, 0)):
        return True
    if spare != (0, 0):
        return False
    if len(seen.shape) == 3:
        return seen.dtype != np.uint8 and seen.shape[1] != seen.shape[2]
    if len(seen.shape) == 4:
        return min(seen.shape[1], seen.shape[3]) > MOST_COLOUR_CHANNELS
    if seen.shape[1] <= 2 * MOST_COLOUR_CHANNELS:
        cause = f"{seen} with {done} could be stacked frames and several controls (steps), or short episodes."
        raise DoubtError(cause, {"axes": STEPS})
    return True


def _which_is_time(roles: Roles, notes: Notes) -> tuple[str, str]:
    seen, done = roles.observations[0], roles.actions[0]
    if done.shape[1] == 1:
        return ENVS, "since the second axis has one entry"
    if done.shape[0] == 1 or done.name == "acs":
        return EPISODES, "since the first axis has one entry" if done.shape[0] == 1 else "as OpenAI baselines saves acs"
    if seen.shape[:2] != done.shape[:2]:
        return ENVS if seen.rows > done.rows else EPISODES, "since time has one more observation than actions"
    if any(role in roles.others for role in ("masks", "episode_lengths")):
        return EPISODES, "since the episodes are padded to one length"
    ends = np.zeros(done.shape[:2], bool)
    for member in (each for role, each in roles.others.items() if role in _FLAGS and each.shape[:2] == ends.shape):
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
