"""The rules in order: roles, axes, episodes, timing, the kind of action, and then the observations."""

from dataclasses import dataclass, field, replace

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Members
from playmill.formats.layout import images
from playmill.formats.layout.actions import Controls, choose_targets, read_controls
from playmill.formats.layout.axes import Flattened, flatten
from playmill.formats.layout.episodes import Episodes, Steps, find_episodes, unequal
from playmill.formats.layout.joining import join_members
from playmill.formats.layout.notes import Notes
from playmill.formats.layout.pins import is_mask, read_pins
from playmill.formats.layout.results import find_results
from playmill.formats.layout.roles import Roles, find_roles
from playmill.formats.layout.rows import (
    outcomes,
    read_rewards,
    read_tasks,
    read_times,
    time_of_each_row,
    with_last_observations,
)
from playmill.formats.layout.timing import Alignment, align, dreamer_flags
from playmill.formats.reader import Conventions, Recording, Sink, Source
from playmill.model.errors import RecordingError, listed, printable
from playmill.model.names import EPISODE, HAS_TARGET, MISSING, TIME
from playmill.model.schema import Schema
from playmill.tables.columns import Array

SETTINGS_USED = ("arrays", "channel_order")
REVISION = 3
"""Of every reader that ends in these rules."""


@dataclass(frozen=True)
class Known:
    """What a format knows of its files, beyond the names of their members. The settings overrule it."""

    format: str = ""
    arrays: ArraySettings = field(default_factory=ArraySettings)
    whole_episodes: bool = False
    """Each entry of the container is one episode, with each action beside the observation that it answers."""
    images_by_type: bool = False
    """An image's type and shape say what it holds, so that no file is judged by the values that it happens to have."""
    own_folders: int = 0
    """How many of the folders above the recording are a part of it, and so are not its task."""
    damage: str | None = None
    doubts: tuple[str, ...] = ()

    def under(self, settings: ArraySettings) -> ArraySettings:
        given = settings.model_dump(exclude_defaults=True)
        if settings.actions not in ((), self.arrays.actions):  # The format's kind is that of its own choice.
            given.setdefault("action_kind", None)
        return self.arrays.model_copy(update=given)

    def doubting(self, doubt: str) -> "Known":
        return replace(self, doubts=(*self.doubts, doubt))


def read_steps(members: Members, source: Source, sink: Sink, known: Known) -> Recording:
    settings, notes = known.under(source.settings.arrays), Notes(doubts=list(known.doubts))
    roles = find_roles(join_members(members, settings), settings)
    _note_roles(roles, source.settings.arrays, known, notes)
    flat = flatten(roles, settings.axes, notes)
    observations = images.as_frames(flat.roles.observations, settings, source.named, notes)
    observations = observations if known.images_by_type else images.with_float_pixels_marked(observations, notes)
    steps = _steps_of(flat._replace(roles=replace(flat.roles, observations=observations)), notes)
    has_last_observations = observations[0].rows > steps.count

    controls, rewards, times = read_controls(steps, settings), read_rewards(steps), read_times(steps, settings)
    step_times = times if times is None or len(times) == steps.count else None
    episodes = find_episodes(steps, settings, step_times, controls.is_zero, notes, are_whole=known.whole_episodes)
    episodes = _with_rows_after_their_ends(episodes, controls)
    settled = f"as {known.format} saves it" if known.whole_episodes else None
    settled = "since each episode has one more observation than actions" if has_last_observations else settled
    alignment = align(controls, steps, episodes, rewards, settled)
    notes.evidence["timing"] = f"{alignment.timing}, {alignment.why}"

    pins = read_pins(members, settings, steps, episodes, notes)

    rows = outcomes(steps, episodes, alignment, rewards)
    is_dreamer = alignment.timing == "previous" or alignment.rewards_come_late
    may_be_label = is_dreamer or not known.whole_episodes
    targets = choose_targets(controls, rows[HAS_TARGET], settings, notes, may_be_label=may_be_label)
    if settings.action_kind != source.settings.arrays.action_kind:
        notes.evidence["action kind"] = f"{settings.action_kind}, as {known.format} saves it"
    tasks, task_column = read_tasks(steps, settings, episodes)
    rows |= targets.columns | task_column
    rows = with_last_observations(rows, episodes, steps) if has_last_observations else rows
    rows |= {} if times is None else {TIME: time_of_each_row(times, rows[EPISODE])}

    padding, acts_to_the_end = rows.pop(MISSING), alignment.timing == "same" and not has_last_observations
    results = find_results(steps, episodes) if acts_to_the_end else None
    if results:
        notes.evidence["last observations"] = listed(each.name for each in results.members)
    stored = images.store(steps.flat, padding, sink, source.settings.channel_order, results, known.images_by_type)
    rows |= stored.inputs.slots | {HAS_TARGET: rows[HAS_TARGET] & ~stored.lost}
    rows |= {MISSING: missing} if (missing := padding | stored.lost).any() else {}
    schema = Schema(
        inputs=stored.inputs.streams,
        targets=targets.streams,
        timeline=True,
        window=stored.window,
        channel_order=stored.order,
        class_names=targets.class_names,
        sensors=stored.inputs.sensors,
    )
    conventions = _conventions(steps, alignment, notes).model_copy(
        update={"channel_order": stored.order, "own_folders": known.own_folders}
    )
    damage = " ".join(filter(None, [known.damage, _lost_note(stored.lost)])) or None
    return Recording(schema, rows, conventions, damage, tasks=tasks, pins=pins)


