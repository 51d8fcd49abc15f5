"""What an SFTP server says about a file. Every field is optional."""

import struct
from typing import NamedTuple

from onset.stores.walk import Stat

_HAS_SIZE, _HAS_OWNER, _HAS_MODE, _HAS_TIMES, _HAS_EXTENSIONS = 1, 2, 4, 8, 0x80000000
_USUAL_FIELDS = _HAS_SIZE | _HAS_OWNER | _HAS_MODE | _HAS_TIMES
_usual_fields = struct.Struct(">Q8xI4xI").unpack_from
uint32 = struct.Struct(">I").unpack_from

Child = tuple[str, int, int | None, int | None, bytes]
"""An entry's name, and then the fields of Attributes. It is a plain tuple, because a listing makes very many."""


class Attributes(NamedTuple):
    mode: int
    """0 if the server gives none. Some servers give only the permission bits."""
    size: int | None
    modified_ns: int | None
    letter: bytes = b""
    """In a listing, the first letter of the line that `ls -l` would print."""

    def as_stat(self, kind: int) -> Stat:
        return Stat(kind, self.size or 0, self.modified_ns)


def parse_attributes(body: bytes) -> Attributes:
    return Attributes(*_fields(body, 0)[:3])


def parse_children(body: bytes) -> list[Child]:
    children, at = [], 4
    for _ in range(uint32(body)[0]):
        name = string_at(body, at)
        at += 4 + len(name)
        (length,) = uint32(body, at)
        # Some servers send only the name in place of that line.
        letter = body[at + 4 : at + 5] if length > len(name) + 10 else b""
        mode, size, modified_ns, at = _fields(body, at + 4 + length)
        children.append((name.decode(errors="surrogateescape"), mode, size, modified_ns, letter))
    return children


def string_at(body: bytes, at: int) -> bytes:
    return body[at + 4 : at + 4 + uint32(body, at)[0]]


def _fields(body: bytes, at: int) -> tuple[int, int | None, int | None, int]:
    """The mode, size and time, and where the next field begins."""
    (present,) = uint32(body, at)
    at += 4
    if present == _USUAL_FIELDS:
        size, mode, seconds = _usual_fields(body, at)
        return mode, size, seconds * 10**9, at + 28
    mode, size, modified_ns = 0, None, None
    if present & _HAS_SIZE:
        (size,), at = struct.unpack_from(">Q", body, at), at + 8
    if present & _HAS_OWNER:
        at += 8
    if present & _HAS_MODE:
        (mode,), at = uint32(body, at), at + 4
    if present & _HAS_TIMES:
        modified_ns, at = uint32(body, at + 4)[0] * 10**9, at + 8
    if present & _HAS_EXTENSIONS:
        (count,), at = uint32(body, at), at + 4
        for _ in range(2 * count):
            at += 4 + uint32(body, at)[0]
    return mode, size, modified_ns, at
