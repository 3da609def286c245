"""Finds where a recording's episodes end, and whether the game ended each or it was only stopped.

`flatten` first merges two leading axes, (episodes, steps) or (steps, envs), into one. `find_episodes` then combines
every sign of an end: flags, ids, lengths, counters and pauses.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats import values
from playmill.formats.containers.member import Member
from playmill.formats.layout import names
from playmill.formats.layout.not_play import unwritten_rows
from playmill.formats.layout.steps import ENVS, EPISODES, STEPS, Notes, Steps, unequal
from playmill.model.errors import DoubtError, RecordingError
from playmill.model.messages import Message
from playmill.tables.columns import Array, mask_at

_MOST_CONTROLS = 32
_VALUES_TO_JUDGE_BY = 1 << 21
_CLEARLY_LESS = 0.7
Signs = dict[str, Array]
"""A mask of the steps after which an episode ends, for each role that shows ends."""

_CONTAINER = "container"
_IN_WORDS = {
    "episode_ends": "the totals in {}",
    "cuts": "the totals in {}",
    "episode_lengths": "the lengths in {}",
    "episode_ids": "the ids in {}",
    "players": "the ids in {}",
    "counters": "the count in {}",
    "next_observations": "the breaks in {}",
    "time": "the gaps in {}",
}
_STEPS_OF_A_HELD_GOAL = 3
NO_VALUE = ("", "n/a", "#n/a", "na", "<na>", "nan", "none", "null", "-", "?")


def flatten(steps: Steps, chosen: str | None, notes: Notes) -> Steps:
    """Merges the members' two leading axes, (episodes, steps) or (steps, envs), into one, if they have two.

    `chosen` is the setting `arrays.axes`, or None to guess. Rows stay in the file's order, so nothing is transposed.
    """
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

    observations, actions, results = (
        list(map(flat, each)) for each in (steps.observations, steps.actions, steps.results)
    )
    others = {role: flat(member) for role, member in steps.others.items()}
    spare = [each for member in steps.spare if (each := flat(member)) is not member]
    return Steps(
        observations, actions, others, results, spare, steps.unread, axes, taken.shape[1] if axes == ENVS else 1
    )


def _has_two_axes(steps: Steps, notes: Notes) -> bool:
    """Guesses from the members' shapes whether they have two leading axes: (episodes, steps) or (steps, envs)."""
    seen, taken = steps.observations[0], steps.actions[0]
    if len(taken.shape) < 2 or taken.lengths is not None or len(seen.shape) < (2 if seen.is_text else 3):
        return False
    spare = (seen.shape[0] - taken.shape[0], seen.shape[1] - taken.shape[1])
    if spare not in ((0, 0), (0, 1), (1, 0)):
        return False
    if taken.shape[1] == 1:  # One environment, unless it is the one channel of (n, 1, H, W).
        return spare[1] == 0 and len(seen.shape) != 4
    beside = [each.shape for role, each in steps.others.items() if role in ("rewards", "masks", *names.END_FLAGS)]
    if seen.is_text or len(taken.shape) > 2 or any(shape[:2] == taken.shape[:2] for shape in beside):
        return True
    if spare == (0, 0) and (taken.name == "acs" or taken.shape[1] > _MOST_CONTROLS):
        return True
    if any(shape in (taken.shape[:1], (taken.rows, 1)) for shape in beside) or spare != (0, 0):
        return False
    return _is_no_image(seen, taken, notes)


def _is_no_image(seen: Member, taken: Member, notes: Notes) -> bool:
    """Tells whether (n, k, …) observations with (n, k) actions are n episodes of k steps, and not n images.

    If that is unclear, it assumes images and warns in `notes`, or for five axes or more raises `DoubtError`.
    """
    _, first, *rest = seen.shape
    if len(rest) == 1 and seen.dtype != np.uint8 and first != rest[0]:
        return True
    if len(rest) == 2 and min(first, rest[1]) <= values.MOST_COLOUR_CHANNELS:
        return False
    if taken.dtype.kind in "iu" and taken.read().max() > 1:  # They are labels, and not buttons.
        return True
    doubt = f"{seen.name} could be images with {first} controls each (steps), or episodes of {first} steps."
    if len(rest) > 2:
        raise DoubtError(doubt, {"axes": STEPS if first <= 2 * values.MOST_COLOUR_CHANNELS else EPISODES})
    doubt += f' It is taken as images: set arrays.axes="{EPISODES}", or "{STEPS}" to keep that.'
    notes.doubts.append(Message("images_or_episodes", doubt))
    return False


