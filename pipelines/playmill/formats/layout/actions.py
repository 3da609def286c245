"""Reads a recording's actions, and decides whether they are labels, buttons or amounts, and what they are called."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playmill.config.settings import ActionKind, ArraySettings
from playmill.formats import values
from playmill.formats.containers.member import Member, no_value
from playmill.formats.layout import names
from playmill.formats.layout.steps import Notes, Steps, unequal
from playmill.model.errors import DoubtError, RecordingError, listed, printable
from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.model.schema import Stream, describe
from playmill.tables.columns import Array, Columns

_MOST_CLASSES = 256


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
    def is_one_hot(self) -> Array:
        return _is_one_hot(self.columns)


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
    """Turns the controls into `label`, or into `action` and `branches`. `acted` marks the rows with a real action.

    One-hot rows become a label if `may_be_label` is true, or if the settings say so.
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
        by_target = _control_names(columns, controls.given_names, settings)
        streams = (
            describe(each, column).model_copy(update={"names": by_target[each]}) for each, column in targets.items()
        )
        return Targets(targets, tuple(streams), ())
    given = controls.given_names or (tuple(controls.columns) if len(controls.columns) > 1 else ())
    fits = _names_fit(len(given) == classes if classes else len(given) > targets[LABEL].max(), given, name, settings)
    return Targets(targets, (describe(LABEL, targets[LABEL]),), given if fits else ())


def _kind_by_name(steps: Steps, columns: Columns) -> ActionKind | None:
    """Returns the kind of action that the members' names imply, so that it is the same for every file."""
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
    """Turns actions in words, such as `left` or `w+a`, into labels or buttons.

    `known` must list every word, since one file may use only some, and all files must number them alike.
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
