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
from onset.controllers.run import end_job, write_status
from onset.controllers.world import OUTCOME_WAIT, Key, World
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError, Conflict
from onset.rules import admission, gate, lockout, names
from onset.rules.admission import Ruling, Surroundings, fails, waits
from onset.rules.conditions import earliest, one_line
from onset.rules.job import Inputs, job_for
from onset.rules.outcome import is_ending, with_phase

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
    waiting = [run for run in runs if not world.job_of(run) and run.uid not in world.scratch.vanished]
    orphans = [run for run in waiting if _is_orphaned_reserve(world, run)]
    await each_of(orphans, world.client.delete)
    waiting = [run for run in waiting if run not in orphans and not world.is_in_reserve(run)]
    if not waiting:
        return None
    pipeline = await _current_pipeline(world, key, waiting)
    now = world.clock()
    if _policy(pipeline) is ConcurrencyPolicy.SKIP and world.outcomes_pending(_runs_with_jobs(world, key)):
        return now + OUTCOME_WAIT  # A place is about to come free, as after an outage. A skip can't be undone.
    around = _surroundings(world, key, pipeline, waiting)
    decision = gate.decide(waiting, _occupancy(world, key, pipeline), around, now, first=world.scratch.unconfirmed)

    for run, cause in decision.replace:
        if job := world.job_of(run):
            await end_job(world, job, cause)
    refusals = await _start(world, pipeline, decision) if pipeline else []
    changed = [
        (run, status)
        for run, ruling in [*refusals, *decision.rulings]
        if (status := _ruled(run, ruling, decision, now)) is not None
    ]
    again = await _write_statuses(world, key, changed)
    return earliest(again, decision.wake, now + _REFUSAL_RETRY if refusals or around.locked_out else None)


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


async def _current_pipeline(world: World, key: Key, waiting: Sequence[Run]) -> Pipeline | None:
    pipeline = world.cache.get(kinds.PIPELINE, key.namespace, key.name)
    if pipeline and any(admission.belongs_to_another(run, pipeline) for run in waiting):
        # Skipping such a Run can't be undone, and it may be the cache that is out of date.
        return await world.client.get(kinds.PIPELINE, key.namespace, key.name)
    return pipeline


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


def _surroundings(world: World, key: Key, pipeline: Pipeline | None, waiting: Sequence[Run]) -> Surroundings:
    causes = {run.spec.event.trigger.name for run in waiting if run.spec.event.files and run.spec.event.trigger}
    found = (world.cache.get(kinds.FILE_TRIGGER, key.namespace, name) for name in causes)
    triggers = {trigger.name: trigger.spec for trigger in found if trigger and trigger.readable}
    wanted = {source.connection for spec in triggers.values() for source in spec.sources}
    wanted |= {grant.connection for run in waiting for grant in (run.status.grants or {}).values()}
    connections = world.usable_connections(key.namespace, wanted)
    locked_out = frozenset(name for name in connections if _is_locked_out(world, key.namespace, name))
    return Surroundings(pipeline, triggers, connections, locked_out)


def _is_locked_out(world: World, namespace: str, name: str) -> bool:
    """Each download is a login, and a queue of them would soon lock the account."""
    connection = world.cache.get(kinds.CONNECTION, namespace, name)
    ledger = world.cache.get(kinds.LEDGER, namespace, names.ledger(kinds.CONNECTION.name, name))
    on_record = ledger.spec.sensor.lockout if ledger and ledger.readable and ledger.spec.sensor else None
    ready = connection.status.condition("Ready") if connection else None
    rejected_at = world.scratch.rejected_downloads.get((namespace, name))
    return lockout.holds_downloads(ready, on_record, rejected_at, world.clock())


async def _start(world: World, pipeline: Pipeline, decision: gate.Decision) -> list[tuple[Run, Ruling]]:
    """The Runs that got no Job after all. One refusal, by a full quota say, answers for the Runs behind it."""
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
    behind = waits(_JOB_REFUSED, "The API server has refused the Job of an older Run")
    return refusals + [(run, behind) for run in untried.values()] if is_blocked() else refusals


async def _create_job(world: World, run: Run, manifest: Json, pipeline: Pipeline) -> Ruling | None:
    world.scratch.unconfirmed.add(run.uid)
    try:
        job = await world.client.create_or_get(kinds.JOB, manifest)
    except ApiError as error:
        if not error.refused:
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
    before, grants = run.status, decision.grants.get(run.uid) or None
    same = (before.phase, before.reason, before.grants) == (ruling.phase, ruling.cause.reason, grants)
    if same and ruling.phase is Phase.WAITING and before.message == one_line(ruling.cause.message):
        return None
    return with_phase(run, before.but(grants=grants), ruling.phase, ruling.cause, now)
