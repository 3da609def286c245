"""Turns named arrays into a `Recording`, by working out their roles, axes, episodes, timing and kind of action."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Members, ragged
from playmill.formats.layout import images
from playmill.formats.layout.actions import Controls, choose_targets, read_controls
from playmill.formats.layout.axes import flatten
from playmill.formats.layout.episodes import EpisodeBounds, find_episodes
from playmill.formats.layout.joining import join_members
from playmill.formats.layout.roles import find_roles
from playmill.formats.layout.rows import (
    is_mask,
    outcomes,
    read_pins,
    read_rewards,
    read_tasks,
    read_times,
    time_of_each_row,
    with_last_observations,
)
from playmill.formats.layout.steps import Notes, Steps, unequal
from playmill.formats.layout.timing import Alignment, align, dreamer_flags
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.model.errors import RecordingError, listed, printable
from playmill.model.messages import Message
from playmill.model.names import EPISODE, HAS_TARGET, MISSING, TIME
from playmill.model.schema import Schema

REVISION = 3
"""The revision of these rules. Raising it reads again every recording whose reader calls `read_steps`."""
layout_reader = partial(Reader, revision=REVISION, settings_used=("arrays", "channel_order"))
"""Makes the `Reader` of a format that calls `read_steps`."""


@dataclass(frozen=True)
class FormatHints:
    """What a named format knows about all of its files, so that the rules need not guess. The settings overrule it."""

    format: str = ""
    """The format's name, as the user is shown it."""
    arrays: ArraySettings = field(default_factory=ArraySettings)
    whole_episodes: bool = False
    """True if each entry of the container is one episode, and each action is beside the observation it answers."""
    images_by_type: bool = False
    """True if an image's type and shape alone say whether it holds pixels, whatever its values are."""
    own_folders: int = 0
    """See `Conventions.own_folders`."""

    def overruled_by(self, settings: ArraySettings) -> ArraySettings:
        """Returns the format's array settings, with the user's laid over them."""
        given = settings.model_dump(exclude_defaults=True)
        if settings.actions not in ((), self.arrays.actions):  # The format's kind describes only the format's actions.
            given.setdefault("action_kind", None)
        return self.arrays.model_copy(update=given)


def read_steps(
    members: Members, source: Source, sink: Sink, hints: FormatHints, notes: Notes | None = None
) -> Recording:
    """Applies every layout rule, and sends the observations to the sink. `notes` has the reader's own warnings."""
    notes = notes or Notes()
    settings = hints.overruled_by(source.settings.arrays)
    steps = find_roles(join_members(members, settings), settings)
    are_by_name = _note_roles(steps, source.settings.arrays, hints, notes)
    steps = flatten(steps, settings.axes, notes)
    observations = images.as_frames(steps.observations, settings, source.named, notes)
    if not hints.images_by_type:
        observations = images.with_float_pixels_marked(observations, notes)
    steps = replace(steps, observations=observations)
    _require_matching_rows(steps)

    controls, rewards, times = read_controls(steps, settings), read_rewards(steps), read_times(steps, settings)
    step_times = times if times is None or len(times) == steps.count else None
    episodes = find_episodes(steps, settings, step_times, controls.is_zero, notes, are_whole=hints.whole_episodes)
    episodes = _with_rows_after_their_ends(episodes, controls)
    alignment = align(controls, steps, episodes, rewards, hints.format if hints.whole_episodes else None)
    notes.evidence["timing"] = f"{alignment.timing}, {alignment.why}"
    pins = read_pins(members, settings, steps, episodes, notes)

    rows = outcomes(steps, episodes, alignment, rewards)
    targets = choose_targets(controls, rows[HAS_TARGET], settings, notes, may_be_label=not hints.whole_episodes)
    if settings.action_kind != source.settings.arrays.action_kind:
        notes.evidence["action kind"] = f"{settings.action_kind}, as {hints.format} saves it"
    tasks, task_column = read_tasks(steps, settings, episodes)
    rows |= targets.columns | task_column
    if steps.has_last_observations:
        rows = with_last_observations(rows, episodes, steps)
    if times is not None:
        rows[TIME] = time_of_each_row(times, rows[EPISODE])

    padding, results = rows.pop(MISSING), None
    if alignment.timing == "same" and not steps.has_last_observations:
        results = images.find_results(steps, episodes, notes)
    inputs = images.store(steps, padding, sink, source.settings.channel_order, results, hints.images_by_type)
    lost = images.lost_rows(steps, padding, notes)
    rows |= inputs.slots | {HAS_TARGET: rows[HAS_TARGET] & ~lost}
    if (missing := padding | lost).any():
        rows[MISSING] = missing
    schema = Schema(
        inputs=inputs.streams,
        targets=targets.streams,
        timeline=True,
        window=inputs.window,
        channel_order=inputs.order,
        class_names=targets.class_names,
        sensors=inputs.sensors,
    )
    conventions = _conventions(steps, alignment, notes).model_copy(
        update={"channel_order": inputs.order, "own_folders": hints.own_folders, "are_by_name": are_by_name}
    )
    return Recording(schema, rows, conventions, notes.damage[0] if notes.damage else None, tasks=tasks, pins=pins)


