"""A backup copies one kind after another, so its Runs, its Ledger and its Report can each know different files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from onset.api.kinds import Run
from onset.api.ledger import Arrival, RestoredReport, TriggerLedger
from onset.api.report import ReportSpec
from onset.rules import names
from onset.rules.files.sensors import sequence_of, source_states, unacknowledged
from onset.rules.instants import latest
from onset.rules.runs.history import TIME_TO_FIND_AGAIN, stands_for_seen_files
from onset.rules.runs.properties import event_time
from onset.rules.triggers.pages import PageIndex

_FILES_DURING_A_BACKUP = 10_000
_WAITING_FILES = 1500  # Each takes about 60 bytes of the Ledger.


def is_ahead(ledger: TriggerLedger, report: ReportSpec) -> bool:
    return ledger.sequence > report.sequence


def newest_waiting(ledger: TriggerLedger, index: PageIndex) -> list[Arrival]:
    """Of the arrivals that may have no Run yet, wherever they are. Oldest first."""
    slots = sorted(index.slots_in(ledger) or (), key=lambda slot: slot.noticed)[-_WAITING_FILES:]
    bound = (arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)
    fresh = (arrival for arrival in (*index.read(slots), *bound, *ledger.waiting) if not arrival.reused)
    return sorted(fresh, key=lambda arrival: arrival.sequence or 0)[-_WAITING_FILES:]


def with_restored_report(ledger: TriggerLedger, report: ReportSpec, waiting: Sequence[Arrival]) -> TriggerLedger:
    """No sensor has written this Report since the backup: they wait until it has an owner again."""
    changed_at = latest(*(state.changed_at for state in source_states(ledger, report).values())) or ledger.born
    unseen = {
        _key(arrival.source, arrival.file.path): (_digest(arrival.file.version), arrival.noticed)
        for arrival in waiting
        if arrival.file and not arrival.gone and (arrival.sequence or 0) > report.sequence
    }
    if (earlier := ledger.restored_report) and earlier.changed_at == changed_at:
        unseen |= earlier.waiting or {}  # A pass that ended early may have given them their Runs.
    restored = RestoredReport(sequence=sequence_of(ledger, report), changed_at=changed_at, waiting=unseen or None)
    return ledger.but(restored_report=restored)


def _key(source: str, path: str) -> str:
    return names.digest(source, path, length=16)


def _digest(version: str | None) -> str:
    return names.digest(version, length=10)


@dataclass(frozen=True)
class RestoredFiles:
    """The files of the restored Runs and of the restored Ledger, which must not run again."""

    had: Mapping[tuple[str, str, str | None], datetime] = field(default_factory=dict)
    """By source, path and version, the time of the newest event that had the file."""
    unseen: Mapping[str, str] = field(default_factory=dict)
    """By `_key`, the `_digest` of the last version of each file that was noticed after the Report was copied."""

    @classmethod
    def of(cls, ledger: TriggerLedger, runs: Callable[[], Sequence[Run]], now: datetime) -> "RestoredFiles":
        backup = ledger.restored_report
        if not (ledger.restored_at and backup) or now > ledger.restored_at + TIME_TO_FIND_AGAIN:
            return cls()
        newest_first = sorted((run for run in runs() if stands_for_seen_files(run, now)), key=event_time)[::-1]
        found = ((file, event_time(run)) for run in newest_first for file in run.spec.event.files or ())
        files = list(islice(found, _FILES_DURING_A_BACKUP))[::-1]
        ran = {
            _key(file.source, file.path): (_digest(file.version), time)
            for file, time in files
            if time > backup.changed_at
        }
        waiting = {key: last for key, last in (backup.waiting or {}).items() if key not in ran or ran[key][1] < last[1]}
        return cls(
            {(file.source, file.path, file.version): time for file, time in files},
            {key: version for key, (version, _) in (ran | waiting).items()},
        )

    def is_repeat(self, ledger: TriggerLedger, arrival: Arrival) -> bool:
        """Whether a restored Run has had its file, or an arrival from the restored Ledger stands for it."""
        file, backup, sequence = arrival.file, ledger.restored_report, arrival.sequence or 0
        if not (file and backup and (self.had or self.unseen)):
            return False
        if sequence <= backup.sequence:  # It still waited when the Ledger was copied.
            time = self.had.get((arrival.source, file.path, file.version))
            return time is not None and arrival.noticed <= time
        is_catching_up = sequence <= backup.caught_up.get(arrival.source, sequence)
        return is_catching_up and self.unseen.get(_key(arrival.source, file.path)) == _digest(file.version)

    def with_progress(self, ledger: TriggerLedger, report: ReportSpec) -> TriggerLedger:
        """A source has caught up once it reports a later version of such a file, or has reported all that it lists.

        From then on, an old version that returns is news.
        """
        if (backup := ledger.restored_report) is None:
            return ledger
        if not self.unseen:
            return ledger.but(restored_report=backup.but(waiting=None)) if backup.waiting else ledger
        caught_up = dict(backup.caught_up)
        for batch in unacknowledged(ledger, report):
            found = ((_key(batch.source, path), _digest(version)) for path, _, _, version in batch.files)
            is_later = (self.unseen.get(key, version) != version for key, version in found)
            if batch.sequence > backup.sequence and any(is_later):
                caught_up.setdefault(batch.source, batch.sequence)
        for name, state in report.sources.items():
            is_whole = not (state.summary.settling or state.summary.held_back or state.summary.error)
            if is_whole and state.changed_at and state.changed_at > backup.changed_at:
                caught_up.setdefault(name, report.sequence)
        return ledger.but(restored_report=backup.but(caught_up=caught_up))
