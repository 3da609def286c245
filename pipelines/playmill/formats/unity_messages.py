"""The protobuf messages of a `.demo` file, declared here because `mlagents-envs` pins old versions of everything."""

import os
from functools import cache
from typing import Any, BinaryIO

from playmill.errors import BrokenFileError
from playmill.settings import LimitSettings

_MESSAGES = {
    "Metadata": {1: "int32 version", 3: "int32 steps"},
    "ActionSpec": {1: "int32 continuous", 3: "repeated int32 branch_sizes"},
    "Brain": {2: "int32 old_stack", 3: "repeated int32 old_sizes", 6: "int32 old_is_continuous", 9: "ActionSpec spec"},
    "Floats": {1: "repeated float values"},
    "Observation": {
        1: "repeated int32 shape",
        2: "int32 compression",
        3: "bytes png",
        4: "Floats floats",
        5: "repeated int32 channel_mapping",
        8: "bytes name",
    },
    "Info": {7: "float reward", 8: "bool done", 9: "bool step_limit_reached", 13: "repeated Observation observations"},
    "Action": {1: "repeated float old", 6: "repeated float continuous", 7: "repeated int32 discrete"},
    "Record": {1: "Info info", 2: "Action action"},
}
_LONGEST_VARINT = 5


class Messages:
    """A file of messages, each of which follows its length."""

    def __init__(self, file: BinaryIO, limits: LimitSettings) -> None:
        self.file, self._limits = file, limits
        self.size = os.fstat(file.fileno()).st_size

    def read(self, kind: str) -> Any:
        """None if the file ends first."""
        length = 0
        for position in range(_LONGEST_VARINT):
            if not (byte := self.file.read(1)):
                return None
            length |= (byte[0] & 0x7F) << 7 * position
            if byte[0] < 0x80:
                break
        if length > self.size - self.file.tell():
            return None
        self._limits.require("frame_mb", length, "one of its steps takes {}")

        from google.protobuf.message import DecodeError

        try:
            return _classes()[kind].FromString(self.file.read(length))
        except DecodeError:
            raise BrokenFileError(f"the {kind.lower()} before byte {self.file.tell():,} is damaged") from None


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    declared = descriptor_pb2.FileDescriptorProto(name="demo.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = declared.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *repeated, kind, name = declaration.split()
            message.field.add(
                name=name,
                number=number,
                label=field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL,
                type=field.TYPE_MESSAGE if kind in _MESSAGES else getattr(field, f"TYPE_{kind.upper()}"),
                type_name=kind if kind in _MESSAGES else None,
            )
    return message_factory.GetMessages([declared], descriptor_pool.DescriptorPool())
