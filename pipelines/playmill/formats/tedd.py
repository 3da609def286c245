"""T.E.D.D. 1104 v2: an (n, 6) object array, each row five BGR frames and the keys [A, D, W, S]."""

import numpy as np

from playmill.columns import Array
from playmill.errors import RecordingError
from playmill.formats.frame_table import is_frame_table, only_member, read_frame_table
from playmill.formats.reader import EPISODE, HAS_TARGET, Conventions, Reader, Recording, Sink, Source
from playmill.schema import FRAMES, LABEL, NO_CLASS, Schema, Tensor
from playmill.settings import Settings

WINDOW = 5
KEYS = "ADWS"
CLASS_NAMES = ("none", "A", "D", "W", "S", "AW", "AS", "DW", "DS")
CLASS_KEYS = np.array([[key in name for key in KEYS] for name in CLASS_NAMES])


def _recognises(source: Source) -> bool:
    return is_frame_table(only_member(source), WINDOW)


def _read(source: Source, sink: Sink, _: Settings) -> Recording:
    (member,) = source.members.values()
    table = read_frame_table(member, sink)
    if table.frame.shape[2] != 3 or table.keys.shape[1] != len(KEYS):
        raise RecordingError(
            f"its rows hold {table.frame} and {table.keys.shape[1]} keys, but T.E.D.D. records "
            "three channels and the keys [A, D, W, S]. Check what the recorder saves."
        )
    schema = Schema(
        inputs=(table.frame,),
        targets=(Tensor(name=LABEL, shape=(), dtype="int64"),),
        timeline=False,
        window=WINDOW,
        channel_order="bgr",
        class_names=CLASS_NAMES,
        default_recipe="tedd",
    )
    rows = {
        EPISODE: np.zeros(member.rows, np.int32),
        HAS_TARGET: np.ones(member.rows, bool),
        FRAMES: table.slots,
        LABEL: _labels(table.keys),
    }
    return Recording(schema, rows, Conventions(min_classes=3, few_classes_remedy="Run the recorder as administrator"))


def _labels(keys: Array) -> Array:
    is_class = (keys[:, None] == CLASS_KEYS).all(axis=2)
    return np.where(is_class.any(axis=1), is_class.argmax(axis=1), NO_CLASS).astype(np.int64)


TEDD = Reader("tedd", revision=1, suffixes=(".npz", ".npy"), recognises=_recognises, read=_read)
