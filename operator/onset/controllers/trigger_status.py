"""Checking the deadlines of any kind of trigger, and writing its status."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar

from onset.api import kinds
from onset.api.kinds import Trigger
from onset.api.reasons import Reason
from onset.api.resource import Resource
from onset.api.trigger import TriggerStatus
from onset.controllers import index, timelines
from onset.controllers.blocked import REFUSAL_RETRY, Blocked
from onset.controllers.context import OUTCOME_WAIT, Context
from onset.controllers.trigger_runs import create_runs, runs_of
from onset.rules.conditions import Readiness, not_ready
from onset.rules.instants import earliest, latest
from onset.rules.runs.properties import end_of
from onset.rules.triggers import memory, overdue
from onset.rules.validation.checks import deadline_problems
from onset.text import one_line

S = TypeVar("S", bound=TriggerStatus)


async def report_blocked(context: Context, trigger: Resource[Any, S], status: S, blocked: Blocked) -> datetime | None:
    """A trigger that can't fire is just what its deadlines are there to catch, so they are checked if they can be."""
    readiness = blocked.readiness
    retry = blocked.until or (None if readiness.stalled or readiness.ready else context.clock() + REFUSAL_RETRY)
    if not status.conditions:  # A request that came with the manifest is not for the memory that it may find.
        status = status.but(reset=status.reset or memory.reset_request(trigger, None))
    if trigger.readable and not readiness.ready and not deadline_problems(trigger.spec):
        wake = await write_trigger_status(context, trigger, status, readiness)
        return earliest(retry, wake)
    await context.report(trigger, status.but(waiting_for=one_line(readiness.message)), readiness)
    return retry


async def write_trigger_status(
    context: Context,
    trigger: Resource[Any, S],
    status: S,
    readiness: Readiness,
    drops: Sequence[str] = (),
    missing: Callable[[datetime, timedelta], Sequence[str]] = lambda *_: (),
) -> datetime | None:
    """Check the deadlines and write the status. `missing(deadline, within)` names the sources that are late."""
    successes, now, wake = _success_times(context, trigger, status), context.clock(), None
    name = trigger.spec.overdue and trigger.spec.overdue.pipeline
    pipeline = context.cache.get(kinds.PIPELINE, trigger.namespace, name) if name else None
    blocker = overdue.alert_blocker(name, pipeline) if name else None
    if trigger.spec.overdue is None:
        status = status.but(overdue=None, last_success_time=latest(*successes))
    elif (checks := overdue.check(trigger, successes, now)).missed and _has_unrecorded_outcomes(context, trigger):
        wake = now + OUTCOME_WAIT
    else:
        alerts = overdue.alerts(trigger, checks, readiness.message, missing, can_start=bool(pipeline and not blocker))
        refusal = None
        if pipeline and not blocker:
            manifests = [overdue.alert_run(trigger, pipeline, deadline, late) for deadline, late in alerts]
            refusal = await create_runs(context, trigger, manifests)
        state = overdue.next_status(trigger, checks, alerts, successes, is_blocked=bool(blocker or refusal))
        status = status.but(overdue=state, last_success_time=latest(*successes))
        wake = earliest(checks.next, now + REFUSAL_RETRY if refusal else None)
    if readiness.ready and blocker:
        readiness = not_ready(Reason.OVERDUE_PIPELINE_UNUSABLE, f"{blocker}. {readiness.message}")
    late = status.overdue.message if status.overdue and status.overdue.missed else None
    await context.report(trigger, status.but(waiting_for=one_line(readiness.message)), readiness, late)
    for sentence in drops[:5]:
        context.events.post(trigger, "Skipped", sentence, warning=True)
    if len(drops) > 5:
        context.events.post(trigger, "Skipped", f"And {len(drops) - 5} more; the last: {drops[-1]}", warning=True)
    if status.overdue and late and status.overdue.missed != (trigger.status.overdue and trigger.status.overdue.missed):
        context.events.post(trigger, "Overdue", late, warning=True)
    return earliest(wake, context.clock() + REFUSAL_RETRY if readiness.reason == Reason.RUN_REFUSED else None)


def _success_times(context: Context, trigger: Trigger, status: TriggerStatus) -> list[datetime]:
    """The latest, and those that a deadline that has yet to be checked may need."""
    since, times = overdue.successes_matter_from(trigger, context.clock()), [status.last_success_time]
    for runs in context.newest_runs(trigger.kind.name, trigger.namespace, trigger.name, timelines.successes_of):
        for time in map(end_of, runs):
            times.append(time)
            if since is None or time < since:
                break
    return list(filter(None, times))


def _has_unrecorded_outcomes(context: Context, trigger: Trigger) -> bool:
    return context.outcomes_pending(runs_of(context, trigger, index.of_trigger))
