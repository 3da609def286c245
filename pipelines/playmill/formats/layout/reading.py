"""Turns named arrays into a `Recording`: applies the layout rules in order, and builds the table of rows."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats import values
from playmill.formats.containers.member import Member, Members, ragged
from playmill.formats.layout import images, looks, names
from playmill.formats.layout.actions import Controls, choose_targets, read_controls
from playmill.formats.layout.episodes import EpisodeBounds, find_episodes, flatten
from playmill.formats.layout.not_play import reset_rows
from playmill.formats.layout.pieces import episode_groups, join_members
from playmill.formats.layout.resampling import Table, resampled
from playmill.formats.layout.roles import find_roles
from playmill.formats.layout.spare import read_spare
from playmill.formats.layout.steps import Notes, Steps, unequal
from playmill.formats.layout.times import read_times
from playmill.formats.layout.timing import Alignment, align, dreamer_flags
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.formats.resampled.videos import Videos, is_steady
from playmill.model.errors import RecordingError, counted, listed, printable
from playmill.model.messages import Message
from playmill.model.names import (
    EPISODE,
    HAS_TARGET,
    MISSING,
    REWARD,
    SPLIT_NAMES,
    TASK,
    TERMINATED,
    TIME,
    TRAIN,
    UNPLACED,
    split_in_name,
)
from playmill.model.own_columns import INFO
from playmill.model.schema import ChannelOrder, Schema
from playmill.tables.columns import Array, Columns, highest_in

REVISION = 4
"""The revision of the layout rules. Raise it to have every recording that goes through them read again."""
SETTINGS_USED = ("arrays", "channel_order", "rate", "timing_with_rate")
layout_reader = partial(Reader, revision=REVISION, settings_used=SETTINGS_USED)
"""Makes the `Reader` of a format that calls `read_steps`."""
_OF_A_TIMELINE = (*names.END_FLAGS, "episode_ids", "players", "episode_starts", "counters", "next_observations", "time")
"""The roles that mean nothing once the rows are shuffled."""
_IS_ACTED = "is_acted"
_MASKS = "mask"
"""The group in which robomimic lists the episodes of each split, as in `mask/train` and `mask/valid`."""


@dataclass(frozen=True)
class FormatHints:
    """What a named format knows about all of its files, so that the rules need not guess. The settings overrule it."""

    format: str = ""
    """The format's name, as the user is shown it."""
    arrays: ArraySettings = field(default_factory=ArraySettings)
    whole_episodes: bool = False
    """True if the format keeps each episode apart, and saves each action beside the observation it was taken on."""
    images_by_type: bool = False
    """True if an image's type and shape alone say whether it holds pixels, whatever its values are."""
    channel_order: ChannelOrder | None = None
    """The order of the colours in the images that it saves as arrays."""
    has_timeline: bool = True
    """False if nothing gives the rows an order in time."""
    own_folders: int = 0
    """How many of the folders above a recording belong to its format, and so do not name its task."""
    times: Array | None = None
    """Each row's time in seconds, for `rate` to go by if no member has times."""
    gaps: Array | None = None
    """A mask of the rows that are not play. They give no samples, and no stack or window crosses them."""
    videos: Videos | None = None
    """The observations that are videos with times of their own. Their members only stand in for them."""

    def overruled_by(self, settings: ArraySettings) -> ArraySettings:
        """Returns the format's array settings, with the user's laid over them."""
        given = settings.model_dump(exclude_defaults=True)
        if settings.actions not in ((), self.arrays.actions):  # The format's kind describes only the format's actions.
            given.setdefault("action_kind", None)
        return self.arrays.model_copy(update=given)


