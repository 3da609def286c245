"""Chooses how each control of a table is resampled, from its name and its values, and applies that rule."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from playmill.formats.layout import names
from playmill.formats.layout.steps import Notes
from playmill.model.errors import listed, printable
from playmill.model.messages import Message
from playmill.model.names import LABEL
from playmill.model.schema import Stream
from playmill.tables.columns import Array, Columns
from playmill.timed import resampling

Rule = Literal["button", "movement", "axis", "choice"]

_IN_WORDS = {"button": "down at any moment", "movement": "summed", "axis": "last value", "choice": "briefest class"}
_CHANGE = re.compile(r"(mouse)?(d(x|y|z|yaw|pitch|roll|wheel)|delta[a-z]*|[xy]?rel[xy]?|relative)")
_POINTERS = {"mouse", "mousex", "mousey", "cursor", "pointer"}
_MOVES = {"move", "movement", "motion"}
_POSITIONS = {"pos", "position", "abs", "absolute"}
_SUMMED_ALONE = {"wheel", "mousewheel", "scroll", "camera"}
"""Words for movement, unless another word changes their sense, as in `steering_wheel`. `camera` is MineRL's turn."""
_PLAIN_WORDS = {"action", "actions", "act", "mouse", "x", "y", "h", "v", "horizontal", "vertical"}
_AXES = {*names.AMOUNTS, *_POINTERS, *_POSITIONS, "axis", "axes", "stick", "joystick", "trigger", "wheel", "x", "y"}
_MOST_CHOICES = 32
_USUAL_SHARE = 1 / 3


class Control(NamedTuple):
    """One column of a target, and the rule by which it is resampled."""

    name: str
    target: str
    position: int
    rule: Rule

    def values(self, rows: Columns) -> Array:
        """Returns a view of this control's value in each row."""
        return rows[self.target].reshape(len(rows[self.target]), -1)[:, self.position]


def choose_rules(rows: Columns, targets: Sequence[Stream], member: str, notes: Notes) -> list[Control]:
    """Returns each control of the `targets` with its rule, and writes the choices in `notes`.

    Controls with no names go by `member`, the name of the array that held them.
    """
    controls, by_rule = [], defaultdict(list)
    for stream in targets:
        for position, values in enumerate(rows[stream.name].reshape(len(rows[stream.name]), -1).T):
            name = stream.names[position] if stream.names else printable(member)
            rule = _rule_of(name, values, notes, is_label=stream.name == LABEL)
            name = f"{name}_{position}" if stream.shape and stream.shape != (1,) and not stream.names else name
            controls.append(Control(name, stream.name, position, rule))
            by_rule[rule].append(name)
    notes.evidence["a step's action"] = "; ".join(
        f"{listed(each)}: {_IN_WORDS[rule]}" for rule, each in by_rule.items()
    )
    return controls


def _rule_of(name: str, values: Array, notes: Notes, *, is_label: bool) -> Rule:
    words = names.words_in(name)
    if _names_movement(name, words):
        return "movement"
    if is_label and not words.isdisjoint(_with_plurals(*names.ACTIONS, *names.LABELS, "y")):
        return "choice"
    distinct, counts = np.unique(values, return_counts=True)
    if np.isin(distinct, (0, 1)).all():
        return "button"
    if words & _POINTERS and not words & _POSITIONS and distinct[0] < 0:
        # A resting mouse moves by zero, while a resting pointer may be anywhere.
        is_movement = distinct[counts.argmax()] == 0
        text = (
            f"{name} could be the mouse's movement, which is summed, or the pointer's position, which is not. It is "
            f"taken as {'movement' if is_movement else 'a position'}. Put `delta` or `pos` in its name, in the file or "
            "in arrays.action_names."
        )
        notes.doubts.append(Message("movement_or_position", text))
        return "movement" if is_movement else "axis"
    has_few_choices = values.dtype.kind != "f" and len(distinct) <= _MOST_CHOICES and distinct[-1] < _MOST_CHOICES
    is_two_keys = np.isin(distinct, (-1, 0, 1)).all()
    return "choice" if is_two_keys or (words.isdisjoint(_AXES) and (is_label or has_few_choices)) else "axis"


def _names_movement(name: str, words: set[str]) -> bool:
    return bool(
        any(map(_CHANGE.fullmatch, words))
        or (words & _POINTERS and words & _MOVES)
        or (words & _SUMMED_ALONE and words <= _SUMMED_ALONE | _PLAIN_WORDS)
        or name.endswith(("movementX", "movementY"))  # A browser's mouse. A game's `movement_x` is a stick.
    )


def _with_plurals(*words: str) -> set[str]:
    return {*words, *(f"{word}s" for word in words)}


def in_steps(rule: Rule, values: Array, starts: Array, stops: Array, edges: Array, slack: float) -> Array:
    """Returns a control's value in each step between `edges`. Each of `values` holds from its start to its stop."""
    if rule == "movement":
        return resampling.sums(starts, values, edges, slack)
    if rule == "button":
        return resampling.held(starts[values != 0], stops[values != 0], edges, slack)
    lasts = values[resampling.last_in_step(starts, edges, slack)]
    if rule == "choice":
        steps, chosen = _choices(values, starts, stops, edges, slack)
        lasts[steps] = chosen
    return lasts


def _choices(values: Array, starts: Array, stops: Array, edges: Array, slack: float) -> tuple[Array, Array]:
    """Returns the steps in which a class begins or ends, and the one class that each of them gets.

    A tap, which has no step to itself, comes first, so that it survives. Next comes a class that is not usual, since
    a usual one most likely means "no key". Then come a tap that touches only this step, and the earliest class.
    """
    begins = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    firsts = np.searchsorted(edges, starts[begins] + slack, side="right") - 1
    lasts = np.maximum(firsts, np.searchsorted(edges, stops[np.append(begins[1:], len(values)) - 1] - slack) - 1)
    shares_next = lasts[:-1] == firsts[1:]
    is_tap = lasts - firsts - np.append(0, shares_next) - np.append(shares_next, 0) < 0
    numbers = np.unique(values, return_inverse=True)[1]
    seconds = np.bincount(numbers, np.minimum(stops, edges[-1]) - np.minimum(starts, edges[-1]))
    is_usual = (seconds > _USUAL_SHARE * seconds.sum())[numbers[begins]]
    runs, steps = np.tile(np.arange(len(begins)), 2), np.append(firsts, lasts)
    order = np.lexsort((runs, (is_tap & (lasts > firsts))[runs], is_usual[runs], ~is_tap[runs], steps))
    best = order[np.unique(steps[order], return_index=True)[1]]
    best = best[(steps[best] >= 0) & (steps[best] < len(edges) - 1)]
    return steps[best], values[begins[runs[best]]]
