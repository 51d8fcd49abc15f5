"""Which finished Runs to remove."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from onset.api import labels
from onset.api.kinds import Pipeline, Run, Trigger
from onset.api.ledger import TriggerLedger
from onset.api.run import Phase
from onset.api.schedule import ScheduleStatus
from onset.rules import names
from onset.rules.runs import event_time

# A name refuses a deposed leader's late write only while its object exists.
KEEP_AT_LEAST = timedelta(minutes=2)


def end_of(run: Run) -> datetime:
    return run.status.completion_time or run.created


def surplus(pipeline: Pipeline, finished: Sequence[Run]) -> list[Run]:
    """The Runs past the Pipeline's `history`, oldest first."""
    kept: Counter[str] = Counter()
    over = []
    for run in sorted(finished, key=lambda run: (end_of(run), run.created, run.name), reverse=True):
        # A Run that came back from a backup has lost its owner, but was Onset's all the same.
        if pipeline.owns(run) or run.status.reason == "Restored":
            phase = str(run.status.phase).lower()
            kept[phase] += 1
            if kept[phase] > getattr(pipeline.spec.history, phase):
                over.append(run)
    return over[::-1]


def is_recorded(run: Run, trigger: Trigger | None, ledger: TriggerLedger | None) -> bool:
    """Whether the trigger named in the Run's event can do without it: it won't make it again, or miss its success."""
    if trigger is None:
        return True
    status = trigger.status
    unnoticed = status.last_success_time is None or status.last_success_time < end_of(run)
    if counts_as_success(run) and unnoticed and not status.condition("Stalled"):
        return False
    if run.spec.event.overdue:
        return status.overdue is None or event_time(run) <= status.overdue.checked_through
    if run.annotations.get(labels.TRIGGER_UID) != trigger.uid:
        return True
    if isinstance(status, ScheduleStatus):
        through = status.settled_through if run.status.phase is Phase.SKIPPED else status.handled_through
        return through is not None and event_time(run) <= through
    if ledger and run.status.phase is Phase.SKIPPED and names.tail(run.name) not in ledger.counted:
        return False
    return ledger is None or all(run.name not in dispatch.runs for dispatch in ledger.outbox)


def counts_as_success(run: Run) -> bool:
    return run.status.phase is Phase.SUCCEEDED and run.spec.event.overdue is None
