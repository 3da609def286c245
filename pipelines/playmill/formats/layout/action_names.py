"""Gives a recording's controls or classes their names: the file's own, or those in `arrays.action_names`.

Where both have a name, it stays with its control, so the setting can change their order and never their meaning.
"""

from itertools import compress, count
from typing import NamedTuple

import numpy as np

from playmill.formats import values
from playmill.model.errors import RecordingError, listed
from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.model.schema import Stream
from playmill.tables.columns import Array, Columns


class Targets(NamedTuple):
    columns: Columns
    streams: tuple[Stream, ...]
    class_names: tuple[str, ...]


def with_class_names(labels: Array, classes: int, own: tuple[str, ...], given: tuple[str, ...], member: str) -> Targets:
    """Returns labels with the file's `own` names for their classes, or with those `given` in the settings.

    `classes` is their number if the rows were one-hot, and otherwise 0.
    """

    def fit(class_names: tuple[str, ...]) -> bool:
        return len(class_names) == classes if classes else len(class_names) > labels.max()

    own = own if fit(own) else ()
    if places := _places_by_name(own, given, may_rename_some=False):
        labels, given = (
            np.array(places)[labels],
            (*given, *(each for each, at in zip(own, places, strict=True) if at >= len(given))),
        )
    elif given and not fit(given):
        raise _wrong_names(given, member)
    return Targets({LABEL: labels}, values.streams_of({LABEL: labels}), given or own)


def with_control_names(columns: Columns, targets: Columns, own: tuple[str, ...], given: tuple[str, ...]) -> Targets:
    """Returns the targets with the file's `own` names for the controls, or in the order of those `given`.

    `columns` has the controls member by member, in the order of `own`. A control that only `given` has is all zeros.
    """
    homes = [ACTION if column.dtype.kind == "f" else BRANCHES for column in columns.values() for _ in column.T]
    recorded = {target: iter(table.T) for target, table in targets.items()}
    controls = [next(recorded[home]) for home in homes]
    if places := _places_by_name(own, given, may_rename_some=True):
        by_place = dict(zip(places, zip(homes, controls, strict=True), strict=True))
        given = (*given, *(each for each, at in zip(own, places, strict=True) if at >= len(given)))
        unused = (homes[-1], np.zeros_like(controls[-1]))
        homes, controls = map(list, zip(*(by_place.get(at, unused) for at in range(len(given))), strict=True))
        targets = {
            each: np.column_stack(list(compress(controls, (home == each for home in homes)))) for each in targets
        }
    elif given and len(given) != len(homes):
        raise _wrong_names(given, listed(columns))
    by_target = {each: tuple(compress(given or own, (home == each for home in homes))) for each in targets}
    return Targets(targets, values.streams_of(targets, by_target), ())


def _places_by_name(own: tuple[str, ...], given: tuple[str, ...], *, may_rename_some: bool) -> list[int]:
    """Returns the place of each of a file's `own` names among those `given`, with any others after them all.

    It returns nothing if `given` is meant to rename them by position, which it is if the two share no name. With
    `may_rename_some`, that is also so if they are equally many, and each shared name has the same place in both.
    """
    places = {name.casefold(): at for at, name in enumerate(given)} | {name: at for at, name in enumerate(given)}
    found = [places.get(name, places.get(name.casefold())) for name in own]
    shared = [(at, place) for at, place in enumerate(found) if place is not None]
    if not shared or (may_rename_some and len(own) == len(given) and all(at == place for at, place in shared)):
        return []
    further = count(len(given))
    return [next(further) if place is None or place in found[:at] else place for at, place in enumerate(found)]


def _wrong_names(given: tuple[str, ...], actions: str) -> RecordingError:
    return RecordingError(
        f"arrays.action_names gives {listed(given)}, which is not one name for each control or class of {actions}.",
        code="wrong_action_names",
    )
