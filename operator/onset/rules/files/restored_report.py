"""A backup's Report can be older than its Ledger. The sensors then report some of the waiting files again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from onset.api.kinds import Report, Run
from onset.api.ledger import Arrival, FoundFile, RestoredReport, TriggerLedger
from onset.api.report import ReportSpec
from onset.rules import names
from onset.rules.files.restored_files import key_of, note_replaced
from onset.rules.files.sensors import sequence_of, source_states, unacknowledged
from onset.rules.instants import latest
from onset.rules.runs.history import TIME_TO_FIND_AGAIN
from onset.rules.runs.properties import event_time
from onset.rules.triggers.dispatch import ALREADY_RESTORED, count_skipped, cover_of, drop_sentence
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.waiting import Received

_WAITING_FILES = 4000  # Each takes 28 bytes of the Ledger.

_LastRuns = Mapping[tuple[str, str], tuple[str | None, datetime]]
"""By source and path, the version and the event's time."""


def take_in(
    ledger: TriggerLedger, report: Report, index: PageIndex, runs: Sequence[Run], now: datetime
) -> TriggerLedger:
    """No sensor has written this Report since the backup: they wait until it has an owner again."""
    sequence = sequence_of(ledger, report.spec)
    if (earlier := ledger.restored_report) and (earlier.uid, earlier.sequence) == (report.uid, sequence):
        return ledger  # The last pass ended early, and may have given some of the files their Runs.
    changed_at = latest(*(state.changed_at for state in source_states(ledger, report.spec).values())) or ledger.born
    taken_in_at = now.replace(microsecond=0)
    backup = RestoredReport(uid=report.uid, sequence=sequence, changed_at=changed_at, taken_in_at=taken_in_at)
    if ledger.sequence > report.spec.sequence:
        unseen = [each for each in _newest_arrivals(ledger, index) if (each.sequence or 0) > report.spec.sequence]
        backup = _with_waiting(backup, unseen, _last_runs(runs))
    return ledger.but(restored_report=backup)


def without_repeats(received: Received, report: ReportSpec, now: datetime) -> Received:
    """Only the first report of a file can be a repeat, so this must see each arrival in the pass that receives it."""
    ledger, backup = received.ledger, received.ledger.restored_report
    if not (backup and backup.waiting):
        return received
    expected = dict(backup.waiting)
    kept: list[Arrival] = []
    repeats: list[Arrival] = []
    for arrival in ledger.waiting:
        file, is_repeat = arrival.file, False
        if file and arrival.gone:  # It may be dropped for that, and then stands for nothing.
            expected.pop(key_of(arrival.source, file.path), None)
        elif file and _may_repeat(backup, arrival.source, arrival.sequence or 0, arrival.noticed):
            is_repeat = expected.pop(key_of(arrival.source, file.path), None) == _content(file)
        (repeats if is_repeat else kept).append(arrival)
    still_expected = expected if expected and _may_still_repeat(ledger, backup, report, now) else None
    ledger = ledger.but(waiting=kept, restored_report=backup.but(waiting=still_expected))
    if not repeats:
        return replace(received, ledger=ledger)
    sentence = drop_sentence(repeats, ALREADY_RESTORED)
    return replace(received, ledger=count_skipped(ledger, len(repeats), sentence), drops=[*received.drops, sentence])


def _last_runs(runs: Sequence[Run]) -> _LastRuns:
    return {
        (file.source, file.path): (file.version, event_time(run))
        for run in sorted(runs, key=event_time)
        for file in run.spec.event.files or ()
    }


def _with_waiting(backup: RestoredReport, unseen: Sequence[Arrival], last_runs: _LastRuns) -> RestoredReport:
    """Of a file that waits and has a Run, only the later version can be repeated. If the other returns, it is news."""
    waiting: dict[str, str] = {}
    replaced: dict[str, int] = {}
    for arrival in unseen:
        if (file := arrival.file) is None:
            continue
        version, time = last_runs.get((arrival.source, file.path), (file.version, arrival.noticed))
        if version != file.version and backup.changed_at < time < arrival.noticed:
            note_replaced(replaced, arrival.source, file.path, backup.sequence)
        if (version == file.version or time < arrival.noticed) and not (arrival.reused or arrival.gone):
            waiting[key_of(arrival.source, file.path)] = _content(file)
    return backup.but(waiting=waiting or None, replaced=replaced)


def _newest_arrivals(ledger: TriggerLedger, index: PageIndex) -> list[Arrival]:
    """Wherever they wait, oldest first."""
    slots = sorted(index.slots_in(ledger) or (), key=lambda slot: slot.noticed)[-_WAITING_FILES:]
    bound = (arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)
    arrivals = (*index.read(slots), *bound, *ledger.waiting)
    return sorted(arrivals, key=lambda arrival: arrival.sequence or 0)[-_WAITING_FILES:]


def _may_repeat(backup: RestoredReport, source: str, sequence: int, noticed: datetime) -> bool:
    return backup.sequence < sequence <= backup.listed_whole.get(source, sequence) and not _is_too_late(backup, noticed)


def _may_still_repeat(ledger: TriggerLedger, backup: RestoredReport, report: ReportSpec, now: datetime) -> bool:
    are_all_listed = ledger.config and backup.listed_whole.keys() >= ledger.config.sources.keys()
    return not (are_all_listed or _is_too_late(backup, now)) or any(
        _may_repeat(backup, batch.source, batch.sequence, batch.noticed) for batch in unacknowledged(ledger, report)
    )


def _is_too_late(backup: RestoredReport, time: datetime) -> bool:
    """A source with an unreadable directory may never catch up."""
    return time > backup.taken_in_at + TIME_TO_FIND_AGAIN


def _content(file: FoundFile) -> str:
    return names.digest(file.version, cover_of(file), length=8)