def read_steps(
    members: Members, source: Source, sink: Sink, hints: FormatHints, notes: Notes | None = None
) -> Recording:
    """Turns named arrays into a `Recording`, by working out their roles, axes, episodes and action timing.

    The observations go to `sink`. `hints` is what the format already knows, and `notes` has any warnings that its
    reader has collected. It raises `RecordingError` if the arrays make no recording.
    """
    notes = notes or Notes()
    settings = hints.overruled_by(source.settings.arrays)
    info = [each for name, each in members.items() if name.startswith(INFO)]  # No name gives these a role.
    joined = join_members({name: each for name, each in members.items() if each not in info}, settings)
    steps = find_roles(joined, settings)
    steps = replace(steps, spare=steps.spare + info)
    if shuffled := next(filter(looks.is_shuffled, joined.values()), None):
        notes.evidence["order"] = f"none, since {shuffled.name} jumps back and forth"
        steps = replace(steps, others={role: each for role, each in steps.others.items() if role not in _OF_A_TIMELINE})
        hints = replace(hints, has_timeline=False)
    are_by_name = _note_roles(steps, source.settings.arrays, hints, notes)
    steps = flatten(steps, settings.axes, notes)
    observations = images.as_frames(steps.observations, settings, source.named, notes, by_type=hints.images_by_type)
    steps = replace(steps, observations=observations)
    _require_matching_rows(steps)

    controls, rewards = read_controls(steps, settings), _read_rewards(steps)
    times = hints.videos.read_times(steps.others["time"]) if hints.videos else read_times(steps, settings, notes)
    times = hints.times if times is None and source.settings.rate else times
    may_pause = times is not None and len(times) == steps.count and (not hints.videos or is_steady(times))
    step_times = times if may_pause else None
    episodes = find_episodes(steps, settings, step_times, controls.is_zero, notes, are_whole=hints.whole_episodes)
    if not (hints.whole_episodes or controls.absent.any() or episodes.padding.any() or dreamer_flags(steps)):
        controls, episodes = _without_resets(steps, controls, episodes, rewards, notes)
    episodes = episodes if hints.gaps is None else episodes._replace(padding=episodes.padding | hints.gaps)
    episodes = _with_rows_after_their_ends(episodes, controls)
    alignment = align(controls, steps, episodes, rewards, hints.format if hints.whole_episodes else None)
    notes.evidence["timing"] = f"{alignment.timing}, {alignment.why}"
    pins = read_pins(members, settings, steps, episodes, notes)

    rows = _outcomes(steps, episodes, alignment, rewards, notes)
    targets = choose_targets(controls, rows[HAS_TARGET], settings, notes, may_be_label=not hints.whole_episodes)
    if settings.action_kind != source.settings.arrays.action_kind:
        notes.evidence["action kind"] = f"{settings.action_kind}, as {hints.format} saves it"
    tasks, task_column = _read_tasks(steps, settings, episodes)
    rows |= targets.columns | task_column
    if times is not None and len(times) == steps.count:
        rows[TIME] = times[np.maximum.accumulate(np.arange(len(times)) * ~episodes.padding)]
    rows[_IS_ACTED] = np.ones(steps.count, bool)
    if steps.has_last_observations:
        rows = _with_last_observations(rows, episodes, steps)
    spare = read_spare(steps, rows.pop(_IS_ACTED))
    if times is not None:
        rows.setdefault(TIME, times)

    results = None
    if alignment.timing == "same" and not steps.has_last_observations:
        results = images.find_results(steps, episodes, notes)
    table = Table(steps, rows, spare, results, pins)
    if source.settings.rate or hints.videos:
        timing = source.settings.action_timing or alignment.timing
        table = resampled(table, targets.streams, timing, source, hints.videos, notes)

    schema, rows = _stored(table, source, sink, hints, notes)
    schema = schema.model_copy(
        update={"targets": targets.streams, "class_names": targets.class_names, "timeline": hints.has_timeline}
    )
    conventions = _conventions(steps, alignment, notes).model_copy(
        update={"channel_order": schema.channel_order, "own_folders": hints.own_folders, "are_by_name": are_by_name}
        | {"is_in_words": controls.is_in_words}
        | ({"clock": table.clock.clock, "clock_confidence": table.clock.confidence} if table.clock else {})
    )
    damage = notes.damage[0] if notes.damage else None
    return Recording(schema, rows, conventions, damage, tasks=tasks, pins=table.pins, spare=table.spare)


def _stored(table: Table, source: Source, sink: Sink, hints: FormatHints, notes: Notes) -> tuple[Schema, Columns]:
    """Sends the observations to the sink. Returns a schema with no targets yet, and the rows with their slots."""
    steps, rows, order = table.steps, dict(table.rows), source.settings.channel_order or hints.channel_order
    missing = rows.pop(MISSING)
    padding = missing & (steps.order is None)  # A gap between resampled steps repeats the observation before it.
    schema, slots = images.store(steps, padding, sink, order, table.results, hints.images_by_type)
    lost = images.lost_rows(steps, missing, notes)
    rows |= slots | {HAS_TARGET: rows[HAS_TARGET] & ~lost}
    return schema, rows | ({MISSING: missing | lost} if (missing | lost).any() else {})


