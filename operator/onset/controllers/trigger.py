"""What the reconcilers of all three kinds of trigger share: their Runs, their deadlines and their status."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from onset.api import kinds
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Trigger
from onset.api.reasons import Reason
from onset.api.resource import AnyResource, Resource
from onset.api.trigger import TriggerStatus
from onset.controllers import index, timelines
from onset.controllers.context import OUTCOME_WAIT, Context
from onset.controllers.pruning import make_room
from onset.controllers.trackers import RESTORE_PAUSE
from onset.kube.concurrency import each_of
from onset.kube.transport import AlreadyExists, ApiError
from onset.rules.conditions import Readiness, not_ready
from onset.rules.instants import earliest, latest
from onset.rules.runs import moves
from onset.rules.runs.gate import free_slots
from onset.rules.runs.properties import end_of, identity_of, is_own_run, names_of
from onset.rules.triggers import memory, overdue
from onset.rules.triggers.summaries import run_limit, trigger_blocker
from onset.rules.validation.checks import deadline_problems
from onset.text import listed, one_line

S = TypeVar("S", bound=TriggerStatus)
OwnTerm = Callable[[str, str, str], str]

REFUSAL_RETRY = timedelta(seconds=15)
_AT_ONCE = 8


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
    """The Pipeline that a trigger names."""

    pipeline: Pipeline | None
    """None while there is a blocker."""
    blocker: Readiness | None
    room: int
    """How many more unfinished Runs the trigger may have."""


def runs_of(context: Context, trigger: Trigger, term: index.Term) -> list[Run]:
    return context.runs_of_trigger(trigger.kind.name, trigger.namespace, trigger.name, term)


def own_runs_of(context: Context, trigger: Trigger, term: OwnTerm) -> list[Run]:
    return [run for each in _own_terms(trigger, term) for run in context.cache.find(kinds.RUN, trigger.namespace, each)]


def count_own_runs(context: Context, trigger: Trigger, term: OwnTerm) -> int:
    return sum(context.cache.count(kinds.RUN, trigger.namespace, each) for each in _own_terms(trigger, term))


def _own_terms(trigger: Trigger, term: OwnTerm) -> list[str]:
    ids = dict.fromkeys((trigger.uid, identity_of(trigger)))
    return [term(trigger.kind.name, name, each) for name in dict.fromkeys(names_of(trigger)) for each in ids]


def reserve_of(context: Context, trigger: Trigger) -> list[Run]:
    return list(filter(context.is_in_reserve, runs_of(context, trigger, index.reserved_by)))


def target_of(context: Context, trigger: Trigger) -> TriggerTarget:
    pipeline = context.cache.get(kinds.PIPELINE, trigger.namespace, trigger.spec.pipeline)
    blocker = trigger_blocker(trigger, pipeline) or _move_under_way(context, trigger)
    if blocker or pipeline is None:
        return TriggerTarget(None, blocker, 0)
    in_reserve = sum(is_own_run(run, trigger) for run in reserve_of(context, trigger))
    unfinished = count_own_runs(context, trigger, index.unfinished_by) - in_reserve
    return TriggerTarget(pipeline, None, run_limit(pipeline) - unfinished)


def _move_under_way(context: Context, trigger: Trigger) -> Readiness | None:
    """Newer events wait for the older ones that are on their way from another Pipeline."""
    here = partial(index.unstarted_by, pipeline=trigger.spec.pipeline)
    if count_own_runs(context, trigger, here) == count_own_runs(context, trigger, index.unstarted_by):
        return None
    unstarted = own_runs_of(context, trigger, index.unstarted_by)
    elsewhere = (run for run in unstarted if run.spec.pipeline != trigger.spec.pipeline)
    to_move = [run for run in elsewhere if not (context.job_of(run) or context.is_in_reserve(run))]
    return moves.trigger_readiness(trigger, to_move)


async def create_runs(
    context: Context, trigger: Trigger, manifests: Sequence[Json], *, in_groups: bool = False
) -> Readiness | None:
    """Returns the API server's refusal, if it made one.

    They are created in order, so that they start in order. With `in_groups`, those that can all start go together.
    """
    made = []

    async def create(manifest: Json) -> None:
        name = manifest["metadata"]["name"]
        try:
            await context.client.create(kinds.RUN, manifest)
            made.append(name)
        except AlreadyExists:
            await context.client.get(kinds.RUN, trigger.namespace, name)  # So that the cache counts it.

    exists = partial(context.cache.get, kinds.RUN, trigger.namespace)
    left = [manifest for manifest in manifests if not exists(manifest["metadata"]["name"])]
    try:
        while left:
            count = max(min(_spare_slots(context, trigger), _AT_ONCE), 1) if in_groups else 1
            together, left = left[:count], left[count:]
            await each_of(together, create, _AT_ONCE)
    except ApiError as error:
        if not error.refused:
            raise
        await make_room(context, trigger, str(error), wanted=len(manifests) - len(made))
        return not_ready(Reason.RUN_REFUSED, f"The API server refuses the Run: {error}")
    finally:
        if made:
            context.events.post(trigger, "RunCreated", f"Created Run {listed(made, most=3)}")
    return None


def _spare_slots(context: Context, trigger: Trigger) -> int:
    """How many new Runs would start at once."""
    where = (trigger.namespace, trigger.spec.pipeline)
    if (pipeline := context.cache.get(kinds.PIPELINE, *where)) is None or not pipeline.readable:
        return 0
    taken = context.gates.slots(*where).occupancy(replaces=False)
    return free_slots(pipeline, taken) - len(context.gates.queue(*where))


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
