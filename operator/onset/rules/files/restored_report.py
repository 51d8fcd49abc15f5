"""A backup's Report can be older than its Ledger and its Runs. The sensors then report some of their files again."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from onset.api.kinds import Report, Run
from onset.api.ledger import Arrival, FoundFile, RestoredReport, TriggerLedger
from onset.api.report import ReportSpec, SourceState
from onset.rules import names
from onset.rules.files.restored_files import FILES_DURING_A_BACKUP
from onset.rules.files.sensors import sequence_of, source_states, unacknowledged
from onset.rules.instants import latest
from onset.rules.runs.history import TIME_TO_FIND_AGAIN
from onset.rules.runs.properties import event_time
from onset.rules.triggers.dispatch import ALREADY_RESTORED, count_skipped, drop_sentence
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.waiting import Received


class _Unseen(NamedTuple):
    time: datetime
    key: str
    state: str


def take_in(
    ledger: TriggerLedger, report: Report, index: PageIndex, runs: Sequence[Run], now: datetime
) -> TriggerLedger:
    """No sensor has written this Report since the backup: they wait until it has an owner again."""
    if (earlier := ledger.restored_report) and earlier.uid == report.uid and earlier.unseen:
        return ledger  # The last pass ended early, and may have given some of the files their Runs.
    changed_at = latest(*(state.changed_at for state in source_states(ledger, report.spec).values())) or ledger.born
    backup = RestoredReport(uid=report.uid, sequence=sequence_of(ledger, report.spec), changed_at=changed_at)
    newest_runs = sorted((run for run in runs if event_time(run) > changed_at), key=event_time, reverse=True)
    ran = islice((file for run in newest_runs for file in _files_of(run)), FILES_DURING_A_BACKUP)
    waiting = (
        _Unseen(arrival.noticed, _key(arrival.source, file.path), "" if arrival.gone else _as_waiting(file))
        for arrival in _newest_arrivals(ledger, index)
        if (file := arrival.file) and not arrival.reused and (arrival.sequence or 0) > report.spec.sequence
    )
    oldest_first = sorted((*reversed(list(ran)), *waiting), key=lambda file: file.time)[-FILES_DURING_A_BACKUP:]
    if unseen := {file.key: file.state for file in oldest_first}:
        backup = backup.but(unseen=unseen, taken_in_at=now.replace(microsecond=0))
    return ledger.but(restored_report=backup)


def with_progress(ledger: TriggerLedger, report: ReportSpec, now: datetime) -> TriggerLedger:
    """A source has caught up once it has reported all that it lists. From then on, a file that returns is news."""
    backup = ledger.restored_report
    if not (backup and backup.unseen and backup.taken_in_at and ledger.config):
        return ledger
    whole = (name for name, state in report.sources.items() if _is_listed_whole(state, backup.taken_in_at))
    backup = backup.but(caught_up=dict.fromkeys(whole, report.sequence) | backup.caught_up)
    is_over = backup.caught_up.keys() >= ledger.config.sources.keys() or _is_too_late(backup, now)
    batches = unacknowledged(ledger, report)
    if is_over and not any(_may_repeat(backup, batch.source, batch.sequence, batch.noticed) for batch in batches):
        backup = backup.but(unseen=None)
    return ledger.but(restored_report=backup)


def without_repeats(received: Received, reusing_sources: Collection[str]) -> Received:
    """Only the first report of a file can be a repeat, so this must see each arrival in the pass that receives it."""
    ledger, backup = received.ledger, received.ledger.restored_report
    if not (backup and backup.unseen):
        return received
    unseen, waiting, repeats = dict(backup.unseen), [], []
    for arrival in ledger.waiting:
        file, state = arrival.file, None
        if file and _may_repeat(backup, arrival.source, arrival.sequence or 0, arrival.noticed):
            state = unseen.pop(_key(arrival.source, file.path), None)
        if not (file and state and state in (_as_waiting(file), *_as_run(file))):
            waiting.append(arrival)
            continue
        repeats.append(arrival)
        if arrival.source in reusing_sources and state in _as_run(file):
            waiting.append(arrival.but(reused=True))
    ledger = ledger.but(waiting=waiting, restored_report=backup.but(unseen=unseen or None))
    if not repeats:
        return replace(received, ledger=ledger)
    sentence = drop_sentence(repeats, ALREADY_RESTORED)
    return replace(received, ledger=count_skipped(ledger, len(repeats), sentence), drops=[*received.drops, sentence])


def _newest_arrivals(ledger: TriggerLedger, index: PageIndex) -> list[Arrival]:
    slots = sorted(index.slots_in(ledger) or (), key=lambda slot: slot.noticed)[-FILES_DURING_A_BACKUP:]
    bound = (arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)
    return sorted((*index.read(slots), *bound, *ledger.waiting), key=lambda arrival: arrival.sequence or 0)


def _is_listed_whole(state: SourceState, since: datetime) -> bool:
    is_whole = not (state.summary.settling or state.summary.held_back or state.summary.error)
    return is_whole and state.listed_at is not None and state.listed_at >= since


def _is_too_late(backup: RestoredReport, time: datetime) -> bool:
    """A source with an unreadable directory may never catch up."""
    return backup.taken_in_at is None or time > backup.taken_in_at + TIME_TO_FIND_AGAIN


def _may_repeat(backup: RestoredReport, source: str, sequence: int, noticed: datetime) -> bool:
    return backup.sequence < sequence <= backup.caught_up.get(source, sequence) and not _is_too_late(backup, noticed)


def _files_of(run: Run) -> Iterator[_Unseen]:
    files = run.spec.event.files or []
    others = [(file.path, file.version) for file in files if not file.marker]
    for file in files:
        # In a Run of several parts or several markers, only the number of a marker's files is known.
        has_whole_cover = len(others) == file.covered == len(files) - 1
        cover = sorted(others) if has_whole_cover else file.covered
        yield _Unseen(event_time(run), _key(file.source, file.path), _digest("ran", file.version, cover))


def _as_run(file: FoundFile) -> tuple[str, str]:
    count = file.covered and (file.covered.too_many or len(file.covered.files))
    return _digest("ran", file.version, _cover_of(file)), _digest("ran", file.version, count)


def _as_waiting(file: FoundFile) -> str:
    return _digest("waits", file.version, _cover_of(file))


def _cover_of(file: FoundFile) -> list[tuple[str, str]] | None:
    """A marker that covers a new or changed file is news, or that file would never run."""
    return sorted((path, version) for path, _, _, version in file.covered.files) if file.covered else None


def _key(source: str, path: str) -> str:
    return names.digest(source, path, length=14)


def _digest(*parts: object) -> str:
    return names.digest(*parts, length=8)
