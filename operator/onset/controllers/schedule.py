"""Schedules: create the Run, and only then record its time."""

from datetime import datetime

from onset.api import kinds
from onset.api.problems import Invalid
from onset.controllers.trigger import conclude, create_runs, report_halted, target_of
from onset.controllers.world import Key, World
from onset.rules import firing, readiness
from onset.rules.checks import schedule_problems
from onset.rules.conditions import earliest, invalid
from onset.rules.runs import event_time
from onset.rules.times import timetable_of


async def reconcile(world: World, key: Key) -> datetime | None:
    schedule = world.cache.get(kinds.SCHEDULE, key.namespace, key.name)
    if schedule is None or schedule.deleted:
        return None
    try:
        if problems := schedule_problems(schedule.spec):
            raise Invalid(*problems)
    except Invalid as error:
        return await report_halted(world, schedule, firing.while_invalid(schedule), invalid(error))

    now, timetable, target = world.clock(), timetable_of(schedule.spec), target_of(world, schedule)
    plan, obstacle = firing.plan(schedule, timetable, target.own_runs, target.room, now), target.obstacle
    if plan.times and (pipeline := target.pipeline):
        obstacle = await create_runs(world, schedule, [firing.scheduled_run(schedule, pipeline, t) for t in plan.times])
        target = target_of(world, schedule)
        if obstacle:  # Record only the Runs that were made.
            plan = firing.plan(schedule, timetable, target.own_runs, 0, now)

    status, due = plan.status, plan.next_due
    newest = max(target.own_runs, key=event_time, default=None)
    if newest and event_time(newest) == status.last_schedule_time:
        status = status.but(last_run=newest.name, last_run_time=newest.created)
    if schedule.spec.suspend:
        verdict = obstacle or readiness.SUSPENDED
    elif due and due <= now and (obstacle or target.room <= 0):
        verdict = obstacle or readiness.queue_full(target.pipeline, "further times wait")
        due = None  # A change to the Pipeline or to a Run wakes it.
    else:
        verdict = obstacle or readiness.schedule_verdict(due and due - firing.delay_of(schedule), due)
    return earliest(due, await conclude(world, schedule, status, verdict, target.runs, plan.drops))
