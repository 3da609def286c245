"""What kind of action a recording holds, what its controls are called, and which observation each one answers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playmill.config.settings import ArraySettings, Timing
from playmill.formats import values
from playmill.formats.containers.member import Member
from playmill.formats.layout import names
from playmill.formats.layout.episodes import Episodes, Steps, unequal
from playmill.formats.layout.notes import Notes
from playmill.model.errors import DoubtError, RecordingError, listed, printable
from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.model.schema import Stream, describe
from playmill.tables.columns import Array, Columns

_MOST_CLASSES = 256


@dataclass(frozen=True)
class Controls:
    columns: Columns
    """By member, each (steps, controls), with zeros in the rows that hold none."""
    absent: Array
    """The rows whose action is NaN or was left blank."""
    given_names: tuple[str, ...]

    @property
    def is_zero(self) -> Array:
        return np.asarray(~np.any([column.any(axis=1) for column in self.columns.values()], axis=0))

    @property
    def is_one_hot(self) -> Array:
        column, *others = self.columns.values()
        if others or column.shape[1] < 2 or not ((column == 0) | (column == 1)).all():
            return np.zeros(len(column), bool)
        return np.asarray(column.sum(axis=1) == 1)


class Alignment(NamedTuple):
    timing: Timing
    dummies: Array
    """The rows that hold an observation and no action."""
    rewards_come_late: bool = False
    """A row's reward is for the action of the row before."""


class Targets(NamedTuple):
    columns: Columns
    streams: tuple[Stream, ...]
    class_names: tuple[str, ...]


def read_controls(steps: Steps, settings: ArraySettings) -> Controls:
    roles, columns, absent = steps.flat.roles, {}, []
    holder = roles.others.get("action_names")
    given = settings.action_names
    if holder and holder.is_text and (not given or given == (holder.name,)):
        given = tuple(map(printable, dict.fromkeys(holder.texts())))
    for member in roles.actions:
        if member.rows != roles.actions[0].rows:
            raise unequal(member, roles.actions[0])
        column = _numbered(member, given, settings) if member.is_text and member.shape else member.read()
        column = steps.flat.in_order(column.reshape(len(column), -1))[: steps.count]
        is_absent = np.isnan(column).all(axis=1) if column.dtype.kind == "f" else np.zeros(len(column), bool)
        if member.blank is not None and not (member.is_sparse and (len(roles.actions) > 1 or member.is_text)):
            is_absent |= steps.flat.in_order(member.blank)[: steps.count]
        columns[member.name] = column
        absent.append(is_absent)
    lacks_all = np.all(absent, axis=0)
    for member, is_absent in zip(roles.actions, absent, strict=True):
        if (is_absent & ~lacks_all).any() and member.blank is not None:
            raise _no_action(member.name, int((is_absent & ~lacks_all).argmax()))
        columns[member.name] = np.where(lacks_all[:, None], columns[member.name].dtype.type(0), columns[member.name])
    return Controls(columns, lacks_all, given)


