"""The rules in order: roles, axes, episodes, timing, the kind of action, and then the observations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats import values
from playmill.formats.containers.member import Member, Members, in_step
from playmill.formats.layout import images, names
from playmill.formats.layout.actions import Alignment, Controls, align, as_targets, has_dreamer_flags, read_controls
from playmill.formats.layout.axes import Flattened, flatten
from playmill.formats.layout.episodes import Episodes, Steps, find_episodes, unequal
from playmill.formats.layout.joining import join_members
from playmill.formats.layout.notes import Notes
from playmill.formats.layout.roles import Roles, find_roles
from playmill.formats.observations import Inputs, store_observations
from playmill.formats.reader import Conventions, Recording, Sink, Source
from playmill.model.errors import RecordingError, listed, printable
from playmill.model.names import EPISODE, HAS_TARGET, MISSING, REWARD, TASK, TERMINATED, TIME
from playmill.model.schema import Schema
from playmill.tables.columns import Array, Columns

SETTINGS_USED = ("arrays", "channel_order")
REVISION = 3
"""Of every reader that ends in these rules."""

# A count since 1970 shows its unit by its size.
_EPOCH_UNITS = {9: 1.0, 12: 1e3, 15: 1e6, 18: 1e9}


@dataclass(frozen=True)
class Known:
    """What a format knows of its files, beyond the names of their members. The settings overrule it."""

    format: str = ""
    arrays: ArraySettings = field(default_factory=ArraySettings)
    whole_episodes: bool = False
    """Each entry of the container is one episode, with each action beside the observation that it answers."""
    is_npz: bool = False
    own_folders: int = 0
    """How many of the folders above the recording are a part of it, and so are not its task."""
    damage: str | None = None
    doubts: tuple[str, ...] = ()

    def under(self, settings: ArraySettings) -> ArraySettings:
        given = settings.model_dump(exclude_defaults=True)
        # The format's kind and names are those of its own choice of actions.
        forgotten = (
            {"action_kind": None, "action_names": ()} if settings.actions not in ((), self.arrays.actions) else {}
        )
        return self.arrays.model_copy(update=forgotten | given)


def read_steps(members: Members, source: Source, sink: Sink, known: Known) -> Recording:
    settings, notes = known.under(source.settings.arrays), Notes(doubts=list(known.doubts))
    found = find_roles(join_members(members, settings), settings, is_npz=known.is_npz)
    _note_roles(found, source.settings.arrays, known, notes)
    flat = flatten(found, settings.axes, notes)
    observations = images.as_frames(flat.roles.observations, settings, source.named, notes)
    flat = flat._replace(roles=replace(flat.roles, observations=observations))
    steps = _steps_of(flat, notes)

    controls, times = read_controls(steps, settings), _times(steps, settings)
    rewards = steps.column(_numbers(member)) if (member := _rewards_of(flat.roles)) else None
    step_times = times if times is None or len(times) == steps.count else None
    episodes = find_episodes(steps, settings, step_times, controls.is_zero, notes, are_whole=known.whole_episodes)
    episodes = _with_last_observations(episodes, controls)
    is_one_short = observations[0].rows > steps.count
    if is_one_short or known.whole_episodes:
        why = (
            "since each episode has one more observation than actions"
            if is_one_short
            else f"as {known.format} saves it"
        )
        notes.evidence["timing"] = f"same, {why}"
        alignment = Alignment("same", _no_dummies(controls, episodes, steps))
    else:
        alignment = align(controls, steps, episodes, rewards, notes)

    acted = ~alignment.dummies & ~episodes.padding
    is_dreamer = alignment.timing == "previous" or alignment.rewards_come_late
    may_be_label = is_dreamer or not (found.is_released or known.whole_episodes)
    targets = as_targets(controls, acted, steps, settings, may_be_label, notes)
    rows = targets.columns | _outcomes(episodes, alignment, acted, rewards, flat.roles)
    tasks, task_column = _tasks(steps, settings, episodes)
    rows |= task_column | {MISSING: episodes.padding}
    if is_one_short:
        rows = _with_a_row_more(rows, episodes, steps)
    rows |= {} if times is None else {TIME: _for_each_row(times, rows)}

    is_bgr = source.settings.channel_order == "bgr" and any(
        each.origin != "file" and len(each.shape) > 2 for each in observations
    )
    inputs, window = _store(flat, rows[MISSING], sink, is_bgr=is_bgr)
    lost = _lost_rows(flat) & ~rows[MISSING]
    rows |= inputs.slots | {MISSING: rows[MISSING] | lost, HAS_TARGET: rows[HAS_TARGET] & ~lost}
    if not rows[MISSING].any():
        del rows[MISSING]
    schema = Schema(
        inputs=inputs.streams,
        targets=targets.streams,
        timeline=True,
        window=window,
        channel_order="bgr" if is_bgr else "rgb",
        class_names=targets.class_names,
        sensors=inputs.sensors,
    )
    conventions = Conventions(
        timing=alignment.timing,
        timing_doubt=notes.timing_doubt,
        channel_order=schema.channel_order,
        observations=tuple(printable(each.name) for each in found.observations),
        actions=tuple(printable(each.name) for each in found.actions),
        evidence={printable(topic): printable(text) for topic, text in notes.evidence.items()},
        doubts=tuple(
            map(
                printable,
                dict.fromkeys([*notes.doubts, *(each.doubt for each in (*observations, *found.actions) if each.doubt)]),
            )
        ),
        unread=tuple(printable(each.name) for each in found.unread if each.rows >= found.actions[0].rows),
        own_folders=known.own_folders,
        open_ends=_open_ends(steps),
    )
    damage = " ".join(filter(None, [known.damage, _lost_note(lost)])) or None
    return Recording(schema, rows, conventions, damage, tasks=tasks)


def _note_roles(roles: Roles, given: ArraySettings, known: Known, notes: Notes) -> None:
    for role, members in {"observations": roles.observations, "actions": roles.actions}.items():
        why = (
            "as the settings say"
            if getattr(given, role)
            else f"as {known.format} saves them"
            if known.format
            else "by name"
        )
        notes.evidence[role] = f"{listed(each.name for each in members)}, {why}"
    for role in ("rewards", "time", "task", "action_names"):
        if role in roles.others:
            notes.evidence[role.replace("_", " ")] = roles.others[role].name


def _steps_of(flat: Flattened, notes: Notes) -> Steps:
    """There is a step for each action, but for spare ones."""
    seen, done = flat.roles.observations[0], flat.roles.actions[0]
    for member in (*flat.roles.observations, *(each for each in flat.roles.actions if not each.is_text)):
        member.require_numbers()
    for member in flat.roles.observations:
        if member.rows != seen.rows or not np.array_equal(member.lengths, seen.lengths):  # type: ignore[arg-type]
            raise unequal(member, seen)
    if seen.lengths is not None and done.lengths is not None:
        spare = seen.lengths - done.lengths if len(seen.lengths) == len(done.lengths) else np.array([-1])
        if (odd := (spare != spare[0]) | (spare < 0) | (spare > 1)).any():
            raise RecordingError(
                f"{done.name} does not match {seen.name} in episode {odd.argmax()}. "
                "Save one action for each observation, or for each but the last."
            )
    elif seen.lengths is not None or done.lengths is not None:
        ragged = seen if seen.lengths is not None else done
        raise RecordingError(f"the rows of {ragged.name} have different lengths. Save each in one shape.")
    if done.rows > seen.rows:
        if seen.origin != "array":
            raise unequal(done, seen)
        notes.timing_doubt = (
            f"it has {done.rows} actions for {seen.rows} observations, as world-models rollouts do. Their row t holds "
            "the action that led to frame t: set action_timing=previous, or same to keep this pairing."
        )
    return Steps(flat, min(seen.rows, done.rows), done if done.rows < seen.rows else seen)


def _numbers(member: Member) -> Member:
    member.require_numbers()
    return member


def _rewards_of(roles: Roles) -> Member | None:
    """A lone number is an episode's return."""
    return member if (member := roles.others.get("rewards")) and member.shape else None


