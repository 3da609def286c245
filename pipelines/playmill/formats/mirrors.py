"""Says which controls to negate or swap when a frame is mirrored, for the formats whose controls are fixed."""

from collections.abc import Iterable
from typing import NamedTuple

from playmill.formats.donkeycar import DONKEYCAR, STEERING_NAMES
from playmill.formats.driving import SIDE_CAMERAS, STEERING
from playmill.formats.tedd_classes import CLASS_NAMES
from playmill.model.names import ACTION
from playmill.model.schema import Schema

_STEERING = {DONKEYCAR.name: STEERING_NAMES} | {name: (control,) for name, control in STEERING.items()}


class Mirrored(NamedTuple):
    negate: tuple[str, ...] = ()
    swap: tuple[tuple[str, ...], ...] = ()


def known_mirror(formats: Iterable[str], schema: Schema) -> Mirrored | None:
    """Returns the controls to negate, and the classes or cameras to swap, when these formats' frames are mirrored.

    It is None for a format whose controls are not known, or if the settings have renamed the controls, or taken only
    one of the two side cameras.
    """
    controls = schema.controls.get(ACTION, [])
    if schema.class_names == CLASS_NAMES:  # A controller's first axis steers.
        return Mirrored(tuple(controls[:1]), (("A", "D"), ("AW", "DW"), ("AS", "DS")))
    steering = tuple(sorted({name for each in formats for name in _STEERING.get(each, ()) if name in controls}))
    sides = [each for each in schema.sensors if each.name in SIDE_CAMERAS]
    return Mirrored(steering, (SIDE_CAMERAS,) if sides else ()) if steering and len(sides) != 1 else None
