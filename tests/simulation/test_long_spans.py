"""What takes hours or days on a real clock, with the real operator and sensor and no faults but the one named."""

import asyncio
from collections import Counter
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from onset.api import kinds
from onset.api.scalars import format_time
from onset.rules.files.entry import Entry
from tests.simulation.scenes import simulated, source, times_of, watch
from tests.simulation.world import BEGINNING


def gaps(times):
    return [round((later - earlier).total_seconds()) for earlier, later in pairwise(times)]


def writes(world):
    return sum(len(history) for plural, history in world.server.history.items() if plural != "leases")


@simulated
async def test_quiet_polls_back_off_write_nothing_and_a_change_resets_them(world):
    watch(world, poll={"interval": "20s"})
    async with world.running():
        await asyncio.sleep(10)
        before = writes(world)
        await asyncio.sleep(900)
        assert writes(world) == before
        first, second, third, *later = gaps(world.bucket.listings)
        assert (first, 32 <= second <= 40, 57 <= third <= 80) == (20, True, True)
        assert all(128 <= gap <= 160 for gap in later[1:]) and len(set(later[1:])) > 1

        world.bucket.put("/in/a")
        world.bucket.listings.clear()
        await asyncio.sleep(200)
    assert gaps(world.bucket.listings)[0] == 20


@simulated
async def test_a_rejected_login_waits_15_minutes_and_then_an_hour_through_restarts(world):
    watch(world, sources=[source(f"in{n}") for n in range(5)])
    world.bucket.password = b"changed"
    async with world.running():
        for _ in range(10):
            await asyncio.sleep(480)
            world.processes[-1].kill()
        assert [round(gap / 60) for gap in gaps(world.bucket.rejections)] == [15, 60]

        world.bucket.secret["password"] = b"changed"
        await asyncio.sleep(15)
    assert world.status(kinds.CONNECTION, "store")["conditions"][0]["reason"] == "Polling"
    assert len(world.bucket.rejections) == 3


@simulated
async def test_triggers_on_one_prefix_share_their_listings(world):
    world.apply(kinds.PIPELINE, "load", suspend=True)
    async with world.running():
        for number in range(30):
            sources = [source("in") | {"path": f"/in/{number}-*.csv"}]
            world.apply(kinds.FILE_TRIGGER, f"t{number}", pipeline="load", sources=sources, poll={"backoff": False})
            await asyncio.sleep(2)
        await asyncio.sleep(300)
        world.bucket.listings.clear()
        world.bucket.put("/in/7-a.csv")
        await asyncio.sleep(300)
    assert len(world.bucket.listings) <= 11
    assert [run["metadata"]["labels"]["onset.dev/trigger"] for run in world.server.ever_made("runs")] == ["t7"]


@simulated
async def test_past_200_unfinished_runs_files_wait_their_turn_and_the_status_says_so(world):
    watch(world)
    async with world.running():
        await asyncio.sleep(5)
        for number in range(800):
            world.bucket.put(f"/in/{number:03}")
        await asyncio.sleep(120)
    status = world.status(kinds.FILE_TRIGGER, "inbox")
    assert world.files_of("inbox") == [f"/in/{number:03}" for number in range(200)]
    assert (status["conditions"][0]["reason"], status["waiting"]) == ("QueueFull", 600)
    assert len(world.get(kinds.LEDGER, "inbox.files")["spec"]["trigger"]["waiting"]) <= 500


@simulated
async def test_a_set_larger_than_the_ledger_leaves_no_file_behind(world):
    watch(world, sources=[source("many"), source("one")], match="All")
    async with world.running():
        await asyncio.sleep(5)
        for number in range(3000):
            world.bucket.put(f"/many/{number:04}")
        await asyncio.sleep(100)
        world.bucket.put("/one/rates")
        await asyncio.sleep(300)
        handed = Counter(world.files_of("inbox"))
        assert [handed[f"/many/{number:04}"] for number in range(3000)] == [1] * 3000

        world.bucket.put("/many/tomorrow")
        await asyncio.sleep(600)
    assert world.status(kinds.FILE_TRIGGER, "inbox")["joins"][0]["awaited"] == ["one"]
    parts = [run["spec"]["event"].get("part") for run in world.runs_of("inbox")]
    assert parts[:2] == [{"number": 1, "of": 2}, {"number": 2, "of": 2}]