def _with_last_observations(episodes: Episodes, controls: Controls) -> Episodes:
    """A row with no action that comes just after an end is that episode's last observation, and starts no other."""
    absent, ends = controls.absent & ~episodes.padding, episodes.ends
    if absent[-1] and not absent[0] and (absent[1:] == ends[:-1]).all():
        return episodes._replace(ends=absent)
    return episodes


def _no_dummies(controls: Controls, episodes: Episodes, steps: Steps) -> Array:
    if (stray := controls.absent & ~episodes.padding & ~episodes.ends).any():
        name = steps.flat.roles.actions[0].name
        raise RecordingError(f"{name} holds a NaN or no value at step {stray.argmax()}. Mend what produced it.")
    return controls.absent


def _outcomes(episodes: Episodes, alignment: Alignment, acted: Array, rewards: Array | None, roles: Roles) -> Columns:
    """The reward and the end go on the row of the action that led to them."""
    terminated, ends = episodes.terminated, episodes.ends
    if alignment.timing == "same":
        after_the_last_action = alignment.dummies & ~episodes.firsts
        terminated = (terminated & ~alignment.dummies) | np.append((terminated & after_the_last_action)[1:], False)
    rows = {EPISODE: (np.cumsum(ends) - ends).astype(np.int32), HAS_TARGET: acted, TERMINATED: terminated}
    if rewards is not None:
        rewards = np.append(rewards[1:], 0) if alignment.rewards_come_late else rewards
        rows[REWARD] = values.as_float32(np.where(acted, rewards, 0), roles.others["rewards"].name)
    return rows


def _with_a_row_more(rows: Columns, episodes: Episodes, steps: Steps) -> Columns:
    """For each episode's last observation, which has no action. Under padding it is the first padded row."""
    seen, totals = steps.flat.roles.observations[0], np.flatnonzero(episodes.ends) + 1
    is_apart = seen.lengths is None or np.array_equal(np.cumsum(seen.lengths - 1)[seen.lengths > 1], totals)
    if seen.rows != steps.count + len(totals) or not is_apart:
        raise unequal(steps.like, seen)
    copied = (EPISODE, TASK, MISSING)
    longer = {
        name: np.insert(column, totals, column[totals - 1] if name in copied else 0, axis=0)
        for name, column in rows.items()
    }
    return longer | {MISSING: longer[MISSING] & np.append(False, longer[MISSING][:-1])}


