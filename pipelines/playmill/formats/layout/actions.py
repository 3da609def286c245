"""Reads a recording's actions, and decides their kind, their names, and their timing.

The timing says whether a row's action was taken on seeing that row's observation (`same`) or led to it (`previous`). It
is judged from dummy actions, the placeholders that recorders put on an episode's first or last row. Players also idle,
so zeros count as a dummy only with other evidence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playmill.config.settings import ActionKind, ArraySettings, Timing
from playmill.formats import values
from playmill.formats.containers.member import Member, no_value
from playmill.formats.layout import names
from playmill.formats.layout.episodes import EpisodeBounds
from playmill.formats.layout.steps import Notes, Steps, unequal
from playmill.model.errors import DoubtError, RecordingError, listed, printable
from playmill.model.messages import Message
from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.model.schema import Stream
from playmill.tables.columns import Array, Columns

_MOST_CLASSES = 256
_ZEROS_FIRST = Message(
    "zero_first_action",
    "it starts with an action and a reward of zero, which may be dummies. If row t holds the action that led to "
    "frame t, set action_timing=previous, or same to keep this pairing.",
)


@dataclass(frozen=True)
class Controls:
    """A recording's actions as they were saved, before their kind is decided."""

    columns: Columns
    """Each action member as a (steps, controls) array, with zeros in the rows that have no action."""
    absent: Array
    """A mask of the rows whose action is NaN or was left blank."""
    given_names: tuple[str, ...]
    kind: ActionKind | None
    """The kind of action, if the members' names show it."""

    @property
    def is_zero(self) -> Array:
        return np.asarray(~np.any([column.any(axis=1) for column in self.columns.values()], axis=0))

    @property
    def is_one_hot(self) -> bool:
        """Whether every action is one-hot, not counting rows of zeros."""
        hot = _is_one_hot(self.columns)
        return bool(hot.any() and (hot | self.is_zero).all())

    @property
    def has_rare_zeros(self) -> bool:
        """Whether the actions are floats or one-hot rows, for which all zeros is unusual enough to suggest a dummy."""
        return self.is_one_hot or any(column.dtype.kind == "f" for column in self.columns.values())


class Targets(NamedTuple):
    columns: Columns
    streams: tuple[Stream, ...]
    class_names: tuple[str, ...]


def read_controls(steps: Steps, settings: ArraySettings) -> Controls:
    columns, absent = {}, []
    holder = steps.others.get("action_names")
    given = settings.action_names
    if holder and holder.is_text and (not given or given == (holder.name,)):
        given = tuple(map(printable, dict.fromkeys(holder.texts())))
    for member in steps.actions:
        if member.rows != steps.actions[0].rows:
            raise unequal(member, steps.actions[0])
        column = _numbered(member, given, settings) if member.is_text and member.shape else member.read()
        column = steps.in_order(column.reshape(len(column), -1))[: steps.count]
        is_absent = np.isnan(column).all(axis=1) if column.dtype.kind == "f" else np.zeros(len(column), bool)
        if member.blank is not None and not (member.is_sparse and (len(steps.actions) > 1 or member.is_text)):
            is_absent |= steps.in_order(member.blank)[: steps.count]
        columns[member.name] = column
        absent.append(is_absent)
    lacks_all = np.all(absent, axis=0)
    for member, is_absent in zip(steps.actions, absent, strict=True):
        if (is_absent & ~lacks_all).any() and member.blank is not None:
            raise no_value(member.name, int((is_absent & ~lacks_all).argmax()))
        columns[member.name] = np.where(lacks_all[:, None], columns[member.name].dtype.type(0), columns[member.name])
    if sorted(given) == sorted(columns):  # Files may have their columns in different orders.
        columns = {name: columns[name] for name in given}
    return Controls(columns, lacks_all, given, _kind_by_name(steps, columns))