def align(controls: Controls, steps: Steps, episodes: Episodes, rewards: Array | None, notes: Notes) -> Alignment:
    """By where the dummy actions are. A zero is a dummy only where something else says so, since players do idle."""
    others, real = steps.flat.roles.others, ~episodes.padding
    firsts, lasts = episodes.firsts, episodes.ends & real
    zero, absent = controls.is_zero & real, (controls.absent | _is_minus_one(controls, firsts, lasts)) & real
    unpaid = rewards is None or not np.nan_to_num(rewards[firsts]).any()

    def found(timing: Timing, why: str, dummies: Array, rewards_come_late: bool = False) -> Alignment:
        if (stray := controls.absent & real & ~dummies).any() and not steps.flat.roles.actions[0].is_sparse:
            member = steps.flat.roles.actions[0]
            raise _no_action(member.name, int(stray.argmax()), is_nan=member.blank is None)
        notes.evidence["timing"] = f"{timing}, {why}"
        return Alignment(timing, dummies, rewards_come_late)

    if absent.any() and (absent == firsts).all():
        return found("previous", "since each episode's first row has no action", absent)
    if is_flagged := has_dreamer_flags(steps):
        is_first, is_last = (steps.column(others[role]) != 0 for role in ("episode_starts", "lasts"))
        starts_blank, ends_blank = is_first.any() and zero[is_first].all(), zero[is_last].all()
        # DreamerV2 and RLDS have these flags too, and a discount.
        is_third = "discounts" not in others and not (starts_blank and not ends_blank)
        is_paid_at_once = rewards is not None and rewards[is_first].any() and is_last.any()
        if "step_ids" in others or (is_third and not is_paid_at_once):
            return found("same", "as DreamerV3 saves them, with each reward a row late", is_last | lasts, True)
        if ends_blank and is_last.any() and not starts_blank:
            return found("same", "since the rows marked is_last have no action", is_last)
    if absent.any() and not (absent & ~lasts).any():
        are_late = rewards is not None and bool(np.isnan(rewards[firsts]).all())
        return found("same", "since an episode's last row has no action", absent, are_late)

    is_hot = (controls.is_one_hot | zero)[real].all() and controls.is_one_hot.any()
    is_telling = is_hot or any(column.dtype.kind == "f" for column in controls.columns.values())
    are_only_firsts = is_telling and (zero == firsts).all() and not firsts.all()
    if (are_only_firsts or (zero[firsts].all() and unpaid)) and ("discounts" in others or is_flagged):
        why = "since each episode starts with a dummy action and reward, as in DreamerV2, Crafter and ExORL"
        return found("previous", why, firsts & is_hot)
    if are_only_firsts and unpaid:
        if firsts.sum() > 1 or is_hot:
            return found("previous", "since only each episode's first row has an action of zeros", firsts & is_hot)
        if rewards is not None and sum(column.shape[1] for column in controls.columns.values()) > 1:
            notes.timing_doubt = (
                "only its first row has an action and a reward of zero, as dummies are. If row t holds the action "
                "that led to frame t, set action_timing=previous, or same to keep this pairing."
            )
    if is_telling and (zero == lasts).all() and not lasts.all() and (lasts.sum() > 1 or is_hot):
        return found("same", "since only each episode's last row has an action of zeros", zero)
    return found("same", "since no row holds a dummy action", np.zeros(steps.count, bool))


def has_dreamer_flags(steps: Steps) -> bool:
    first, last = (steps.flat.roles.others.get(role) for role in ("episode_starts", "lasts"))
    return bool(first and last and names.is_called(last.name, ["is_last"]) and steps.fits(first) and steps.fits(last))


def as_targets(
    controls: Controls, acted: Array, steps: Steps, settings: ArraySettings, may_be_label: bool, notes: Notes
) -> Targets:
    """`acted` are the rows whose action is real. Without `may_be_label`, one-hot rows need the setting."""
    roles, kind = steps.flat.roles, settings.action_kind
    columns = {name: np.where(acted[:, None], each, each.dtype.type(0)) for name, each in controls.columns.items()}
    if kind == "label" and len(columns) > 1:
        columns = {listed(columns): np.hstack(list(columns.values()))}
    (name, first), is_hot = next(iter(columns.items())), Controls(columns, acted, ()).is_one_hot[acted].all()
    is_named_text = roles.actions[0].is_text and first.shape[1] > 1
    classes, why = 0, "as the settings say" if kind else "by the type of its values"
    if kind == "label" and first.shape[1] > 1 and not is_hot:
        raise RecordingError(f"{name} is not one-hot in every row, which arrays.action_kind=label needs. Set buttons.")
    if acted.any() and is_hot and (kind == "label" or not (kind or is_named_text or not may_be_label)):
        columns, classes = {name: first.argmax(axis=1)[:, None]}, first.shape[1]
        why = why if kind else "since every row is one-hot"
    elif kind in ("label", "buttons") or (
        not kind and names.is_under(name, names.LABELS) and _is_whole(first) and first.shape[1] == 1
    ):
        columns = {each: _as_whole(each, column, kind or "label") for each, column in columns.items()}
    elif kind or not roles.is_released:
        columns = {
            each: column.astype(np.float64) if kind or names.is_called(each, names.AMOUNTS) else column
            for each, column in columns.items()
        }
    if is_hot and not classes and not kind:
        why += ". Its rows are one-hot, and arrays.action_kind=label would make them a label"
    targets = values.as_targets(columns, as_label=kind != "buttons")
    notes.evidence["action kind"] = f"{' and '.join(targets)}, {why}"
    if LABEL in targets:
        given = controls.given_names or (tuple(controls.columns) if classes and len(controls.columns) > 1 else ())
        fits = len(given) == classes if classes else len(given) > targets[LABEL].max()
        return Targets(
            targets, (describe(LABEL, targets[LABEL]),), given if _names_fit(fits, given, name, settings) else ()
        )
    by_target = _control_names(columns, controls.given_names, settings)
    streams = tuple(
        describe(each, column).model_copy(update={"names": by_target[each]}) for each, column in targets.items()
    )
    return Targets(targets, streams, ())


