"""Reads a recording's actions, and decides their kind and the names of their controls or classes."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from playmill.config.settings import ActionKind, ArraySettings
from playmill.formats import values
from playmill.formats.containers.member import Member, no_value
from playmill.formats.layout import names
from playmill.formats.layout.action_names import Targets, with_class_names, with_control_names
from playmill.formats.layout.looks import MOST_CLASSES
from playmill.formats.layout.steps import Notes, Steps, unequal
from playmill.model.errors import DoubtError, RecordingError, listed, printable
from playmill.model.names import BRANCHES, LABEL, entries_of
from playmill.tables.columns import Array, Columns

_FEW_CLASSES = 20
_KINDS_IN_WORDS = {BRANCHES: "branches (a separate choice for each control)"}
_BETWEEN_KEYS = re.compile(r"[+,|]")


@dataclass(frozen=True)
class Controls:
    """A recording's actions as they were saved, before their kind is decided."""

    columns: Columns
    """Each action member as a (steps, controls) array, with zeros in the rows that have no action."""
    absent: Array
    """A mask of the rows whose action is NaN or was left blank."""
    own_names: tuple[str, ...]
    """The names that the file gives its controls or its classes, or nothing."""
    given_names: tuple[str, ...]
    """The names that `arrays.action_names` lists."""
    is_in_words: bool
    """True if the actions are words, and nothing lists the words that other recordings may use."""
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


def read_controls(steps: Steps, settings: ArraySettings) -> Controls:
    columns, absent, words, holder = {}, [], {}, steps.others.get("action_names")
    given = () if holder and settings.action_names == (holder.name,) else settings.action_names
    for member in steps.actions:
        if member.rows != steps.actions[0].rows:
            raise unequal(member, steps.actions[0])
        if member.is_text and member.shape:
            are_buttons = settings.action_kind == "buttons" or len(steps.actions) > 1
            known = given or _listed_in_the_file(steps, {})
            words[member.name], column = _numbered(member, known, are_buttons=are_buttons)
        else:
            column = _as_its_name_says(member) if len(steps.actions) > 1 and not settings.actions else member.read()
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
    if len(columns) == len(words) == 1:
        (own,) = words.values()
    else:
        own = _listed_in_the_file(steps, columns)
        own = own if len(columns) == 1 or len(own) == _width(columns) else _named_by_members(columns, words)
    are_keys = len(columns) == 1 and bool(words) and next(iter(columns.values())).dtype == bool
    kind = "buttons" if are_keys else _kind_by_name(steps, columns)
    return Controls(columns, lacks_all, own, given, bool(words) and not (given or holder), kind)


def _width(columns: Columns) -> int:
    return sum(column.shape[1] for column in columns.values())


def _as_its_name_says(member: Member) -> Array:
    """Reads one of several controls with a type that its name decides, since files may spell 0 as 0 or as 0.0."""
    column = member.read()
    if names.is_axis(member.name):
        return column.astype(np.float64)
    is_button = names.is_key(member.name) or names.names_a_device(member.name)
    return column.astype(np.int64) if is_button and np.isin(column, (0, 1)).all() else column


def _listed_in_the_file(steps: Steps, columns: Columns) -> tuple[str, ...]:
    """Returns the names in a member such as `action_names`, which lists them all or else names each step's class."""
    if not ((holder := steps.others.get("action_names")) and holder.is_text):
        return ()
    texts, labels = list(map(printable, holder.texts())), next(iter(columns.values()), np.zeros((0, 0)))
    if steps.fits(holder) and len(set(texts)) < len(texts) and labels.shape[1:] == (1,) and labels.dtype.kind in "iu":
        by_label = dict(zip(labels[:, 0].tolist(), steps.in_order(np.array(texts)).tolist(), strict=True))
        return tuple(by_label.get(label, str(label)) for label in range(min(max(by_label), MOST_CLASSES) + 1))
    return tuple(dict.fromkeys(texts))


