"""T.E.D.D. 1104 v2: an (n, 6) object array, each row five BGR frames and the keys [A, D, W, S]."""

from playmill.formats import values
from playmill.formats.frame_table import is_frame_table, only_member, read_frame_table
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.formats.tedd_classes import CLASS_NAMES, KEYS, labels_of_keys
from playmill.model.errors import RecordingError
from playmill.model.names import FRAMES, LABEL
from playmill.model.schema import Schema, Stream

WINDOW = 5
CONVENTIONS = Conventions(min_classes=3, few_classes_remedy="Run the recorder as administrator", channel_order="bgr")


def schema_of(frame: Stream, *more_targets: Stream) -> Schema:
    return Schema(
        inputs=(frame,),
        targets=(Stream(name=LABEL, kind="label", shape=(), dtype="int64"), *more_targets),
        timeline=False,
        window=WINDOW,
        channel_order="bgr",
        class_names=CLASS_NAMES,
        default_recipe="tedd",
    )


def _recognises(source: Source) -> bool:
    return is_frame_table(only_member(source), WINDOW)


def _read(source: Source, sink: Sink) -> Recording:
    (member,) = source.members.values()
    order = {"channel_order": source.settings.channel_order or CONVENTIONS.channel_order}
    sink.expect_images(order["channel_order"], WINDOW)
    table = read_frame_table(member, sink)
    if table.frame.shape[2] != 3 or table.keys.shape[1] != len(KEYS):
        raise RecordingError(
            f"its rows hold {table.frame} and {table.keys.shape[1]} keys, but T.E.D.D. records "
            "three channels and the keys [A, D, W, S]. Check what the recorder saves."
        )
    rows = values.unordered_rows({FRAMES: table.slots, LABEL: labels_of_keys(table.keys)})
    schema, conventions = schema_of(table.frame).model_copy(update=order), CONVENTIONS.model_copy(update=order)
    return Recording(schema, rows, conventions, table.damage, salvaged=bool(table.damage))


TEDD = Reader(
    "tedd",
    1,
    "T.E.D.D. NPZ files",
    _recognises,
    read=_read,
    suffixes=(".npz", ".npy"),
    kept_share=0.3,
    settings_used=("channel_order",),
)
