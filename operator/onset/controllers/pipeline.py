"""Pipelines: checking the template, summing up the Runs, and pruning them."""

from datetime import datetime, timedelta

from onset.api import kinds
from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import PipelineStatus
from onset.api.problems import Invalid
from onset.api.run import Phase
from onset.controllers import index
from onset.controllers.world import Key, World
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError
from onset.rules import history
from onset.rules.admission import UNCHECKED, is_unchecked
from onset.rules.conditions import Verdict, earliest, invalid, one_line, stalled
from onset.rules.job import sample_job
from onset.rules.template import pipeline_problems

_REJECTED = "TemplateRejected"
# The cause may be an admission policy, which can change without our knowing.
_RECHECK = timedelta(minutes=1)
_PRUNED_IN_A_PASS = 100
_HELD_RECHECK = timedelta(seconds=30)


async def reconcile(world: World, key: Key) -> datetime | None:
    pipeline = world.cache.get(kinds.PIPELINE, key.namespace, key.name)
    if pipeline is None or pipeline.deleted:
        return None
    rejection, warnings = await _check(world, pipeline)
    finished = world.cache.find(kinds.RUN, key.namespace, index.of_pipeline(key.name))
    status = _tally(world, pipeline, finished).but(warnings=warnings or None)
    await world.report(pipeline, status, rejection or _verdict(pipeline, warnings))
    recheck = world.clock() + _RECHECK if _is_provisional(rejection, warnings) else None
    return earliest(recheck, await _prune(world, pipeline, finished) if pipeline.readable else None)


def _is_provisional(rejection: Verdict | None, warnings: list[str]) -> bool:
    return is_unchecked(warnings) or (rejection is not None and rejection.reason == _REJECTED)


async def _check(world: World, pipeline: Pipeline) -> tuple[Verdict | None, list[str]]:
    """Why the Pipeline can't run, if it can't, and the API server's warnings."""
    status = pipeline.status
    if status.observed_generation == pipeline.generation and pipeline.readable:
        stall = status.condition("Stalled")
        known = stalled(stall.reason, stall.message) if stall else None, status.warnings or []
        if not _is_provisional(*known) or world.is_done(pipeline.uid, "check", None, world.clock() - _RECHECK / 2):
            return known
    try:
        if problems := pipeline_problems(pipeline.spec):
            raise Invalid(*problems)
        warnings = await world.client.dry_run(kinds.JOB, sample_job(pipeline, world.image))
    except Invalid as error:
        return invalid(error), []
    except ApiError as error:
        if not error.refused:
            raise
        world.mark_done(pipeline.uid, "check", None)
        if not error.invalid:  # A full quota, say, which is no fault of the template's.
            return None, [one_line(UNCHECKED + str(error))]
        return stalled(_REJECTED, f"The API server refuses the Job: {error}"), []
    return None, [one_line(warning) for warning in warnings[:20]]


def _verdict(pipeline: Pipeline, warnings: list[str]) -> Verdict:
    if pipeline.spec.suspend:
        return Verdict("Suspended", "Suspended: its Runs wait until spec.suspend is false")
    return Verdict("Warning", warnings[0]) if warnings else Verdict("Valid", "Ready to run")


def _tally(world: World, pipeline: Pipeline, finished: list[Run]) -> PipelineStatus:
    started = world.cache.find(kinds.RUN, pipeline.namespace, index.started(pipeline.name))
    unstarted = world.cache.find(kinds.RUN, pipeline.namespace, index.unstarted(pipeline.name))
    unstarted = [run for run in unstarted if not world.is_in_reserve(run)]
    waiting = sum(world.job_of(run) is None for run in unstarted)
    status = pipeline.status.but(active=len(started) + len(unstarted) - waiting, waiting=waiting)
    ran = (run for run in finished if run.status.phase is not Phase.SKIPPED)
    last = max(ran, key=lambda run: (history.end_of(run), run.name), default=None)
    if last is None or (status.last_run_time and history.end_of(last) < status.last_run_time):
        return status
    return status.but(last_run=last.name, last_outcome=str(last.status.phase), last_run_time=history.end_of(last))


async def _prune(world: World, pipeline: Pipeline, finished: list[Run]) -> datetime | None:
    now = world.clock()
    wake = None
    doomed: list[Run] = []
    for run in history.surplus(pipeline, finished):
        free_at = history.end_of(run) + history.KEEP_AT_LEAST
        if now < free_at or len(doomed) == _PRUNED_IN_A_PASS:
            wake = earliest(wake, free_at)
            break
        if _is_needed(world, run):
            wake = now + _HELD_RECHECK
        else:
            doomed.append(run)
    await each_of(doomed, world.client.delete)
    return wake


def _is_needed(world: World, run: Run) -> bool:
    if not run.status.announced:
        return True
    if (cause := run.spec.event.trigger) is None:
        return False
    trigger = world.cache.get(kinds.TRIGGERS[cause.kind], run.namespace, cause.name)
    ledger = None if cause.kind == "Schedule" else world.ledger_state(cause.kind, run.namespace, cause.name)
    return not history.is_recorded(run, trigger, ledger)
