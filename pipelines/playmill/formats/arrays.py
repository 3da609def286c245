"""An NPZ with an array of observations and one of actions, in the layouts of docs/formats.md."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from playmill.formats import values
from playmill.formats.npz import Member
from playmill.formats.observations import in_step, store_observations
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.model.errors import RecordingError, suggestion
from playmill.model.names import ACTION, BRANCHES, EPISODE, HAS_TARGET, LABEL, REWARD, TASK, TERMINATED, TIME
from playmill.model.schema import Schema, describe
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes

_KNOWN_NAMES = {
    "observations": ("observations", "obs", "obs_old", "image"),
    "actions": ("actions", "acts", "act", "acs", "action"),
    "rewards": ("rewards", "rews", "rew", "reward"),
    "terminals": ("terminals", "is_terminal", "terminated", "terminations", "discount", "done", "dones"),
    "timeouts": ("timeouts", "truncated", "truncations"),
    "episode_starts": ("episode_starts", "is_first"),
    "time": ("timestamp", "timestamps", "time", "times"),
    "task": ("task", "tasks"),
}


class _Roles(NamedTuple):
    observations: list[Member]
    actions: list[Member]
    others: dict[str, Member]


def _recognises(source: Source) -> bool:
    """A file with only one of the two, under a name that the settings give, is taken so as to say what it lacks."""
    named = source.settings.arrays.observations + source.settings.arrays.actions
    found = [_known_name(role, source) for role in ("observations", "actions")]
    return all(found) or (bool(named) and (any(found) or not source.members.keys().isdisjoint(named)))


def _read(source: Source, sink: Sink) -> Recording:
    roles = _find_roles(source)
    seen, done = roles.observations[0], roles.actions[0]
    for first, *others in (roles.observations, roles.actions):
        for member in (first, *others):
            member.require_numbers()
            if member.rows != first.rows:
                raise _unequal(member, first)
    conventions, steps = Conventions(), seen.shape[:1]
    if done.name == "acts" and "indices" in source.members:
        rows = _cut_by_indices(roles, source.members)
    elif done.name == "acs" and len(seen.shape) > 2 and seen.shape[:2] == done.shape[:2]:
        rows, steps = _episode_a_row(roles), seen.shape[:2]
    else:
        rows, conventions = _one_row_a_step(roles, source.members, sink), _conventions(seen, done)
    inputs = store_observations(in_step({each.name: _steps_of(each, steps, sink) for each in roles.observations}), sink)
    targets = tuple(describe(name, rows[name]) for name in (LABEL, ACTION, BRANCHES) if name in rows)
    schema = Schema(inputs=inputs.streams, targets=targets, timeline=True, sensors=inputs.sensors)
    tasks: tuple[str, ...] = ()
    if task := _if_fitting("task", roles, source, "US", [(), (1,), steps]):
        tasks, rows[TASK] = values.as_tasks(task.texts(), math.prod(steps))
    return Recording(schema, rows | inputs.slots | _times(roles, source, steps), conventions, tasks=tasks)


def _find_roles(source: Source) -> _Roles:
    """A name in the settings is the only one tried: falling back to another would read the wrong data in silence."""
    found = {}
    for role, given in source.settings.arrays:
        names = (given,) if isinstance(given, str) else given or _known_name(role, source)
        if missing := [name for name in names if name not in source.members]:
            raise RecordingError(
                f"it has no member {missing[0]}, which arrays.{role} names. "
                f"{suggestion(missing[0], source.members)}Choose from {', '.join(source.members)}."
            )
        if not names and role in ("observations", "actions"):
            raise RecordingError(
                f"none of its members is known to hold the {role}. "
                f"Set arrays.{role} to one of {', '.join(source.members)}."
            )
        found[role] = [source.members[name] for name in names]
    observations, actions = found.pop("observations"), found.pop("actions")
    return _Roles(observations, actions, {role: members[0] for role, members in found.items() if members})


def _known_name(role: str, source: Source) -> tuple[str, ...]:
    return tuple(name for name in _KNOWN_NAMES[role] if name in source.members)[:1]


def _times(roles: _Roles, source: Source, steps: tuple[int, ...]) -> Columns:
    """Whole numbers are more often ticks or milliseconds than seconds, so they count only where they are named."""
    is_named = bool(source.settings.arrays.time)
    member = _if_fitting("time", roles, source, "iuf" if is_named else "f", [steps, (*steps, 1)])
    if member is None or not (np.isfinite(times := member.read().ravel()).all() or is_named):
        return {}
    return {TIME: values.as_seconds(times, member.name)}


def _if_fitting(role: str, roles: _Roles, source: Source, kinds: str, shapes: list[tuple[int, ...]]) -> Member | None:
    """A member that only has the usual name may hold something else, and is then left unread."""
    member = roles.others.get(role)
    if member is None or (member.dtype.kind in kinds and member.shape in shapes):
        return member
    if getattr(source.settings.arrays, role):
        wanted = "a number for each step" if role == "time" else "one text, or one for each step"
        raise RecordingError(f"{member} is not {wanted}, which arrays.{role} needs. Name another member.")
    return None


def _one_row_a_step(roles: _Roles, members: dict[str, Member], sink: Sink) -> Columns:
    seen, done, others = roles.observations[0], roles.actions[0], roles.others
    if done.rows < seen.rows:
        raise _unequal(done, seen)

    def flags(role: str) -> Array:
        if role not in others:
            return np.zeros(seen.rows, bool)
        column = _one_a_step(others[role], seen)
        return np.asarray(column == 0 if others[role].name == "discount" else column != 0)

    cut_off, terminated = flags("timeouts"), flags("terminals")
    ends = cut_off | values.ends_before(flags("episode_starts"))
    if "terminals" in others and others["terminals"].name in ("done", "dones"):
        terminated &= ~cut_off  # "Done" covers both kinds of end.
    if seen.name == "obs_old" and "obs_new" in members:
        ends |= _breaks(seen, members["obs_new"], sink)

    rows = values.timeline_rows(terminated, ends) | _rewards(roles, seen)
    taken = {member.name: member.read()[: seen.rows] for member in roles.actions}
    if _is_dreamer(seen, done) and len(taken) == 1 and _is_one_hot(hot := taken[done.name], rows[EPISODE]):
        return rows | {LABEL: hot.argmax(axis=1).astype(np.int64), HAS_TARGET: hot.any(axis=1)}
    return rows | values.as_targets(taken)


def _rewards(roles: _Roles, steps: Member) -> Columns:
    member = roles.others.get("rewards")
    return {REWARD: values.as_float32(_one_a_step(member, steps), member.name)} if member else {}


def _cut_by_indices(roles: _Roles, members: dict[str, Member]) -> Columns:
    """`indices` cuts the actions into episodes, each of which has one more observation, with no action."""
    observations, actions = roles.observations[0], roles.actions[0]
    cuts = members["indices"].read().ravel().astype(np.int64) if members["indices"].rows else np.zeros(0, np.int64)
    lengths = np.diff([0, *cuts.tolist(), actions.rows])
    if lengths.min() < 1 or observations.rows != actions.rows + len(lengths):
        raise RecordingError(
            f"{members['indices']} does not cut {actions} into episodes that each have one more row of "
            f"{observations}. Save it again with imitation."
        )
    last_rows = np.cumsum(lengths + 1) - 1
    is_last = np.isin(np.arange(observations.rows), last_rows)
    rows = values.timeline_rows(np.zeros_like(is_last), is_last) | {HAS_TARGET: ~is_last}
    if "terminal" in members and members["terminal"].shape == lengths.shape:
        rows[TERMINATED][last_rows - 1] = members["terminal"].read()

    by_action = values.as_targets({each.name: each.read() for each in roles.actions}) | _rewards(roles, actions)
    for name, column in by_action.items():
        rows[name] = np.zeros((observations.rows, *column.shape[1:]), column.dtype)
        rows[name][~is_last] = column
    return rows


def _episode_a_row(roles: _Roles) -> Columns:
    seen = roles.observations[0]
    episodes, steps = seen.shape[:2]
    count = episodes * steps
    seen.limits.require("rows", count, "it has {} steps")
    for member in (*roles.observations, *roles.actions):
        if member.shape[:2] != (episodes, steps):
            raise _unequal(member, seen)
    rows = values.timeline_rows(np.zeros(count, bool), np.arange(count) % steps == steps - 1)
    if rewards := roles.others.get("rewards"):
        if rewards.shape not in ((episodes, steps), (episodes, steps, 1)):
            raise _unequal(rewards, seen)
        rows[REWARD] = values.as_float32(rewards.read().ravel(), rewards.name)
    return rows | values.as_targets({each.name: each.read().reshape(count, -1) for each in roles.actions})


def _steps_of(member: Member, leading_axes: tuple[int, ...], sink: Sink) -> Iterator[Array]:
    shape = member.shape[len(leading_axes) :]
    # In C order two leading axes can be read as one, so that no block need hold a whole episode.
    flat = member if member.fortran_order else replace(member, shape=(math.prod(leading_axes), *shape))
    return (block.reshape(-1, *shape) for block in flat.blocks(sink.scratch))


def _breaks(before: Member, after: Member, sink: Sink) -> Array:
    """The steps whose result is not what the next step saw."""
    if after.shape != before.shape:
        raise _unequal(after, before)
    seen, results = (_row_hashes(member, before, sink) for member in (before, after))
    return np.append(results[:-1] != seen[1:], False)


def _row_hashes(member: Member, like: Member, sink: Sink) -> Array:
    dtype = like.dtype.newbyteorder("=")
    with np.errstate(all="ignore"):  # A value that does not fit differs, which is all that is asked.
        return np.concatenate([row_hashes(block.astype(dtype, copy=False)) for block in member.blocks(sink.scratch)])


def _is_dreamer(observations: Member, actions: Member) -> bool:
    return (observations.name, actions.name) == ("image", "action")


def _is_one_hot(actions: Array, episodes: Array) -> bool:
    """No action led to an episode's first frame, so that row may be all zeros."""
    if actions.ndim != 2 or actions.shape[1] < 2 or not np.isin(actions, (0, 1)).all():
        return False
    hot, is_first = actions.sum(axis=1), np.diff(episodes, prepend=-1) != 0
    return bool(((hot == 1) | (is_first & (hot == 0))).all())


def _conventions(observations: Member, actions: Member) -> Conventions:
    if _is_dreamer(observations, actions):
        return Conventions(timing="previous")
    if actions.rows == observations.rows:
        return Conventions()
    return Conventions(
        timing_doubt=f"it has {actions.rows} actions for {observations.rows} observations, as world-models rollouts "
        "do. Their row t holds the action that led to frame t: set action_timing=previous, or same to keep this "
        "pairing."
    )


def _one_a_step(member: Member, steps: Member) -> Array:
    if member.shape not in ((steps.rows,), (steps.rows, 1)):
        raise _unequal(member, steps)
    return member.read().ravel()


def _unequal(member: Member, other: Member) -> RecordingError:
    return RecordingError(f"{member} does not match {other}. Save one entry for each step.")


ARRAYS = Reader(
    "arrays",
    2,
    "NPZ files of observations and actions",
    _recognises,
    _read,
    suffixes=(".npz",),
    settings_used=("arrays",),
)
