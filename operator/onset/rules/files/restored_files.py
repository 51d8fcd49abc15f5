"""A backup copies one kind after another, so its Runs can have files that still wait in its Ledger or its Report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from onset.api.kinds import Run
from onset.api.ledger import Arrival, TriggerLedger
from onset.rules.runs.history import TIME_TO_FIND_AGAIN, stands_for_seen_files
from onset.rules.runs.properties import event_time

FILES_DURING_A_BACKUP = 10_000  # Their digests take 280 kB of the Ledger.


@dataclass(frozen=True)
class RestoredFiles:
    """The files of the restored Runs, which must not run again."""

    had: Mapping[tuple[str, str, str | None], datetime] = field(default_factory=dict)
    """By source, path and version, the time of the newest event that had the file."""

    @classmethod
    def of(cls, ledger: TriggerLedger, runs: Callable[[], Sequence[Run]], now: datetime) -> "RestoredFiles":
        if not (ledger.restored_at and ledger.restored_report) or now > ledger.restored_at + TIME_TO_FIND_AGAIN:
            return cls()
        newest_first = sorted((run for run in runs() if stands_for_seen_files(run, now)), key=event_time)[::-1]
        found = ((file, event_time(run)) for run in newest_first for file in run.spec.event.files or ())
        files = list(islice(found, FILES_DURING_A_BACKUP))[::-1]
        return cls({(file.source, file.path, file.version): time for file, time in files})

    def has_run(self, ledger: TriggerLedger, arrival: Arrival) -> bool:
        file, backup = arrival.file, ledger.restored_report
        if not (file and backup and (time := self.had.get((arrival.source, file.path, file.version)))):
            return False
        return (arrival.sequence or 0) <= backup.sequence and arrival.noticed <= time
