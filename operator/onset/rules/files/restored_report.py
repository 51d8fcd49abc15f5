"""A backup's Report can be older than its Ledger and its Runs. The sensors then report some of their files again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from onset.api.kinds import Run
from onset.api.ledger import Arrival, FoundFile, RestoredReport, TriggerLedger
from onset.api.report import ReportSpec, SourceState
from onset.rules import names
from onset.rules.files.restored_files import newest_files
from onset.rules.files.sensors import sequence_of, source_states, unacknowledged
from onset.rules.instants import latest
from onset.rules.runs.history import TIME_TO_FIND_AGAIN
from onset.rules.triggers.dispatch import ALREADY_RESTORED, count_skipped, drop_sentence
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.waiting import Received

_UNSEEN_FILES = 4000  # Each takes 32 bytes of the Ledger.


def take_in(
    ledger: TriggerLedger, report: ReportSpec, index: PageIndex, runs: Sequence[Run], now: datetime
) -> TriggerLedger:
    """No sensor has written this Report since the backup: they wait until it has an owner again."""
    changed_at = latest(*(state.changed_at for state in source_states(ledger, report).values())) or ledger.born
    backup = RestoredReport(sequence=sequence_of(ledger, report), changed_at=changed_at)
    if (earlier := ledger.restored_report) and earlier.changed_at == changed_at and earlier.unseen:
        return ledger.but(restored_report=earlier.but(sequence=backup.sequence))  # The last pass ended early.

    ran = ((time, file.source, file.path, file.version) for file, time in newest_files(runs) if time > changed_at)
    waiting = (
        (arrival.noticed, arrival.source, path, None if arrival.gone else version)
        for arrival in _newest_arrivals(ledger, index)
        if arrival.file and (arrival.sequence or 0) > report.sequence
        for path, version in _versions_in(arrival.file)
    )
    oldest_first = sorted((*ran, *waiting), key=lambda file: file[0])[-_UNSEEN_FILES:]
    if not (unseen := {_key(source, path): _digest(version) for _, source, path, version in oldest_first}):
        return ledger.but(restored_report=backup)
    now = now.replace(microsecond=0)
    # A listing without news is recorded only on request, and the first one shows which of the files have gone.
    return ledger.but(restored_report=backup.but(unseen=unseen, taken_in_at=now), list_at=now)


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
        is_repeat = False
        if arrival.file and _may_repeat(backup, arrival.source, arrival.sequence or 0, arrival.noticed):
            is_repeat = _has_all(unseen, arrival.source, arrival.file)
            unseen.pop(_key(arrival.source, arrival.file.path), None)
        if not is_repeat:
            waiting.append(arrival)
            continue
        repeats.append(arrival)
        if arrival.source in reusing_sources:
            waiting.append(arrival.but(reused=True))
    ledger = ledger.but(waiting=waiting, restored_report=backup.but(unseen=unseen or None))
    if not repeats:
        return replace(received, ledger=ledger)
    sentence = drop_sentence(repeats, ALREADY_RESTORED)
    return replace(received, ledger=count_skipped(ledger, len(repeats), sentence), drops=[*received.drops, sentence])


def _newest_arrivals(ledger: TriggerLedger, index: PageIndex) -> list[Arrival]:
    slots = sorted(index.slots_in(ledger) or (), key=lambda slot: slot.noticed)[-_UNSEEN_FILES:]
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


def _has_all(unseen: Mapping[str, str], source: str, file: FoundFile) -> bool:
    """A marker that covers a new or changed file is news, or that file would never run."""
    return all(unseen.get(_key(source, path)) == _digest(version) for path, version in _versions_in(file))


def _versions_in(file: FoundFile) -> Iterator[tuple[str, str]]:
    yield file.path, file.version
    for path, _, _, version in file.covered.files if file.covered else ():
        yield path, version


def _key(source: str, path: str) -> str:
    return names.digest(source, path, length=16)


def _digest(version: str | None) -> str:
    return names.digest(version, length=10)
