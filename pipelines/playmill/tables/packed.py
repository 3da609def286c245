"""Turns a table of numbers, vectors and text into bytes and back, as an Arrow stream."""

import pyarrow as pa

from playmill.tables.columns import Array, Columns, to_arrow, to_numpy


def pack_columns(columns: Columns, compression: str | None = None) -> bytes:
    table, sink = pa.table({name: to_arrow(column) for name, column in columns.items()}), pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    ) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack_column(content: bytes | Array, name: str) -> Array:
    return to_numpy(pa.ipc.open_stream(pa.py_buffer(content)).read_all()[name])
