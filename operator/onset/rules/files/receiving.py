"""Taking the batches of a sensor's Report into the Ledger. The Ledger acknowledges them in the same write.

A sensor may be compromised, so each path is matched against the source that the sensor was asked to list.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from onset.api import limits
from onset.api.kinds import FileTrigger
from onset.api.ledger import Arrival, FoundFile, TriggerLedger
from onset.api.report import Batch, CoveredFiles, ListedFile, ReportSpec
from onset.api.sensor_config import Scope, SensorConfig
from onset.rules.files.matching import PathMatcher
from onset.rules.files.seen import number_of
from onset.rules.files.sensors import unacknowledged
from onset.rules.files.sources import cover_matcher_of, matcher_of
from onset.rules.files.visibility import digests_along
from onset.rules.triggers import pages
from onset.rules.triggers.dispatch import count_skipped
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.waiting import Received, Usage
from onset.text import plural, quoted

# Without a join, the next batch is taken when this few files are left. Until then it waits in the Report.
_FEW_FILES = 100
_IN_A_PAGE = -1  # As a position, it is before all the arrivals in the Ledger itself.


def receive(
    ledger: TriggerLedger,
    index: PageIndex,
    trigger: FileTrigger,
    report: ReportSpec,
    now: datetime,
    replaced: SensorConfig | None = None,
) -> Received:
    """`replaced` is the config that this write ends. Nothing vouches for its batches later, so all are taken now."""
    usage, left_over, drops = Usage(ledger, index), Counter[str](), []
    configs = [config for config in (ledger.config, replaced) if config]
    # Only for the batches that the Report still has, so that no sensor can make this grow.
    reported = {batch.source for batch in report.batches}
    acknowledged = {source: number for source, number in ledger.acknowledged.items() if source in reported}
    waiting, sequence, losses = list(ledger.waiting), ledger.sequence, defaultdict[str, _Losses](_Losses)
    for batch in unacknowledged(ledger, report):
        if batch.source in left_over or not (replaced or _has_room(usage, batch.source, trigger)):
            left_over[batch.source] += len(batch.files)
            continue
        asked_for = _asked_for(batch, configs)
        if unasked := len(batch.files) - len(asked_for):
            drops.append(f"Dropped {plural(unasked, 'reported file')} that source {quoted(batch.source)} doesn't cover")
            ledger = count_skipped(ledger, unasked, drops[-1])
        noticed = min(max(batch.noticed, ledger.born), now.replace(microsecond=0))
        covered = _covered_as_asked(batch, configs)
        arrivals = list(arrivals_of(batch.but(files=asked_for, covered=covered, noticed=noticed)))
        for arrival in arrivals:
            usage.add(arrival)
        if batch.gone or batch.hidden:
            losses[batch.source].add(batch, len(waiting))
        waiting += arrivals
        sequence = max(sequence, batch.sequence)
        acknowledged[batch.source] = max(batch.sequence, acknowledged.get(batch.source, 0))
    if len(waiting) > len(ledger.waiting) or sequence > ledger.sequence:
        ledger = ledger.but(waiting=waiting, sequence=sequence)
    if losses:
        ledger = _with_losses(ledger, index, losses)
    if not acknowledged.items() <= ledger.acknowledged.items():
        ledger = ledger.but(acknowledged=acknowledged)
    return Received(ledger, drops[-1:], left_over)


def _asked_for(batch: Batch, configs: Sequence[SensorConfig]) -> list[ListedFile]:
    return _matching(batch.files, list(map(matcher_of, _scopes(batch, configs))))


def _covered_as_asked(batch: Batch, configs: Sequence[SensorConfig]) -> dict[str, CoveredFiles]:
    matchers = list(filter(None, map(cover_matcher_of, _scopes(batch, configs))))
    reported = batch.covered if batch.covered and matchers else {}
    return {marker: covered.but(files=_matching(covered.files, matchers)) for marker, covered in reported.items()}


def _scopes(batch: Batch, configs: Sequence[SensorConfig]) -> list[Scope]:
    scopes = (config.sources[batch.source].scope for config in configs if batch.source in config.sources)
    return [scope for scope in scopes if scope.connection == batch.connection]


def _matching(files: Sequence[ListedFile], matchers: Sequence[PathMatcher]) -> list[ListedFile]:
    return [file for file in files if any(matcher.matches(file[0]) for matcher in matchers)]


def arrivals_of(batch: Batch) -> Iterator[Arrival]:
    covered = dict(batch.covered or {})
    for path, size, modified, version in batch.files:
        file = FoundFile(
            connection=batch.connection,
            path=path,
            size=size,
            modified=modified,
            version=version,
            revision=batch.revision,
            covered=covered.pop(path, None),
        )
        yield Arrival(source=batch.source, noticed=batch.noticed, file=file, sequence=batch.sequence)


def _has_room(usage: Usage, source: str, trigger: FileTrigger) -> bool:
    if not usage.may_join(source):
        return False
    share = limits.DISPATCH_BYTES // len(trigger.spec.sources)
    return trigger.spec.forms_sets or (usage.counts[source] <= _FEW_FILES and usage.sizes[source] <= share // 4)


class _Losses:
    """The files that one source's batches say are gone. A batch speaks only of the arrivals from before it."""

    def __init__(self) -> None:
        self._gone: dict[int, int] = {}
        self._hidden: dict[int, list[tuple[int, frozenset[str]]]] = defaultdict(list)
        self._by_path: dict[str, int] = {}

    def add(self, batch: Batch, position: int) -> None:
        """`position` is where the batch's own arrivals begin among those that wait."""
        self._gone |= dict.fromkeys(_keys(batch.gone), position)
        unreadable = frozenset(batch.unreadable or ())
        for key in _keys(batch.hidden):
            self._hidden[key].append((position, unreadable))

    @property
    def keys(self) -> set[int]:
        return self._gone.keys() | self._hidden.keys()

    def has(self, arrival: Arrival, position: int) -> bool:
        if arrival.file is None:
            return False
        if (path := arrival.file.path) not in self._by_path:
            key = number_of(path)
            places = set(digests_along(path)) if key in self._hidden else set()
            in_view = (end for end, unreadable in self._hidden.get(key, ()) if places.isdisjoint(unreadable))
            self._by_path[path] = max([self._gone.get(key, _IN_A_PAGE), *in_view])
        return position < self._by_path[path]


def _with_losses(ledger: TriggerLedger, index: PageIndex, losses: Mapping[str, _Losses]) -> TriggerLedger:
    """The Ledger with the waiting arrivals marked whose files are gone. `losses` is by source."""

    def is_lost(arrival: Arrival, position: int) -> bool:
        return arrival.source in losses and losses[arrival.source].has(arrival, position)

    index.follow(ledger)
    paged = [source for source in losses if index.counts[source]]
    slots = [slot for source in paged for slot in index.of_files(source, losses[source].keys)]
    found = zip(slots, index.read(slots), strict=True)
    lost = {slot: arrival for slot, arrival in found if losses[slot.source].has(arrival, _IN_A_PAGE)}
    waiting = [each.but(gone=True) if is_lost(each, position) else each for position, each in enumerate(ledger.waiting)]
    return pages.without(ledger, lost).but(waiting=[*(arrival.but(gone=True) for arrival in lost.values()), *waiting])


def _keys(texts: list[str] | None) -> set[int]:
    with suppress(ValueError):
        return {int(text, 16) for text in texts or ()}
    return set()
