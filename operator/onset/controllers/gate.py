"""The only place where a Run gets its Job, and the only writer of a Run's status until it has one."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from onset.api import kinds, labels
from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.reasons import Reason
from onset.api.run import Phase, RunStatus
from onset.controllers.context import OUTCOME_WAIT, POOL_SLOTS, Context, Key
from onset.controllers.gate_facts import gate_facts_of, locked_out, refresh
from onset.controllers.moves import hand_over
from onset.controllers.pool import share_slots
from onset.controllers.run import end_job, write_status
from onset.controllers.starting import JOB_RETRY, REVIEW_ANYWAY, start_jobs
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError, Conflict
from onset.rules import names
from onset.rules.instants import earliest
from onset.rules.runs import admission, gate, restoring, slots
from onset.rules.runs.admission import GateFacts, RunState
from onset.rules.runs.attempts import Cause
from onset.rules.runs.decision import Decision
from onset.rules.runs.order import in_order
from onset.rules.runs.outcome import with_phase
from onset.rules.runs.properties import time_in
from onset.rules.runs.run_queue import REVIEWS_IN_A_PASS, RunQueue, Turn
from onset.text import one_line

log = logging.getLogger(__name__)

_STATUS_RETRY = timedelta(seconds=5)


async def reconcile(context: Context, key: Key) -> datetime | None:
    unanswered = filter(None, map(_queue(context, key).get, _unanswered(context, key)))
    await each_of(list(unanswered), lambda run: context.client.get(kinds.JOB, run.namespace, names.job(run)))
    if not (queue := _queue(context, key)):
        return None
    if not queue.lockouts <= locked_out(context, key.namespace, {name for name, _ in queue.lockouts}):
        queue.lockouts.clear()
        queue.review_all()
    pipeline = context.cache.get(kinds.PIPELINE, key.namespace, key.name)
    can_start = pipeline is not None and not admission.pipeline_blocker(key.name, pipeline)
    free = slots.free_slots(pipeline, _occupancy(context, key, pipeline)) if pipeline and can_start else 0
    pool = context.pools.facts_for(pipeline)
    if pool.hold or pool.limit:  # The Pool chooses who starts. The first few are looked at to tell them why they wait.
        free = 0 if pool.hold else min(free, REVIEWS_IN_A_PASS)
    policy = _policy(pipeline) if can_start else None
    turn = queue.take_turn(context.clock(), free, [*_unanswered(context, key), *pool.granted], policy=policy)
    try:
        return await _admit(context, key, queue, turn)
    except BaseException:
        queue.review(run.uid for run in turn.runs)
        queue.refusal = None
        raise
    finally:
        context.pools.note_change((key.namespace, key.name))


async def _admit(context: Context, key: Key, queue: RunQueue, turn: Turn) -> datetime | None:
    waiting = await _without_reserve(context, queue, turn.runs)
    lacked_keys = [run for run in waiting if not queue.place_by_key(run.uid)]
    facts, decision = await _decide(context, key, queue, waiting)
    has_new_keys = any(queue.place_by_key(run.uid) for run in lacked_keys)
    if has_new_keys and len(widened := queue.with_rivals(waiting, _policy(facts.pipeline))) > len(waiting):
        waiting = await _without_reserve(context, queue, widened)
        facts, decision = await _decide(context, key, queue, waiting)
    if decision.wants_pool and await _gets_slots(context, facts):
        waiting = [run for run in waiting if queue.get(run.uid)]
        facts, decision = await _decide(context, key, queue, waiting)
    if decision.needs_current_specs:
        read_at = context.clock()
        await refresh(context, key, waiting)
        waiting = [run for run in waiting if queue.get(run.uid)]
        facts, decision = await _decide(context, key, queue, waiting, read_at)
    now, pipeline = context.clock(), facts.pipeline
    head_is_in_line = turn.head <= decision.in_line and all(map(queue.is_in_line, turn.head))
    started = context.gates.slots(key.namespace, key.name)
    if waiting and _policy(pipeline) is ConcurrencyPolicy.SKIP and context.outcomes_pending(started.started):
        queue.review(run.uid for run in waiting)
        return now + OUTCOME_WAIT  # A slot is about to come free, as after an outage. A skip can't be undone.

    for run, cause in decision.replace:
        if job := context.job_of(run):
            await end_job(context, job, cause)
    may_start = {*turn.may_start, *facts.pool.granted}
    refusals, retry = await start_jobs(context, queue, pipeline, decision, may_start) if pipeline else ([], None)
    handed_over = await _hand_over(context, queue, decision.moving, facts)
    changed = [
        (run, status)
        for run, next_state in [*refusals, *handed_over, *decision.next_states]
        if (status := _status_for(run, next_state, decision, now)) is not None
    ]
    pause = await _write_statuses(context, key, queue, changed)
    if pause or not queue.has_reviews:
        queue.refusal = None
    if not head_is_in_line:  # That leaves a slot to a Run that this pass hasn't seen.
        return now
    if queue.refused_until and queue.refused_until > context.clock():
        retry = earliest(retry, queue.refused_until)
    return earliest(retry, pause or queue.next_review(context.clock()), now + JOB_RETRY if queue.lockouts else None)


async def _gets_slots(context: Context, facts: GateFacts) -> bool:
    """Asks the Pool at once, so that a Run isn't told that the Pool is full while it has room."""
    pipeline = facts.pipeline
    assert pipeline is not None
    context.pools.note_change((pipeline.namespace, pipeline.name))
    with suppress(ApiError):  # The Pool's own pass tries again, and the gate has other Runs to see to.
        await share_slots(context, Key(POOL_SLOTS, pipeline.namespace, pipeline.spec.pool or ""))
    return context.pools.facts_for(pipeline) != facts.pool


