"""A backup copies one kind after another, so its Runs, its Ledger and its Report can each know different files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from onset.api.kinds import Run
from onset.api.ledger import Arrival, FoundFile, RestoredReport, TriggerLedger
from onset.api.report import ReportSpec
from onset.api.run import EventFile
from onset.rules import names
from onset.rules.files.receiving import arrivals_of
from onset.rules.files.sensors import sequence_of, source_states, unacknowledged
from onset.rules.instants import latest
from onset.rules.runs.history import TIME_TO_FIND_AGAIN, stands_for_seen_files
from onset.rules.runs.properties import event_time
from onset.rules.triggers.pages import PageIndex, waiting_in

_FILES_DURING_A_BACKUP = 10_000
_WAITING_FILES = 1500  # Each takes 32 bytes of the Ledger.


def is_ahead(ledger: TriggerLedger, report: ReportSpec) -> bool:
    return ledger.sequence > report.sequence


def unseen_waiting(ledger: TriggerLedger, report: ReportSpec, index: PageIndex, runs: Sequence[Run]) -> dict[str, str]:
    """For `RestoredReport.waiting`. It leaves out the files that are known to have gone or changed since."""
    slots = sorted(index.slots_in(ledger) or (), key=lambda slot: slot.noticed)[-_WAITING_FILES:]
    bound = (arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)
    oldest_first = sorted((*index.read(slots), *bound, *ledger.waiting), key=lambda arrival: arrival.sequence or 0)
    ran = _last_versions(_newest_files(runs))
    waiting = {}
    for arrival in oldest_first[-_WAITING_FILES:]:
        if arrival.file and not arrival.gone and (arrival.sequence or 0) > report.sequence:
            key, version = _key(arrival.source, arrival.file.path), _found_version(arrival.file)
            last_version, time = ran.get(key, (version, arrival.noticed))
            if last_version == version or time < arrival.noticed:
                waiting[key] = version
    return waiting


def with_restored_report(
    ledger: TriggerLedger, report: ReportSpec, waiting: dict[str, str], now: datetime
) -> TriggerLedger:
    """No sensor has written this Report since the backup: they wait until it has an owner again."""
    changed_at = latest(*(state.changed_at for state in source_states(ledger, report).values())) or ledger.born
    restored = RestoredReport(sequence=sequence_of(ledger, report), changed_at=changed_at)
    if (earlier := ledger.restored_report) and earlier.changed_at == changed_at and earlier.waiting:
        # A pass that ended early may have given some of them their Runs.
        restored = restored.but(waiting=earlier.waiting, repeats_until=earlier.repeats_until)
    elif waiting:
        restored = restored.but(waiting=waiting, repeats_until=now.replace(microsecond=0) + TIME_TO_FIND_AGAIN)
    return ledger.but(restored_report=restored)


@dataclass(frozen=True)
class RestoredFiles:
    """The files of the restored Runs and of the restored Ledger, which must not run again."""

    had: Mapping[tuple[str, str, str | None], datetime] = field(default_factory=dict)
    """By source, path and version, the time of the newest event that had the file."""
    unseen: Mapping[str, str] = field(default_factory=dict)
    """By `_key`, the last `_version` of each file that was noticed after the Report was copied."""

    @classmethod
    def of(cls, ledger: TriggerLedger, runs: Callable[[], Sequence[Run]], now: datetime) -> "RestoredFiles":
        if (backup := ledger.restored_report) is None:
            return cls()
        is_recent = ledger.restored_at and now <= ledger.restored_at + TIME_TO_FIND_AGAIN
        files = _newest_files(run for run in runs() if stands_for_seen_files(run, now)) if is_recent else []
        ran = _last_versions((file, time) for file, time in files if time > backup.changed_at)
        return cls(
            {(file.source, file.path, file.version): time for file, time in files},
            {key: version for key, (version, _) in ran.items()} | (backup.waiting or {}),
        )

    def is_repeat(self, ledger: TriggerLedger, arrival: Arrival) -> bool:
        """Whether a restored Run has had its file, or an arrival from the restored Ledger stands for it."""
        file, backup, sequence = arrival.file, ledger.restored_report, arrival.sequence or 0
        if not (file and backup and (self.had or self.unseen)):
            return False
        if sequence <= backup.sequence:  # It still waited when the Ledger was copied.
            time = self.had.get((arrival.source, file.path, file.version))
            return time is not None and arrival.noticed <= time
        if backup.repeats_until and arrival.noticed > backup.repeats_until:
            return False
        is_catching_up = sequence <= backup.caught_up.get(arrival.source, sequence)
        return is_catching_up and self.unseen.get(_key(arrival.source, file.path)) == _found_version(file)

    def with_progress(self, ledger: TriggerLedger, report: ReportSpec) -> TriggerLedger:
        """A source has caught up once it reports a later version of such a file, or has reported all that it lists.

        From then on, an old version that returns is news.
        """
        if not self.unseen or (backup := ledger.restored_report) is None:
            return ledger
        caught_up, batches = dict(backup.caught_up), unacknowledged(ledger, report)
        for batch in batches:
            is_open = batch.sequence > backup.sequence and batch.source not in caught_up
            if is_open and any(map(self._is_later, arrivals_of(batch))):
                caught_up[batch.source] = batch.sequence
        for name, state in report.sources.items():
            is_whole = not (state.summary.settling or state.summary.held_back or state.summary.error)
            if is_whole and state.changed_at and state.changed_at > backup.changed_at:
                caught_up.setdefault(name, report.sequence)
        is_over = ledger.config and caught_up.keys() >= ledger.config.sources.keys()
        is_needed = not is_over or batches or waiting_in(ledger)
        return ledger.but(
            restored_report=backup.but(caught_up=caught_up, waiting=backup.waiting if is_needed else None)
        )

    def _is_later(self, arrival: Arrival) -> bool:
        assert arrival.file is not None
        last = self.unseen.get(_key(arrival.source, arrival.file.path))
        return last is not None and last != _found_version(arrival.file)


def _newest_files(runs: Iterable[Run]) -> list[tuple[EventFile, datetime]]:
    """With the times of their events, oldest first."""
    newest_first = sorted(runs, key=event_time)[::-1]
    found = ((file, event_time(run)) for run in newest_first for file in run.spec.event.files or ())
    return list(islice(found, _FILES_DURING_A_BACKUP))[::-1]


def _last_versions(files: Iterable[tuple[EventFile, datetime]]) -> dict[str, tuple[str, datetime]]:
    return {_key(file.source, file.path): (_version(file.version, file.covered), time) for file, time in files}


def _key(source: str, path: str) -> str:
    return names.digest(source, path, length=16)


def _version(version: str | None, covered: int | None) -> str:
    """A marker that is found again with a late file is news, or that file would never run."""
    return names.digest(version, covered, length=10)


def _found_version(file: FoundFile) -> str:
    return _version(file.version, (file.covered.too_many or len(file.covered.files)) if file.covered else None)
