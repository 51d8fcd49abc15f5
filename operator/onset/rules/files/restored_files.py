"""A backup copies one kind after another, so its Runs can have files that its Ledger or its Report doesn't know."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain

from onset.api import limits
from onset.api.kinds import Run
from onset.api.ledger import Arrival, TriggerLedger
from onset.api.report import ReportSpec
from onset.rules.files.receiving import arrivals_of
from onset.rules.files.sensors import unacknowledged
from onset.rules.runs.history import TIME_TO_FIND_AGAIN, stands_for_seen_files
from onset.rules.runs.properties import event_time


@dataclass(frozen=True)
class RestoredFiles:
    """The files of the last Runs before a backup. They must not run again when a sensor finds them anew."""

    had: Mapping[tuple[str, str, str | None], datetime] = field(default_factory=dict)
    """By source, path and version, the time of the newest event that had the file."""
    newest: Mapping[tuple[str, str], str | None] = field(default_factory=dict)
    """By source and path, the version that ran last."""

    @classmethod
    def of(cls, ledger: TriggerLedger, runs: Callable[[], Sequence[Run]], now: datetime) -> "RestoredFiles":
        if ledger.restored_at is None or now > ledger.restored_at + TIME_TO_FIND_AGAIN:
            return cls()
        restored = sorted((run for run in runs() if stands_for_seen_files(run, now)), key=event_time)
        files = [(file, event_time(run)) for run in restored for file in run.spec.event.files or ()]
        surely_seen = (ledger.last_run_in_backup or ledger.born) - limits.BACKUP_DURATION
        return cls(
            {(file.source, file.path, file.version): time for file, time in files},
            {(file.source, file.path): file.version for file, time in files if time > surely_seen},
        )

    def has_run(self, ledger: TriggerLedger, arrival: Arrival) -> bool:
        if (file := arrival.file) is None or (time := self.had.get((arrival.source, file.path, file.version))) is None:
            return False
        if arrival.noticed <= time:  # The very same arrival: it still waited when the Ledger was copied.
            return True
        caught_up = (ledger.caught_up or {}).get(arrival.source)
        may_be_found_anew = caught_up is None or (arrival.sequence or 0) <= caught_up
        return may_be_found_anew and self.newest.get((arrival.source, file.path)) == file.version

    def with_progress(self, ledger: TriggerLedger, report: ReportSpec) -> TriggerLedger:
        """Once a source has reported a later version of one of the files, an old version that returns is news."""
        if not self.newest:
            return ledger
        caught_up = dict(ledger.caught_up or {})
        dispatched = (arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)
        reported = (arrival for batch in unacknowledged(ledger, report) for arrival in arrivals_of(batch))
        for arrival in chain(dispatched, ledger.waiting, reported):
            if arrival.file and (place := (arrival.source, arrival.file.path)) in self.newest:
                last = self.newest[place]
                if last != arrival.file.version and arrival.noticed > self.had[(*place, last)]:
                    caught_up.setdefault(arrival.source, arrival.sequence or 0)
        return ledger.but(caught_up=caught_up or None)
