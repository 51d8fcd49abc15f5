"""Where two features meet, or a feature meets an outage."""

import asyncio
from datetime import timedelta

import pytest

from onset.api import kinds
from onset.api.scalars import format_time
from onset.kube.transport import ApiError
from tests.simulation.network import Link
from tests.simulation.scenes import refuse, simulated, source, times_of, watch
from tests.simulation.world import BEGINNING

ANY_END = [{"pipeline": "load", "outcomes": ["Succeeded", "Failed"]}]


def reasons(world):
    return [run.get("status", {}).get("reason") for run in world.server.ever_made("runs")]


def ready(world, kind, name):
    return world.status(kind, name)["conditions"][0]


@simulated
async def test_under_skip_a_job_that_ended_in_an_outage_is_not_in_the_way(world):
    world.apply(kinds.PIPELINE, "load", concurrencyPolicy="Skip")
    world.apply(kinds.SCHEDULE, "often", pipeline="load", cron="*/5 * * * *")
    async with world.running(sensors=0):
        await asyncio.sleep(300.8)
    await asyncio.sleep(310)
    async with world.running(sensors=0):
        await asyncio.sleep(60)

    assert len(world.server.ever_made("jobs")) == 2


@pytest.mark.parametrize("policy", ["Skip", "Replace"])
@simulated
async def test_the_parts_of_one_set_neither_skip_nor_replace_one_another(world, policy):
    watch(world, runPer="Batch")
    world.edit(kinds.PIPELINE, "load", suspend=False, concurrencyPolicy=policy)
    async with world.running():
        await asyncio.sleep(5)
        for number in range(1500):
            world.bucket.put(f"/in/{number}")
        await asyncio.sleep(120)

    assert len(world.server.ever_made("jobs")) == 2
    assert set(reasons(world)) <= {"Completed", "Error"}


@simulated
async def test_a_queue_moves_at_full_speed_while_the_statuses_of_waiting_runs_cannot_be_written(world):
    def admit(plural, request):
        if plural == "runs" and (request.body or {}).get("status", {}).get("phase") == "Waiting":
            raise ApiError(500, "broken")

    world.server.admit = admit
    world.apply(kinds.PIPELINE, "load")
    for number in range(20):
        world.apply(kinds.RUN, f"load-{number}", pipeline="load")
    async with world.running(sensors=0):
        await asyncio.sleep(20 * 12)  # As long as the slowest Jobs take.

    assert len(world.server.ever_made("jobs")) == 20


@simulated
async def test_files_that_the_policy_skips_stay_counted_when_their_runs_are_pruned(world):
    watch(world)
    world.edit(kinds.PIPELINE, "load", suspend=False, concurrencyPolicy="Skip")
    async with world.running():
        await asyncio.sleep(5)
        for number in range(40):
            world.bucket.put(f"/in/{number}")
        await asyncio.sleep(400)

    assert len(world.server.objects["runs"]) < 20
    assert world.status(kinds.FILE_TRIGGER, "inbox")["skipped"] + len(world.server.ever_made("jobs")) == 40


@simulated
async def test_a_webhook_that_is_down_shows_and_a_run_stopped_meanwhile_gets_no_job(world):
    world.apply(kinds.PIPELINE, "load", concurrencyPolicy="Allow")
    outage = ApiError(500, 'Internal error occurred: failed calling webhook "policy"')
    allow = refuse(world, "jobs", "POST", error=outage)
    async with world.running(sensors=0):
        for name in ("stopped", "kept"):
            world.apply(kinds.RUN, name, pipeline="load")
        await asyncio.sleep(20)
        assert reasons(world) == ["JobRefused"] * 2
        assert "failed calling webhook" in ready(world, kinds.PIPELINE, "load")["message"]
        world.edit(kinds.RUN, "stopped", stop=True)
        await asyncio.sleep(5)
        allow()
        await asyncio.sleep(90)

    assert list(world.server.objects["jobs"]) == ["kept"]
    assert ready(world, kinds.PIPELINE, "load")["reason"] == "Valid"