def _note_roles(roles: Roles, given: ArraySettings, known: Known, notes: Notes) -> None:
    fields = roles.actions[0].tuple_fields
    notes.are_by_name = not (known.format or fields or (given.observations and given.actions))
    unnamed = f"as {known.format} saves them" if known.format else "by position in a tuple" if fields else "by name"
    for role, members in {"observations": roles.observations, "actions": roles.actions}.items():
        why = "as the settings say" if getattr(given, role) else unnamed
        notes.evidence[role] = f"{listed(each.name for each in members)}, {why}"
    for role in (each for each in ("rewards", "time", "task", "action_names") if each in roles.others):
        notes.evidence[role.replace("_", " ")] = roles.others[role].name
    if len(fields) > 2 and not given.actions and {"next_observation", "done", "terminated"}.isdisjoint(fields):
        notes.doubts.append(
            f"its tuples are taken as ({', '.join(fields)}), going only by the usual order. Those are now the fields' "
            "names: say which hold what in arrays.observations and arrays.actions."
        )


def _steps_of(flat: Flattened, notes: Notes) -> Steps:
    """There is a step for each action, but for spare ones."""
    seen, taken = flat.roles.observations[0], flat.roles.actions[0]
    for member in (*flat.roles.observations, *(each for each in flat.roles.actions if not each.is_text)):
        member.require_numbers()
    for member in flat.roles.observations:
        if member.rows != seen.rows or not np.array_equal(member.lengths, seen.lengths):  # type: ignore[arg-type]
            raise unequal(member, seen)
    if seen.lengths is not None and taken.lengths is not None:
        spare = seen.lengths - taken.lengths if len(seen.lengths) == len(taken.lengths) else np.array([-1])
        if (odd := (spare != spare[0]) | (spare < 0) | (spare > 1)).any():
            raise RecordingError(
                f"{taken.name} does not match {seen.name} in episode {odd.argmax()}. "
                "Save one action for each observation, or for each but the last."
            )
    elif seen.lengths is not None or taken.lengths is not None:
        ragged = seen if seen.lengths is not None else taken
        raise RecordingError(f"the rows of {ragged.name} have different lengths. Save each in one shape.")
    if taken.rows > seen.rows:
        if seen.origin != "array":
            raise unequal(taken, seen)
        notes.timing_doubt = (
            f"it has {taken.rows} actions for {seen.rows} observations, as world-models rollouts do. Their row t holds "
            "the action that led to frame t: set action_timing=previous, or same to keep this pairing."
        )
    return Steps(flat, min(seen.rows, taken.rows), taken if taken.rows < seen.rows else seen)


def _with_rows_after_their_ends(episodes: Episodes, controls: Controls) -> Episodes:
    """A row with no action that comes just after an end is that episode's last observation, and starts no other."""
    absent = controls.absent & ~episodes.padding
    follow_the_ends = absent[-1] and not absent[0] and (absent[1:] == episodes.ends[:-1]).all()
    return episodes._replace(ends=absent) if follow_the_ends else episodes


def _conventions(steps: Steps, alignment: Alignment, notes: Notes) -> Conventions:
    roles, flags = steps.flat.roles, dreamer_flags(steps)
    doubts = [*notes.doubts, *(each.doubt for each in (*roles.observations, *roles.actions) if each.doubt)]
    return Conventions(
        timing=alignment.timing,
        timing_doubt=notes.timing_doubt or alignment.doubt,
        observations=tuple(printable(each.name) for each in roles.observations),
        actions=tuple(printable(each.name) for each in roles.actions),
        are_by_name=notes.are_by_name,
        evidence={printable(topic): printable(text) for topic, text in notes.evidence.items()},
        doubts=tuple(dict.fromkeys(map(printable, doubts))),
        unread=tuple(printable(each.name) for each in roles.unread if not is_mask(each)),
        open_ends=(not flags[0][0], not flags[1][-1]) if flags else (False, False),
    )


def _lost_note(lost: Array) -> str | None:
    if not lost.any():
        return None
    rows = f"{lost.sum():,} of {len(lost):,} rows"
    return f"dropped {rows}, whose pictures are missing, empty or damaged, such as row {lost.argmax()}."
