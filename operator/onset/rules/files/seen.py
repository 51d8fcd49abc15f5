"""The files that a source has seen, and how they are stored.

A record is 16 bytes: 10 of the path's digest, 5 of the version's, and one of state. Records form a log in which the
later wins: first the immutable pages, then the few recent ones in the Ledger itself.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b

from onset.api.ledger import PageRef, SourceState

PRESENT = 0
MISSED = 1
"""The last listing lacked it."""
SHELVED = 2
"""An edit took it out of view. It is kept, so that another edit can't make it fire again."""
_VANISHED = 3
"""From here up to HIDDEN: it vanished with most of the others, in the hour that the rest of the number tells."""
HIDDEN = 255
"""It is absent, and kept because a directory is unreadable or missing.

Once no directory is, it counts as newly absent. That is also safe for stored records in which 255 means an hour.
"""
_HOURS = 256 - _VANISHED

FORGOTTEN = 0
"""In place of a whole value. No real value is 0."""

KEY_BYTES = 10
_RECORD_BYTES = 16
_VALUE_BITS = 48
_RECENT_RECORDS = 256
_PAGE_RECORDS = 16_384
# In base64 a record takes 21.3 bytes, so this keeps a file under 32.
_SLACK = 1.4


def key_of(path: str) -> bytes:
    return blake2b(path.encode(), digest_size=KEY_BYTES).digest()


def value_of(version: str) -> int:
    """With the state PRESENT."""
    return (int.from_bytes(blake2b(version.encode(), digest_size=5).digest()) or 1) << 8


def state_of(value: int) -> int:
    return value & 0xFF


def in_state(value: int, state: int) -> int:
    return value & ~0xFF | state


def vanished_at(now: datetime) -> int:
    state = _VANISHED + int(now.timestamp()) // 3600 % _HOURS
    return _VANISHED if state == HIDDEN else state  # That hour counts as the next.


def vanished_over_a_day_ago(state: int, now: datetime) -> bool:
    # The hours wrap around, so a clock that stepped back looks like a very long time.
    return _VANISHED <= state < HIDDEN and 24 < (vanished_at(now) - state) % _HOURS < _HOURS - 24


@dataclass(frozen=True)
class Layout:
    """How a source's records are stored after a change."""

    kept_pages: list[PageRef]
    new_pages: list[memoryview]
    recent: str


class Seen:
    def __init__(self) -> None:
        self.values: dict[int, int] = {}
        self.in_view = 0
        """How many are not shelved."""
        self.hidden = 0
        self._last_page = b""

    def load_page(self, text: str) -> None:
        self._last_page = b64decode(text, validate=True)
        self._apply(_decode(self._last_page))

    def load_recent(self, text: str) -> None:
        self._apply(_decode(b64decode(text, validate=True)))

    def record(self, changes: dict[int, int], memory: SourceState) -> Layout:
        """Take the changes over. If the layout then can't be stored, this object is of no further use."""
        if self.values or FORGOTTEN in changes.values():
            self._apply(changes.items())
        else:  # A first listing can be huge, and a copy of it would be the sensor's peak of memory.
            self.values, self.in_view = changes, sum(state_of(value) != SHELVED for value in changes.values())
        recent = b64decode(memory.recent)
        unpaged = len(recent) // _RECORD_BYTES + len(changes)
        stored = unpaged + sum(page.records for page in memory.pages)
        if stored > len(self.values) * _SLACK + _RECENT_RECORDS:
            kept, log = [], _encode(b"", self.values)
        elif unpaged > _RECENT_RECORDS and memory.pages and memory.pages[-1].records < _PAGE_RECORDS:
            kept, log = memory.pages[:-1], _encode(self._last_page + recent, changes)
        else:
            kept, log = memory.pages, _encode(recent, changes)
        if len(log) <= _RECENT_RECORDS * _RECORD_BYTES:
            return Layout(kept, [], as_text(log))
        size = _PAGE_RECORDS * _RECORD_BYTES
        pages = [log[start : start + size] for start in range(0, len(log), size)]
        self._last_page = bytes(pages[-1])
        return Layout(kept, pages, "")

    def _apply(self, changes: Iterable[tuple[int, int]]) -> None:
        values = self.values
        for key, value in changes:
            before = values.pop(key, FORGOTTEN) if value == FORGOTTEN else values.get(key, FORGOTTEN)
            if value != FORGOTTEN:
                values[key] = value
                self.in_view += value & 0xFF != SHELVED
                self.hidden += value & 0xFF == HIDDEN
            if before != FORGOTTEN:
                self.in_view -= before & 0xFF != SHELVED
                self.hidden -= before & 0xFF == HIDDEN


def as_text(records: memoryview) -> str:
    return b64encode(records).decode()


def count(records: memoryview) -> int:
    return len(records) // _RECORD_BYTES


def _encode(earlier: bytes, records: Mapping[int, int]) -> memoryview:
    """A view, so that cutting it into pages copies nothing."""
    log = bytearray(earlier)
    for key, value in records.items():
        log += (key << _VALUE_BITS | value).to_bytes(_RECORD_BYTES)
    return memoryview(log)


def _decode(log: bytes) -> Iterator[tuple[int, int]]:
    if len(log) % _RECORD_BYTES:
        raise ValueError("the records are cut short")
    for start in range(0, len(log), _RECORD_BYTES):
        middle = start + KEY_BYTES
        yield int.from_bytes(log[start:middle]), int.from_bytes(log[middle : start + _RECORD_BYTES])
