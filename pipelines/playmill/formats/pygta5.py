"""pygta5: an (n, 2) object array, each row one frame and a one-hot list."""

import numpy as np

from playmill.formats import values
from playmill.formats.frame_table import is_frame_table, only_member, read_frame_table
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.formats.tedd_classes import CLASS_NAMES
from playmill.model.names import FRAMES, LABEL, NO_CLASS
from playmill.model.schema import Schema, Stream

_NINE_CLASSES = np.array([CLASS_NAMES.index(name) for name in ("W", "S", "A", "D", "AW", "DW", "AS", "DS", "none")])


def _read(source: Source, sink: Sink) -> Recording:
    (member,) = source.members.values()
    table = read_frame_table(member, sink)
    positions, classes = table.keys.argmax(axis=1), table.keys.shape[1]
    are_keys = classes == len(_NINE_CLASSES)
    labels = np.where(table.keys.sum(axis=1) == 1, _NINE_CLASSES[positions] if are_keys else positions, NO_CLASS)
    schema = Schema(
        inputs=(table.frame,),
        targets=(Stream(name=LABEL, kind="label", shape=(), dtype="int64"),),
        timeline=False,  # These files are often balanced and shuffled already.
        class_names=CLASS_NAMES if are_keys else tuple(map(str, range(classes))),
    )
    rows = values.unordered_rows({FRAMES: table.slots, LABEL: labels.astype(np.int64)})
    return Recording(schema, rows, Conventions(), table.damage, salvaged=bool(table.damage))


PYGTA5 = Reader(
    "pygta5",
    1,
    "pygta5 NPY files",
    lambda source: is_frame_table(only_member(source), 1),
    _read,
    suffixes=(".npy", ".npz"),
)
