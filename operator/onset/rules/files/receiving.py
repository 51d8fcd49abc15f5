"""Taking the batches of a sensor's Report into the Ledger. The Ledger acknowledges them in the same write.

The operator trusts nothing here: each file is matched against the trigger's own sources before it gets a Run.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from onset.api import limits
from onset.api.kinds import FileTrigger
from onset.api.ledger import Arrival, FoundFile, TriggerLedger
from onset.api.report import Batch, ReportSpec
from onset.api.trigger import Match
from onset.rules.files.seen import key_of
from onset.rules.files.sensors import unacknowledged
from onset.rules.files.visibility import is_under
from onset.rules.triggers import pages
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.waiting import Received, Usage

# Without a join, the next batch is taken when this few files are left. Until then it waits in the Report.
_FEW_FILES = 100


def receive(ledger: TriggerLedger, index: PageIndex, trigger: FileTrigger, report: ReportSpec) -> Received:
    usage, left_over = Usage(ledger, index), Counter[str]()
    # Only for the batches that the Report still has, so that no sensor can make this grow.
    reported = {batch.source for batch in report.batches}
    acknowledged = {source: number for source, number in ledger.acknowledged.items() if source in reported}
    for batch in unacknowledged(ledger, report):
        if batch.source in left_over or not _has_room(usage, batch.source, trigger):
            left_over[batch.source] += len(batch.files)
            continue
        arrivals = list(arrivals_of(batch))
        for arrival in arrivals:
            usage.add(arrival)
        ledger = _with_losses(ledger, index, batch) if batch.gone or batch.hidden else ledger
        ledger = ledger.but(waiting=[*ledger.waiting, *arrivals], sequence=max(ledger.sequence, batch.sequence))
        acknowledged[batch.source] = max(batch.sequence, acknowledged.get(batch.source, 0))
    has_news = not acknowledged.items() <= ledger.acknowledged.items()
    return Received(ledger.but(acknowledged=acknowledged) if has_news else ledger, left_over=left_over)


def arrivals_of(batch: Batch) -> Iterator[Arrival]:
    for path, size, modified, version in batch.files:
        file = FoundFile(
            connection=batch.connection,
            path=path,
            size=size,
            modified=modified,
            version=version,
            revision=batch.revision,
        )
        yield Arrival(source=batch.source, noticed=batch.noticed, file=file, sequence=batch.sequence)


def _has_room(usage: Usage, source: str, trigger: FileTrigger) -> bool:
    if not usage.may_join(source):
        return False
    share = limits.DISPATCH_BYTES // len(trigger.spec.sources)
    return trigger.spec.match is Match.ALL or (usage.counts[source] <= _FEW_FILES and usage.sizes[source] <= share // 4)


def _with_losses(ledger: TriggerLedger, index: PageIndex, batch: Batch) -> TriggerLedger:
    """The Ledger with the waiting arrivals marked whose files the batch says are gone."""
    gone, hidden = _keys(batch.gone), _keys(batch.hidden)

    def is_lost(arrival: Arrival) -> bool:
        if arrival.file is None:
            return False
        key = int.from_bytes(key_of(arrival.file.path))
        return key in gone or (key in hidden and not is_under(arrival.file.path, batch.unreadable or ()))

    index.follow(ledger)
    slots = index.of_files(batch.source, gone | hidden)
    lost = {slot: arrival for slot, arrival in zip(slots, index.read(slots), strict=True) if is_lost(arrival)}
    waiting = [
        each.but(gone=True) if each.source == batch.source and is_lost(each) else each for each in ledger.waiting
    ]
    return pages.without(ledger, lost).but(waiting=[*(arrival.but(gone=True) for arrival in lost.values()), *waiting])


def _keys(texts: list[str] | None) -> set[int]:
    with suppress(ValueError):
        return {int(text, 16) for text in texts or ()}
    return set()
