"""The only place where a Run gets its Job, and the only writer of a Run's status until it has one."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.run import Phase, RunStatus
from onset.controllers import index
from onset.controllers.context import OUTCOME_WAIT, Key, World
from onset.controllers.gate_facts import refresh, surroundings_of
from onset.controllers.moves import hand_over
from onset.controllers.pruning import QUOTA_RECOUNT, make_room
from onset.controllers.run import end_job, write_status
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError, Conflict
from onset.rules import names
from onset.rules.instants import earliest
from onset.rules.manifests.job import Inputs, job_for
from onset.rules.runs import admission, gate
from onset.rules.runs.admission import Ruling, Surroundings, fails, waits
from onset.rules.runs.history import KEEP_AT_LEAST
from onset.rules.runs.outcome import is_ending, with_phase
from onset.text import one_line

log = logging.getLogger(__name__)

# Few, so that a place that comes free isn't kept waiting behind status writes.
_STATUSES_IN_A_PASS = 16
_STARTS_IN_A_PASS = 64
_REFUSAL_RETRY = timedelta(seconds=10)
_STATUS_RETRY = timedelta(seconds=5)
_JOB_REFUSED = "JobRefused"


async def reconcile(world: World, key: Key) -> datetime | None:
    runs = [run for run in world.cache.find(kinds.RUN, key.namespace, index.unstarted(key.name)) if not run.deleted]
    unsure = [run for run in runs if run.uid in world.scratch.unconfirmed]
    await each_of(unsure, lambda run: world.client.get(kinds.JOB, run.namespace, names.job(run)))
    waiting = _without_jobs(world, runs)
    orphans = [run for run in waiting if _is_orphaned_reserve(world, run)]
    await each_of(orphans, world.client.delete)
    waiting = [run for run in waiting if run not in orphans and not world.is_in_reserve(run)]
    if not waiting:
        return None
    around, decision = _decide(world, key, waiting)
    if decision.needs_current_specs:
        await refresh(world, key, waiting)
        around, decision = _decide(world, key, _without_jobs(world, waiting))
    now, pipeline = world.clock(), around.pipeline
    if _policy(pipeline) is ConcurrencyPolicy.SKIP and world.outcomes_pending(_runs_with_jobs(world, key)):
        return now + OUTCOME_WAIT  # A place is about to come free, as after an outage. A skip can't be undone.

    for run, cause in decision.replace:
        if job := world.job_of(run):
            await end_job(world, job, cause)
    refusals, retry = await _start(world, pipeline, decision) if pipeline else ([], None)
    handed_over, more = await _hand_over(world, decision.moving, around)
    changed = [
        (run, status)
        for run, ruling in [*refusals, *handed_over, *decision.rulings]
        if (status := _ruled(run, ruling, decision, now)) is not None
    ]
    again = await _write_statuses(world, key, changed)
    return earliest(again, decision.wake, retry, more, now + _REFUSAL_RETRY if around.locked_out else None)


def _without_jobs(world: World, runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if not world.job_of(run) and run.uid not in world.scratch.vanished]


def _decide(world: World, key: Key, waiting: Sequence[Run]) -> tuple[Surroundings, gate.Decision]:
    around = surroundings_of(world, key, waiting)
    taken = _occupancy(world, key, around.pipeline)
    return around, gate.decide(waiting, taken, around, world.clock(), first=world.scratch.unconfirmed)


async def _hand_over(
    world: World, moving: Sequence[Run], around: Surroundings
) -> tuple[list[tuple[Run, Ruling]], datetime | None]:
    """One by one, so that the successors start in order. Also returns when to go on."""
    rulings: list[tuple[Run, Ruling]] = []
    for run in gate.in_order(moving):
        if (ruling := await hand_over(world, run, around)).phase is not Phase.WAITING:
            await write_status(world, run, with_phase(run, run.status, ruling.phase, ruling.cause, world.clock()))
        else:
            rulings.append((run, ruling))
    return rulings, world.clock() + _REFUSAL_RETRY if rulings else None


async def _write_statuses(world: World, key: Key, changes: Sequence[tuple[Run, RunStatus]]) -> datetime | None:
    """Returns when to go on, if some are left."""
    try:
        await each_of(changes[:_STATUSES_IN_A_PASS], lambda change: write_status(world, *change), _STATUSES_IN_A_PASS)
    except Conflict:
        raise
    except ApiError as error:
        # A pass that fails sits out a growing delay, and a place that came free would wait with it.
        log.warning("can't write a Run's status: %s", error, extra={"object": str(key)})
        world.metrics.errors.labels(key.kind).inc()
        return world.clock() + _STATUS_RETRY
    return world.clock() if len(changes) > _STATUSES_IN_A_PASS else None


def _is_orphaned_reserve(world: World, run: Run) -> bool:
    unreleased = labels.RESERVED in run.annotations and not run.status.phase and run.uid not in world.scratch.released
    return unreleased and world.schedule_of(run) is None


def _policy(pipeline: Pipeline | None) -> ConcurrencyPolicy | None:
    return pipeline.spec.concurrency_policy if pipeline and pipeline.readable else None


def _runs_with_jobs(world: World, key: Key) -> list[Run]:
    unrecorded = filter(world.job_of, world.cache.find(kinds.RUN, key.namespace, index.unstarted(key.name)))
    return [*world.cache.find(kinds.RUN, key.namespace, index.started(key.name)), *unrecorded]


def _occupancy(world: World, key: Key, pipeline: Pipeline | None) -> gate.Occupancy:
    """A place is held from when a Job is made until its pods have ended and its Run says so."""
    find, term = world.cache.find, index.of_pipeline(key.name)
    jobs = find(kinds.JOB, key.namespace, term)
    going = {job.name for job in jobs}
    places = {job.uid for job in jobs} | {pod.owner.uid for pod in find(kinds.POD, key.namespace, term) if pod.owner}
    runs = _runs_with_jobs(world, key)
    # A Run whose Job has ended may yet be redelivered.
    places.update((world.job_of(run) or run).uid for run in runs if run.status.job not in going)
    if _policy(pipeline) is not ConcurrencyPolicy.REPLACE:
        return gate.Occupancy(others=len(places))
    replaceable = [
        run for run in runs if (job := world.job_of(run)) and not (is_ending(job) or job.deleted or run.deleted)
    ]
    return gate.Occupancy(replaceable, others=len(places) - len(replaceable))


async def _start(
    world: World, pipeline: Pipeline, decision: gate.Decision
) -> tuple[list[tuple[Run, Ruling]], datetime | None]:
    """The Runs that got no Job after all, and when to try again. One refusal answers for the Runs behind it."""
    refusals: list[tuple[Run, Ruling]] = []
    untried = {run.uid: run for run, _ in decision.start}

    def is_blocked() -> bool:
        return any(ruling.cause.reason == _JOB_REFUSED for _, ruling in refusals)

    async def start(starter: tuple[Run, Inputs]) -> None:
        run, inputs = starter
        if not is_blocked():
            del untried[run.uid]
            if ruling := await _create_job(world, run, job_for(run, pipeline, inputs, world.image), pipeline):
                refusals.append((run, ruling))

    was_refused = any(run.status.reason == _JOB_REFUSED for run in untried.values())
    await each_of(decision.start[:_STARTS_IN_A_PASS], start, at_once=1 if was_refused else 8)
    if not is_blocked():
        return refusals, world.clock() + _REFUSAL_RETRY if refusals else None
    refused, ruling = next(refusal for refusal in refusals if refusal[1].cause.reason == _JOB_REFUSED)
    made_room = await make_room(world, refused, ruling.cause.message, wanted=len(refusals) + len(untried))
    behind = waits(_JOB_REFUSED, "The API server has refused the Job of an older Run")
    refusals += [(run, behind) for run in untried.values()]
    return refusals, world.clock() + (QUOTA_RECOUNT if made_room else _REFUSAL_RETRY)


async def _create_job(world: World, run: Run, manifest: Json, pipeline: Pipeline) -> Ruling | None:
    world.scratch.unconfirmed.add(run.uid)
    try:
        job = await world.client.create_or_get(kinds.JOB, manifest)
    except ApiError as error:
        if not error.refused:
            world.scratch.late_jobs[run.uid] = world.clock() + KEEP_AT_LEAST
            raise
        # Admission comes before the check for a taken name, so a refusal doesn't mean that an earlier try failed.
        existing = await world.client.get(kinds.JOB, run.namespace, manifest["metadata"]["name"])
        world.scratch.unconfirmed.discard(run.uid)
        if existing and run.owns(existing):
            return None
        if not error.invalid or not admission.template_passed(pipeline):
            return waits(_JOB_REFUSED, f"The API server refuses the Job: {error}")
        return fails("JobInvalid", f"The API server refuses the Job: {error}")
    world.scratch.unconfirmed.discard(run.uid)
    if run.owns(job):
        world.metrics.run_started(run, world.clock().timestamp())
        return None
    if job.owner and labels.RUN in job.labels:
        return waits("JobNameTaken", f"Job {job.name} of an earlier Run of this name is still being removed")
    return fails("JobNameTaken", f"A Job named {job.name} exists, and isn't this Run's")


def _ruled(run: Run, ruling: Ruling, decision: gate.Decision, now: datetime) -> RunStatus | None:
    """The Run's status under the ruling, or None if it says that already."""
    before = run.status
    grants = decision.grants.get(run.uid) or before.grants
    successor = decision.successors.get(run.uid, before.successor)
    said = (before.phase, before.reason, before.message, before.grants, before.successor)
    if said == (ruling.phase, ruling.cause.reason, one_line(ruling.cause.message), grants, successor):
        return None
    return with_phase(run, before.but(grants=grants, successor=successor), ruling.phase, ruling.cause, now)
