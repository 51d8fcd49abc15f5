"""The only place where a Run gets its Job, and the only writer of a Run's status until it has one."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.reasons import Reason
from onset.api.run import Phase, RunStatus
from onset.controllers import index
from onset.controllers.context import OUTCOME_WAIT, Context, Key
from onset.controllers.gate_facts import gate_facts_of, refresh
from onset.controllers.moves import hand_over
from onset.controllers.pruning import QUOTA_RECOUNT, make_room
from onset.controllers.run import end_job, write_status
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError, Conflict
from onset.rules import names
from onset.rules.instants import earliest
from onset.rules.manifests import download
from onset.rules.manifests.job import Inputs, job_for
from onset.rules.runs import admission, gate, restoring, slots
from onset.rules.runs.admission import GateFacts, RunState, fails, waits
from onset.rules.runs.attempts import Cause
from onset.rules.runs.outcome import with_phase
from onset.rules.runs.properties import time_in
from onset.text import one_line

log = logging.getLogger(__name__)

# Few, so that a slot that comes free doesn't wait behind status writes.
_STATUSES_IN_A_PASS = 16
_STARTS_IN_A_PASS = 64
_REFUSAL_RETRY = timedelta(seconds=10)
_STATUS_RETRY = timedelta(seconds=5)


async def reconcile(context: Context, key: Key) -> datetime | None:
    runs = [run for run in context.cache.find(kinds.RUN, key.namespace, index.unstarted(key.name)) if not run.deleted]
    unanswered = context.job_requests.unanswered
    unsure = [run for run in runs if run.uid in unanswered]
    await each_of(unsure, lambda run: context.client.get(kinds.JOB, run.namespace, names.job(run)))
    waiting = _without_jobs(context, runs)
    began, in_reserve = context.clock(), set(filter(context.is_in_reserve, waiting))
    waiting = [run for run in waiting if run not in in_reserve]
    due = (time_in(run, labels.NOT_BEFORE) for run in in_reserve)
    next_due = earliest(*(time for time in due if time and time > began))
    await each_of([run for run in in_reserve if context.schedule_of(run) is None], context.client.delete)
    if not waiting:
        return next_due
    facts, decision = _decide(context, key, waiting)
    if decision.needs_current_specs:
        await refresh(context, key, waiting)
        facts, decision = _decide(context, key, _without_jobs(context, waiting))
    now, pipeline = context.clock(), facts.pipeline
    if _policy(pipeline) is ConcurrencyPolicy.SKIP and context.outcomes_pending(_runs_with_jobs(context, key)):
        return now + OUTCOME_WAIT  # A slot is about to come free, as after an outage. A skip can't be undone.

    for run, cause in decision.replace:
        if job := context.job_of(run):
            await end_job(context, job, cause)
    refusals, retry = await _start(context, pipeline, decision) if pipeline else ([], None)
    handed_over, more = await _hand_over(context, decision.moving, facts)
    changed = [
        (run, status)
        for run, next_state in [*refusals, *handed_over, *decision.next_states]
        if (status := _status_for(run, next_state, decision, now)) is not None
    ]
    again = await _write_statuses(context, key, changed)
    return earliest(again, next_due, decision.wake, retry, more, now + _REFUSAL_RETRY if facts.locked_out else None)


def _without_jobs(context: Context, runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if not context.job_of(run) and not context.job_requests.has_vanished(run)]


def _decide(context: Context, key: Key, waiting: Sequence[Run]) -> tuple[GateFacts, gate.Decision]:
    facts = gate_facts_of(context, key, waiting)
    taken = _occupancy(context, key, facts.pipeline)
    return facts, gate.decide(waiting, taken, facts, context.clock(), first=context.job_requests.unanswered)


async def _hand_over(
    context: Context, moving: Sequence[Run], facts: GateFacts
) -> tuple[list[tuple[Run, RunState]], datetime | None]:
    """One by one, so that the successors start in order. Also returns when to go on."""
    next_states: list[tuple[Run, RunState]] = []
    for run in gate.in_order(moving):
        if (next_state := await hand_over(context, run, facts)).phase is not Phase.WAITING:
            await write_status(
                context, run, with_phase(run, run.status, next_state.phase, next_state.cause, context.clock())
            )
        else:
            next_states.append((run, next_state))
    return next_states, context.clock() + _REFUSAL_RETRY if next_states else None


async def _write_statuses(context: Context, key: Key, changes: Sequence[tuple[Run, RunStatus]]) -> datetime | None:
    """Returns when to go on, if some are left."""
    try:
        await each_of(changes[:_STATUSES_IN_A_PASS], lambda change: write_status(context, *change), _STATUSES_IN_A_PASS)
    except Conflict:
        raise
    except ApiError as error:
        # A failed pass is retried after a growing delay, and a free slot would stay unused meanwhile.
        log.warning("can't write a Run's status: %s", error, extra={"object": str(key)})
        context.metrics.errors.labels(key.kind).inc()
        return context.clock() + _STATUS_RETRY
    return context.clock() if len(changes) > _STATUSES_IN_A_PASS else None


def _policy(pipeline: Pipeline | None) -> ConcurrencyPolicy | None:
    return pipeline.spec.concurrency_policy if pipeline and pipeline.readable else None


def _runs_with_jobs(context: Context, key: Key) -> list[Run]:
    unrecorded = filter(context.job_of, context.cache.find(kinds.RUN, key.namespace, index.unstarted(key.name)))
    return [*context.cache.find(kinds.RUN, key.namespace, index.started(key.name)), *unrecorded]


def _occupancy(context: Context, key: Key, pipeline: Pipeline | None) -> slots.Occupancy:
    find, term = context.cache.find, index.of_pipeline(key.name)
    return slots.occupancy(
        [(run, context.job_of(run)) for run in _runs_with_jobs(context, key)],
        find(kinds.JOB, key.namespace, term),
        find(kinds.POD, key.namespace, term),
        replaces=_policy(pipeline) is ConcurrencyPolicy.REPLACE,
    )


async def _start(
    context: Context, pipeline: Pipeline, decision: gate.Decision
) -> tuple[list[tuple[Run, RunState]], datetime | None]:
    """The Runs that got no Job after all, and when to try again. One refusal answers for the Runs behind it."""
    refusals: list[tuple[Run, RunState]] = []
    untried = {run.uid: run for run, _ in decision.start}

    def is_blocked() -> bool:
        return any(next_state.cause.reason == Reason.JOB_REFUSED for _, next_state in refusals)

    async def start(starter: tuple[Run, Inputs]) -> None:
        run, inputs = starter
        if not is_blocked():
            del untried[run.uid]
            if next_state := await _create_job(context, run, job_for(run, pipeline, inputs, context.image), pipeline):
                refusals.append((run, next_state))

    was_refused = any(run.status.reason == Reason.JOB_REFUSED for run in untried.values())
    await each_of(decision.start[:_STARTS_IN_A_PASS], start, at_once=1 if was_refused else 8)
    if not is_blocked():
        return refusals, context.clock() + _REFUSAL_RETRY if refusals else None
    refused, next_state = next(refusal for refusal in refusals if refusal[1].cause.reason == Reason.JOB_REFUSED)
    made_room = await make_room(context, refused, next_state.cause.message, wanted=len(refusals) + len(untried))
    behind = waits(Reason.JOB_REFUSED, "The API server has refused the Job of an older Run")
    refusals += [(run, behind) for run in untried.values()]
    return refusals, context.clock() + (QUOTA_RECOUNT if made_room else _REFUSAL_RETRY)


async def _create_job(context: Context, run: Run, manifest: Json, pipeline: Pipeline) -> RunState | None:
    pod = manifest["spec"]["template"]["spec"]
    if name := download.account_to_pull_as(pod, context.image):
        # Without the account, Kubernetes refuses the pod, and the Run says so.
        account = await context.client.get_json(kinds.SERVICE_ACCOUNT, run.namespace, name) or {}
        download.add_pull_secrets(pod, account.get("imagePullSecrets") or [], context.image)
    context.job_requests.sent(run)
    try:
        job = await context.client.create_or_get(kinds.JOB, manifest)
    except ApiError as error:
        if not error.refused:
            context.job_requests.timed_out(run)
            raise
        # Admission comes before the check for a taken name, so a refusal doesn't mean that an earlier try failed.
        existing = await context.client.get(kinds.JOB, run.namespace, manifest["metadata"]["name"])
        context.job_requests.answered(run)
        if existing and run.owns(existing):
            return None
        if not error.invalid or not admission.template_passed(pipeline):
            return waits(Reason.JOB_REFUSED, f"The API server refuses the Job: {error}")
        return fails(Reason.JOB_INVALID, f"The API server refuses the Job: {error}")
    context.job_requests.answered(run)
    if run.owns(job):
        context.metrics.run_started(run, context.clock().timestamp())
        return None
    if job.owner and labels.RUN in job.labels:
        return waits(Reason.JOB_NAME_TAKEN, f"Job {job.name} of an earlier Run of this name is still being removed")
    return fails(Reason.JOB_NAME_TAKEN, f"A Job named {job.name} exists, and isn't this Run's")


def _status_for(run: Run, next_state: RunState, decision: gate.Decision, now: datetime) -> RunStatus | None:
    """The Run's status in its next state, or None if it says that already."""
    if next_state.cause.reason == Reason.RESTORED and (recorded := restoring.recorded_status(run)) and recorded.phase:
        return with_phase(run, recorded, recorded.phase, Cause(recorded.reason or "", recorded.message or ""), now)
    before = run.status
    grants = decision.grants.get(run.uid) or before.grants
    successor = decision.successors.get(run.uid, before.successor)
    said = (before.phase, before.reason, before.message, before.grants, before.successor)
    if said == (next_state.phase, next_state.cause.reason, one_line(next_state.cause.message), grants, successor):
        return None
    return with_phase(run, before.but(grants=grants, successor=successor), next_state.phase, next_state.cause, now)