def _named_by_members(columns: Columns, words: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    """Names each control after its member, or for a member in `words` after the word that it stands for."""
    return tuple(
        printable(each)
        for name, column in columns.items()
        for each in words.get(name) or entries_of(name, column.shape[1:])
    )


def choose_targets(
    controls: Controls, acted: Array, settings: ArraySettings, notes: Notes, *, may_be_label: bool
) -> Targets:
    """Decides the kind of the actions, and returns them as the target `label`, or as `action` and `branches`.

    `acted` marks the rows with a real action, and the others are zeroed. One-hot rows become a label if the kind is set
    to that, or if it is unknown and `may_be_label` is true. The reason goes into `notes`.
    """
    kind = settings.action_kind or controls.kind
    why = "as the settings say" if settings.action_kind else "judging by how the actions are named"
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
    notes.evidence["action kind"] = f"{' and '.join(_KINDS_IN_WORDS.get(name, name) for name in targets)}, {why}"
    given = controls.given_names
    if LABEL in targets:
        return with_class_names(targets[LABEL], classes, controls.own_names, given, name)
    own = controls.own_names if len(controls.own_names) == _width(columns) else ()
    if not own and first.shape[1] == 1 and _names_a_control(name):
        own = (
            printable(name),
        )  # Other lone arrays name no control, so that files which call theirs differently agree.
    return with_control_names(columns, targets, own, given)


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
    # `np.savetxt` writes classes as floats.
    is_called_label |= names.is_positional(member.name) and column.min() >= 0 and 1 <= column.max() < _FEW_CLASSES
    return "label" if is_one_number and is_called_label and _is_whole(column) else None


def _is_one_hot(columns: Columns) -> Array:
    column, *others = columns.values()
    if others or column.shape[1] < 2 or not ((column == 0) | (column == 1)).all():
        return np.zeros(len(column), bool)
    return np.asarray(column.sum(axis=1) == 1)


def _names_a_control(name: str) -> bool:
    return not names.is_called(name, names.TAKEN) and names.is_under(name, (*names.AMOUNTS, *names.BUTTONS))


def _numbered(member: Member, known: tuple[str, ...], *, are_buttons: bool) -> tuple[tuple[str, ...], Array]:
    """Turns actions in words, such as `left` or `w+a`, into labels or buttons. Returns the words in order, and those.

    The words are those `known` from a list of names, or else those that the file uses, sorted. It raises
    `DoubtError` if the list lacks a word, which may be a slip.
    """
    texts = member.texts()
    by_text = {text: _words_in(text) for text in dict.fromkeys(texts)}
    used = sorted({word for words in by_text.values() for word in words})
    if len(used) > MOST_CLASSES or member.is_meant_as_numbers() or not used:
        member.require_numbers()
    known = known or tuple(used)
    if unlisted := [each for each in used if each not in known]:
        cause = f"{member.name} holds {listed(unlisted)}, which the list of action names lacks."
        raise DoubtError(cause, {"action_names": [*known, *unlisted]}, code="unlisted_actions")
    member.limits.require("column_mb", len(texts) * len(known) * 8, "its actions take {}")
    rows = {text: [name in words for name in known] for text, words in by_text.items()}
    table = np.array([rows[text] for text in texts])
    return known, table if are_buttons or (table.sum(axis=1) != 1).any() else table.argmax(axis=1)


def _words_in(text: str) -> set[str]:
    """Splits a cell such as `w+a`, `w, a` or `['w', 'a']` into the keys that it names. A lone space is that key."""
    if len(text := unicodedata.normalize("NFC", text)) == 1:
        return {"space" if text == " " else printable(text)}
    words = (each.strip(" '\"") for each in _BETWEEN_KEYS.split(text.strip().strip("[](){}").removeprefix("set(")))
    return {printable(each) for each in words if each}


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