@simulated
async def test_a_page_that_a_quota_refuses_shows_and_hurries_no_poll(world):
    watch(world)
    async with world.running():
        await asyncio.sleep(5)
        quota = ApiError(403, 'reports.onset.dev "page" is forbidden: exceeded quota')
        allow = refuse(world, "reports", "POST", error=quota)
        for number in range(300):
            world.bucket.put(f"/in/{number}")
        await asyncio.sleep(200)
        assert len(world.bucket.listings) <= 4
        assert "exceeded quota" in ready(world, kinds.FILE_TRIGGER, "inbox")["message"]
        allow()
        await asyncio.sleep(500)

    assert len(world.runs_of("inbox")) + world.status(kinds.FILE_TRIGGER, "inbox")["waiting"] == 300


@simulated
async def test_downloads_wait_out_a_rejected_login_even_with_the_trigger_suspended(world):
    watch(world, sources=[source("in") | {"download": True}])
    async with world.running():
        await asyncio.sleep(5)
        world.bucket.put("/in/a")
        await asyncio.sleep(70)
        world.bucket.password = b"changed"
        await asyncio.sleep(70)
        world.edit(kinds.FILE_TRIGGER, "inbox", suspend=True)
        world.edit(kinds.PIPELINE, "load", suspend=False)
        await asyncio.sleep(600)

    assert reasons(world) == ["LoginRejected"]


@simulated
async def test_a_file_that_is_withdrawn_while_it_waits_leaves_the_set_and_is_counted(world):
    sources = [source(name) | {"download": True} for name in "ab"]
    watch(world, sources=sources, match="All", poll={"interval": "5s", "backoff": False})
    async with world.running():
        for change in ("/a/1", "/a/2", None, "/b/1"):
            await asyncio.sleep(20)
            world.bucket.put(change) if change else world.bucket.files.pop("/a/1")
        await asyncio.sleep(20)

    assert world.files_of("inbox") == ["/a/2", "/b/1"]
    assert "deleted" in world.status(kinds.FILE_TRIGGER, "inbox")["lastSkip"]


@simulated
async def test_an_invalid_trigger_loses_nothing_and_swells_no_other_ledger(world):
    for name in ("load", "good", "bad"):
        world.apply(kinds.PIPELINE, name, concurrencyPolicy="Allow", history={"succeeded": 0, "failed": 0})
    world.apply(kinds.SCHEDULE, "often", pipeline="load", cron="* * * * *", end="2027-03-01 09:15")
    world.apply(kinds.PIPELINE_TRIGGER, "good", pipeline="good", upstreams=ANY_END)
    world.apply(kinds.PIPELINE_TRIGGER, "bad", pipeline="bad", upstreams=ANY_END, timeZone="Europe/Berln")
    async with world.running(sensors=0):
        await asyncio.sleep(1000)
        assert len(world.server.objects["ledgers"]["good.upstreams"]["spec"]["trigger"]["noted"]) <= 3
        world.edit(kinds.PIPELINE_TRIGGER, "bad", timeZone="UTC")
        await asyncio.sleep(200)

    assert (len(world.runs_of("good")), len(world.runs_of("bad"))) == (15, 15)
    assert {run["status"].get("failure") for run in world.server.objects["runs"].values()} <= {"Open"}


@simulated
async def test_a_schedule_that_is_behind_keeps_its_backlog_through_a_suspension(world):
    world.apply(kinds.SCHEDULE, "often", pipeline="load", cron="* * * * *", catchUp="All")
    async with world.running(sensors=0):
        for seconds, suspend in ((190, True), (120, False), (60, True), (60, False)):
            await asyncio.sleep(seconds)
            world.edit(kinds.SCHEDULE, "often", suspend=suspend)
        await asyncio.sleep(60)
        world.apply(kinds.PIPELINE, "load")
        await asyncio.sleep(10)

    assert times_of(world, "often") == [format_time(BEGINNING + timedelta(minutes=n)) for n in (1, 2, 3, 6, 8)]
    assert world.status(kinds.SCHEDULE, "often")["skipped"] == 3
    assert "pauses" not in world.status(kinds.SCHEDULE, "often")


