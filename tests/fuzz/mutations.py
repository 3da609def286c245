"""Changes to bytes, and to the structures that they encode."""

import pickle
import pickletools
import re
import struct

from formats.demos import framed, varint

EDGES = (0, 1, 2, 3, 5, 64, 127, 128, 255, 256, 65535, 10**6, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**64 - 1)
_TYPES = ("|O", "|b1", "|u1", ">u2", "<i8", "<u8", "<f2", ">f8", "<f16", "<c8", "<U1", "|S0", "|V4", "<M8[s]", "2f4")
_ODD_VALUES = ("()", "[]", "None", "True", "-1", "1.5", "[('a', '<f4')]", "('<f4', (2,))", "(True,)", "-" * 5000 + "1")
_OPCODES = [opcode.code.encode("latin1") for opcode in pickletools.opcodes if opcode.arg is None]


def of_bytes(draw, data):
    at, length = draw.randrange(len(data) + 1), draw.choice((1, 1, 2, 4, 8))
    edge = draw.choice(EDGES).to_bytes(8, "little")[:length]
    return draw.choice(
        (
            data[:at],
            data[:at] + data[at + length :],
            data[:at] + draw.randbytes(length) + data[at:],
            data[:at] + draw.randbytes(length) + data[at + length :],
            data[:at] + edge + data[at + length :],
            data[:at] + bytes(len(data) - at),
        )
    )


def of_list(draw, items, new):
    """Drops, repeats, moves, changes or adds an item. `new` makes one from the one in its place."""
    if not items:
        return items
    at, other = draw.randrange(len(items)), draw.choice(items)
    put = ([], [items[at]] * draw.choice((2, 2, 3, 70)), [other], [other, items[at]])
    chosen = draw.choice(put) if draw.random() < 0.4 else [new(items[at]), *[items[at]] * (draw.random() < 0.15)]
    return items[:at] + chosen + items[at + 1 :]


def instructions(pickled):
    starts = [start for _, _, start in pickletools.genops(pickled)]
    return [pickled[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def instruction(draw, old):
    number = pickle.dumps(draw.choice(EDGES) * draw.choice((1, 1, -1)), 2)[2:-1]
    text = draw.choice((*_TYPES, "u1", "f2", "f16", "b1", "O8", "i3", "F", ">", "\ud800")).lstrip("|")
    return draw.choice(
        (
            number,
            pickle.BINGET + bytes([draw.randrange(40)]),
            pickle.dumps(text, 2)[2:-3],
            draw.choice(_OPCODES),
            of_bytes(draw, old),
        )
    )


def of_npy(draw, data):
    """Mostly a field of the header, whose length is then mended."""
    header, newline, body = data[10:].partition(b"\n")
    if draw.random() < 0.3 or len(header) > 10_000:
        return of_bytes(draw, data)
    sizes = of_list(draw, re.findall(r"\d+", str(header.partition(b"shape")[2])), lambda _: str(draw.choice(EDGES)))
    field, value = draw.choice(
        (
            ("descr", repr(draw.choice(_TYPES))),
            ("fortran_order", "True"),
            ("shape", f"({''.join(f'{size}, ' for size in sizes)})"),
            (draw.choice(("descr", "shape")), draw.choice(_ODD_VALUES)),
        )
    )
    header = re.sub(rf"(?<='{field}': )(\(.*?\)|[^,]*)".encode(), value.encode(), header) + newline
    return data[:8] + struct.pack("<H", len(header)) + header + body


def of_zip(draw, data):
    """A field of a header, a directory entry or an end record."""
    at = draw.choice([found.start() for found in re.finditer(b"PK[\1-\7]", data)] or [0]) + draw.randrange(4, 56, 2)
    edge = draw.choice(EDGES).to_bytes(8, "little")[: draw.choice((2, 4, 8))]
    return data[:at] + edge + data[at + len(edge) :]


def of_message(draw, message):
    """A field of a protobuf message, at any depth, with the lengths around it mended."""

    def changed(field):
        key, value = field
        if key & 7 == 0:
            return key, varint(draw.choice(EDGES))
        return key, of_message(draw, value) if key & 7 == 2 else draw.randbytes(4)

    try:
        fields = list(_fields(message))
    except (IndexError, KeyError):
        fields = []
    if not fields:
        numbers = b"".join(varint(draw.choice(EDGES)) for _ in range(draw.randrange(5)))
        return draw.choice((numbers, of_bytes(draw, message)))
    fields = of_list(draw, fields, changed)
    return b"".join(varint(key) + (framed(value) if key & 7 == 2 else value) for key, value in fields)


def _fields(message):
    at = 0
    while at < len(message):
        key, at = _varint_at(message, at)
        number, after = _varint_at(message, at)
        start, at = {0: (at, after), 2: (after, after + number), 5: (at, at + 4)}[key & 7]
        if key < 8 or at > len(message):
            raise IndexError(at)
        yield key, message[start:at]


def _varint_at(data, at):
    if data[at] < 128:
        return data[at], at + 1
    number = 0
    for shift, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * shift
        if byte < 128:
            return number, at + shift + 1
    raise IndexError(at)
