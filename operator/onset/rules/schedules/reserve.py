"""Runs made ahead of their time, so that when many Schedules are due together only their Jobs remain to be made.

Such a Run is in reserve: it is no event yet, and the gate ignores it. Its annotations say when that ends. If its
Schedule has changed by then, the Schedule deletes the Run before `status.handledThrough` moves past it.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from onset.api import labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Schedule
from onset.api.scalars import format_time
from onset.rules.runs.properties import event_time, is_from_a_restore, time_in
from onset.rules.schedules import firing
from onset.rules.times import timetable_of

LEAD = timedelta(seconds=20)
CROWD = 25
"""Fewer Schedules than this on one second are quick enough without a reserve."""


def reserved_run(schedule: Schedule, pipeline: Pipeline, due: datetime) -> Json:
    delay = firing.delay_of(schedule)
    manifest = firing.scheduled_run(schedule, pipeline, due - delay)
    notes = manifest["metadata"]["annotations"]
    notes |= {labels.RESERVED: _version(schedule), labels.NOT_BEFORE: format_time(due)}
    if labels.LATEST_ONLY in notes and (following := timetable_of(schedule.spec).next_after(due - delay)):
        notes[labels.NEXT_DUE] = format_time(following + delay)
    return manifest


def may_be_in_reserve(run: Run) -> bool:
    return labels.RESERVED in run.annotations and not run.status.phase


def is_in_reserve(run: Run, schedule: Schedule | None, handled_through: datetime | None, now: datetime) -> bool:
    """For a Run that has no Job. `handled_through` is that of its Schedule, also if the Schedule has been deleted."""
    if not may_be_in_reserve(run) or (handled_through and event_time(run) <= handled_through):
        return False
    due, next_due = time_in(run, labels.NOT_BEFORE), time_in(run, labels.NEXT_DUE)
    if is_from_a_restore(run) or labels.OUTCOME in run.annotations:  # It may have lost its status, and have run.
        return due is not None and now < due
    # After an outage, catchUp: Latest may want a later time instead.
    is_due = due is not None and due <= now and not (next_due and next_due <= now)
    return not (is_due and schedule and is_current(run, schedule))


def is_current(run: Run, schedule: Schedule) -> bool:
    return run.annotations.get(labels.RESERVED) == _version(schedule)


def overtaken(reserve: Sequence[Run], own_runs: Sequence[Run], now: datetime) -> list[Run]:
    """Those that are older than another Run. The Schedule had accepted them, and only its status write was lost."""
    newest = max((time for time in map(event_time, own_runs) if time <= now), default=None)
    return [run for run in reserve if newest and event_time(run) < newest]


def _version(schedule: Schedule) -> str:
    return f"{schedule.uid}/{schedule.generation}"