def _note_roles(steps: Steps, given: ArraySettings, hints: FormatHints, notes: Notes) -> bool:
    """Writes in `notes` which members got each role, and why.

    Returns whether the observations or the actions were chosen by their names alone.
    """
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
    for member in (each for each in steps.actions if not each.is_text):
        member.require_numbers()
    for member in steps.observations:
        if member.rows != seen.rows or not np.array_equal(member.lengths, seen.lengths):  # type: ignore[arg-type]
            raise unequal(member, seen)
    if seen.lengths is not None and taken.lengths is not None:
        spare = seen.lengths - taken.lengths if len(seen.lengths) == len(taken.lengths) else np.array([-1])
        if (odd := (spare < 0) | (spare > 1)).any():
            raise RecordingError(
                f"{taken.name} does not match {seen.name} in episode {odd.argmax()}. "
                "Save one action for each observation, or for each but the last.",
                code="unequal_lengths",
            )
    elif seen.lengths is not None or taken.lengths is not None:
        raise ragged(seen.name if seen.lengths is not None else taken.name)
    if taken.rows > seen.rows and seen.origin != "array":
        raise unequal(taken, seen)


def _without_resets(
    steps: Steps, controls: Controls, episodes: EpisodeBounds, rewards: Array | None, notes: Notes
) -> tuple[Controls, EpisodeBounds]:
    """Makes each row in which the game only reset itself the last of the episode before, with no action."""
    if not (resets := reset_rows(steps, episodes.ends, rewards)).any():
        return controls, episodes
    text = "the row after each end only resets the game, as in Gymnasium's vector environments, so it is no sample."
    notes.doubts.append(Message("reset_rows", text))
    ends = (episodes.ends & ~np.append(resets[1:], False)) | resets
    return replace(controls, absent=resets), episodes._replace(ends=ends)


def _with_rows_after_their_ends(episodes: EpisodeBounds, controls: Controls) -> EpisodeBounds:
    """Moves the episodes' ends one row later, if each is followed by a row with a last observation and no action."""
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
        unread=tuple(printable(each.name) for each in steps.unread if not _is_mask(each)),
        open_ends=(not flags[0][0], not flags[1][-1]) if flags else (False, False),
    )


def _read_rewards(steps: Steps) -> Array | None:
    """Reads each step's reward, or returns None if there is none, or only a total for the file or each episode."""
    member, lengths = steps.others.get("rewards"), steps.actions[0].lengths
    if member is None or not member.shape:
        return None
    if lengths is not None and not steps.fits(member) and member.shape == lengths.shape:
        return None
    if member.is_text and steps.fits(member) and member.is_meant_as_numbers():
        return steps.in_order(member.with_gaps())
    rewards = steps.column(member)
    # A log that never writes a reward of zero means one by a blank. In any other, a blank is unknown.
    if member.blank is None or (rewards[~(is_blank := steps.in_order(member.blank))] != 0).all():
        return rewards
    return np.where(is_blank, np.nan, rewards)


def _read_tasks(steps: Steps, settings: ArraySettings, episodes: EpisodeBounds) -> tuple[tuple[str, ...], Columns]:
    """Returns the distinct task texts, and a column `task` with each step's position among them.

    The file may give one text, or one for each episode or step. If it gives none, both are empty.
    """
    member, counts = steps.others.get("task"), (0, 1, steps.count, episodes.ends.sum())
    if member and member.is_text and len(member.shape) < 2 and member.rows in counts and (texts := member.texts()):
        tasks, numbers = values.as_tasks(texts)
        is_by_step = len(texts) == steps.count
        return tasks, {TASK: steps.in_order(numbers) if is_by_step else numbers[episodes.numbers % len(texts)]}
    if member and settings.task:
        raise RecordingError(
            f"{member} is not one text, or one for each step, which arrays.task needs. Name another member.",
            code="bad_task",
        )
    return (), {}


def _outcomes(
    steps: Steps, episodes: EpisodeBounds, alignment: Alignment, rewards: Array | None, notes: Notes
) -> Columns:
    """Returns the first columns of the table of rows: `episode`, `has_target`, `terminated`, `missing` and `reward`.

    Each reward and end goes on the row of the action that led to it.
    """
    terminated, acted = episodes.terminated, ~alignment.dummies & ~episodes.padding
    if alignment.timing == "same":
        on_a_last_observation = terminated & alignment.dummies & ~episodes.firsts
        terminated = (terminated & ~alignment.dummies) | np.append(on_a_last_observation[1:], False)
    rows = {EPISODE: episodes.numbers, HAS_TARGET: acted, TERMINATED: terminated, MISSING: episodes.padding}
    if rewards is not None:
        rewards = np.append(rewards[1:], 0) if alignment.rewards_come_late else rewards
        rewards = np.where(acted, rewards, 0)
        if alignment.timing == "previous":  # No action led to an episode's first row, so it has earned nothing.
            rewards = np.where(episodes.firsts, np.nan_to_num(rewards), rewards)
        rows[REWARD] = _as_rewards(rewards, acted, steps.others["rewards"], episodes, notes)
    return rows


