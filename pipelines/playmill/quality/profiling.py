"""Measures a session for the audits: its faulty rows, its look, and its use of the controls."""

from itertools import islice
from pathlib import Path

import numpy as np

from playmill.formats.tedd_classes import CLASS_KEYS, CLASS_NAMES, KEYS
from playmill.model.names import ACTION, BRANCHES, EPISODE, HAS_TARGET, LABEL, LOST_ACTION, MISSING, NO_CLASS, OBS, TIME
from playmill.model.schema import Schema
from playmill.normalize.picks import read_frames
from playmill.quality import stretches, units
from playmill.quality.idle import idle_seconds_of, lasting, without_input
from playmill.quality.pace import pace_of
from playmill.quality.profile import KEYBOARD, MOUSE, NEVER, THE_LABEL, Longest, Profile, packed
from playmill.sessions.inputs import open_input
from playmill.sessions.session import Session, read_rows, require_sound
from playmill.sessions.view import view_of
from playmill.storage.forms import PLAIN
from playmill.tables.columns import Array, Columns, runs_of
from playmill.timed.controls import MOUSE_AMOUNTS, MOUSE_BUTTONS, MOUSE_DX, MOUSE_DY, PAD

_WAITING = 0.3  # Under this share of the mean change, the player is taken to be waiting.
_USUAL_HOLD_SECONDS = 10  # A player may do or leave anything for this long, however seldom that happens.

_MOST_CHOICES, _MOST_OF_A_BRANCH = 32, 8

_MOST_VALUES = 1 << 18