@simulated
async def test_a_run_that_ended_before_the_suspension_is_still_followed(world):
    for name in ("load", "report"):
        world.apply(kinds.PIPELINE, name)
    world.apply(kinds.PIPELINE_TRIGGER, "after", pipeline="report", upstreams=ANY_END)
    world.apply(kinds.RUN, "before", pipeline="load")
    async with world.running(sensors=0):
        await asyncio.sleep(1)
    await asyncio.sleep(60)
    world.edit(kinds.PIPELINE_TRIGGER, "after", suspend=True)
    async with world.running(sensors=0):
        await asyncio.sleep(30)
        world.apply(kinds.RUN, "during", pipeline="load")
        await asyncio.sleep(30)
        world.edit(kinds.PIPELINE_TRIGGER, "after", suspend=False)
        await asyncio.sleep(30)

    assert [run["spec"]["event"]["upstreams"][0]["run"] for run in world.runs_of("after")] == ["before"]
    assert world.status(kinds.PIPELINE_TRIGGER, "after")["skipped"] == 1


@simulated
async def test_a_broken_trigger_raises_its_alert_as_soon_as_the_alert_pipeline_exists(world):
    overdue = {"cron": "1 9 * * *", "within": "1h", "pipeline": "page"}
    world.apply(kinds.SCHEDULE, "broken", pipeline="load", cron="0 25 * * *", overdue=overdue)
    async with world.running(sensors=0):
        await asyncio.sleep(120)
        world.apply(kinds.PIPELINE, "page")
        await asyncio.sleep(600)

    (alert,) = world.runs_of("broken")
    assert alert["spec"]["event"]["time"] == "2027-03-01T09:01:00Z"
    assert "spec.cron" in alert["spec"]["event"]["overdue"]["message"]


@pytest.mark.parametrize("outage", [False, True], ids=["operator up", "operator down"])
@simulated
async def test_runs_made_ahead_for_a_crowd_start_on_time_and_only_if_still_wanted(world, outage):
    world.apply(kinds.PIPELINE, "load", concurrencyPolicy="Allow", parameters=[{"name": "p", "default": ""}])
    for number in range(30):
        world.apply(kinds.SCHEDULE, f"s{number}", pipeline="load", daily={"at": "9:01"})

    def change_some():
        assert (len(world.server.objects["runs"]), len(world.server.objects["jobs"])) == (30, 0)
        assert world.status(kinds.PIPELINE, "load")["waiting"] == 0
        world.server.delete("schedules", "s0")
        world.edit(kinds.SCHEDULE, "s1", suspend=True)
        world.edit(kinds.SCHEDULE, "s2", daily={"at": "10:00"})
        world.edit(kinds.SCHEDULE, "s3", timeZone="Europe/Berln")
        world.edit(kinds.SCHEDULE, "s4", parameters=[{"name": "p", "value": "new"}])

    async with world.running(sensors=0):
        await asyncio.sleep(50)
        change_some()
        await asyncio.sleep(0 if outage else 60)
    await asyncio.sleep(60)
    async with world.running(sensors=0):
        await asyncio.sleep(30)

    jobs = world.server.ever_made("jobs")
    assert sorted(int(job["metadata"]["labels"]["onset.dev/trigger"][1:]) for job in jobs) == list(range(4, 30))
    assert min(job["metadata"]["creationTimestamp"] for job in jobs) >= "2027-03-01T09:01:00Z"
    assert len(world.runs()) == 26
    assert [run["spec"]["parameters"] for run in world.runs_of("s4")] == [{"p": "new"}]


@simulated
async def test_a_busy_sensor_does_not_starve_a_slow_operator(world, monkeypatch):
    async def travel(link):
        await asyncio.sleep(0.9 if link is world.processes[0].link else 0.2)

    monkeypatch.setattr(Link, "_travel", travel)
    watch(world, poll={"interval": "1s", "backoff": False})
    async with world.running():
        await asyncio.sleep(30)
        for number in range(120):
            world.bucket.put(f"/in/{number}")
            await asyncio.sleep(0.5)

    assert len(world.runs_of("inbox")) >= 20
