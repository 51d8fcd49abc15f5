"""The only place where a Run gets its Job, and the only writer of a Run's status until it has one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.reasons import Reason
from onset.api.run import Phase, RunStatus
from onset.controllers.context import OUTCOME_WAIT, Context, Key
from onset.controllers.gate_facts import gate_facts_of, locked_out, refresh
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
from onset.rules.runs.run_queue import REVIEWS_IN_A_PASS, STARTS_IN_A_PASS, RunQueue, Turn
from onset.text import one_line

log = logging.getLogger(__name__)

_REFUSAL_RETRY = timedelta(seconds=10)
_STATUS_RETRY = timedelta(seconds=5)
# Changes bring a Run that waits for something else up for review. This is in case one is overlooked.
_REVIEW_ANYWAY = timedelta(minutes=5)


async def reconcile(context: Context, key: Key) -> datetime | None:
    unanswered = filter(None, map(_queue(context, key).get, context.job_requests.unanswered))
    await each_of(list(unanswered), lambda run: context.client.get(kinds.JOB, run.namespace, names.job(run)))
    if not (queue := _queue(context, key)):
        return None
    if not queue.lockouts <= locked_out(context, key.namespace, {name for name, _ in queue.lockouts}):
        queue.lockouts.clear()
        queue.review_all()
    pipeline = context.cache.get(kinds.PIPELINE, key.namespace, key.name)
    can_start = pipeline is not None and not admission.pipeline_blocker(key.name, pipeline)
    free = gate.free_slots(pipeline, _occupancy(context, key, pipeline)) if pipeline and can_start else 0
    replaces = can_start and _policy(pipeline) is ConcurrencyPolicy.REPLACE
    turn = queue.take_turn(context.clock(), free, context.job_requests.unanswered, replaces=replaces)
    try:
        return await _admit(context, key, queue, turn)
    except BaseException:
        queue.review(run.uid for run in turn.runs)
        queue.refusal = None
        raise


async def _admit(context: Context, key: Key, queue: RunQueue, turn: Turn) -> datetime | None:
    waiting = await _without_reserve(context, queue, turn.runs)
    facts, decision = await _decide(context, key, queue, waiting)
    if decision.needs_current_specs:
        read_at = context.clock()
        await refresh(context, key, waiting)
        waiting = [run for run in waiting if queue.get(run.uid)]
        facts, decision = await _decide(context, key, queue, waiting, read_at)
    now, pipeline = context.clock(), facts.pipeline
    started = context.gates.slots(key.namespace, key.name)
    if waiting and _policy(pipeline) is ConcurrencyPolicy.SKIP and context.outcomes_pending(started.started):
        queue.review(run.uid for run in waiting)
        return now + OUTCOME_WAIT  # A slot is about to come free, as after an outage. A skip can't be undone.

    for run, cause in decision.replace:
        if job := context.job_of(run):
            await end_job(context, job, cause)
    refusals, retry = await _start(context, queue, pipeline, decision, turn) if pipeline else ([], None)
    handed_over = await _hand_over(context, queue, decision.moving, facts)
    changed = [
        (run, status)
        for run, next_state in [*refusals, *handed_over, *decision.next_states]
        if (status := _status_for(run, next_state, decision, now)) is not None
    ]
    pause = await _write_statuses(context, key, queue, changed)
    if pause or not queue.has_reviews:
        queue.refusal = None
    if not turn.head <= decision.in_line:  # That leaves a slot to a Run that this pass hasn't seen.
        return now
    return earliest(
        retry, pause or queue.next_review(context.clock()), now + _REFUSAL_RETRY if queue.lockouts else None
    )


def _queue(context: Context, key: Key) -> RunQueue:
    return context.gates.queue(key.namespace, key.name)


async def _without_reserve(context: Context, queue: RunQueue, runs: Sequence[Run]) -> list[Run]:
    now, in_reserve = context.clock(), list(filter(context.is_in_reserve, runs))
    for run in in_reserve:
        due = time_in(run, labels.NOT_BEFORE)
        queue.set_aside(run.uid, due if due and due > now else now + _REVIEW_ANYWAY)
    await each_of([run for run in in_reserve if context.schedule_of(run) is None], context.client.delete)
    return [run for run in runs if run not in in_reserve and queue.get(run.uid)]


async def _decide(
    context: Context, key: Key, queue: RunQueue, waiting: Sequence[Run], read_at: datetime | None = None
) -> tuple[GateFacts, gate.Decision]:
    facts, now = replace(gate_facts_of(context, key, waiting), read_at=read_at), context.clock()
    taken = _occupancy(context, key, facts.pipeline)
    decide = partial(gate.decide, waiting, taken, facts, now, first=context.job_requests.unanswered)
    if any(run.spec.event.files for run in waiting):
        decision = await context.threads.run(key.namespace, decide)
        current = list(filter(None, (queue.get(run.uid) for run in waiting)))
        if _specs(current, gate_facts_of(context, key, current)) != _specs(waiting, facts):
            raise Conflict(409, f"the Runs of Pipeline {key.name}, or what they depend on, have changed")
    else:
        decision = decide()
    queue.lockouts |= facts.locked_out
    for run in waiting:
        if run.uid in decision.wakes:
            queue.review_at(run.uid, decision.wakes[run.uid])
        if run.uid in decision.in_line:
            queue.put_in_line(run.uid)
        else:
            queue.set_aside(run.uid, now + _REVIEW_ANYWAY)
    return facts, decision


def _specs(runs: Sequence[Run], facts: GateFacts) -> object:
    edited = (*runs, *facts.triggers.values(), *facts.other_pipelines.values())
    return {(each.uid, each.generation, each.deleted) for each in edited}, facts.connections, facts.locked_out


async def _hand_over(
    context: Context, queue: RunQueue, moving: Sequence[Run], facts: GateFacts
) -> list[tuple[Run, RunState]]:
    """One by one, so that the successors start in order. Returns the Runs that can't move yet."""
    next_states: list[tuple[Run, RunState]] = []
    for run in gate.in_order(moving):
        if (next_state := await hand_over(context, run, facts)).phase is not Phase.WAITING:
            await write_status(
                context, run, with_phase(run, run.status, next_state.phase, next_state.cause, context.clock())
            )
        else:
            next_states.append((run, next_state))
            queue.review_at(run.uid, context.clock() + _REFUSAL_RETRY)
    return next_states


