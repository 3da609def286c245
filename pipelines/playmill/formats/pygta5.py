"""Reads pygta5's recordings: an (n, 2) object array, in which each row is one frame and a one-hot list of keys."""

import numpy as np

from playmill.formats import values
from playmill.formats.frame_table import frame_table_in, read_frame_table, starts_with_a_frame
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.formats.tedd_classes import CLASS_NAMES
from playmill.model.errors import RecordingError
from playmill.model.messages import Message
from playmill.model.names import ACTION, BRANCHES, FRAMES, LABEL, NO_CLASS
from playmill.model.schema import Schema

_NINE_CLASSES = np.array([CLASS_NAMES.index(name) for name in ("W", "S", "A", "D", "AW", "DW", "AS", "DS", "none")])
_NO_KEY = 'some rows have no key. arrays.action_kind="label" makes those a class of their own.'
_SEVERAL_KEYS = 'some rows have several keys at once. arrays.action_kind="buttons" keeps every row, as branches.'


def _recognises(source: Source) -> bool:
    """Tells whether the file is an (n, 2) array of objects that starts with an image.

    Forks of pygta5 that save a vector in place of the frame are left to the reader of plain arrays.
    """
    member = frame_table_in(source, 1)
    return member is not None and starts_with_a_frame(member)


def _read(source: Source, sink: Sink) -> Recording:
    (member,) = source.members.values()
    # pygta5's screen grabber converts to RGB, and its recorder then swaps the channels again.
    order = source.settings.channel_order or "bgr"
    sink.expect_images(order)
    table = read_frame_table(member, sink)
    kind, names = source.settings.arrays.action_kind, source.settings.arrays.action_names
    pressed, positions, width = table.keys.sum(axis=1), table.keys.argmax(axis=1), table.keys.shape[1]
    if len(names) not in (0, width):
        raise RecordingError(
            f"arrays.action_names gives {len(names)} names, and its rows have {width} keys.", code="wrong_action_names"
        )
    if kind in ("buttons", "continuous"):
        targets = values.as_targets({"keys": table.keys.astype(bool if kind == "buttons" else float)}, as_label=False)
        class_names: tuple[str, ...] = ()
    elif width == len(_NINE_CLASSES) and not names:
        idle = CLASS_NAMES.index("none") if kind else NO_CLASS
        targets = {LABEL: np.select([pressed == 1, pressed == 0], [_NINE_CLASSES[positions], idle], NO_CLASS)}
        class_names = CLASS_NAMES
    else:
        targets = {LABEL: np.select([pressed == 1, pressed == 0], [positions, width if kind else NO_CLASS], NO_CLASS)}
        class_names = (*(names or map(str, range(width))), *(["none"] if kind else []))
    order = order if table.frame.shape[2] == 3 else "rgb"
    schema = Schema(
        inputs=(table.frame,),
        targets=values.streams_of(targets, {ACTION: names, BRANCHES: names}),
        timeline=False,  # These files are often balanced and shuffled already.
        channel_order=order,
        class_names=class_names,
    )
    doubts = []
    if not kind and not pressed.all():
        doubts.append(Message("rows_with_no_key", _NO_KEY))
    if class_names and pressed.max() > 1:
        doubts.append(Message("rows_with_several_keys", _SEVERAL_KEYS))
    conventions = Conventions(channel_order=order, doubts=tuple(doubts))
    rows = values.unordered_rows({FRAMES: table.slots} | targets)
    return Recording(schema, rows, conventions, table.damage)


PYGTA5 = Reader(
    "pygta5",
    revision=2,
    accepts="pygta5 NPY files",
    recognises=_recognises,
    read=_read,
    suffixes=(".npy", ".npz"),
    settings_used=("arrays", "channel_order"),
)