def _note_roles(steps: Steps, given: ArraySettings, hints: FormatHints, notes: Notes) -> bool:
    """Notes which members got each role, and why. Returns whether any were chosen by their names alone."""
    fields = steps.actions[0].tuple_fields
    unnamed = f"as {hints.format} saves them" if hints.format else "by position in a tuple" if fields else "by name"
    for role, members in {"observations": steps.observations, "actions": steps.actions}.items():
        why = "as the settings say" if getattr(given, role) else unnamed
        notes.evidence[role] = f"{listed(each.name for each in members)}, {why}"
    for role in (each for each in ("rewards", "time", "task", "action_names") if each in steps.others):
        notes.evidence[role.replace("_", " ")] = steps.others[role].name
    if len(fields) > 2 and not given.actions and {"next_observation", "done", "terminated"}.isdisjoint(fields):
        doubt = (
            f"its tuples are taken as ({', '.join(fields)}), going only by the usual order. If that is wrong, use "
            "those names in arrays.observations and arrays.actions to choose other fields."
        )
        notes.doubts.append(Message("guessed_tuple_order", doubt))
    return not (hints.format or fields or (given.observations and given.actions))


def _require_matching_rows(steps: Steps) -> None:
    """Rejects a recording whose observations and actions cannot be paired row by row."""
    seen, taken = steps.observations[0], steps.actions[0]
    for member in (*steps.observations, *(each for each in steps.actions if not each.is_text)):
        member.require_numbers()
    for member in steps.observations:
        if member.rows != seen.rows or not np.array_equal(member.lengths, seen.lengths):  # type: ignore[arg-type]
            raise unequal(member, seen)
    if seen.lengths is not None and taken.lengths is not None:
        spare = seen.lengths - taken.lengths if len(seen.lengths) == len(taken.lengths) else np.array([-1])
        if (odd := (spare != spare[0]) | (spare < 0) | (spare > 1)).any():
            raise RecordingError(
                f"{taken.name} does not match {seen.name} in episode {odd.argmax()}. "
                "Save one action for each observation, or for each but the last.",
                code="unequal_lengths",
            )
    elif seen.lengths is not None or taken.lengths is not None:
        raise ragged(seen.name if seen.lengths is not None else taken.name)
    if taken.rows > seen.rows and seen.origin != "array":
        raise unequal(taken, seen)


def _with_rows_after_their_ends(episodes: EpisodeBounds, controls: Controls) -> EpisodeBounds:
    """Moves the ends one row later if each is followed by a row with no action, which holds the last observation."""
    absent = controls.absent & ~episodes.padding
    follow_the_ends = absent[-1] and not absent[0] and (absent[1:] == episodes.ends[:-1]).all()
    return episodes._replace(ends=absent) if follow_the_ends else episodes


def _conventions(steps: Steps, alignment: Alignment, notes: Notes) -> Conventions:
    flags = dreamer_flags(steps)
    of_members = [each.doubt for each in (*steps.observations, *steps.actions) if each.doubt]
    # `Recording.damage` takes the first loss, so any further ones are reported with the doubts.
    doubts = dict.fromkeys([*notes.damage[1:], *notes.doubts, *of_members])
    return Conventions(
        timing=alignment.timing,
        timing_doubt=alignment.doubt,
        observations=tuple(printable(each.name) for each in steps.observations),
        actions=tuple(printable(each.name) for each in steps.actions),
        evidence={printable(topic): printable(text) for topic, text in notes.evidence.items()},
        doubts=tuple(replace(each, text=printable(each.text)) for each in doubts),
        unread=tuple(printable(each.name) for each in steps.unread if not is_mask(each)),
        open_ends=(not flags[0][0], not flags[1][-1]) if flags else (False, False),
    )