def _control_names(columns: Columns, given: tuple[str, ...], settings: ArraySettings) -> dict[str, tuple[str, ...]]:
    """A lone array has no names of its own, so that files which call it differently can share a dataset."""
    targets = [ACTION if column.dtype.kind == "f" else BRANCHES for column in columns.values() for _ in column.T]
    if not _names_fit(len(given) == len(targets), given, listed(columns), settings):
        given = tuple(
            printable(name) if column.shape[1] == 1 else f"{printable(name)}_{number}"
            for name, column in columns.items()
            for number in range(column.shape[1])
            if len(columns) > 1 or names.is_called(name, names.AMOUNTS)
        )
    return {
        each: tuple(name for name, target in zip(given, targets, strict=False) if target == each) for each in targets
    }


def _names_fit(fits: bool, given: tuple[str, ...], actions: str, settings: ArraySettings) -> bool:
    if not fits and settings.action_names:
        raise RecordingError(
            f"arrays.action_names gives {listed(given)}, which is not one name for each control or class of {actions}."
        )
    return bool(given) and bool(fits)


def _numbered(member: Member, known: tuple[str, ...], settings: ArraySettings) -> Array:
    """Actions in words need the whole list of them, since each file may use only some. `w+a` is two keys."""
    pressed = [[each.strip() for each in text.split("+") if each.strip()] for text in member.texts()]
    used = sorted({printable(each) for row in pressed for each in row})
    are_buttons = settings.action_kind == "buttons" or (
        not settings.action_kind and any(len(row) != 1 for row in pressed)
    )
    if set(used) - set(known) or (not settings.action_kind and are_buttons):
        if len(used) > _MOST_CLASSES:
            member.require_numbers()
        every = [*known, *(each for each in used if each not in known)]
        raise DoubtError(
            f"{member.name} holds words, so every action that any recording uses has to be listed.",
            {"action_kind": "buttons" if are_buttons else "label", "action_names": every},
        )
    member.limits.require("column_mb", len(pressed) * len(known) * 8, "its actions take {}")
    table = np.array([[name in map(printable, row) for name in known] for row in pressed])
    return table if are_buttons or any(len(row) != 1 for row in pressed) else table.argmax(axis=1)


def _is_minus_one(controls: Controls, firsts: Array, lasts: Array) -> Array:
    """The dummy of a label, where it is on every episode's first row or every one's last, and on no other."""
    column, *others = controls.columns.values()
    marked = (column[:, 0] == -1) & (not others and column.shape[1] == 1 and column.dtype.kind == "i")
    return np.asarray(marked & ((marked == firsts).all() or (marked == lasts).all()))


def _is_whole(column: Array) -> bool:
    return bool((abs(column.astype(np.float64)) < 2**53).all() and (column == np.rint(column.astype(np.float64))).all())


def _as_whole(name: str, column: Array, kind: str) -> Array:
    if not _is_whole(column):
        raise RecordingError(
            f"{name} holds fractions, and arrays.action_kind={kind} needs whole numbers. Set continuous."
        )
    return column.astype(np.int64)


def _no_action(name: str, step: int, *, is_nan: bool = False) -> RecordingError:
    return RecordingError(f"{name} holds {'a NaN' if is_nan else 'no value'} at step {step}. Mend what produced it.")