def _times(steps: Steps, settings: ArraySettings) -> Array | None:
    """In seconds. Whole numbers may be ticks, so they count only where they are named or their unit shows."""
    member, is_named = steps.flat.roles.others.get("time"), bool(settings.time)
    if member is None:
        return None
    rows = {steps.count, steps.flat.roles.observations[0].rows}
    if member.dtype.kind not in "iuf" or member.rows not in rows or member.shape[1:] not in ((), (1,)):
        if is_named:
            raise RecordingError(
                f"{member} is not a number for each step, which arrays.time needs. Name another member."
            )
        return None
    times = steps.flat.in_order(member.read().ravel()).astype(np.float64)
    times[member.blank if member.blank is not None else []] = np.nan
    if not (is_named or np.isfinite(times).all()):
        return None
    unit = unit_of_time(member, values.as_seconds(times, member.name))
    return times / (unit or 1) if unit or is_named or member.dtype.kind == "f" else None


def unit_of_time(member: Member, times: Array) -> float | None:
    """Ticks in a second, where the name or the size shows it."""
    return 1e3 if member.name.lower().endswith("_ms") else _EPOCH_UNITS.get(int(math.log10(max(times[0], 1))))


def _for_each_row(times: Array, rows: Columns) -> Array:
    """A last observation with no time of its own has that of the last action."""
    if len(times) == len(rows[EPISODE]):
        return times
    is_last = np.diff(rows[EPISODE], append=-1) != 0
    return np.asarray(times[np.cumsum(~is_last) - 1])


def _tasks(steps: Steps, settings: ArraySettings, episodes: Episodes) -> tuple[tuple[str, ...], Columns]:
    """One text, one for each episode, or one for each step. Any other member of that name is something else."""
    member = steps.flat.roles.others.get("task")
    counts = (0, 1, steps.count, episodes.ends.sum())
    if member and member.is_text and len(member.shape) < 2 and member.rows in counts and (texts := member.texts()):
        tasks, numbers = values.as_tasks(texts, len(texts))
        if len(texts) == steps.count:
            return tasks, {TASK: steps.flat.in_order(numbers)}
        return tasks, {TASK: numbers[(np.cumsum(episodes.ends) - episodes.ends) % len(texts)]}
    if member and settings.task:
        raise RecordingError(
            f"{member} is not one text, or one for each step, which arrays.task needs. Name another member."
        )
    return (), {}


def _store(flat: Flattened, padding: Array, sink: Sink, *, is_bgr: bool) -> tuple[Inputs, int]:
    observations = flat.roles.observations
    window, streams = images.window_of(observations), [names.stream_name(each.name) for each in observations]
    if len(set(streams)) < len(streams):
        streams = [each.name for each in observations]
    sink.expected_bytes = sum(
        math.prod(each.shape) * max(each.dtype.itemsize, 4 * (len(each.shape) < 3)) for each in observations
    )
    members = (images.unstacked(images.as_bgr(each) if is_bgr else each) for each in observations)
    blocks = {
        name: _without(each.blocks(), padding.repeat(window)) for name, each in zip(streams, members, strict=True)
    }
    inputs = store_observations(in_step(blocks), sink)
    slots = {name: flat.in_order(column.reshape(-1, window)) for name, column in inputs.slots.items()}
    are_pixels = (each.to_255 for each in observations if len(each.shape) > 2)
    described = (each.model_copy(update={"to_255": each.is_image and next(are_pixels)}) for each in inputs.streams)
    return Inputs(tuple(described), slots, inputs.sensors), window


def _without(blocks: Iterator[Array], padding: Array) -> Iterator[Array]:
    """Padding may be NaN."""
    start = 0
    for block in blocks:
        if (is_padding := padding[start : start + len(block)]).any():
            block = block.copy()
            block[is_padding] = 0
        start += len(block)
        yield block


def _lost_rows(flat: Flattened) -> Array:
    lost = np.zeros(flat.roles.observations[0].rows, bool)
    for member in (each for each in flat.roles.observations if each.blank is not None):
        assert member.blank is not None
        if member.origin == "array" and member.blank.any():
            raise RecordingError(
                f"{member.name} holds no value at step {member.blank.argmax()}. Mend what produced it."
            )
        lost |= member.blank
    return flat.in_order(lost)


def _lost_note(lost: Array) -> str | None:
    if not lost.any():
        return None
    return (
        f"dropped {lost.sum():,} of {len(lost):,} rows, whose pictures are missing, empty or damaged, "
        f"such as row {lost.argmax()}."
    )


def _open_ends(steps: Steps) -> tuple[bool, bool]:
    """Whether its first episode began in another file, and whether its last goes on in one."""
    others = steps.flat.roles.others
    if not has_dreamer_flags(steps):
        return False, False
    return not steps.column(others["episode_starts"])[0], not steps.column(others["lasts"])[-1]