@np.errstate(all="ignore")  # Recordings may hold any finite number.
def profile_of(session: Session, folder: Path, idle_seconds: float | None = None) -> Profile:
    """Measures the session in `folder`. `idle_seconds` is the setting of that name."""
    rows, schema = read_rows([session], [folder]), session.sample_schema
    view = view_of(rows, session, folder)
    has_action = rows_with_action(rows)
    count, acted = len(has_action), np.flatnonzero(has_action)
    # Without an order, rows that are alike say nothing, but a black one is still black.
    ordered = schema.timeline or schema.window > 1
    change, contrast = view.change_and_contrast()
    actions = [rows[tensor.name] for tensor in schema.targets]
    is_play = ~rows[MISSING] if MISSING in rows else np.ones(count, bool)
    idle_seconds, is_from_events = idle_seconds_of(session, idle_seconds), session.conventions.is_from_events
    at_rest = without_input(rows, schema) if idle_seconds else _no_key(rows, count)
    fault = stretches.faults(view, change if ordered else None, contrast, at_rest, actions, is_play)
    faulty = {kind: fault == number for number, kind in enumerate(stretches.KINDS, 1)}
    if idle_seconds:
        faulty["idle"] |= lasting(at_rest, rows, idle_seconds)
    is_clean = is_play & (fault == 0) & ~faulty["idle"]
    targets = {tensor.name: rows[tensor.name][acted] for tensor in schema.targets}
    keys = keys_of(targets, schema) if ordered and len(acted) else {}
    look = view.look(is_clean) if view.is_main else None
    is_timed, is_video = ordered and TIME in rows, session.format == "video"
    step_seconds, losses = pace_of(rows[TIME], rows[EPISODE], is_video=is_video) if is_timed else (None, [])
    held = {name: _longest(key != 0, acted, np.append(True, key[1:] != key[:-1])) for name, key in keys.items()}
    released = {name: _longest(key == 0, acted, change=change[acted]) for name, key in keys.items()}
    if is_from_events and keys:
        held, released = _runs_of_events(rows, schema.controls[ACTION])
    return Profile(
        rows=count,
        is_image=view.is_image,
        stretches=[
            (kind, start, stop) for kind, mask in faulty.items() for start, stop in np.transpose(runs_of(mask)).tolist()
        ],
        held=held,
        released=released,
        # Rounded down, so that only a key that is never up has 1.
        shares={name: int((key != 0).sum()) * 1000 // len(key) / 1000 for name, key in keys.items()},
        look=None if look is None else packed(look.astype(np.float32)),
        look_shape=() if look is None else look.shape,
        # A mouse has no stops, so its fastest flick says nothing of the recorder.
        ranges=_ranges(targets, schema) if len(acted) and not is_from_events else {},
        label_step=int(np.gcd.reduce(targets[LABEL])) if LABEL in targets else 0,
        step_seconds=step_seconds,
        losses=losses,
        is_from_events=is_from_events,
        idle_seconds=idle_seconds,
        has_rest=not idle_seconds or bool(at_rest.any()),
        short_pauses=stretches.short_pauses(view) if ordered else [],
        sizes={} if is_from_events else _sizes(session, folder, rows, acted),
    )


def rows_with_action(rows: Columns) -> Array:
    has_action = rows[HAS_TARGET] & ~rows.get(LOST_ACTION, np.False_)
    return np.asarray(has_action & (rows[LABEL] != NO_CLASS) if LABEL in rows else has_action)


def _sizes(session: Session, folder: Path, rows: Columns, acted: Array) -> dict[str, str]:
    """Returns a profile's `sizes`, measured at the rows `acted`, which have an action."""
    pairs = units.neighbours(acted)
    sizes = {ACTION: units.sizes_of(rows[ACTION][pairs])} if ACTION in rows and len(pairs) else {}
    if (state := session.sample_schema.input(OBS)) and len(state.shape) == 1 and len(pairs):
        require_sound(folder, session, PLAIN.file_name(OBS))
        vectors = open_input(session, folder, state, lambda _: [PLAIN])
        most = max(1, _MOST_VALUES // state.shape[0])
        slots = rows[OBS][pairs[:: -(-len(pairs) // most)], -1]
        sizes[OBS] = units.sizes_of(read_frames(vectors, slots.ravel()).reshape(*slots.shape, -1))
    return sizes


def _runs_of_events(rows: Columns, names: list[str]) -> tuple[dict[str, Longest], dict[str, Longest]]:
    """Returns a profile's `held` and `released` for controls that come from a log of events.

    A lost release makes one key or button stick. A listener that stops loses a whole device for the rest of the
    recording, whereas a player may well leave any one key alone for an hour: only the pictures can show that dead.
    """
    active = np.flatnonzero(rows[ACTION].any(axis=1))
    is_used = dict(zip(names, (rows[ACTION] != 0)[active].T, strict=True))
    usual_hold = int(np.searchsorted(rows[TIME], rows[TIME][0] + _USUAL_HOLD_SECONDS))
    held, released = {}, {}
    for name in (each for each in names if each not in MOUSE_AMOUNTS and not each.startswith(PAD)):
        start, stop, runner_up, count = _longest(is_used[name], active, np.diff(active, prepend=0) > 1)
        held[name] = start, stop, max(runner_up, usual_hold), count
        start, stop, runner_up, count = _longest(~is_used[name], active)
        released[name] = start, stop, max(runner_up, usual_hold), count
    devices = {KEYBOARD: held.keys() - set(MOUSE_BUTTONS), MOUSE: {MOUSE_DX, MOUSE_DY} & set(names)}
    for device, controls in devices.items():
        in_use = np.logical_or.reduce([is_used[name] for name in controls], initial=False)
        if in_use.any():
            start, stop, runner_up, count = _longest(~in_use, active)
            runner_up = max(runner_up, usual_hold) if stop > active[-1] else stop - start
            held[device], released[device] = (0, 0, 0, count), (start, stop, runner_up, count)
    return held, released


def _longest(mask: Array, rows: Array, breaks: Array | None = None, change: Array | None = None) -> Longest:
    """Returns the longest run of true in `mask` as (start row, stop row, second longest length, number of runs).

    `rows` has the row number of each position, and a new run starts wherever `breaks` is true. If `change`, each
    position's motion, is low in the longest run, the player was only waiting. That run's own length is then given as
    the second longest, so it is never reported.
    """
    starts, stops = runs_of(mask, breaks)
    if not len(starts):
        return NEVER
    lengths = stops - starts
    best = int(lengths.argmax())
    runner_up = int(np.delete(lengths, best).max(initial=0))
    if change is not None and change[starts[best] : stops[best]].mean() < _WAITING * change.mean():
        runner_up = int(lengths[best])
    return int(rows[starts[best]]), int(rows[stops[best] - 1]) + 1, runner_up, len(starts)


def _ranges(targets: Columns, schema: Schema) -> dict[str, tuple[float, float]]:
    """Returns the least and greatest value of each continuous control, and of the label if its classes are unnamed."""
    columns = {THE_LABEL: targets[LABEL]} if LABEL in targets and not schema.class_names else {}
    columns |= _amounts_of(targets, schema)
    return {name: (column.min().item(), column.max().item()) for name, column in columns.items()}


def keys_of(rows: Columns, schema: Schema) -> Columns:
    """Returns a column for each key, choice or continuous control, which is zero where that is not used."""
    if schema.class_names == CLASS_NAMES:
        down = CLASS_KEYS[rows[LABEL]]
        return {f"the key {key}": down[:, number] for number, key in enumerate(KEYS)}
    columns = {}
    if LABEL in rows:
        for label in range(min(int(rows[LABEL].max()) + 1, _MOST_CHOICES)):
            columns[f"class {schema.class_name(label)}"] = rows[LABEL] == label
    return columns | _choices_of(rows, schema) | _amounts_of(rows, schema)


def _amounts_of(rows: Columns, schema: Schema) -> Columns:
    """Returns a column for each of up to 32 continuous controls. The mouse's come first, as they show best."""
    columns = zip(schema.controls[ACTION], rows[ACTION].T, strict=True) if ACTION in rows else ()
    return dict(sorted(columns, key=lambda each: each[0] not in MOUSE_AMOUNTS)[:_MOST_CHOICES])


def _choices_of(rows: Columns, schema: Schema) -> Columns:
    """Returns, by name, a mask of the rows that make each choice of each branch of a multi-discrete action.

    Choice 0 means doing nothing, and is left out. It returns 32 masks at most.
    """
    columns = {}
    for branch, name in enumerate(schema.controls.get(BRANCHES, [])[:_MOST_CHOICES]):
        choices = rows[BRANCHES][:, branch]
        is_button = not schema.branch_sizes or schema.branch_sizes[branch] == 2
        for choice in range(1, min(int(choices.max()) + 1, _MOST_OF_A_BRANCH)):
            columns[name if is_button and choice == 1 else f"choice {choice} of {name}"] = choices == choice
    return dict(islice(columns.items(), _MOST_CHOICES))


def _no_key(rows: Columns, count: int) -> Array:
    """Returns a mask of the rows whose actions are all 0, which is taken to mean doing nothing."""
    at_rest = np.ones(count, bool)
    for name in rows.keys() & {LABEL, ACTION, BRANCHES}:
        at_rest &= (rows[name].reshape(count, -1) == 0).all(axis=1)
    return at_rest
