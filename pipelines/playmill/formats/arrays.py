"""An NPZ with an array of observations and one of actions, in the layouts of docs/formats.md."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from playmill.formats import values
from playmill.formats.npz import Member
from playmill.formats.reader import EPISODE, HAS_TARGET, Conventions, Reader, Recording, Sink, Source
from playmill.formats.rows import ends_before, store_observations, timeline_rows
from playmill.model.errors import RecordingError
from playmill.model.schema import LABEL, REWARD, TERMINATED, Schema
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes

_Members = dict[str, Member]
_KNOWN_NAMES = {
    "observations": ("observations", "obs", "obs_old", "image"),
    "actions": ("actions", "acts", "act", "acs", "action"),
    "rewards": ("rewards", "rews", "rew", "reward"),
    "terminals": ("terminals", "is_terminal", "terminated", "terminations", "discount", "done", "dones"),
    "timeouts": ("timeouts", "truncated", "truncations"),
    "episode_starts": ("episode_starts", "is_first"),
}


def _read(source: Source, sink: Sink) -> Recording:
    roles = find_roles(source)
    require_named_roles(source, roles)
    observations, actions = roles["observations"], roles["actions"]
    observations.require_numbers()
    blocks = observations.blocks(sink.scratch)
    conventions = Conventions()
    if actions.name == "acts" and "indices" in source.members:
        target, rows = _cut_by_indices(roles, source.members)
    elif actions.name == "acs" and len(observations.shape) > 2 and observations.shape[:2] == actions.shape[:2]:
        target, rows = _episode_a_row(roles)
        blocks = _step_a_row(observations, sink)
    else:
        target, rows = _one_row_a_step(roles, source.members, sink)
        conventions = _conventions(observations, actions)
    observation, rows[observation.name] = store_observations(blocks, observations.name, sink)
    schema = Schema(inputs=(observation,), targets=(values.describe(target, rows[target]),), timeline=True)
    return Recording(schema, rows, conventions)


def _one_row_a_step(roles: _Members, members: _Members, sink: Sink) -> tuple[str, Columns]:
    observations, actions = roles["observations"], roles["actions"]
    if actions.rows < observations.rows:
        raise _unequal(actions, observations)

    def flags(role: str) -> Array:
        if role not in roles:
            return np.zeros(observations.rows, bool)
        column = _one_a_step(roles[role], observations)
        return np.asarray(column == 0 if roles[role].name == "discount" else column != 0)

    cut_off, terminated = flags("timeouts"), flags("terminals")
    ends = cut_off | ends_before(flags("episode_starts"))
    if "terminals" in roles and roles["terminals"].name in ("done", "dones"):
        terminated &= ~cut_off  # "Done" covers both kinds of end.
    if observations.name == "obs_old" and "obs_new" in members:
        ends |= _breaks(observations, members["obs_new"], sink)
    rows = timeline_rows(terminated, ends)
    if "rewards" in roles:
        rows[REWARD] = values.as_float32(_one_a_step(roles["rewards"], observations), roles["rewards"].name)

    taken = actions.read()[: observations.rows]
    if _is_dreamer(observations, actions) and _is_one_hot(taken, rows[EPISODE]):
        return LABEL, rows | {LABEL: taken.argmax(axis=1).astype(np.int64), HAS_TARGET: taken.any(axis=1)}
    target, rows[target] = values.as_target(taken, actions.name)
    return target, rows


def _cut_by_indices(roles: _Members, members: _Members) -> tuple[str, Columns]:
    """`indices` cuts the actions into episodes, each of which has one more observation, with no action."""
    observations, actions = roles["observations"], roles["actions"]
    cuts = members["indices"].read().ravel().astype(np.int64) if members["indices"].rows else np.zeros(0, np.int64)
    lengths = np.diff([0, *cuts.tolist(), actions.rows])
    if lengths.min() < 1 or observations.rows != actions.rows + len(lengths):
        raise RecordingError(
            f"{members['indices']} does not cut {actions} into episodes that each have one more row of "
            f"{observations}. Save it again with imitation."
        )
    last_rows = np.cumsum(lengths + 1) - 1
    is_last = np.isin(np.arange(observations.rows), last_rows)
    rows = timeline_rows(np.zeros_like(is_last), is_last) | {HAS_TARGET: ~is_last}
    if "terminal" in members and members["terminal"].shape == lengths.shape:
        rows[TERMINATED][last_rows - 1] = members["terminal"].read()

    target, choices = values.as_target(actions.read(), actions.name)
    by_action = {target: choices}
    if "rewards" in roles:
        by_action[REWARD] = values.as_float32(_one_a_step(roles["rewards"], actions), roles["rewards"].name)
    for name, column in by_action.items():
        rows[name] = np.zeros((observations.rows, *column.shape[1:]), column.dtype)
        rows[name][~is_last] = column
    return target, rows


def _episode_a_row(roles: _Members) -> tuple[str, Columns]:
    episodes, steps = roles["observations"].shape[:2]
    count = episodes * steps
    roles["observations"].limits.require("rows", count, "it has {} steps")
    rows = timeline_rows(np.zeros(count, bool), np.arange(count) % steps == steps - 1)
    if rewards := roles.get("rewards"):
        if rewards.shape not in ((episodes, steps), (episodes, steps, 1)):
            raise _unequal(rewards, roles["observations"])
        rows[REWARD] = values.as_float32(rewards.read().ravel(), rewards.name)
    target, rows[target] = values.as_target(roles["actions"].read().reshape(count, -1), roles["actions"].name)
    return target, rows


def _step_a_row(member: Member, sink: Sink) -> Iterator[Array]:
    episodes, steps, *shape = member.shape
    # In C order the two axes can be read as one, so that no block need hold a whole episode.
    flat = member if member.fortran_order else replace(member, shape=(episodes * steps, *shape))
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
    1,
    "NPZ files of observations and actions",
    lambda source: bool(find_roles(source)),
    _read,
    suffixes=(".npz",),
    settings_used=("arrays",),
)


def find_roles(source: Source) -> dict[str, Member]:
    """Empty unless there are both observations and actions."""
    named = source.settings.arrays.model_dump()
    roles = {}
    for role, names in _KNOWN_NAMES.items():
        if found := [name for name in (named[role], *names) if name in source.members]:
            roles[role] = source.members[found[0]]
    return roles if {"observations", "actions"} <= roles.keys() else {}


def require_named_roles(source: Source, roles: dict[str, Member]) -> None:
    """A misspelt name would otherwise cost the rewards or the episodes in silence."""
    for role, name in source.settings.arrays.model_dump(exclude_none=True).items():
        if role not in roles:
            raise RecordingError(
                f"it has no member {name}, which arrays.{role} names. Choose from {', '.join(source.members)}."
            )
