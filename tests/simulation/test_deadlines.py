"""Deadlines that know the day. The simulation begins on Monday 2027-03-01 at 09:00."""

import asyncio
import cProfile
import pstats
from datetime import timedelta

import pytest

from onset.api import kinds, labels
from tests.builders import declared
from tests.simulation.scenes import simulated, source
from tests.simulation.world import Simulation, simulate

DAY = {"name": "day", "from": "time", "format": "%Y%m%d"}
CHECK = {"cron": "10 9 * * *", "within": "1h", "where": [DAY], "pipeline": "page"}


def bank(world, check=CHECK, **pipeline):
    world.node.fails = lambda _: False
    world.apply(kinds.PIPELINE, "load", parameters=declared("day", region="eu"), **pipeline)
    world.apply(kinds.PIPELINE, "page", parameters=declared("missing", day=""))
    sources = [source("in") | {"regex": r"(?P<day>\d{8})"}]
    parameters = [{"name": "day", "from": "file.groups.day"}]
    poll = {"interval": "10s", "backoff": False}
    world.apply(
        kinds.FILE_TRIGGER, "bank", pipeline="load", sources=sources, parameters=parameters, poll=poll, overdue=check
    )


def alerts(world):
    return [run["spec"]["parameters"] for run in world.runs() if run["spec"]["pipeline"] == "page"]


def state(world):
    return world.status(kinds.FILE_TRIGGER, "bank")["overdue"]


async def deliver(world, *days, wait):
    await asyncio.sleep(20)
    for day in days:
        world.bucket.put(f"/in/{day}.csv")
    await asyncio.sleep(wait)


@simulated
async def test_a_correction_of_an_earlier_day_hides_nothing(world):
    bank(world)
    async with world.running():
        await deliver(world, "20270226", wait=600)
        assert alerts(world) == [{"day": "20270301", "missing": "in"}]
        assert "with day=20270301" in state(world)["message"]
        await deliver(world, "20270225", wait=60)
        assert state(world)["missed"] == "2027-03-01T09:10:00Z"
        await deliver(world, "20270301", wait=60)

    assert ("missed" in state(world), len(alerts(world))) == (False, 1)


@simulated
async def test_a_holiday_raises_no_alert_and_the_next_day_does(world):
    bank(world, CHECK | {"exclude": {"holidays": ["KR"]}})  # 1 March is a holiday in Korea.
    async with world.running():
        await asyncio.sleep(660)
    assert alerts(world) == []

    world.clock_error = timedelta(days=1, minutes=-5)
    async with world.running():
        await asyncio.sleep(300)
    assert alerts(world) == [{"day": "20270302", "missing": "in"}]


@pytest.mark.parametrize("interruption", ["none", "restart", "outage", "edit"])
@simulated
async def test_a_pruned_success_counts_however_many_other_days_follow(world, interruption):
    bank(world, CHECK | {"where": [DAY, {"name": "region", "value": "eu"}]}, history={"succeeded": 1}, maxActive=10)
    async with world.running():
        await deliver(world, "20270301", wait=60)
        await deliver(world, *(f"202701{day:02}" for day in range(1, 21)), wait=380)
        assert "20270301" not in [run["spec"]["parameters"]["day"] for run in world.all(kinds.RUN)]
        assert len(state(world)["successes"]) == 1
        if interruption == "restart":
            world.processes[0].kill()
        elif interruption == "edit":
            world.edit(kinds.FILE_TRIGGER, "bank", overdue={"cron": "11 9 * * *"})
        await asyncio.sleep(0 if interruption == "outage" else 240)
    if interruption == "outage":
        await asyncio.sleep(3600)
        async with world.running():
            await asyncio.sleep(60)

    assert state(world)["checkedThrough"] >= "2027-03-01T09:10:00Z"
    assert (alerts(world), list(state(world))) == ([], ["checkedThrough"])


