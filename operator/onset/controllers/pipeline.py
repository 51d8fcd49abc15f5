"""Reconciles a Pipeline: checks its template, counts its Runs and prunes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api import kinds
from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import PipelineStatus
from onset.api.problems import Invalid
from onset.api.reasons import Reason
from onset.controllers import index
from onset.controllers.context import Context, Key
from onset.controllers.pruning import prune
from onset.kube.transport import ApiError
from onset.rules.conditions import Readiness, invalid, stalled
from onset.rules.instants import earliest
from onset.rules.manifests.job import sample_job
from onset.rules.runs import failures
from onset.rules.runs.history import KEEP_AT_LEAST
from onset.rules.runs.properties import end_of
from onset.rules.validation.template import pipeline_problems
from onset.text import one_line

# A rejection may come from an admission policy, and Onset isn't told when a policy changes.
_RECHECK = timedelta(minutes=1)


async def reconcile(context: Context, key: Key) -> datetime | None:
    pipeline = context.cache.get(kinds.PIPELINE, key.namespace, key.name)
    if pipeline is None or pipeline.deleted:
        return await _clean_up_after(context, key)
    context.pipelines_missing_since.pop(key, None)
    check = await _check(context, pipeline)
    finished = context.cache.find(kinds.RUN, key.namespace, index.prunable(key.name))
    status = _tally(context, pipeline).but(warnings=list(check.warnings) or None, unchecked=check.unchecked or None)
    await context.report(pipeline, status, check.rejection or _readiness(pipeline, check.warnings))
    recheck = context.clock() + _RECHECK if check.is_provisional else None
    return earliest(recheck, await prune(context, finished, pipeline.spec.history) if pipeline.readable else None)


async def _clean_up_after(context: Context, key: Key) -> datetime | None:
    """Wait before pruning a deleted Pipeline's Runs. If it is only being replaced, it keeps its history."""
    finished = context.cache.find(kinds.RUN, key.namespace, index.prunable(key.name))
    if not finished:
        context.pipelines_missing_since.pop(key, None)
        return None
    due = context.pipelines_missing_since.setdefault(key, context.clock()) + KEEP_AT_LEAST
    return due if context.clock() < due else await prune(context, finished, None)


@dataclass(frozen=True)
class _Check:
    rejection: Readiness | None = None
    """Why the Pipeline can't run."""
    warnings: Sequence[str] = ()
    unchecked: bool = False

    @property
    def is_provisional(self) -> bool:
        return self.unchecked or (self.rejection is not None and self.rejection.reason == Reason.TEMPLATE_REJECTED)


async def _check(context: Context, pipeline: Pipeline) -> _Check:
    status = pipeline.status
    if status.observed_generation == pipeline.generation and pipeline.readable:
        stall = status.condition("Stalled")
        rejection = stalled(stall.reason, stall.message) if stall else None
        known = _Check(rejection, status.warnings or (), bool(status.unchecked))
        if not known.is_provisional or context.template_checks.is_done(pipeline, since=context.clock() - _RECHECK / 2):
            return known
    try:
        if problems := pipeline_problems(pipeline.spec):
            raise Invalid(*problems)
        warnings = await context.client.dry_run(kinds.JOB, sample_job(pipeline, context.image))
    except Invalid as error:
        return _Check(invalid(error))
    except ApiError as error:
        if not error.refused:
            raise
        context.template_checks.mark_done(pipeline)
        if not error.invalid:  # For example a full quota. The template may be fine.
            return _Check(warnings=[one_line(f"The template could not be checked: {error}")], unchecked=True)
        return _Check(stalled(Reason.TEMPLATE_REJECTED, f"The API server refuses the Job: {error}"))
    return _Check(warnings=[one_line(warning) for warning in warnings[:20]])


def _readiness(pipeline: Pipeline, warnings: Sequence[str]) -> Readiness:
    if pipeline.spec.suspend:
        return Readiness(Reason.SUSPENDED, "Suspended: its Runs wait until spec.suspend is false")
    return Readiness(Reason.WARNING, warnings[0]) if warnings else Readiness(Reason.VALID, "Ready to run")


def _tally(context: Context, pipeline: Pipeline) -> PipelineStatus:
    queue = context.gates.queue(pipeline.namespace, pipeline.name)
    waiting = len(queue) - sum(map(context.is_in_reserve, queue.reserved))
    status = pipeline.status.but(active=context.gates.slots(pipeline.namespace, pipeline.name).active, waiting=waiting)
    status = status.but(open_failures=len(_open_failures(context, pipeline)))
    last = context.last_ended.of(pipeline)
    if last is None or (status.last_run_time and end_of(last) < status.last_run_time):
        return status
    return status.but(last_run=last.name, last_outcome=str(last.status.phase), last_run_time=end_of(last))


def _open_failures(context: Context, pipeline: Pipeline) -> set[Run]:
    """Includes its triggers' failures in other Pipelines.

    Excludes failures whose trigger now names another Pipeline.
    """
    find, namespace = context.cache.find, pipeline.namespace
    runs = find(kinds.RUN, namespace, index.failed_in(pipeline.name))
    for kind in kinds.TRIGGERS.values():
        for trigger in find(kind, namespace, index.of_pipeline(pipeline.name)):
            runs += context.runs_of_trigger(kind.name, namespace, trigger.name, index.failed_by_trigger)
    return {run for run in runs if failures.is_open(run) and context.home_of(run) == pipeline.name}
