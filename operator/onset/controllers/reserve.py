"""Runs made ahead of their time, so that when many Schedules fall due together only their Jobs remain to be made.

Such a Run is in reserve: no event yet, and the gate passes it over. Its Schedule alone decides its fate, by releasing
it where it would otherwise have created it. One that isn't wanted is deleted before `handledThrough` moves past it, so
after a restart that time tells which were released.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.kinds import Pipeline, Run, Schedule
from onset.controllers.context import GATE, Context, Key
from onset.kube.transport import ApiError
from onset.rules import names
from onset.rules.runs.properties import event_time, identity_of
from onset.rules.schedules import firing

LEAD = timedelta(seconds=20)
CROWD = 25
"""Fewer than this many on one second are quick enough without."""


async def discard(context: Context, schedule: Schedule, reserve: Sequence[Run], wanted: Collection[datetime]) -> None:
    for run in reserve:
        if event_time(run) not in wanted or run.annotations[labels.RESERVED] != str(schedule.generation):
            await context.client.delete(run)


def release(context: Context, schedule: Schedule, times: Sequence[datetime]) -> None:
    for time in times:
        run = context.cache.get(
            kinds.RUN, schedule.namespace, firing.run_name(schedule, time)
        )
        if run and context.is_in_reserve(run):
            context.reserve.released.add(run.uid)
            context.wake(Key(GATE, run.namespace, run.spec.pipeline))


async def prepare(context: Context, schedule: Schedule, pipeline: Pipeline, due: datetime) -> datetime | None:
    """Make the Run that is `due` next if that second is crowded. Returns when to ask again."""
    crowd = context.reserve.join(schedule.uid, due)
    if context.clock() < due - LEAD:
        return due - LEAD
    if crowd >= CROWD and context.clock() < due:
        manifest = firing.scheduled_run(schedule, pipeline, due - firing.delay_of(schedule))
        manifest["metadata"]["annotations"][labels.RESERVED] = str(schedule.generation)
        if not context.cache.get(kinds.RUN, schedule.namespace, manifest["metadata"]["name"]):
            with suppress(ApiError):  # It is then made when it is due.
                await context.client.create(kinds.RUN, manifest, urgent=False)
    return None
