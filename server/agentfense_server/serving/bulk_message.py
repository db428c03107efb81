"""A message that is mostly one field of bytes. Protobuf would copy those three times on their way out."""

from typing import Generic, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

_LENGTH_DELIMITED = 2


class Bulk(Generic[M]):
    def __init__(self, rest: M, data: bytes = b"") -> None:
        """`data` is for the field of that name, which `rest` leaves unset."""
        self.rest, self.data = rest, data

    def SerializeToString(self) -> bytes:
        head = self.rest.SerializeToString()
        if not self.data:
            return head
        tag = self.rest.DESCRIPTOR.fields_by_name["data"].number << 3 | _LENGTH_DELIMITED
        return b"".join([head, _varint(tag), _varint(len(self.data)), self.data])


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length(), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