def _as_rewards(rewards: Array, acted: Array, member: Member, episodes: EpisodeBounds, notes: Notes) -> Array:
    """Returns the rewards as float32, with NaN for unknown ones: blank cells, and episodes that have nothing but NaN.

    Any other NaN is a fault of the recorder, and raises `RecordingError`.
    """
    is_unknown = np.isnan(rewards)
    if member.blank is None and member.is_numeric and is_unknown.any():
        is_unknown &= ~np.isin(episodes.numbers, episodes.numbers[acted & ~is_unknown])
    if is_unknown.any():
        rows = counted(int(is_unknown.sum()), "row")
        text = f"{member.name} has no value in {rows}, such as row {is_unknown.argmax()}, so those rewards are NaN."
        notes.doubts.append(Message("rewards_unknown", text))
    return np.where(is_unknown, np.float32("nan"), values.as_float32(np.where(is_unknown, 0, rewards), member.name))


def _with_last_observations(rows: Columns, episodes: EpisodeBounds, steps: Steps) -> Columns:
    """Adds a row with no action after each episode that has a last observation. It gets the last action's time.

    In a padded episode, the first row of padding holds that observation.
    """
    seen, played, totals = steps.observations[0], steps.actions[0].lengths, np.flatnonzero(episodes.ends) + 1
    if seen.lengths is not None and played is not None:
        if not np.array_equal(np.cumsum(played)[played > 0], totals):
            raise unequal(steps.shortest, seen)
        totals = totals[(seen.lengths > played)[played > 0]]
    if seen.rows != steps.count + len(totals):
        raise unequal(steps.shortest, seen)
    longer = {
        name: np.insert(column, totals, column[totals - 1] if name in (EPISODE, TASK, MISSING, TIME) else 0, axis=0)
        for name, column in rows.items()
    }
    return longer | {MISSING: longer[MISSING] & np.append(False, longer[MISSING][:-1])}


def _is_mask(member: Member) -> bool:
    return member.name.rpartition("/")[0] == _MASKS and member.is_text


def read_pins(
    members: Members, settings: ArraySettings, steps: Steps, episodes: EpisodeBounds, notes: Notes
) -> tuple[int, ...]:
    """Returns each episode's split, or `UNPLACED`, from robomimic's lists such as `mask/train` and `mask/valid`.

    The tuple is empty if no list holds an episode out of train, or if the episodes are not one group each.
    """
    masks = {name: each.texts() for name, each in members.items() if _is_mask(each) and split_in_name(name) != UNPLACED}
    if not any(names and split_in_name(mask) > TRAIN for mask, names in masks.items()):
        return ()
    groups, lengths = episode_groups(members, settings), steps.actions[0].lengths
    if len(groups) != 1 and (lengths is None or len(lengths) != len(groups)):
        doubt = f"its episodes are not one group each, so {listed(masks)} cannot pin their splits."
        notes.doubts.append(Message("masks_without_groups", doubt))
        return ()
    notes.evidence["splits"] = f"from {listed(masks)}"
    of_groups = _pins_of_groups(masks, groups, notes)
    of_steps = np.repeat(of_groups, steps.count if lengths is None or len(groups) == 1 else lengths)
    return tuple(highest_in(int(episodes.numbers[-1]) + 1, episodes.numbers, of_steps).tolist())


def _pins_of_groups(masks: dict[str, list[str]], groups: list[str], notes: Notes) -> list[int]:
    """Returns the split of each episode's group, or `UNPLACED`. `masks` has the episodes that each mask lists.

    The masks `train`, `valid` and `test` overrule those of subsets, such as `expert_valid`. Conflicts go in `notes`.
    """
    names = [group.rpartition("/")[2] for group in groups]
    by_whole: defaultdict[str, set[int]] = defaultdict(set)
    by_subsets: defaultdict[str, set[int]] = defaultdict(set)
    for mask, named in masks.items():
        is_whole = mask.rpartition("/")[2].lower() in SPLIT_NAMES
        for name in named:
            (by_whole if is_whole else by_subsets)[name].add(split_in_name(mask))
        if unknown := sorted(set(named).difference(names)):
            doubt = f"{mask} lists {listed(unknown, 3)}, but the file has no such episode."
            notes.doubts.append(Message("mask_of_unknown_episode", doubt))
    if torn := [name for name in names if len(by_whole[name] or by_subsets[name]) > 1]:
        doubt = (
            f"its masks put {listed(torn, 3)} in several splits. Of train, valid and test the most held out counts, "
            "and masks of subsets that disagree pin nothing."
        )
        notes.doubts.append(Message("masks_disagree", doubt))
    agreed = {name: min(splits) for name, splits in by_subsets.items() if len(splits) == 1}
    return [max(by_whole[name], default=agreed.get(name, UNPLACED)) for name in names]