def choose_targets(
    controls: Controls, acted: Array, settings: ArraySettings, notes: Notes, *, may_be_label: bool
) -> Targets:
    """Decides the kind of the actions, and returns them as the target `label`, or as `action` and `branches`.

    `acted` marks the rows with a real action, and the others are zeroed. One-hot rows become a label if the kind is set
    to that, or if it is unknown and `may_be_label` is true. The reason goes into `notes`.
    """
    kind, why = settings.action_kind or controls.kind, "as the settings say" if settings.action_kind else "by its name"
    columns = {name: np.where(acted[:, None], each, each.dtype.type(0)) for name, each in controls.columns.items()}
    if kind == "label" and len(columns) > 1:
        columns = {listed(columns): np.hstack(list(columns.values()))}
    name, first = next(iter(columns.items()))
    is_hot, classes = bool(acted.any() and _is_one_hot(columns)[acted].all()), 0
    if is_hot and (kind == "label" or (may_be_label and not kind)):
        columns, classes = {name: first.argmax(axis=1)[:, None]}, first.shape[1]
        why = why if kind else "since every row is one-hot"
    elif kind == "label" and first.shape[1] > 1:
        cause = f"{name} is not one-hot in every row, which arrays.action_kind=label needs."
        raise RecordingError(f"{cause} Set it to buttons.", code="wrong_action_kind")
    elif kind:
        columns = {each: _as_kind(each, column, kind) for each, column in columns.items()}
    else:
        why = "by the type of its values"
        if is_hot:
            why += ". arrays.action_kind=label would make its one-hot rows a label"
    targets = values.as_targets(columns, as_label=kind != "buttons")
    notes.evidence["action kind"] = f"{' and '.join(targets)}, {why}"
    if LABEL not in targets:
        return Targets(targets, values.streams_of(targets, _control_names(columns, controls.given_names, settings)), ())
    given = controls.given_names or (tuple(controls.columns) if len(controls.columns) > 1 else ())
    fits = _names_fit(len(given) == classes if classes else len(given) > targets[LABEL].max(), given, name, settings)
    return Targets(targets, values.streams_of(targets), given if fits else ())


def _kind_by_name(steps: Steps, columns: Columns) -> ActionKind | None:
    """Returns the kind of action that the members' names imply, or None. Names, unlike values, agree between files."""
    member, column = steps.actions[0], next(iter(columns.values()))
    if all(names.is_called(name, names.AMOUNTS) for name in columns):
        return "continuous"
    is_whole = all(each.dtype.kind != "f" for each in columns.values())
    if is_whole and names.is_under(member.name, names.BUTTONS) and not names.is_called(member.name, names.BUTTONS):
        return "buttons"  # As in `keys/w`, which may be the only key that a file has.
    is_one_number = len(columns) == 1 and column.shape[1] == 1
    is_called_label = names.is_under(member.name, (*names.LABELS, "y"))
    return "label" if is_one_number and is_called_label and _is_whole(column) else None


def _is_one_hot(columns: Columns) -> Array:
    column, *others = columns.values()
    if others or column.shape[1] < 2 or not ((column == 0) | (column == 1)).all():
        return np.zeros(len(column), bool)
    return np.asarray(column.sum(axis=1) == 1)


def _control_names(columns: Columns, given: tuple[str, ...], settings: ArraySettings) -> dict[str, tuple[str, ...]]:
    """Returns the controls' names for each target: the given names, or else names made from the members'.

    A lone array gives its controls no names, so that files which call it differently can share a dataset.
    """
    targets = [ACTION if column.dtype.kind == "f" else BRANCHES for column in columns.values() for _ in column.T]
    if not _names_fit(len(given) == len(targets), given, listed(columns), settings):
        given = tuple(
            printable(name) if column.shape[1] == 1 else f"{printable(name)}_{number}"
            for name, column in columns.items()
            for number in range(column.shape[1])
            if len(columns) > 1 or (column.shape[1] == 1 and _names_a_control(name))
        )
    return {
        each: tuple(name for name, target in zip(given, targets, strict=False) if target == each) for each in targets
    }


def _names_a_control(name: str) -> bool:
    return not names.is_called(name, names.TAKEN) and names.is_under(name, (*names.AMOUNTS, *names.BUTTONS))


def _names_fit(fits: bool, given: tuple[str, ...], actions: str, settings: ArraySettings) -> bool:
    if not fits and settings.action_names:
        raise RecordingError(
            f"arrays.action_names gives {listed(given)}, which is not one name for each control or class of {actions}.",
            code="wrong_action_names",
        )
    return bool(given) and bool(fits)


