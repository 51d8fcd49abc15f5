"""What a sensor does with a listing, and when it looks again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from onset.api.filetrigger import Poll
from onset.api.ledger import Arrival, FoundFile, SourceConfig, SourceState, TriggerLedger
from onset.rules.files.diff import Candidate, DiffResult
from onset.rules.files.seen import FORGOTTEN, HIDDEN, key_of, state_of
from onset.rules.files.visibility import is_under
from onset.rules.triggers.dispatch import size_of

_JITTER = 0.2
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SECOND = 253402300799  # Of the year 9999.

Settling = dict[int, tuple[int, datetime]]
"""By key, the version of each file that has yet to be reported, and since when it has been seen unchanged."""


def delay(poll: Poll, quiet_for: timedelta, chance: float) -> timedelta:
    """The wait after a poll. `chance` is random in [0, 1).

    Adding the time since the last change to the interval doubles it at each quiet poll, with no count to keep.
    """
    if not poll.backoff:
        return poll.interval
    ceiling = poll.max_interval or poll.interval * 8
    return max(poll.interval, min(poll.interval + quiet_for, ceiling) * (1 - _JITTER * chance))


@dataclass(frozen=True)
class Quota:
    files: int
    size: int
    is_empty: bool

    @classmethod
    def of(cls, ledger: TriggerLedger, source: str) -> "Quota":
        assert ledger.orders is not None
        waiting = [arrival for arrival in ledger.waiting if arrival.source == source and not arrival.reused]
        size = sum(map(size_of, waiting))
        return cls(ledger.orders.quota_files - len(waiting), ledger.orders.quota_bytes - size, not waiting)


def is_half_free(ledger: TriggerLedger, source: str) -> bool:
    """Whether it is worth listing again for the files that were held back."""
    assert ledger.orders is not None
    room = Quota.of(ledger, source)
    return room.files * 2 >= ledger.orders.quota_files and room.size * 2 >= ledger.orders.quota_bytes


@dataclass
class AcceptedFiles:
    changes: dict[int, int]
    arrivals: list[Arrival] = field(default_factory=list)
    settling: Settling = field(default_factory=dict)
    unsettled: int = 0
    unsettled_paths: list[str] = field(default_factory=list)
    """Without those that the listing had no room to keep."""
    held_back: int = 0
    settles_at: datetime | None = None
    """When it is worth looking at the unsettled files again."""


def accept_files(
    source: str,
    watch: SourceConfig,
    memory: SourceState,
    findings: DiffResult,
    settling: Mapping[int, tuple[int, datetime]],
    room: Quota,
    listing: tuple[datetime, datetime],
) -> AcceptedFiles:
    """`listing` is when the listing began and ended: a file was seen at some unknown moment in between."""
    began, ended = listing
    result = AcceptedFiles(findings.changes)
    files, size = room.files, room.size
    for candidate in findings.candidates:
        version, since = settling.get(candidate.key, (None, ended))
        if version != candidate.value:
            since = ended
        if watch.settle and began - since < watch.settle:
            result.settling[candidate.key] = (candidate.value, since)
            result.unsettled += 1
            result.unsettled_paths.append(candidate.entry.path)
            result.settles_at = min(since + watch.settle, result.settles_at or since + watch.settle)
            continue
        if any(change in watch.changes for change in candidate.changes):
            arrival = _arrival(source, watch, memory.revision + 1, candidate, ended) if files > 0 else None
            size -= size_of(arrival) if arrival else 0
            if arrival is None or (size < 0 and (result.arrivals or not room.is_empty)):
                files = 0
                result.settling[candidate.key] = (candidate.value, since)
                result.held_back += 1
                continue
            files -= 1
            result.arrivals.append(arrival)
        result.changes[candidate.key] = candidate.value
    if result.unsettled and not result.held_back:
        result.unsettled += findings.overflow
    else:
        result.held_back += findings.overflow
    return result


def took_everything(result: AcceptedFiles, unreadable: Collection[str]) -> bool:
    """Whether the listing left no file behind, so that it may be the last one after `end`."""
    return not (result.unsettled or result.held_back or unreadable)


def with_arrivals(ledger: TriggerLedger, arrivals: Sequence[Arrival]) -> TriggerLedger:
    if arrivals and ledger.orders and ledger.orders.join_key is not None:
        ledger = ledger.but(sequence=(ledger.sequence or 0) + 1)
        arrivals = [arrival.but(sequence=ledger.sequence) for arrival in arrivals]
    return ledger.but(waiting=[*ledger.waiting, *arrivals])


def with_losses(
    waiting: Sequence[Arrival], source: str, changes: Mapping[int, int], unreadable: Collection[str]
) -> list[Arrival]:
    """The waiting arrivals, with those marked whose file the source now knows to be gone."""

    def is_lost(arrival: Arrival) -> bool:
        file = arrival.file if arrival.source == source else None
        if file is None or (value := changes.get(int.from_bytes(key_of(file.path)))) is None:
            return False
        if state_of(value) == HIDDEN and unreadable:
            return not is_under(file.path, unreadable)
        return value == FORGOTTEN

    return [arrival.but(gone=True) if is_lost(arrival) else arrival for arrival in waiting]


def _arrival(source: str, watch: SourceConfig, revision: int, candidate: Candidate, noticed: datetime) -> Arrival:
    entry = candidate.entry
    seconds = None if entry.modified_ns is None else entry.modified_ns // 10**9
    file = FoundFile(
        connection=watch.scope.connection,
        path=entry.path,
        size=entry.size,
        modified=None if seconds is None else _EPOCH + timedelta(seconds=min(max(seconds, 0), _LAST_SECOND)),
        version=entry.version,
        revision=revision,
    )
    return Arrival(source=source, noticed=noticed.replace(microsecond=0), file=file)