async def _write_statuses(
    context: Context, key: Key, queue: RunQueue, changes: Sequence[tuple[Run, RunStatus]]
) -> datetime | None:
    """Returns when to try again, if a write has failed. A Run whose status isn't written stays up for review."""
    queue.keep_up_for_review(run.uid for run, _ in changes[REVIEWS_IN_A_PASS:])
    try:
        await each_of(changes[:REVIEWS_IN_A_PASS], lambda change: write_status(context, *change), REVIEWS_IN_A_PASS)
    except Conflict:
        raise
    except ApiError as error:
        # A failed pass is retried after a growing delay, and a free slot would stay unused meanwhile.
        log.warning("can't write a Run's status: %s", error, extra={"object": str(key)})
        context.metrics.errors.labels(key.kind).inc()
        queue.keep_up_for_review(run.uid for run, _ in changes)
        return context.clock() + _STATUS_RETRY
    return None


def _policy(pipeline: Pipeline | None) -> ConcurrencyPolicy | None:
    return pipeline.spec.concurrency_policy if pipeline and pipeline.readable else None


def _occupancy(context: Context, key: Key, pipeline: Pipeline | None) -> slots.Occupancy:
    replaces = _policy(pipeline) is ConcurrencyPolicy.REPLACE
    return context.gates.slots(key.namespace, key.name).occupancy(replaces=replaces)


async def _start(
    context: Context, queue: RunQueue, pipeline: Pipeline, decision: gate.Decision, turn: Turn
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
    in_turn = [starter for starter in decision.start if starter[0].uid in turn.may_start]
    known = queue.refusal if queue.refusal and queue.refusal[0] in untried else None
    if known:
        refusals.append((untried.pop(known[0]), known[1]))
    await each_of(in_turn[:STARTS_IN_A_PASS], start, at_once=1 if was_refused else 8)
    if not is_blocked():
        retry = context.clock() + _REFUSAL_RETRY if refusals else None
        for uid in untried:
            queue.review_at(uid, retry or context.clock())
        return refusals, retry
    refused, next_state = next(refusal for refusal in refusals if refusal[1].cause.reason == Reason.JOB_REFUSED)
    wanted, queue.refusal = len(refusals) + len(untried), (refused.uid, next_state)
    made_room = not known and await make_room(context, refused, next_state.cause.message, wanted=wanted)
    retry = context.clock() + (QUOTA_RECOUNT if made_room else _REFUSAL_RETRY)
    queue.review_at(refused.uid, retry)
    for uid in untried:
        queue.review_at(uid, context.clock() + _REVIEW_ANYWAY)
    behind = waits(Reason.JOB_REFUSED, "An older Run can't get its Job")
    refusals += [(run, behind) for run in untried.values()]
    return refusals, retry


async def _create_job(context: Context, run: Run, manifest: Json, pipeline: Pipeline) -> RunState | None:
    pod = manifest["spec"]["template"]["spec"]
    if name := download.account_to_pull_as(pod, context.image):
        # A Job's template can't change, so it would never get the pull secrets of an account that comes later.
        account = await context.client.get_json(kinds.SERVICE_ACCOUNT, run.namespace, name)
        if account is None and not context.job_requests.is_unanswered(run):
            return waits(Reason.JOB_REFUSED, f"The Job waits for its ServiceAccount {name}, which doesn't exist")
        download.add_pull_secrets(pod, (account or {}).get("imagePullSecrets") or [], context.image)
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