def _numbered(member: Member, known: tuple[str, ...], settings: ArraySettings) -> Array:
    """Turns actions in words, such as `left` or `w+a`, into labels or buttons, numbered in the order of `known`.

    It raises `DoubtError` if `known` lacks a word, since all files must number the words alike, or if the words look
    like buttons and the settings do not say so.
    """
    pressed = [[each.strip() for each in text.split("+") if each.strip()] for text in member.texts()]
    used = sorted({printable(each) for row in pressed for each in row})
    are_buttons = settings.action_kind == "buttons" or (
        not settings.action_kind and any(len(row) != 1 for row in pressed)
    )
    if set(used) - set(known) or (not settings.action_kind and are_buttons):
        if len(used) > _MOST_CLASSES or member.is_meant_as_numbers():
            member.require_numbers()
        every = [*known, *(each for each in used if each not in known)]
        raise DoubtError(
            f"{member.name} holds words, so every action that any recording uses has to be listed.",
            {"action_kind": "buttons" if are_buttons else "label", "action_names": every},
            code="unlisted_actions",
        )
    member.limits.require("column_mb", len(pressed) * len(known) * 8, "its actions take {}")
    table = np.array([[name in map(printable, row) for name in known] for row in pressed])
    return table if are_buttons or any(len(row) != 1 for row in pressed) else table.argmax(axis=1)


def _is_whole(column: Array) -> bool:
    return bool((abs(column.astype(np.float64)) < 2**53).all() and (column == np.rint(column.astype(np.float64))).all())


def _as_kind(name: str, column: Array, kind: ActionKind) -> Array:
    if kind == "continuous":
        return column.astype(np.float64)
    if not _is_whole(column):
        raise RecordingError(
            f"{name} holds fractions, and arrays.action_kind={kind} needs whole numbers. Set it to continuous.",
            code="wrong_action_kind",
        )
    return column.astype(np.int64)


class Alignment(NamedTuple):
    timing: Timing
    why: str
    dummies: Array
    """A mask of the rows that hold an observation and no real action."""
    rewards_come_late: bool = False
    """True if each row's reward is for the action of the row before."""
    doubt: Message | None = None


class _Evidence(NamedTuple):
    """The evidence for action timing. The masks mark episodes' first and last steps, and zero or absent actions."""

    steps: Steps
    controls: Controls
    rewards: Array | None
    firsts: Array
    lasts: Array
    zero: Array
    absent: Array

    def is_unpaid(self, rows: Array) -> bool:
        return self.rewards is None or not np.nan_to_num(self.rewards[rows]).any()

    def is_zero_only(self, rows: Array) -> bool:
        return self.controls.has_rare_zeros and bool((self.zero == rows).all() and not rows.all())


def align(
    controls: Controls, steps: Steps, episodes: EpisodeBounds, rewards: Array | None, paired_by: str | None
) -> Alignment:
    """Decides whether each row's action follows its observation (`same`) or led to it, and which rows have no action.

    `paired_by` is the name of the format, if that is known to use `same`. It raises `RecordingError` if an action is
    NaN or blank where no dummy belongs.
    """
    real = ~episodes.padding
    firsts, lasts = episodes.firsts, episodes.ends & real
    absent = (controls.absent | _minus_ones(controls, firsts, lasts)) & real
    seen = _Evidence(steps, controls, rewards, firsts, lasts, controls.is_zero & real, absent)
    if steps.has_last_observations:
        found = Alignment("same", "since each episode has one more observation than actions", controls.absent & lasts)
    elif paired_by:
        found = Alignment("same", f"as {paired_by} saves it", controls.absent & lasts)
    else:
        found = _by_absent_actions(seen) or _by_dreamer_flags(seen) or _by_zeros(seen)
    member = steps.actions[0]
    if (stray := controls.absent & real & ~found.dummies).any() and not member.is_sparse:
        raise no_value(member.name, int(stray.argmax()), is_nan=member.blank is None)
    if member.rows > steps.count:
        doubt = (
            f"it has {member.rows} actions for {steps.count} observations, as world-models rollouts do. Their row t "
            "holds the action that led to frame t: set action_timing=previous, or same to keep this pairing."
        )
        return found._replace(doubt=Message("spare_actions", doubt))
    return found