@simulated
async def test_pages_that_compaction_leaves_behind_are_removed(world):
    world.bucket.files = {f"/in/{number}": Entry(f"/in/{number}", 1, 0) for number in range(3000)}
    watch(world, poll={"interval": "5s", "backoff": False})
    async with world.running():
        for _ in range(4):
            await asyncio.sleep(20)
            for path in list(world.bucket.files)[: len(world.bucket.files) * 2 // 5]:
                del world.bucket.files[path]
        await asyncio.sleep(20)
    reports, name = world.server.objects["reports"], world.get(kinds.LEDGER, "inbox.files")["spec"]["trigger"]["report"]
    pages = reports[name]["spec"]["sources"]["in"]["pages"]
    assert set(reports) == {name, "store.sensor", *(page["name"] for page in pages)}
    assert sum(page["records"] for page in pages) <= len(world.bucket.files) * 1.4 + 256
    assert len(world.server.ever_made("reports")) > len(reports)


@simulated
async def test_pairs_that_arrive_in_opposite_orders_all_meet_and_the_counts_are_true(world):
    sources = [source(name) | {"regex": r"/(?P<key>\d+)"} for name in ("left", "right")]
    watch(world, sources=sources, match="All", join={"key": ["key"], "within": "1d"})
    async with world.running():
        await asyncio.sleep(5)
        for number in range(5000):
            world.bucket.put(f"/left/{number}")
        await asyncio.sleep(100)
        world.processes[0].kill()
        for number in range(4999, 4899, -1):
            world.bucket.put(f"/right/{number}")
        await asyncio.sleep(500)

    status = world.status(kinds.FILE_TRIGGER, "inbox")
    assert sorted(int(run["spec"]["event"]["key"]["key"]) for run in world.runs()) == list(range(4900, 5000))
    assert (status["waiting"], status["incompleteSets"], status["skipped"]) == (4900, 4900, 0)


@simulated
async def test_waiting_arrivals_expire_from_their_pages_and_the_pages_are_removed(world):
    sources = [source(name) | {"regex": r"/(?P<key>\d+)"} for name in ("left", "right")]
    watch(world, sources=sources, match="All", join={"key": ["key"], "within": "10m"})
    async with world.running():
        await asyncio.sleep(5)
        for number in range(2000):
            world.bucket.put(f"/left/{number}")
        await asyncio.sleep(100)
        assert len(world.all(kinds.LEDGER)) > 1
        await asyncio.sleep(600)

    assert (world.status(kinds.FILE_TRIGGER, "inbox")["skipped"], len(world.all(kinds.LEDGER))) == (2000, 1)


@pytest.mark.parametrize("cause", ["suspended", "down"])
@simulated
async def test_an_every_minute_schedule_goes_on_unaided_after_three_days(world, cause):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.SCHEDULE, "often", pipeline="load", cron="* * * * *", suspend=cause == "suspended")
    async with world.running(sensors=0):
        await asyncio.sleep(30)
    await asyncio.sleep(3 * 86400 - 20)
    world.edit(kinds.SCHEDULE, "often", suspend=False)
    async with world.running(sensors=0):
        await asyncio.sleep(60)

    newest_missed = ["2027-03-04T09:00:00Z"] if cause == "down" else []
    assert times_of(world, "often") == [*newest_missed, "2027-03-04T09:01:00Z"]
    assert world.status(kinds.SCHEDULE, "often")["skipped"] == 3 * 1440 - len(newest_missed)


@pytest.mark.parametrize(
    ("cron", "change", "expected"),
    [
        ("30 2 * * *", "2027-03-14T07:00:00Z", "2027-03-14T07:00:00Z"),
        ("30 1 * * *", "2027-11-07T06:00:00Z", "2027-11-07T05:30:00Z"),
    ],
)
@simulated
async def test_a_restart_inside_a_change_of_the_clocks_gives_one_run(world, cron, change, expected):
    await asyncio.sleep((datetime.fromisoformat(change) - BEGINNING).total_seconds() - 3600)
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.SCHEDULE, "nightly", pipeline="load", cron=cron, timeZone="America/New_York", catchUp="All")
    for _ in range(15):
        async with world.running(sensors=0):
            await asyncio.sleep(40)
        await asyncio.sleep(560)

    assert times_of(world, "nightly") == [expected]


@simulated
async def test_steps_of_the_clock_repeat_nothing_and_lose_nothing(world):
    world.apply(kinds.PIPELINE, "load", history={"succeeded": 0, "failed": 0})
    world.apply(kinds.SCHEDULE, "often", pipeline="load", cron="* * * * *", catchUp="All")
    async with world.running(operators=2, sensors=0):
        for step in (-5, 15, 0):
            await asyncio.sleep(410)
            world.clock_error += timedelta(minutes=step)

    assert times_of(world, "often") == [format_time(BEGINNING + timedelta(minutes=n)) for n in range(1, 31)]
    assert world.server.objects["leases"]["onset"]["spec"]["leaseTransitions"] == 0


@simulated
async def test_idle_objects_cause_no_writes_even_when_the_operator_restarts(world):
    for number in range(20):
        world.apply(kinds.PIPELINE, f"p{number}")
        world.apply(kinds.SCHEDULE, f"s{number}", pipeline=f"p{number}", daily={})
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        before = writes(world)
        world.processes[0].kill()
        await asyncio.sleep(600)

    assert writes(world) == before