@pytest.mark.parametrize("how", ["replace", "rename", "restore"])
@simulated
async def test_a_pruned_success_outlives_the_status(world, how):
    bank(world, history={"succeeded": 1})
    async with world.running():
        await deliver(world, "20270301", wait=30)
        await deliver(world, "20270226", wait=240)
        assert len(world.all(kinds.RUN)) == 1
        spec = world.get(kinds.FILE_TRIGGER, "bank")["spec"]
        if how == "restore":
            backup = world.back_up_and_destroy()
            await asyncio.sleep(10)
            await world.restore(backup, lambda: 1)
        else:
            world.delete(kinds.FILE_TRIGGER, "bank")
            await asyncio.sleep(60)
            name, notes = ("bank", None) if how == "replace" else ("bank2", {labels.RENAMED_FROM: "bank"})
            world.apply(kinds.FILE_TRIGGER, name, notes, **spec)
        await asyncio.sleep(500)

    assert alerts(world) == []


@simulated
async def test_a_schedule_keeps_the_run_that_meets_its_deadline_for_a_restore(world):
    world.node.fails = lambda _: False
    world.apply(kinds.PIPELINE, "load", parameters=declared("day"), history={"succeeded": 0})
    world.apply(kinds.PIPELINE, "page", parameters=declared("missing", day=""))
    world.apply(kinds.SCHEDULE, "daily", pipeline="load", cron="1 9 * * *", parameters=[DAY], overdue=CHECK)
    async with world.running(sensors=0):
        await asyncio.sleep(360)
        assert len(world.all(kinds.RUN)) == 1
        await world.restore(world.back_up_and_destroy(), lambda: 1)
        await asyncio.sleep(900)

    assert (alerts(world), world.all(kinds.RUN)) == ([], [])


@simulated
async def test_a_success_from_before_where_was_added_counts(world):
    bank(world, CHECK | {"where": []})
    async with world.running():
        await deliver(world, "20270301", wait=60)
        await deliver(world, "20270226", wait=60)
        world.edit(kinds.FILE_TRIGGER, "bank", overdue={"where": [DAY]})
        await asyncio.sleep(500)

    assert (alerts(world), state(world)) == ([], {"checkedThrough": "2027-03-01T09:10:00Z"})


@simulated
async def test_a_misspelt_name_is_reported_and_the_trigger_still_fires(world):
    bank(world, CHECK | {"where": [DAY | {"name": "dya"}]})
    async with world.running():
        await deliver(world, "20270301", wait=60)

    assert world.files_of("bank") == ["/in/20270301.csv"]
    assert "did you mean 'day'?" in world.status(kinds.FILE_TRIGGER, "bank")["waitingFor"]


async def backfill_of_other_days(world, size):
    world.node.fails, world.node.seconds = lambda _: False, lambda _: 1
    world.apply(kinds.PIPELINE, "load", parameters=declared("day"), history={"succeeded": 10_000})
    check = {"cron": "0 8 * * *", "within": "2d", "where": [DAY]}
    world.apply(kinds.SCHEDULE, "daily", pipeline="load", daily={}, parameters=[DAY], overdue=check)
    event = {"trigger": {"kind": "Schedule", "name": "daily"}}
    async with world.running(sensors=0):
        for day in ("20270302", *map(str, range(size))):
            world.apply(kinds.RUN, f"day-{day}", pipeline="load", parameters={"day": day}, event=event)
            await asyncio.sleep(3)
    assert len(world.status(kinds.SCHEDULE, "daily")["overdue"]["successes"]) == 1


def timeline_steps(size):
    """Only these calls are counted, because all the other work for a Run would hide a scan of a few hundred."""
    with cProfile.Profile() as profile:
        simulate(backfill_of_other_days(Simulation(seed=0, severity=0), size))
    stats = pstats.Stats(profile).stats
    return sum(calls for (file, _, _), (calls, *_) in stats.items() if file.endswith("controllers/timelines.py"))


def test_the_work_for_one_success_does_not_grow_with_the_number_of_runs():
    assert timeline_steps(100) < 12 * timeline_steps(10)
