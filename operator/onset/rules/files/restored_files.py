"""A backup copies one kind after another, so its Runs can have files that its Ledger or its Report doesn't know."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from onset.api.kinds import Run
from onset.api.ledger import Arrival, TriggerLedger
from onset.api.report import ReportSpec
from onset.rules import names
from onset.rules.files.sensors import unacknowledged
from onset.rules.runs.history import TIME_TO_FIND_AGAIN, stands_for_seen_files
from onset.rules.runs.properties import event_time

_FILES_DURING_A_BACKUP = 10_000
_REPLACED_FILES = 2000  # Each takes about 23 bytes of the Ledger.
_EVERY_PATH = ""


@dataclass(frozen=True)
class RestoredFiles:
    """The files of the restored Runs, which must not run again."""

    had: Mapping[tuple[str, str, str | None], datetime] = field(default_factory=dict)
    """By source, path and version, the time of the newest event that had the file."""
    unseen: Mapping[tuple[str, str], str | None] = field(default_factory=dict)
    """By source and path, the last version of each file that ran after the Report was copied."""

    @classmethod
    def of(cls, ledger: TriggerLedger, runs: Callable[[], Sequence[Run]], now: datetime) -> "RestoredFiles":
        if not (ledger.restored_at and ledger.restored_report) or now > ledger.restored_at + TIME_TO_FIND_AGAIN:
            return cls()
        newest_first = sorted((run for run in runs() if stands_for_seen_files(run, now)), key=event_time)[::-1]
        found = ((file, event_time(run)) for run in newest_first for file in run.spec.event.files or ())
        files = list(islice(found, _FILES_DURING_A_BACKUP))[::-1]
        seen_through = ledger.restored_report.changed_at
        return cls(
            {(file.source, file.path, file.version): time for file, time in files},
            {(file.source, file.path): file.version for file, time in files if time > seen_through},
        )

    def has_run(self, ledger: TriggerLedger, arrival: Arrival) -> bool:
        file, backup, sequence = arrival.file, ledger.restored_report, arrival.sequence or 0
        if not (file and backup and (time := self.had.get((arrival.source, file.path, file.version)))):
            return False
        covered = file.covered.files if file.covered else ()
        if any((arrival.source, path, version) not in self.had for path, _, _, version in covered):
            return False  # Or the marker would hide a file that no Run has had.
        if sequence <= backup.sequence:  # It still waited when the Ledger was copied.
            return arrival.noticed <= time
        ends = (backup.replaced.get(key_of(arrival.source, path), sequence) for path in (file.path, _EVERY_PATH))
        is_catching_up = sequence <= min(backup.listed_whole.get(arrival.source, sequence), *ends)
        return is_catching_up and self.unseen.get((arrival.source, file.path)) == file.version

    def with_progress(self, ledger: TriggerLedger, report: ReportSpec) -> TriggerLedger:
        """An old version that returns is news once a later one has been reported, or its source was listed whole."""
        backup = ledger.restored_report
        if backup is None or not (self.unseen or backup.waiting or backup.replaced):
            return ledger
        replaced, listed_whole = dict(backup.replaced) if self.unseen else {}, dict(backup.listed_whole)
        for batch in unacknowledged(ledger, report):
            for path, _, _, version in batch.files if batch.sequence > backup.sequence else ():
                if self.unseen.get((batch.source, path), version) != version:
                    note_replaced(replaced, batch.source, path, batch.sequence)
        for name, state in report.sources.items():
            is_whole = not (state.summary.settling or state.summary.held_back or state.summary.error)
            if is_whole and state.listed_at and state.listed_at >= backup.taken_in_at:
                listed_whole.setdefault(name, report.sequence)
        return ledger.but(restored_report=backup.but(replaced=replaced, listed_whole=listed_whole))


def key_of(source: str, path: str) -> str:
    return names.digest(source, path, length=14)


def note_replaced(replaced: dict[str, int], source: str, path: str, sequence: int) -> None:
    """Without room, all of the source's files count as replaced. That may repeat one, but loses none."""
    if key_of(source, path) not in replaced:
        replaced.setdefault(key_of(source, path if len(replaced) < _REPLACED_FILES else _EVERY_PATH), sequence)