def _queue(context: Context, key: Key) -> RunQueue:
    return context.gates.queue(key.namespace, key.name)


def _unanswered(context: Context, key: Key) -> frozenset[str]:
    return context.job_requests.unanswered(key.namespace, key.name)


async def _without_reserve(context: Context, queue: RunQueue, runs: Sequence[Run]) -> list[Run]:
    now, in_reserve = context.clock(), list(filter(context.is_in_reserve, runs))
    for run in in_reserve:
        due = time_in(run, labels.NOT_BEFORE)
        queue.set_aside(run.uid, due if due and due > now else now + REVIEW_ANYWAY)
    await each_of([run for run in in_reserve if context.schedule_of(run) is None], context.client.delete)
    return [run for run in runs if run not in in_reserve and queue.get(run.uid)]


async def _decide(
    context: Context, key: Key, queue: RunQueue, waiting: Sequence[Run], read_at: datetime | None = None
) -> tuple[GateFacts, Decision]:
    facts, now = replace(gate_facts_of(context, key, waiting), read_at=read_at), context.clock()
    taken = _occupancy(context, key, facts.pipeline)
    decide = partial(gate.decide, waiting, taken, facts, now, first=_unanswered(context, key))
    if any(run.spec.event.files for run in waiting):
        decision = await context.threads.run(key.namespace, decide)
        current = list(filter(None, (queue.get(run.uid) for run in waiting)))
        if _specs(current, gate_facts_of(context, key, current)) != _specs(waiting, facts):
            raise Conflict(409, f"the Runs of Pipeline {key.name}, or what they depend on, have changed")
    else:
        decision = decide()
    if decision.new_keys:
        for uid, its_key in decision.new_keys.items():
            queue.set_key(uid, its_key)
        return await _decide(context, key, queue, [run for run in waiting if queue.get(run.uid)], read_at)
    queue.lockouts |= facts.locked_out
    for run in waiting:
        verdict = decision.verdicts.get(run.uid)
        if run.uid in decision.wakes:
            queue.review_at(run.uid, decision.wakes[run.uid])
        if run.uid in decision.in_line:
            queue.put_in_line(run.uid)
        else:
            queue.set_aside(run.uid, (verdict and verdict.wake) or now + REVIEW_ANYWAY)
        if verdict and queue.get(run.uid):
            context.successes.await_successes(run, verdict.awaited)
    return facts, decision


def _specs(runs: Sequence[Run], facts: GateFacts) -> object:
    edited = (*runs, *facts.triggers.values(), *facts.other_pipelines.values())
    return {(each.uid, each.generation, each.deleted) for each in edited}, facts.connections, facts.locked_out


async def _hand_over(
    context: Context, queue: RunQueue, moving: Sequence[Run], facts: GateFacts
) -> list[tuple[Run, RunState]]:
    """One by one, so that the successors start in order. Returns the Runs that can't move yet."""
    next_states: list[tuple[Run, RunState]] = []
    for run in in_order(moving):
        if (next_state := await hand_over(context, run, facts)).phase is not Phase.WAITING:
            await write_status(
                context, run, with_phase(run, run.status, next_state.phase, next_state.cause, context.clock())
            )
        else:
            next_states.append((run, next_state))
            queue.review_at(run.uid, context.clock() + JOB_RETRY)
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


def _status_for(run: Run, next_state: RunState, decision: Decision, now: datetime) -> RunStatus | None:
    """The Run's status in its next state, or None if it says that already."""
    if next_state.cause.reason == Reason.RESTORED and (recorded := restoring.recorded_status(run)) and recorded.phase:
        return with_phase(run, recorded, recorded.phase, Cause(recorded.reason or "", recorded.message or ""), now)
    before = run.status
    grants = decision.grants.get(run.uid) or before.grants
    successor = decision.successors.get(run.uid, before.successor)
    wait_for = verdict.status if (verdict := decision.verdicts.get(run.uid)) else before.wait_for
    status, cause = before.but(grants=grants, successor=successor, wait_for=wait_for), next_state.cause
    said = (before.phase, before.reason, before.message) == (next_state.phase, cause.reason, one_line(cause.message))
    return None if said and status == before else with_phase(run, status, next_state.phase, cause, now)