def dreamer_flags(steps: Steps) -> tuple[Array, Array] | None:
    """Returns the masks `is_first` and `is_last`, or None unless the recording has both."""
    first, last = (steps.others.get(role) for role in ("episode_starts", "lasts"))
    if first and last and names.is_called(last.name, ["is_last"]) and steps.fits(first) and steps.fits(last):
        return steps.column(first) != 0, steps.column(last) != 0
    return None


def _by_absent_actions(seen: _Evidence) -> Alignment | None:
    if not seen.absent.any():
        return None
    if (seen.absent == seen.firsts).all():
        return Alignment("previous", "since each episode's first row has no action", seen.absent)
    if not (seen.absent & ~seen.lasts).any():
        are_late = seen.rewards is not None and bool(np.isnan(seen.rewards[seen.firsts]).all())
        return Alignment("same", "since an episode's last row has no action", seen.absent, are_late)
    return None


def _by_dreamer_flags(seen: _Evidence) -> Alignment | None:
    """Decides the action timing from `is_first` and `is_last`, or returns None if they do not settle it.

    DreamerV3, DreamerV2 and RLDS each use those flags differently.
    """
    if not (flags := dreamer_flags(seen.steps)):
        return None
    (is_first, is_last), others = flags, seen.steps.others
    ends_blank = seen.zero[is_last].all()
    holds_an_episode = is_first.any() and is_last.any()
    has_v3_names = "discounts" not in others and "terminals" in others and others["terminals"].name == "is_terminal"
    # DreamerV3 is known by `stepid`, or by `is_terminal` with no `discount` and no action on `is_last`.
    if "step_ids" in others or (has_v3_names and (not holds_an_episode or (ends_blank and seen.is_unpaid(is_first)))):
        why = "as DreamerV3 saves them, with each reward a row late"
        return Alignment("same", why, is_last | seen.lasts, rewards_come_late=True)
    are_dummies_last = ends_blank and is_last.any() and not seen.zero[is_first].all()
    if are_dummies_last and (seen.controls.has_rare_zeros or "discounts" in others):
        return Alignment("same", "since the rows marked is_last have no action", is_last)
    return None


def _by_zeros(seen: _Evidence) -> Alignment:
    """Decides the timing from where the all-zero actions are. It is `same` unless they are clearly dummies."""
    steps, none, doubt = seen.steps, np.zeros(seen.steps.count, bool), None
    is_zero_first = bool(seen.zero[seen.firsts].all()) and seen.is_unpaid(seen.firsts)
    dummies = seen.firsts if seen.controls.is_one_hot else none
    if (discount := steps.others.get("discounts")) and (is_zero_first or seen.is_zero_only(seen.firsts)):
        is_crafters = steps.fits(discount) and not steps.column(discount)[seen.firsts].any()
        is_dreamers = dreamer_flags(steps) or steps.observations[0].name == "image"
        is_nowhere_else = seen.zero.sum() == seen.firsts.sum() > 1
        if seen.controls.has_rare_zeros or is_crafters or is_dreamers or is_nowhere_else:
            why = "since each episode starts with a dummy action and reward, as in DreamerV2, Crafter and ExORL"
            return Alignment("previous", why, dummies)
        doubt = _ZEROS_FIRST
    if is_zero_first and seen.is_zero_only(seen.firsts):
        if seen.firsts.sum() > 1:
            return Alignment("previous", "since only each episode's first row has an action of zeros", dummies)
        has_several_controls = sum(column.shape[1] for column in seen.controls.columns.values()) > 1
        doubt = (
            _ZEROS_FIRST if has_several_controls and (seen.controls.is_one_hot or seen.rewards is not None) else doubt
        )
    if seen.is_zero_only(seen.lasts) and seen.lasts.sum() > 1:
        return Alignment("same", "since only each episode's last row has an action of zeros", seen.zero)
    return Alignment("same", "since no row holds a dummy action", none, doubt=doubt)


def _minus_ones(controls: Controls, firsts: Array, lasts: Array) -> Array:
    """Returns a mask of the labels of −1, if they are on exactly the first, or the last, rows of several episodes.

    Such labels are dummies. Otherwise the mask is all false.
    """
    column, *others = controls.columns.values()
    is_label = not others and column.shape[1] == 1 and column.dtype.kind == "i"
    marked = (column[:, 0] == -1) & is_label
    return np.asarray(marked & (marked.sum() > 1 and ((marked == firsts).all() or (marked == lasts).all())))