def _which_is_time(steps: Steps, notes: Notes) -> tuple[str, str]:
    """Guesses whether the two leading axes are `EPISODES` or `ENVS`, and returns that with the reason in words."""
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
        if role != "discounts" and not names.is_called(member.name, ["not_done"]) and member.shape[:2] == ends.shape:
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
        rows = block.reshape(len(block), -1)
        taken.append(rows[:, :: -(-rows.shape[1] // 61)].astype(np.float64))
        if (count := count + len(block)) >= 3 * width and count * rows.shape[1] >= _VALUES_TO_JUDGE_BY:
            break
    grid = np.concatenate(taken)[: count // width * width].reshape(count // width, width, -1)
    with np.errstate(all="ignore"):
        first, second = (float(np.nan_to_num(abs(np.diff(grid, axis=axis))).mean()) for axis in (0, 1))
    return first, second


class EpisodeBounds(NamedTuple):
    """Three masks of the steps: each episode's last, those where the game ended, and those that are only padding."""

    ends: Array
    terminated: Array
    padding: Array

    @property
    def firsts(self) -> Array:
        return np.append(True, self.ends[:-1])

    @property
    def numbers(self) -> Array:
        return values.episode_numbers(self.ends)


def find_episodes(
    steps: Steps, settings: ArraySettings, times: Array | None, is_idle: Array, notes: Notes, *, are_whole: bool
) -> EpisodeBounds:
    """Finds where episodes end, which of those ends were the game's own, and which steps are only padding.

    `times` gives each step's seconds, and `is_idle` marks the actions of zero. If `are_whole`, the format keeps each
    episode apart, so no flag or pause splits one.
    """
    signs = _totals(steps) | _ids(steps, settings, notes)
    if (lengths := steps.actions[0].lengths) is not None:
        signs[_CONTAINER] = steps.ends_at(np.cumsum(lengths))
    deciding = {role: signs[role] for role in ("episode_ends", "episode_ids") if getattr(settings, role)}
    signs = deciding or signs
    bounds = _any(signs, steps) | steps.ends_at(np.array([steps.count]))
    flags = _flags(steps, bounds)
    padding = _padding(steps, _any(flags, steps), is_idle)
    if not are_whole:
        padding = padding | unwritten_rows(steps, is_idle & ~padding, notes)
    if not (deciding or are_whole):
        signs |= _ending_flags(flags, bounds, padding, notes, has_bounds=bool(signs))
        signs |= _starts(steps) | _resets(steps) | _counters(steps) | _breaks(steps, settings, notes)
        if times is not None and (gaps := values.time_gaps(times)).any():
            signs["time"] = gaps
    before_padding = np.append(padding[1:], False)
    ends = (_any(signs, steps) & ~before_padding & ~padding) | bounds
    notes.evidence["episodes"] = _in_words(signs, steps) + (", without their padding" if padding.any() else "")
    # `done` is the last resort for where the game ended, since it also covers timeouts.
    none = np.zeros(steps.count, bool)
    terminated = flags.get("terminals", flags.get("discounts", flags.get("dones", none) & ~flags.get("timeouts", none)))
    return EpisodeBounds(ends, terminated & (ends | before_padding) & ~padding, padding)


def _in_words(signs: Signs, steps: Steps) -> str:
    container = "an entry or a group for each" if steps.axes == STEPS else "the leading axes"
    used = [
        container if role == _CONTAINER else _IN_WORDS.get(role, "the flag {}").format(steps.others[role].name)
        for role in signs
    ]
    return f"from {', '.join(used)}" if used else "one for the whole recording, since nothing in it marks an end"


def _any(signs: Signs, steps: Steps) -> Array:
    return np.asarray(np.logical_or.reduce([np.zeros(steps.count, bool), *signs.values()]))


def _totals(steps: Steps) -> Signs:
    """Finds ends from members that have one entry an episode: running totals of steps, or lengths."""
    found = {}
    if member := steps.others.get("episode_ends"):
        found["episode_ends"] = _running_totals(member, steps)
    if (cuts := steps.others.get("cuts")) and steps.actions[0].name == "acts":  # As imitation saves them.
        totals = np.append(cuts.read().ravel() if cuts.rows else [], steps.count).astype(np.int64)
        if np.diff(totals, prepend=0).min() < 1 or steps.observations[0].rows != steps.count + len(totals):
            raise RecordingError(
                f"{cuts} does not cut {steps.actions[0]} into episodes that each have one more row of "
                f"{steps.observations[0]}. Save it again with imitation.",
                code="bad_episode_ends",
            )
        found["cuts"] = steps.ends_at(totals)
    lengths = steps.others.get("episode_lengths")
    if lengths and lengths.is_numeric and len(lengths.shape) == 1 and lengths.rows:
        sizes = lengths.read().astype(np.int64)
        if sizes.sum() == steps.count and sizes.min() >= 0:
            found["episode_lengths"] = steps.ends_at(np.cumsum(sizes))
    return found


def _running_totals(member: Member, steps: Steps) -> Array:
    with np.errstate(invalid="ignore"):  # A NaN becomes a total that is refused below.
        totals = member.read().ravel().astype(np.int64)
    if len(totals) == steps.count and totals.max() <= 1:  # This member holds flags, despite its name.
        return np.asarray(steps.column(member) != 0)
    totals += totals[-1] == steps.count - 1  # Some recorders save each episode's last row, not the total.
    if totals[-1] != steps.count or (np.diff(totals, prepend=0) < 0).any():
        raise RecordingError(
            f"{member.name} ends at {totals[-1]:,} and must rise to {steps.count:,}, the rows of "
            f"{steps.shortest.name}. Save it after the last episode.",
            code="bad_episode_ends",
        )
    return steps.ends_at(totals)


def _ids(steps: Steps, settings: ArraySettings, notes: Notes) -> Signs:
    found: Signs = {}
    for role in (each for each in ("episode_ids", "players") if each in steps.others):
        member, is_named = steps.others[role], role == "episode_ids" and settings.episode_ids
        if not (is_named or (steps.fits(member) and (member.is_numeric or member.is_text))):
            continue
        ids, is_blank = _with_blanks_filled(member, steps)
        if (is_unsure := is_blank[:-1] & (ids[1:] != ids[:-1])).any() and is_blank.mean() < 0.5:
            text = f"{member.name} is blank in row {is_unsure.argmax()}, between two episodes. It goes with the first."
            notes.doubts.append(Message("blank_episode_id", text))
        found[role] = np.append(ids[1:] != ids[:-1], False)
        if found[role].sum() > max(len(ids) / 2, 2 * len(np.unique(ids))):
            raise RecordingError(
                f"the ids in {member.name} take turns, as those of several environments do. Sort the rows by them.",
                code="interleaved_episodes",
            )
    return found


def _with_blanks_filled(member: Member, steps: Steps) -> tuple[Array, Array]:
    """Reads a member's value at each step, with the value before in place of a blank or `n/a`. Also marks those."""
    if member.is_text and steps.fits(member):
        column = steps.in_order(np.array(member.texts()))
        is_blank = np.isin(np.char.lower(np.char.strip(column)), NO_VALUE)
    else:
        column, is_blank = steps.column(member), steps.in_order(np.isnan(member.with_gaps()))
    sources = np.maximum.accumulate(np.where(is_blank, is_blank.argmin(), np.arange(len(column))))
    return column[sources], is_blank


def _flags(steps: Steps, bounds: Array) -> Signs:
    """Returns each end flag, by role, as a mask that is true at an end, so `discount` and `not_done` are inverted.

    A member with one value for each episode is placed on the steps that `bounds` marks as episodes' last.
    """
    flags = {}
    for role, member in steps.end_flags.items():
        is_inverted = role == "discounts" or names.is_called(member.name, ["not_done"])
        if not steps.fits(member) and member.shape == (bounds.sum(),):  # The member has one flag an episode.
            flags[role] = mask_at(steps.count, np.flatnonzero(bounds)[(member.read() != 0) != is_inverted])
        elif member.shape:
            flags[role] = (np.nan_to_num(steps.column(member), nan=is_inverted) != 0) != is_inverted
    if "discounts" in flags:  # Crafter's first row is all zeros.
        has_ended = bounds | _any({role: each for role, each in flags.items() if role != "discounts"}, steps)
        flags["discounts"] &= ~np.append(True, has_ended[:-1])
    return flags


def _ending_flags(flags: Signs, bounds: Array, padding: Array, notes: Notes, *, has_bounds: bool) -> Signs:
    """Returns the episode ends that each end flag gives, allowing for a flag that stays on while a goal is held.

    Such a flag ends an episode only on its last step in a row. If there are timeouts, or `has_bounds` says that
    `bounds` comes from ids or lengths, it adds no end of its own.
    """
    signs, has_timeouts = {}, "timeouts" in flags and flags["timeouts"].any()
    for role, recorded in flags.items():
        signs[role] = raised = recorded & ~padding
        stays_on = raised & np.append(raised[1:], False) & ~bounds
        runs = raised & ~stays_on
        # Two flags in a row may be an episode of one step, unless the container says where episodes end.
        is_long = raised.sum() >= _STEPS_OF_A_HELD_GOAL * runs.sum() or has_bounds or not runs[:-1].any()
        if role != "timeouts" and stays_on.any() and is_long and not raised.all():
            signs[role] = raised & bounds if has_bounds or has_timeouts else runs
            notes.evidence["held flag"] = "an end flag stays on for several steps, and does not end an episode at each"
    return signs


def _starts(steps: Steps) -> Signs:
    if not (member := steps.others.get("episode_starts")):
        return {}
    rows = member.read().ravel()
    are_rows = not steps.fits(member) and rows.dtype.kind in "iu" and (np.diff(rows, prepend=-1) > 0).all()
    starts = mask_at(steps.count, rows) if are_rows and rows[-1] < steps.count else steps.column(member) != 0
    return {"episode_starts": values.ends_before(starts)}


def _resets(steps: Steps) -> Signs:
    """Finds ends from `reset`, which some recorders set on an episode's first step, and others on its last."""
    member = steps.others.get("resets")
    if not (member and member.is_numeric and steps.fits(member)) or "episode_starts" in steps.others:
        return {}
    resets = steps.column(member) != 0
    if resets[0] != resets[-1]:
        return {"resets": values.ends_before(resets) if resets[0] else resets}
    if resets.any() and not steps.end_flags:
        cause = f"{member.name} could mark each episode's first step, or its last (arrays.timeouts)."
        raise DoubtError(cause, {"episode_starts": member.name})
    return {}


def _counters(steps: Steps) -> Signs:
    member = steps.others.get("counters")
    if not (member and steps.fits(member) and member.is_meant_as_numbers()):
        return {}
    counts = steps.in_order(member.with_gaps())
    counts = counts[np.maximum.accumulate(np.arange(len(counts)) * ~np.isnan(counts))]
    counts_steps = 2 * (np.diff(counts) == 1).sum() >= len(counts)
    return {"counters": np.append((counts[1:] < counts[:-1]) & (counts[1:] <= 1), False)} if counts_steps else {}


def _breaks(steps: Steps, settings: ArraySettings, notes: Notes) -> Signs:
    """Finds ends at the steps whose next observation differs from what the following step saw."""
    if (after := steps.others.get("next_observations")) is None:
        return {}
    observations = steps.observations
    is_trusted = bool(settings.next_observations) or after.name == "obs_new"  # The latter is early imitation's name.
    alike = [each for each in observations if each.rows == after.rows and np.prod(each.shape) == np.prod(after.shape)]
    before = max(alike, key=lambda each: each.name.rpartition("/")[2] in after.name, default=None)
    if before is None or not after.is_numeric or after.rows != steps.count:
        if is_trusted:
            raise unequal(after, observations[0])
        return {}
    seen, results = steps.hashes(before, before), steps.hashes(after, before)
    breaks = np.append(results[:-1] != seen[1:], False)
    if breaks.mean() > 0.5 and not is_trusted:
        doubt = (
            f"{after.name} is seldom what the next row of {before.name} holds, as in shuffled transitions, so it ends "
            f'no episode. If the rows are not in order, set arrays.next_observations="{after.name}".'
        )
        notes.doubts.append(Message("shuffled_transitions", doubt))
        return {}
    return {"next_observations": breaks}


def _padding(steps: Steps, flags: Array, is_idle: Array) -> Array:
    """Returns a mask of the steps that only pad episodes to one length.

    `flags` marks the steps that have an end flag, and `is_idle` those whose action is zero or NaN.
    """
    lengths = steps.actions[0].lengths
    if steps.axes != EPISODES or lengths is None:
        return np.zeros(steps.count, bool)
    if (mask := steps.others.get("masks")) and steps.fits(mask):
        return np.asarray(steps.column(mask) == 0)
    if (played := steps.others.get("episode_lengths")) and played.shape == lengths.shape:
        return np.asarray((np.arange(lengths[0]) >= played.read()[:, None]).ravel())
    by_episode = flags.reshape(len(lengths), -1)
    after_the_end = np.cumsum(by_episode, axis=1) - by_episode > 0
    is_filler = (by_episode | is_idle.reshape(by_episode.shape))[after_the_end].all()
    return np.asarray((after_the_end & is_filler).ravel())
