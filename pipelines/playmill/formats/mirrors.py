"""What a mirror image does to the controls and cameras of the formats that have fixed ones."""

from collections.abc import Iterable
from typing import NamedTuple

from playmill.formats.tedd_classes import CLASS_NAMES
from playmill.model.names import ACTION
from playmill.model.schema import Schema

_STEERING = {"udacity": "steering", "donkeycar": "user/angle", "tensorkart": "x"}
_CAMERAS = ("left", "right")


class Mirrored(NamedTuple):
    negate: tuple[str, ...] = ()
    swap: tuple[tuple[str, str], ...] = ()


def known_mirror(formats: Iterable[str], schema: Schema) -> Mirrored | None:
    """None too where the settings have renamed the controls, or taken one side's camera without the other's."""
    controls = schema.controls.get(ACTION, [])
    if schema.class_names == CLASS_NAMES:  # A controller's first axis steers.
        return Mirrored(tuple(controls[:1]), (("A", "D"), ("AW", "DW"), ("AS", "DS")))
    steering = tuple({_STEERING[each] for each in formats if _STEERING.get(each) in controls})
    sides = [each for each in schema.sensors if each.name in _CAMERAS]
    return Mirrored(steering, (_CAMERAS,) if sides else ()) if steering and len(sides) != 1 else None
