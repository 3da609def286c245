"""Detects arrays with two leading axes, (episodes, steps) or (steps, envs), and flattens them to a row a step."""

from dataclasses import replace

import numpy as np

from playmill.formats.containers.member import Member
from playmill.formats.layout.names import END_FLAGS
from playmill.formats.layout.steps import ENVS, EPISODES, STEPS, Notes, Steps
from playmill.formats.values import MOST_COLOUR_CHANNELS
from playmill.model.errors import DoubtError, RecordingError
from playmill.model.messages import Message

_MOST_CONTROLS = 32
_VALUES_TO_JUDGE_BY = 1 << 21
_CLEARLY_LESS = 0.7


def flatten(steps: Steps, chosen: str | None, notes: Notes) -> Steps:
    """Makes the two leading axes one, if there are two. Rows stay in the file's order, so nothing is transposed."""
    seen, taken = steps.observations[0], steps.actions[0]
    if chosen == STEPS or not (chosen or _has_two_axes(steps, notes)):
        return steps
    if min(len(seen.shape), len(taken.shape)) < 2 or taken.lengths is not None:
        raise RecordingError(
            f"{seen} and {taken} do not have the two leading axes of arrays.axes. Remove that setting.",
            code="wrong_axes",
        )
    axes, why = (chosen, "as the settings say") if chosen else _which_is_time(steps, notes)
    notes.evidence["axes"] = f"({axes.replace(',', ', ')}), {why}"
    outer, inner = (1, 0) if axes == ENVS else (0, 1)

    def flat(member: Member) -> Member:
        shape = member.shape
        if len(shape) < 2 or shape[outer] != taken.shape[outer] or shape[inner] - taken.shape[inner] not in (0, 1):
            return member  # It has one value an episode, or else a later rule will reject its shape.
        member.limits.require("rows", shape[0] * shape[1], "it has {} steps")
        return replace(member.flattened(), lengths=np.full(shape[outer], shape[inner]))

    return replace(steps.changed(flat), axes=axes, envs=taken.shape[1] if axes == ENVS else 1)


def _has_two_axes(steps: Steps, notes: Notes) -> bool:
    """Returns whether the first two axes both count steps, judging by the axes that the members have in common."""
    seen, taken = steps.observations[0], steps.actions[0]
    if len(taken.shape) < 2 or taken.lengths is not None or len(seen.shape) < (2 if seen.is_text else 3):
        return False
    spare = (seen.shape[0] - taken.shape[0], seen.shape[1] - taken.shape[1])
    if spare not in ((0, 0), (0, 1), (1, 0)):
        return False
    if taken.shape[1] == 1:  # One environment, unless it is the one channel of (n, 1, H, W).
        return spare[1] == 0 and len(seen.shape) != 4
    beside = [each.shape for role, each in steps.others.items() if role in ("rewards", "masks", *END_FLAGS)]
    if seen.is_text or len(taken.shape) > 2 or any(shape[:2] == taken.shape[:2] for shape in beside):
        return True
    if spare == (0, 0) and (taken.name == "acs" or taken.shape[1] > _MOST_CONTROLS):
        return True
    if any(shape in (taken.shape[:1], (taken.rows, 1)) for shape in beside) or spare != (0, 0):
        return False
    return _is_no_image(seen, taken, notes)


def _is_no_image(seen: Member, taken: Member, notes: Notes) -> bool:
    """Decides between episodes with one action a step, and images that are as tall as there are controls."""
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
    doubt += f' It is taken as images: set arrays.axes="{EPISODES}", or "{STEPS}" to keep that.'
    notes.doubts.append(Message("images_or_episodes", doubt))
    return False


def _which_is_time(steps: Steps, notes: Notes) -> tuple[str, str]:
    """Returns the order of the two leading axes, and the evidence for it."""
    seen, taken = steps.observations[0], steps.actions[0]
    if taken.shape[1] == 1:
        return ENVS, "since the second axis has one entry"
    if taken.shape[0] == 1:
        return EPISODES, "since the first axis has one entry"
    if taken.name == "acs":
        return EPISODES, "as OpenAI baselines saves acs"
    if seen.shape[:2] != taken.shape[:2]:
        return ENVS if seen.rows > taken.rows else EPISODES, "since time has one more observation than actions"
    if any(role in steps.others for role in ("masks", "episode_lengths")):
        return EPISODES, "since the episodes are padded to one length"
    ends = np.zeros(taken.shape[:2], bool)
    for role, member in steps.end_flags.items():
        if role != "discounts" and member.name != "not_done" and member.shape[:2] == ends.shape:
            ends |= member.read().reshape(*ends.shape, -1).any(axis=2)
    if ends[:, -1].all() != ends[-1].all():
        return EPISODES if ends[:, -1].all() else ENVS, "since the flags end episodes along that axis"
    along_first, along_second = _changes(seen)
    if min(along_first, along_second) < _CLEARLY_LESS * max(along_first, along_second):
        return ENVS if along_first < along_second else EPISODES, "since the observations change less along that axis"
    axes, other = (ENVS, EPISODES) if ends.any() and not ends.any(axis=1).all() else (EPISODES, ENVS)
    doubt = (
        f"nothing shows which of its two leading axes is time, so they are taken as {axes}. "
        f'Set arrays.axes="{other}" if that is wrong, or "{axes}" if it is right.'
    )
    notes.doubts.append(Message("guessed_time_axis", doubt))
    return axes, "for want of a clear sign"


def _changes(observations: Member) -> tuple[float, float]:
    """Returns how much the observations change along each leading axis, from a sample of the first rows' values."""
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
