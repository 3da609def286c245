"""T.E.D.D. v3 and v5: a folder of JPEGs, each five frames side by side, with the controls in its name."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.captures.scan import PartNames
from playmill.formats import tedd, values
from playmill.formats.containers.pictures import decode
from playmill.formats.limits import Limits
from playmill.formats.reader import Reader, Recording, Sink, Source
from playmill.formats.tedd_classes import CLASS_STICKS, labels_of_sticks
from playmill.model.errors import BrokenFileError, RecordingError, printable
from playmill.model.names import ACTION, FRAMES, HAS_TARGET, LABEL
from playmill.model.schema import Stream, describe
from playmill.storage.codecs import Original
from playmill.tables.columns import Array

_PART = re.compile(r"([KC]?)([0-9]+)[_%](.*)\.jpe?g", re.IGNORECASE | re.ASCII)
_NUMBER = r"-?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]{1,2})?"
_CONTROLS = {
    "": re.compile(r"([0-8])"),
    "K": re.compile(r"(?:(?:-1|[0-8])_){4}([0-8])"),  # Its converter from v3 writes -1 for the earlier frames.
    "C": re.compile(rf"(?:{_NUMBER},{_NUMBER},{_NUMBER}_){{4}}({_NUMBER}),({_NUMBER}),({_NUMBER})", re.IGNORECASE),
}


class _Picture(NamedTuple):
    number: int
    location: Path
    from_controller: bool
    stick: tuple[float, float] | None
    """None where the name does not give the controls."""


def _read(source: Source, sink: Sink) -> Recording:
    pictures = sorted(map(_parse_name, source.parts), key=lambda picture: (picture.number, picture.location.name))
    slots = np.zeros((len(pictures), tedd.WINDOW), np.int32)
    usable = np.zeros(len(pictures), bool)
    frame: Stream | None = None
    faults = []
    sink.expect_images("bgr", tedd.WINDOW)
    for row, picture in enumerate(pictures):
        try:
            jpeg, frames = _frames(picture, source.limits)
        except BrokenFileError as error:
            faults.append(printable(f"{picture.location.name}: {error.cause}"))
            continue
        found = describe(FRAMES, frames)
        frame = frame or found
        if found != frame:
            raise RecordingError(
                f"the frames change from {frame} to {found} at {picture.location.name}. Give each size a folder."
            )
        sink.expected_bytes = frames.nbytes * len(pictures)
        slots[row], usable[row] = [sink.add_frame(each, Original(jpeg, at)) for at, each in enumerate(frames)], True
    if frame is None:
        raise BrokenFileError(f"none of its pictures is a T.E.D.D. sample ({faults[0]})")

    sticks = np.array([picture.stick or (0, 0) for picture in pictures], np.float64)
    actions = values.as_float32(sticks, "the controller")
    rows = values.unordered_rows({FRAMES: slots, LABEL: labels_of_sticks(sticks)}) | {HAS_TARGET: usable}
    schema = tedd.schema_of(frame)
    if any(picture.from_controller for picture in pictures):
        rows[ACTION] = actions
        schema = tedd.schema_of(frame, describe(ACTION, rows[ACTION]))
    damage = f"dropped {len(faults)} of {len(pictures)} pictures, such as {faults[0]}." if faults else None
    return Recording(schema, rows, tedd.CONVENTIONS.model_copy(update={"channel_order": "rgb"}), damage)


def _parse_name(location: Path) -> _Picture:
    name = _PART.fullmatch(location.name)
    assert name
    device = name[1].upper()
    stick = None
    if controls := _CONTROLS[device].fullmatch(name[3]):
        if device == "C":
            steer, brake, throttle = map(float, controls.groups())
            stick = steer, (throttle - brake) / 2
        else:
            stick = tuple(CLASS_STICKS[int(controls[1])].tolist())
    return _Picture(int(name[2]), location, device == "C", stick)


def _frames(picture: _Picture, limits: Limits) -> tuple[bytes, Array]:
    if picture.stick is None:
        raise BrokenFileError("its name does not give the controls")
    limits.require("frame_mb", picture.location.stat().st_size, "a picture in it takes {}")
    strip = decode(jpeg := picture.location.read_bytes(), "JPEG", limits)
    height, width, _ = strip.shape
    if width % tedd.WINDOW:
        raise BrokenFileError(f"its width, {width}, is not that of {tedd.WINDOW} frames")
    # Stored as BGR, so that these can share a dataset with the NPZ recordings.
    frames = strip.reshape(height, tedd.WINDOW, -1, 3).swapaxes(0, 1)
    return jpeg, np.stack([frames[..., channel] for channel in (2, 1, 0)], axis=-1)


PICTURE_NAMES = PartNames(_PART, lambda name: _parse_name(Path(name)).stick is not None)
TEDD_JPEG = Reader(
    "tedd-jpeg",
    3,
    "folders of T.E.D.D. JPEGs",
    lambda source: bool(source.parts),
    read=_read,
    kept_share=10,
)
