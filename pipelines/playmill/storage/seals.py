"""Seals a JSON object with its own checksum, so that damage is noticed before the object is believed.

The seal is the object's first key, and covers every byte after it. The file stays plain JSON:

    {"#checksum":"xxh3_128=0123…cdef","key":"value"}
"""

import xxhash

_KEY, _ALGORITHM = b'"#checksum"', b'"xxh3_128='
_LENGTH = len(b'{%b:%b%b"' % (_KEY, _ALGORITHM, bytes(32)))


def seal(json_object: str | bytes) -> bytes:
    members = (json_object.encode() if isinstance(json_object, str) else json_object).removeprefix(b"{")
    rest = members if members.lstrip().startswith(b"}") else b"," + members
    return _seal_of(rest) + rest


def is_sealed(content: bytes) -> bool:
    """Tells whether JSON bytes have a seal. Its key or its value's prefix is enough, in case the other is damaged."""
    return _KEY in content or _ALGORITHM in content[:_LENGTH]


def unseal(content: bytes, *, required: bool = False) -> bytes:
    """Returns the JSON object without its seal. Raises ValueError if it does not match the seal.

    Store formats 1 and 2 sealed nothing, so an object without a seal passes unless one is `required`.
    """
    if not (required or is_sealed(content)):
        return content
    rest = content[_LENGTH:]
    if content[:_LENGTH] != _seal_of(rest):
        raise ValueError("the content does not match its checksum")
    return b"{" + rest.removeprefix(b",")


def _seal_of(rest: bytes) -> bytes:
    return b'{%b:%b%b"' % (_KEY, _ALGORITHM, xxhash.xxh3_128_hexdigest(rest).encode())
