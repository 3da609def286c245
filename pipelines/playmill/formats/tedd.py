"""Reads the recordings of T.E.D.D. 1104, whose samples are five frames and the controls that were held.

Version 2 saves an (n, 6) object array, each row five BGR frames and the keys [A, D, W, S]. Versions 3 and 5 save a
folder of JPEGs, each five frames side by side, with the controls in its name.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.formats import values
from playmill.formats.containers.pictures import decode
from playmill.formats.folders import Folder
from playmill.formats.frame_table import frame_table_in, read_frame_table
from playmill.formats.limits import Limits
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.formats.tedd_classes import CLASS_NAMES, CLASS_STICKS, KEYS, labels_of_keys, labels_of_sticks
from playmill.model.errors import BrokenFileError, RecordingError, printable
from playmill.model.messages import Message
from playmill.model.names import ACTION, FRAMES, HAS_TARGET, LABEL
from playmill.model.schema import Schema, Stream, describe
from playmill.storage.codecs import Original
from playmill.tables.columns import Array

_PICTURE_NAME = re.compile(r"([KC]?)([0-9]+)[_%](.*)\.jpe?g", re.IGNORECASE | re.ASCII)
_NUMBER = r"-?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]{1,2})?"
_CONTROLS = {
    "": re.compile(r"([0-8])"),
    "K": re.compile(r"(?:(?:-1|[0-8])_){4}([0-8])"),  # T.E.D.D.'s converter writes -1 for the earlier frames.
    "C": re.compile(rf"(?:{_NUMBER},{_NUMBER},{_NUMBER}_){{4}}({_NUMBER}),({_NUMBER}),({_NUMBER})", re.IGNORECASE),
}
WINDOW = 5
CONVENTIONS = Conventions(min_classes=3, few_classes_remedy="Run the recorder as administrator", channel_order="bgr")


def _schema(frame: Stream, *more_targets: Stream) -> Schema:
    return Schema(
        inputs=(frame,),
        targets=(Stream(name=LABEL, kind="label", shape=(), dtype="int64"), *more_targets),
        timeline=False,
        window=WINDOW,
        channel_order="bgr",
        class_names=CLASS_NAMES,
        default_recipe="tedd",
    )


def _read_table(source: Source, sink: Sink) -> Recording:
    (member,) = source.members.values()
    order = {"channel_order": source.settings.channel_order or CONVENTIONS.channel_order}
    sink.expect_images(order["channel_order"], WINDOW)
    table = read_frame_table(member, sink)
    if table.frame.shape[2] != 3 or table.keys.shape[1] != len(KEYS):
        raise RecordingError(
            f"its rows hold {table.frame} and {table.keys.shape[1]} keys, but T.E.D.D. records "
            "three channels and the keys [A, D, W, S]. Check what the recorder saves.",
            code="not_tedd_rows",
        )
    rows = values.unordered_rows({FRAMES: table.slots, LABEL: labels_of_keys(table.keys)})
    schema, conventions = _schema(table.frame).model_copy(update=order), CONVENTIONS.model_copy(update=order)
    return Recording(schema, rows, conventions, table.damage)


TEDD = Reader(
    "tedd",
    revision=1,
    accepts="T.E.D.D. NPZ files",
    recognises=lambda source: frame_table_in(source, WINDOW) is not None,
    read=_read_table,
    suffixes=(".npz", ".npy"),
    kept_share=0.3,
    settings_used=("channel_order",),
)


class _Picture(NamedTuple):
    number: int
    location: Path
    from_controller: bool
    stick: tuple[float, float] | None
    """The controls as (steer, pedal), or None if the picture's name does not give them."""


def _read_jpegs(source: Source, sink: Sink) -> Recording:
    pictures = [_parse_name(source.path / name) for name in source.files.pictures]
    pictures.sort(key=lambda picture: (picture.number, picture.location.name))
    slots = np.zeros((len(pictures), WINDOW), np.int32)
    usable = np.zeros(len(pictures), bool)
    frame: Stream | None = None
    faults = []
    sink.expect_images("bgr", WINDOW)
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
                f"the frames change from {frame} to {found} at {picture.location.name}. Give each size a folder.",
                code="shape_changes",
            )
        sink.expected_bytes = frames.nbytes * len(pictures)
        slots[row] = [sink.add_frame(each, Original(jpeg, at)) for at, each in enumerate(frames)]
        usable[row] = True
    if frame is None:
        raise BrokenFileError(f"none of its pictures is a T.E.D.D. sample ({faults[0]})")

    sticks = np.array([picture.stick or (0, 0) for picture in pictures], np.float64)
    actions = values.as_float32(sticks, "the controller")
    rows = values.unordered_rows({FRAMES: slots, LABEL: labels_of_sticks(sticks)}) | {HAS_TARGET: usable}
    schema = _schema(frame)
    if any(picture.from_controller for picture in pictures):
        rows[ACTION] = actions
        schema = _schema(frame, describe(ACTION, rows[ACTION]))
    damage = None
    if faults:
        damage = Message("lost_pictures", f"dropped {len(faults)} of {len(pictures)} pictures, such as {faults[0]}.")
    return Recording(schema, rows, CONVENTIONS.model_copy(update={"channel_order": "rgb"}), damage)


def _parse_name(location: Path) -> _Picture:
    name = _PICTURE_NAME.fullmatch(location.name)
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
    if width % WINDOW:
        raise BrokenFileError(f"its width, {width}, is not that of {WINDOW} frames")
    # Stored as BGR, so that these can share a dataset with the NPZ recordings.
    frames = strip.reshape(height, WINDOW, -1, 3).swapaxes(0, 1)
    return jpeg, np.stack([frames[..., channel] for channel in (2, 1, 0)], axis=-1)


def sample_pictures(folder: Folder) -> list[str]:
    """Lists the JPEGs that are named roughly like samples, so that a misnamed one is reported and not passed over."""
    return [name for name in folder.with_suffix((".jpg", ".jpeg")) if _PICTURE_NAME.fullmatch(name)]


def gives_controls(name: str) -> bool:
    return _parse_name(Path(name)).stick is not None


TEDD_JPEG = Reader(
    "tedd-jpeg",
    revision=3,
    accepts="folders of T.E.D.D. JPEGs",
    recognises=lambda source: bool(source.files.pictures),
    read=_read_jpegs,
    kept_share=10,
)
