"""Groups the recordings that can share a dataset, and gives each group one schema with the union of their names.

Recordings that were read alike are handled once, as one `Shape`, so the work hardly grows with their number.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from playmill.model.errors import listed
from playmill.model.messages import Message
from playmill.model.names import ACTION, FRAMES, OBS
from playmill.model.schema import Schema
from playmill.sessions.contents import Contents, contents_of, schema_of, union, why_apart
from playmill.sessions.fit import Fit, fit_of
from playmill.sessions.session import Session, Shape
from playmill.timed.controls import MOUSE_DX

_NO_MOUSE = Message(
    "log_lacks_mouse",
    "its log has no mouse, as others do, so the mouse counts as still. Check that no file is missing.",
)
_NOUNS = {FRAMES: "camera", OBS: "state", ACTION: "control"}


def join(sessions: Sequence[Session], current: Schema | None, leader: Session | None) -> list[Session]:
    """Returns the sessions, each with the joined schema of its group. They must come in the order of their paths.

    Where recordings disagree on an order, that of `leader` wins, then that of the dataset so far, which is `current`,
    and then that of the first recording. So a recording that arrives later changes no order.
    """
    shapes = [each.shape for each in sessions]
    counts = Counter(shapes)
    if len({shape.schema for shape in counts}) < 2:
        return list(sessions)
    leading = leader.shape if leader else None
    is_published = {shape: bool(current and fit_of(*shape, current)) for shape in counts}
    preferred = contents_of(*leading) if leading else contents_of(current) if current else None

    def seniority(shape: Shape) -> tuple[bool, ...]:
        # `current` cannot give the order of what it leaves unnamed, but a recording that is like it can.
        schema = shape.schema
        return shape != leading, schema != current, not current or schema.targets != current.targets

    joinable, fits = defaultdict(list), dict[Shape, Fit | None]()
    by_seniority = {shape: number for number, shape in enumerate(sorted(counts, key=seniority))}
    for shape in sorted(counts, key=lambda each: (each != leading, not is_published[each], -counts[each])):
        joinable[contents_of(*shape).rest].append(shape)
    for waiting in joinable.values():
        while waiting:
            fits |= _fits(sorted(_gathered(waiting), key=by_seniority.__getitem__), preferred)
            waiting[:] = [shape for shape in waiting if shape not in fits]
    return [session.with_fit(fits[shape]) for session, shape in zip(sessions, shapes, strict=True)]


def _fits(group: Sequence[Shape], preferred: Contents | None) -> dict[Shape, Fit | None]:
    """Returns how each shape lies within the group's union, or None where it is that union.

    A shape that leaves something unnamed may have lost its place as the union grew, and is then left out.
    """
    if all(shape.schema == group[0].schema for shape in group):
        return dict.fromkeys(group)
    schema = schema_of(union([contents_of(*shape) for shape in group], preferred))
    fits = {shape: None if shape.schema == schema else fit_of(*shape, schema) for shape in group}
    fitting = [shape for shape, fit in fits.items() if fit or shape.schema == schema]
    return fits if len(fitting) == len(group) else _fits(fitting or group[:1], preferred)


def _gathered(shapes: Sequence[Shape]) -> list[Shape]:
    """Returns the first of `shapes` with all that can join it, directly or by the names that another one adds."""
    group, united, others = [shapes[0]], contents_of(*shapes[0]), shapes[1:]
    while True:
        apart = []
        for shape in others:
            if why_apart(contents := contents_of(*shape), united) is None:
                group.append(shape)
                united = union([united, contents])
            else:
                apart.append(shape)
        if len(apart) == len(others):
            return group
        others = apart


def joining_warnings(session: Session) -> Iterator[Message]:
    """Yields warnings of the values that joining made up for a recording. A lacking button or class needs none."""
    if not (fit := session.fit):
        return
    lacking = {kind: names for kind, names in fit.lacking.items() if names}
    # A log of events has only the keys that were pressed, and the pad only if one was used.
    if session.conventions.is_from_events and MOUSE_DX in lacking.pop(ACTION, ()):
        yield _NO_MOUSE
    if lacking:
        named = " and ".join(f"the {_NOUNS[kind]} {listed(names)}" for kind, names in lacking.items())
        filling = " and ".join(dict.fromkeys("black frames" if kind == FRAMES else "zeros" for kind in lacking))
        yield Message(
            "filled_with_zeros",
            f"it lacks {named}, which other recordings have, so its samples have {filling} there. If a model should "
            "not learn from those, exclude it, or leave out whole arrays with arrays.observations and arrays.actions.",
        )
    if fit.by_position and (state := fit.joined.input(OBS)):
        yield Message(
            "state_joined_by_position",
            f"it has no names for the entries of its state, as other recordings do, so they are taken to be "
            f"{listed(state.names)}. If its order is another, exclude it.",
        )


def similar_names(schema: Schema) -> Iterator[Message]:
    """Yields a warning of classes or controls that count as different, though they are spelt nearly alike."""
    spellings = defaultdict(list)
    for name in (*schema.class_names, *(name for each in schema.targets for name in each.names)):
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(" .") or name].append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(set(names)) > 1]:
        yield Message(
            "similar_names", f"{listed(alike, 3)} count as different actions. If they are one, spell it one way."
        )
