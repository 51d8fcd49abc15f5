"""A Run's status.afterSuccess."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from onset.api.after_success import Plan, Result
from onset.api.kinds import Run
from onset.api.ledger import TriggerLedger
from onset.api.run import AfterSuccessState, AfterSuccessStatus, Phase, RunStatus
from onset.rules.after_success import handed
from onset.rules.runs.properties import end_of
from onset.text import one_line, plural

_FIRST_RETRY = timedelta(seconds=15)
LONGEST_RETRY = timedelta(minutes=15)
_SOONEST_LOOK, _LATEST_LOOK = timedelta(seconds=2), timedelta(minutes=1)
_PENDING = AfterSuccessStatus(state=AfterSuccessState.PENDING)


def with_pending(run: Run, ledger: TriggerLedger | None) -> RunStatus:
    """The status of a Run that has just ended. A restored outcome is only an annotation, so it can't remove files."""
    status = run.status
    has_just_succeeded = status.phase is Phase.SUCCEEDED and not status.restored_from and not status.after_success
    if not (ledger and ledger.handed and has_just_succeeded):
        return status
    return status.but(after_success=dict.fromkeys(handed.connections_with_files_of(run, ledger), _PENDING) or None)


def pending_in(run: Run) -> dict[str, AfterSuccessStatus]:
    """By Connection."""
    statuses = (run.status.after_success or {}).items()
    return {name: status for name, status in statuses if status.state is AfterSuccessState.PENDING}


def is_waiting(run: Run) -> bool:
    """Whether it waits for something other than its turn or a retry."""
    return all(status.message and not status.retry_time for status in pending_in(run).values())


def next_look(run: Run, status: AfterSuccessStatus, now: datetime) -> datetime:
    """A Run that must wait is looked at again after a quarter of the time that it has waited."""
    return status.retry_time or now + min(max((now - end_of(run)) / 4, _SOONEST_LOOK), _LATEST_LOOK)


def waiting(before: AfterSuccessStatus, message: str) -> AfterSuccessStatus:
    return before.but(message=one_line(message), retry_time=None)


def failed(before: AfterSuccessStatus, message: str, now: datetime) -> AfterSuccessStatus:
    failures = before.failures or 0
    retry = now + min(_FIRST_RETRY * 2 ** min(failures, 10), LONGEST_RETRY)
    return before.but(message=one_line(message), failures=failures + 1, retry_time=retry.replace(microsecond=0))


def left(before: AfterSuccessStatus, why: str) -> AfterSuccessStatus:
    warning = ". A failed try may have left one of the unfinished files with a name like .onset-removing-..."
    message = why + warning if before.unfinished else why
    return AfterSuccessStatus(state=AfterSuccessState.LEFT, message=one_line(message), unfinished=before.unfinished)


def after_job(
    before: AfterSuccessStatus, positions: Sequence[int], plan: Plan, result: Result, now: datetime
) -> AfterSuccessStatus:
    """`positions` are those of the Run's tasks. It stays Pending, with a `retry_time` if a task has failed."""
    failures = [position for position in positions if position not in result.done and position not in result.replaced]
    finished = {file for position in positions if position not in failures for file in plan.tasks[position].files}
    begun = [*(before.unfinished or ()), *(file for position in failures for file in plan.tasks[position].files)]
    status = before.but(unfinished=[file for file in dict.fromkeys(begun) if file not in finished] or None)
    if not failures:
        return status.but(message=None, retry_time=None)
    return failed(status, result.errors.get(failures[0]) or result.error or "See the log of its Job", now)


def done(positions: Sequence[int], result: Result, unwanted: int) -> AfterSuccessStatus:
    """For a Run that has no task left. `unwanted` counts its files that nothing will take."""
    if any(position in result.replaced for position in positions):
        return left(_PENDING, "Its marker was sent again, so what is left of the set stays for the next Run")
    if unwanted:
        return left(_PENDING, f"{plural(unwanted, 'file')} stayed at the source, because the trigger was edited")
    changed = sum(result.done.get(position, 0) for position in positions)
    message = f"{plural(changed, 'file')} changed after the Run, and stayed at the source" if changed else None
    return AfterSuccessStatus(state=AfterSuccessState.DONE, message=message)
