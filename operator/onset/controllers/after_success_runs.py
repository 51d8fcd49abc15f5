"""What other reconcilers need to know about the Runs whose files have yet to be moved or deleted."""

from onset.api import kinds, limits
from onset.api.filetrigger import AfterSuccessBacklog, FileTriggerStatus
from onset.api.kinds import FileTrigger, Run
from onset.api.ledger import TriggerLedger
from onset.api.reasons import Reason
from onset.api.run import Phase, RunStatus
from onset.controllers import index
from onset.controllers.context import Context
from onset.rules.after_success import handed, progress
from onset.rules.conditions import Readiness, not_ready
from onset.rules.runs import failures
from onset.rules.runs.properties import identity_of, names_of, trigger_of
from onset.text import one_line, plural


def ledger_state_of(context: Context, run: Run) -> TriggerLedger | None:
    if (cause := trigger_of(run)) is None or cause.kind != kinds.FILE_TRIGGER.name:
        return None
    return context.ledger_state(cause.kind, run.namespace, (context.trigger_of(run) or cause).name)


def with_pending(context: Context, run: Run) -> RunStatus:
    return progress.with_pending(run, ledger_state_of(context, run))


def parts_of(context: Context, run: Run) -> list[Run]:
    part = run.spec.event.part
    return context.cache.find(kinds.RUN, run.namespace, index.parts_of(part.set)) if part and part.set else []


def is_needed(context: Context, run: Run) -> bool:
    """The parts of a set stay until all have been dealt with, because each must see how the others have ended."""
    parts = parts_of(context, run)
    may_yet_succeed = any(not part.status.finished or failures.is_unsettled(part) for part in parts)
    return any(map(progress.pending_in, [run, *parts])) or (may_yet_succeed and run.status.phase is Phase.SUCCEEDED)


def files_in_flight(context: Context, trigger: FileTrigger, ledger: TriggerLedger) -> set[bytes]:
    """The places of the files that unfinished Runs or afterSuccess are working on. Empty while they can only be few."""
    if len(handed.records_in(ledger)) < limits.FILES_BEFORE_AFTER_SUCCESS:
        return set()
    where = (trigger.kind.name, trigger.namespace, trigger.name)
    # What a Run waits for may need a further Run of this trigger, so a Run that waits must not hold those up.
    runs = [run for run in context.runs_of_trigger(*where, index.after_success_of) if not progress.is_waiting(run)]
    runs += context.runs_of_trigger(*where, lambda kind, name: index.unfinished_by(kind, name, identity_of(trigger)))
    connections = {source.name: source.connection for source in trigger.spec.sources}
    files = (file for run in runs for file in run.spec.event.files or ())
    return {handed.place_of(connections.get(file.source, ""), file.path) for file in files} & handed.places_in(ledger)


def _count(context: Context, trigger: FileTrigger, term: index.Term) -> int:
    terms = (term(trigger.kind.name, name) for name in names_of(trigger))
    return sum(context.cache.count(kinds.RUN, trigger.namespace, each) for each in terms)


def backlog_of(context: Context, trigger: FileTrigger) -> AfterSuccessBacklog | None:
    terms = (
        term(trigger.kind.name, name)
        for term in (index.after_success_failed, index.after_success_of)
        for name in names_of(trigger)
    )
    examples = (context.cache.find_one(kinds.RUN, trigger.namespace, term) for term in terms)
    if (run := next(filter(None, examples), None)) is None:
        return None
    why = next((status.message for status in progress.pending_in(run).values() if status.message), None)
    message = one_line(f"Run {run.name}: {why}") if why else None
    return AfterSuccessBacklog(pending=_count(context, trigger, index.after_success_of), message=message)


def readiness_of(
    context: Context, trigger: FileTrigger, status: FileTriggerStatus, *, is_behind: bool
) -> Readiness | None:
    count = _count(context, trigger, index.after_success_failed)
    why = f". {status.after_success.message}" if status.after_success and status.after_success.message else ""
    if count:
        effect = ", and new files wait" if is_behind else ""
        return not_ready(
            Reason.AFTER_SUCCESS_FAILED, f"afterSuccess is failing for {plural(count, 'Run')}{effect}{why}"
        )
    if is_behind:
        message = f"{limits.FILES_BEFORE_AFTER_SUCCESS:,} files have yet to be loaded and moved, so new files wait"
        return Readiness(Reason.QUEUE_FULL, message + why)
    return None
