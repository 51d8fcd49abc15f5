"""What the reconcilers of all three kinds of trigger share: their Runs, their deadlines and their status."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

from onset.api import kinds
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Trigger
from onset.api.reasons import Reason
from onset.api.resource import AnyResource, Resource
from onset.api.trigger import TriggerStatus
from onset.controllers.context import OUTCOME_WAIT, Context
from onset.controllers.pruning import make_room
from onset.controllers.trackers import RESTORE_PAUSE
from onset.kube.transport import AlreadyExists, ApiError
from onset.rules.conditions import Readiness, not_ready
from onset.rules.instants import earliest, latest
from onset.rules.runs import moves
from onset.rules.runs.properties import is_own_run
from onset.rules.triggers import memory, overdue
from onset.rules.triggers.summaries import run_limit, trigger_blocker
from onset.rules.validation.checks import deadline_problems
from onset.text import listed, one_line

S = TypeVar("S", bound=TriggerStatus)

REFUSAL_RETRY = timedelta(seconds=15)


class Blocked(Exception):
    """The trigger can do nothing for now."""

    def __init__(self, readiness: Readiness, until: datetime | None = None) -> None:
        self.readiness = readiness
        self.until = until


def await_restore(context: Context, *restored: AnyResource, patience: timedelta = RESTORE_PAUSE) -> None:
    """Raises Blocked while the restore that brought one of these may still bring the trigger's memory or its Runs."""
    until = latest(*(context.restores.quiet_from(resource, patience) for resource in restored))
    if until and context.clock() < until:
        raise Blocked(Readiness(Reason.RESTORING, "Waiting for the rest of the restore that brought it back"), until)


def await_predecessor(context: Context, trigger: Trigger) -> str | None:
    """The name of the trigger that this one was renamed from, if any. Raises Blocked while that one exists."""
    name = memory.renamed_from(trigger)
    if name and context.cache.get(trigger.kind, trigger.namespace, name):
        message = f"It takes over from {trigger.kind.name} {name} when that is deleted. Until then, that one fires"
        raise Blocked(Readiness(Reason.RENAMING, message))
    return name


@dataclass(frozen=True)
class TriggerTarget:
    """The Pipeline that a trigger names, and the Runs that it has there."""

    pipeline: Pipeline | None
    """None while there is a blocker."""
    blocker: Readiness | None
    runs: Sequence[Run]
    """All that name the trigger as their cause: reruns and backfills too."""
    own_runs: Sequence[Run]
    room: int


def runs_of(context: Context, trigger: Trigger) -> list[Run]:
    return context.runs_of_trigger(trigger.kind.name, trigger.namespace, trigger.name)


def target_of(context: Context, trigger: Trigger) -> TriggerTarget:
    pipeline = context.cache.get(kinds.PIPELINE, trigger.namespace, trigger.spec.pipeline)
    runs = runs_of(context, trigger)
    own = [run for run in runs if is_own_run(run, trigger) and not context.is_in_reserve(run)]
    blocker = trigger_blocker(trigger, pipeline) or _move_under_way(context, trigger, own)
    if blocker or pipeline is None:
        return TriggerTarget(None, blocker, runs, own, 0)
    return TriggerTarget(pipeline, None, runs, own, run_limit(pipeline) - sum(not run.status.finished for run in own))


def _move_under_way(context: Context, trigger: Trigger, own_runs: Sequence[Run]) -> Readiness | None:
    """Newer events wait for the older ones that are on their way from another Pipeline."""
    elsewhere = (run for run in own_runs if run.spec.pipeline != trigger.spec.pipeline and not run.status.finished)
    return moves.trigger_readiness(trigger, [run for run in elsewhere if not (run.status.job or context.job_of(run))])


async def create_runs(context: Context, trigger: Trigger, manifests: Sequence[Json]) -> Readiness | None:
    """In order, so that a failure leaves no gap behind it. Returns the API server's refusal, if it made one."""
    made = []
    try:
        for manifest in manifests:
            name = manifest["metadata"]["name"]
            if context.cache.get(kinds.RUN, trigger.namespace, name):
                continue
            try:
                await context.client.create(kinds.RUN, manifest)
                made.append(name)
            except AlreadyExists:
                await context.client.get(kinds.RUN, trigger.namespace, name)  # So that the cache counts it.
    except ApiError as error:
        if not error.refused:
            raise
        await make_room(context, trigger, str(error), wanted=len(manifests) - len(made))
        return not_ready(Reason.RUN_REFUSED, f"The API server refuses the Run: {error}")
    finally:
        if made:
            context.events.post(trigger, "RunCreated", f"Created Run {listed(made, most=3)}")
    return None


async def report_blocked(context: Context, trigger: Resource[Any, S], status: S, blocked: Blocked) -> datetime | None:
    """A trigger that can't fire is just what its deadlines are there to catch, so they are checked if they can be."""
    readiness = blocked.readiness
    retry = blocked.until or (None if readiness.stalled or readiness.ready else context.clock() + REFUSAL_RETRY)
    if not status.conditions:  # A request that came with the manifest is not for the memory that it may find.
        status = status.but(reset=status.reset or memory.reset_request(trigger, None))
    if trigger.readable and not readiness.ready and not deadline_problems(trigger.spec):
        wake = await write_trigger_status(context, trigger, status, readiness, runs_of(context, trigger))
        return earliest(retry, wake)
    await context.report(trigger, status.but(waiting_for=one_line(readiness.message)), readiness)
    return retry


async def write_trigger_status(
    context: Context,
    trigger: Resource[Any, S],
    status: S,
    readiness: Readiness,
    runs: Sequence[Run],
    drops: Sequence[str] = (),
    missing: Callable[[datetime, timedelta], Sequence[str]] = lambda *_: (),
) -> datetime | None:
    """Check the deadlines and write the status. `missing(deadline, within)` names the sources that are late."""
    successes, now, wake = overdue.success_times(runs, status), context.clock(), None
    name = trigger.spec.overdue and trigger.spec.overdue.pipeline
    pipeline = context.cache.get(kinds.PIPELINE, trigger.namespace, name) if name else None
    blocker = overdue.alert_blocker(name, pipeline) if name else None
    if trigger.spec.overdue is None:
        status = status.but(overdue=None, last_success_time=latest(*successes))
    elif (checks := overdue.check(trigger, successes, now)).missed and context.outcomes_pending(runs):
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
