"""The last Run of a Pipeline or Schedule, if it failed and nothing has made up for it. It does no I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from onset.api import kinds, labels
from onset.api.kinds import Pipeline, Run, Schedule, Trigger
from onset.api.resource import AnyResource
from onset.api.run import Phase
from onset.api.schedule import CatchUp
from onset.explain.snapshot import Snapshot
from onset.rules.runs import failures
from onset.rules.runs.history import KEEP_AT_LEAST, end_order
from onset.rules.runs.properties import end_of


@dataclass(frozen=True)
class LastFailure:
    owner: AnyResource
    """The Pipeline or Schedule whose last Run it is."""
    pipeline: str
    name: str
    time: datetime | None
    run: Run | None
    """None if it has been pruned."""
    has_failed: bool = True
    """False if the statuses say only that it didn't succeed."""
    may_be_dismissed: bool = False
    """Only the record knows that of a pruned Run, unless a trigger's status names it."""

    @property
    def is_certain(self) -> bool:
        return self.has_failed and not self.may_be_dismissed


def last_failures(seen: Snapshot, now: datetime) -> list[LastFailure]:
    """Each Run once, and the Pipelines' own first."""
    pipelines = seen.of(kinds.PIPELINE).values()
    makers = {
        trigger.status.last_run: trigger for trigger in seen.triggers if trigger.readable and trigger.status.last_run
    }
    of_pipelines = (_of_pipeline(pipeline, seen, makers) for pipeline in pipelines)
    judged = {pipeline.status.last_run for pipeline in pipelines}
    of_schedules = (failure for failure in _of_schedules(seen, now) if failure.name not in judged)
    return [*filter(None, of_pipelines), *of_schedules]


def _keeps_failures_open(trigger: Trigger) -> bool:
    """Such a trigger's failed Run is pruned only after its failure is closed."""
    return trigger.kind is not kinds.SCHEDULE or (trigger.status.catch_up or trigger.spec.catch_up) is CatchUp.ALL


def _is_settled(run: Run) -> bool:
    is_closed = run.readable and failures.is_failure(run) and not failures.is_open(run)
    return is_closed or labels.DISMISSED in run.annotations


def _of_pipeline(pipeline: Pipeline, seen: Snapshot, makers: Mapping[str, Trigger]) -> LastFailure | None:
    """`makers` has each trigger under the name of its last Run."""
    status = pipeline.status
    if status.last_outcome != Phase.FAILED:
        return None
    name, time = status.last_run or "", status.last_run_time
    run = seen.of(kinds.RUN).get(name)
    if run and time in (None, end_of(run)):  # Otherwise another Run has the name now.
        return None if _is_settled(run) else LastFailure(pipeline, pipeline.name, name, end_of(run), run)
    maker = makers.get(name)
    # A role that can't read Records sees no compact failures, but the status counts them.
    if maker and _keeps_failures_open(maker) and not status.open_failures:
        return None
    return LastFailure(pipeline, pipeline.name, name, time, None, may_be_dismissed=bool(name) and maker is None)


def _of_schedules(seen: Snapshot, now: datetime) -> Iterator[LastFailure]:
    """A time under catchUp: Latest is never an open failure, and another trigger's success doesn't do its work."""
    ended: dict[str, list[Run]] = {}
    for run in seen.of(kinds.RUN).values():
        has_outcome = run.readable and run.status.finished and run.status.phase is not Phase.SKIPPED
        if has_outcome and (trigger := seen.trigger_of(run)) and trigger.kind is kinds.SCHEDULE:
            ended.setdefault(trigger.name, []).append(run)
    for name, schedule in seen.of(kinds.SCHEDULE).items():
        if schedule.readable and not _keeps_failures_open(schedule):
            last = max(ended.get(name, ()), key=end_order, default=None)
            pruned = _time_of_pruned_last_run(schedule, seen, now)
            if last and pruned and pruned > end_of(last):
                last = None  # Each phase has its own history, so a failure can outlast later Runs.
            if failure := _kept(schedule, last) or _pruned(schedule, pruned):
                yield failure


def _has_succeeded_since(schedule: Schedule, time: datetime) -> bool:
    return schedule.status.last_success_time is not None and schedule.status.last_success_time >= time


def _kept(schedule: Schedule, run: Run | None) -> LastFailure | None:
    if run is None or run.status.phase is not Phase.FAILED or _is_settled(run):
        return None
    if _has_succeeded_since(schedule, end_of(run)):
        return None
    return LastFailure(schedule, schedule.spec.pipeline, run.name, end_of(run), run)


def _time_of_pruned_last_run(schedule: Schedule, seen: Snapshot, now: datetime) -> datetime | None:
    """When the Schedule made its last Run, if that has been pruned."""
    name, made = schedule.status.last_run, schedule.status.last_run_time
    if not name or not made or name in seen.of(kinds.RUN):
        return None
    # A Run that was just made can be in the status before it is in the list of Runs.
    return None if now - made < KEEP_AT_LEAST else made


def _pruned(schedule: Schedule, made: datetime | None) -> LastFailure | None:
    """A success is noted in the Schedule's status before its Run is pruned, unless the Schedule is stalled."""
    if made is None or schedule.status.condition("Stalled") or _has_succeeded_since(schedule, made):
        return None
    return LastFailure(schedule, schedule.spec.pipeline, schedule.status.last_run or "", made, None, has_failed=False)
