"""Which of a listing's new files a sensor reports now, and when it looks again."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from onset.api.report import CoveredFiles, ListedFile
from onset.api.sensor_config import PollConfig, SensorConfig, SourceConfig
from onset.rules.files import seen
from onset.rules.files.diff import DiffResult
from onset.rules.files.entry import Entry
from onset.rules.files.markers import Gathered, MarkerSets, Progress
from onset.rules.files.sensors import PolledSource, unacknowledged
from onset.rules.files.table import Table
from onset.rules.instants import earliest

_JITTER = 0.2
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SECOND = 253402300799  # Of the year 9999.
# What a file's entry takes besides its path and version, in a batch and as an arrival; and a batch's own fields.
_IN_A_BATCH, _AS_AN_ARRIVAL, _BATCH_BYTES = 45, 200, 200
_LOSS_BYTES = 24

Settling = dict[int, tuple[int, datetime]]
"""By key, the version of each file that has yet to be reported, and since when it has been seen unchanged."""


def delay(poll: PollConfig, quiet_for: timedelta, chance: float) -> timedelta:
    """The wait after a poll. `chance` is random in [0, 1).

    Adding the time since the last change to the interval doubles it at each quiet poll, with no count to keep.
    """
    if not poll.backoff:
        return poll.interval
    ceiling = poll.max_interval or poll.interval * 8
    return max(poll.interval, min(poll.interval + quiet_for, ceiling) * (1 - _JITTER * chance))


@dataclass(frozen=True)
class Quota:
    """What a source may still add to its Report."""

    files: int
    size: int
    is_empty: bool
    overhead: int = _AS_AN_ARRIVAL

    @classmethod
    def of(cls, polled: PolledSource) -> "Quota":
        config = polled.config
        batches = [each for each in unacknowledged(polled.trigger, polled.report.spec) if each.source == polled.source]
        files = [file for batch in batches for file in batch.files]
        covered = [each for batch in batches for each in (batch.covered or {}).values()]
        losses = sum(len(batch.gone or ()) + len(batch.hidden or ()) for batch in batches)
        overhead = _overhead(config)
        size = sum(_size_of(file, overhead) for file in files) + losses * _LOSS_BYTES + len(batches) * _BATCH_BYTES
        size += sum(map(_size_of_set, covered))
        return cls(config.quota_files - len(files), config.quota_bytes - size, not batches, overhead)

    @property
    def losses(self) -> int:
        """How many deleted files a batch may name."""
        return max(self.size, 0) // _LOSS_BYTES // 2


def _overhead(config: SensorConfig) -> int:
    """A join's arrivals go to pages. Without a join a batch may become one Run, so it must fit in the Ledger itself."""
    return _AS_AN_ARRIVAL if config.join_key is None else _IN_A_BATCH


def _size_of(file: ListedFile, overhead: int) -> int:
    path, _, _, version = file
    return len(repr(path).encode()) + len(version.encode()) + overhead


def _size_of_set(covered: CoveredFiles | None) -> int:
    return _BATCH_BYTES + sum(_size_of(file, _IN_A_BATCH) for file in covered.files) if covered else 0


def is_half_free(polled: PolledSource) -> bool:
    """Whether it is worth listing again for the files that were held back."""
    room = Quota.of(polled)
    return room.files * 2 >= polled.config.quota_files and room.size * 2 >= polled.config.quota_bytes


@dataclass
class AcceptedFiles:
    changes: Table
    files: list[ListedFile] = field(default_factory=list)
    covered: dict[str, CoveredFiles] = field(default_factory=dict)
    settling: Settling = field(default_factory=dict)
    unsettled: int = 0
    unsettled_paths: list[str] = field(default_factory=list)
    """Without those that the listing had no room to keep."""
    held_back: int = 0
    settles_at: datetime | None = None
    """When it is worth looking at the unsettled files again."""


@dataclass(frozen=True)
class Markers:
    """What a source with `covers` needs to know besides."""

    sets: MarkerSets
    unreadable: Sequence[str]
    is_known: Callable[[Entry], bool]
    most_bytes: int

    def progress(self, marker: Entry, settle: timedelta, listing: tuple[datetime, datetime]) -> Progress:
        return self.sets.progress(marker, settle, listing, self.unreadable, self.is_known)

    def is_requested_as_it_was(self, marker: Entry) -> bool:
        return marker == self.sets.requested_marker and self.is_known(marker)


def accept_files(
    source: SourceConfig,
    diff: DiffResult,
    settling: Mapping[int, tuple[int, datetime]],
    room: Quota,
    listing: tuple[datetime, datetime],
    markers: Markers | None = None,
) -> AcceptedFiles:
    """`listing` is when the listing began and ended. A file was seen at some unknown moment in between."""
    began, ended = listing
    result = AcceptedFiles(diff.changes)
    files, size = room.files, room.size
    for candidate in diff.candidates:
        entry, (version, since) = candidate.entry, settling.get(candidate.key, (None, ended))
        if version != candidate.value:
            since = ended
        fires = any(change in source.changes for change in candidate.changes)
        is_settling = source.settle and began - since < source.settle
        settles_at = (
            since + source.settle if is_settling and not (markers and markers.is_requested_as_it_was(entry)) else None
        )
        its_set = markers.progress(entry, source.settle, listing) if markers and fires else None
        if settles_at or (its_set and its_set.gathered is None):
            result.settling[candidate.key] = (candidate.value, since)
            result.unsettled += 1
            result.unsettled_paths.append(entry.path)
            result.settles_at = earliest(result.settles_at, settles_at, its_set.look_again if its_set else None)
            continue
        if fires:
            gathered = its_set.gathered if its_set else None
            file = _listed_file(entry) if files > 0 else None
            covered = _covered_files(gathered, markers.most_bytes) if file and markers and gathered else None
            size -= _size_of(file, room.overhead) + _size_of_set(covered) if file else 0
            if file is None or (size < 0 and (result.files or not room.is_empty)):
                files = 0
                result.settling[candidate.key] = (candidate.value, since)
                result.held_back += 1
                continue
            files -= 1
            result.files.append(file)
            if markers and gathered and covered:
                result.covered[entry.path] = covered
                markers.sets.note_reported(entry)
                _mark_as_handed_over(gathered.files if covered.files else (), diff)
        result.changes[candidate.key] = candidate.value
    if result.unsettled and not result.held_back:
        result.unsettled += diff.overflow
    else:
        result.held_back += diff.overflow
    return result


def _covered_files(gathered: Gathered, most_bytes: int) -> CoveredFiles:
    covered = CoveredFiles(files=sorted(map(_listed_file, gathered.files), key=lambda file: file[0]))
    fits = gathered.count == len(gathered.files) and _size_of_set(covered) <= most_bytes
    return covered if fits else CoveredFiles(too_many=gathered.count)


def _mark_as_handed_over(entries: Sequence[Entry], diff: DiffResult) -> None:
    for entry in entries:
        if (key := seen.number_of(entry.path)) in diff.awaiting_marker:
            del diff.awaiting_marker[key]
            diff.changes[key] = seen.value_of(entry)


def took_everything(result: AcceptedFiles, unreadable: Collection[str]) -> bool:
    """Whether the listing left no file behind, so that it may be the last one after `end`."""
    return not (result.unsettled or result.held_back or unreadable)


def _listed_file(entry: Entry) -> ListedFile:
    seconds = None if entry.modified_ns is None else entry.modified_ns // 10**9
    modified = None if seconds is None else _EPOCH + timedelta(seconds=min(max(seconds, 0), _LAST_SECOND))
    return entry.path, entry.size, modified, entry.version
