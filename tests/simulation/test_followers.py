"""PipelineTriggers that follow plain CronJobs and other namespaces, and reruns in a join without a key."""

import asyncio
import json
from itertools import count

import pytest

from onset.api import kinds, labels, limits
from onset.cli import rerunning
from onset.cli.backfill import BackfillRequest, backfill
from onset.cli.starting import StartOptions
from onset.kube.transport import ApiError
from tests.simulation.apiserver import key_of
from tests.simulation.cron_jobs import end_job
from tests.simulation.scenes import simulated, state_of
from tests.simulation.test_waits import DAY, load

pytestmark = pytest.mark.usefixtures("steady_jobs")
THEIR_LOAD = {"pipeline": "load", "namespace": "sales"}


def follow(space, *upstreams, name="after", pipeline="report", reads=None, **spec):
    bindings = [{"name": key, "from": value} for key, value in (reads or {}).items()]
    if not space.get(kinds.PIPELINE, pipeline):
        space.apply(kinds.PIPELINE, pipeline, parameters=[{"name": key} for key in reads or ()], maxActive=50)
    space.apply(kinds.PIPELINE_TRIGGER, name, pipeline=pipeline, upstreams=list(upstreams), parameters=bindings, **spec)


def sales_team(world, followers="default", **spec):
    sales = world.new_space("sales")
    sales.apply(kinds.PIPELINE, "load", followers and {labels.FOLLOWERS: followers}, **spec)
    return sales


def fired_for(space, trigger="after"):
    return [[each["run"] for each in run["spec"]["event"]["upstreams"]] for run in space.runs_of(trigger)]


def state(space, trigger="after"):
    return state_of(space, trigger, kinds.PIPELINE_TRIGGER)


@simulated
async def test_each_job_of_a_cron_job_fires_once_and_is_never_written_to(world):
    world.apply(kinds.CRON_JOB, "export")
    world.apply(kinds.CRON_JOB, "other")
    end_job(world, "export")
    await asyncio.sleep(5)
    reads = {"outcome": "upstream.outcome", "why": "upstream.reason"}
    follow(world, {"cronJob": "export", "outcomes": ["Succeeded", "Failed"]}, reads=reads)
    async with world.running(sensors=0):
        await asyncio.sleep(5)
        end_job(world, "other")
        jobs = [end_job(world, "export", fails=True), end_job(world, "export", keep=False)]
        await asyncio.sleep(5)
        world.processes[0].kill()
        jobs.append(end_job(world, "export"))
        await asyncio.sleep(90)
    assert fired_for(world) == [[job] for job in jobs]
    first = world.runs_of("after")[0]["spec"]
    assert first["parameters"] == {"outcome": "Failed", "why": "BackoffLimitExceeded"}
    assert (first["event"]["upstreams"][0]["cronJob"], "pipeline" in first["event"]["upstreams"][0]) == (
        "export",
        False,
    )
    assert sum(body["metadata"]["name"] == jobs[0] for *_, body in world.server.history["jobs"]) == 2


@simulated
async def test_a_cron_job_that_keeps_more_jobs_than_are_remembered_repeats_none(world, monkeypatch):
    monkeypatch.setattr("onset.rules.upstreams.cron_jobs._NOTED_JOBS", 3)
    world.apply(kinds.CRON_JOB, "export")
    follow(world, {"cronJob": "export"})
    world.edit(kinds.PIPELINE, "report", history={"succeeded": 0})
    async with world.running(sensors=0):
        jobs = []
        for _ in range(8):
            await asyncio.sleep(2)
            jobs.append(end_job(world, "export"))
        await asyncio.sleep(300)
        for job in jobs[3:]:
            world.delete(kinds.JOB, job)
        world.processes[0].kill()
        await asyncio.sleep(90)
    assert fired_for(world) == [[job] for job in jobs]


@simulated
async def test_a_cron_job_that_an_edit_adds_does_not_fire_for_its_old_jobs(world):
    world.apply(kinds.CRON_JOB, "export")
    follow(world, {"pipeline": "load"})
    async with world.running(sensors=0):
        await asyncio.sleep(5)
        end_job(world, "export")
        await asyncio.sleep(5)
        world.edit(kinds.PIPELINE_TRIGGER, "after", upstreams=[{"cronJob": "export"}])
        await asyncio.sleep(5)
        job = end_job(world, "export")
        await asyncio.sleep(5)
    assert fired_for(world) == [[job]]


@simulated
async def test_plain_jobs_are_read_only_where_a_trigger_may_ask(world):
    sales, asked = world.new_space("sales"), []
    sales.apply(kinds.CRON_JOB, "export")
    follow(world, {"cronJob": "export", "namespace": "sales"})
    world.server.admit = lambda _, request: asked.extend(
        [request.path] * request.query.get("labelSelector", "").startswith("!")
    )
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        assert asked == []
        sales.annotate(kinds.CRON_JOB, "export", labels.FOLLOWERS, "*")
        await asyncio.sleep(5)
        job = end_job(sales, "export")
        await asyncio.sleep(5)
    assert (asked, fired_for(world)) == (["/apis/batch/v1/namespaces/sales/jobs"], [[job]])


@pytest.mark.parametrize("field", ["pipeline", "cronJob"])
@simulated
async def test_without_consent_the_status_does_not_tell_whether_the_upstream_exists(world, field):
    sales, kind = world.new_space("sales"), kinds.PIPELINE if field == "pipeline" else kinds.CRON_JOB
    follow(world, {field: "load", "namespace": "sales"})
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        before = world.get(kinds.PIPELINE_TRIGGER, "after")
        assert state(world).endswith("doesn't exist, or doesn't have default in its annotation onset.dev/followers")
        sales.apply(kind, "load", {labels.FOLLOWERS: "defaults,finance"})
        end_job(sales, "load") if field == "cronJob" else sales.apply(kinds.RUN, "run", pipeline="load")
        await asyncio.sleep(60)
    assert (world.get(kinds.PIPELINE_TRIGGER, "after"), world.runs()) == (before, [])


@simulated
async def test_another_namespace_gets_the_values_and_nothing_else_until_consent_ends(world):
    sales = sales_team(world, parameters=[{"name": "day"}])
    follow(world, THEIR_LOAD, reads={"day": "upstream.parameters.day", "ended": "upstream.completionTime"})
    async with world.running(sensors=0):
        sales.apply(kinds.RUN, "secret-name", pipeline="load", parameters={"day": "7"})
        await asyncio.sleep(30)
        assert sales.status(kinds.RUN, "secret-name")["announced"]
        sales.annotate(kinds.PIPELINE, "load", labels.FOLLOWERS, None)
        sales.apply(kinds.RUN, "later", pipeline="load", parameters={"day": "8"})
        await asyncio.sleep(30)
        assert sales.status(kinds.RUN, "later")["announced"]
        assert state(world).startswith("UpstreamNotFound")
    (run,) = world.runs_of("after")
    upstream = run["spec"]["event"]["upstreams"][0]
    assert (run["spec"]["parameters"]["day"], upstream["namespace"], upstream.get("reason")) == ("7", "sales", None)
    histories = (body for history in world.server.history.values() for *_, body in history)
    assert "secret-name" not in json.dumps([body for body in histories if body["metadata"]["namespace"] == "default"])


@simulated
async def test_later_consent_fires_only_the_runs_that_ended_before_the_operator_saw_the_trigger(world):
    sales = sales_team(world, followers=None, parameters=[{"name": "day"}])
    async with world.running(sensors=0):
        sales.apply(kinds.RUN, "unseen", pipeline="load", parameters={"day": "7"})
        await asyncio.sleep(5)
    follow(world, THEIR_LOAD, reads={"day": "upstream.parameters.day"})
    await asyncio.sleep(20)
    async with world.running(sensors=0):
        await asyncio.sleep(90)
        assert sales.status(kinds.RUN, "unseen")["announced"]
        sales.apply(kinds.RUN, "seen", pipeline="load", parameters={"day": "8"})
        await asyncio.sleep(30)
        sales.annotate(kinds.PIPELINE, "load", labels.FOLLOWERS, "default")
        await asyncio.sleep(30)
    assert [run["spec"]["parameters"]["day"] for run in world.runs_of("after")] == ["7"]


@simulated
async def test_a_blocked_follower_delays_pruning_by_an_hour_and_counts_what_it_misses(world):
    sales = sales_team(world, history={"succeeded": 1})
    sales.apply(kinds.SCHEDULE, "thrice", pipeline="load", cron="1-3 9 * * *", catchUp="All")
    follow(world, THEIR_LOAD)
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        world.edit(kinds.PIPELINE_TRIGGER, "after", timeZone="Mars/Olympus")
        await asyncio.sleep(3600)
        assert len(sales.all(kinds.RUN)) == 3
        await asyncio.sleep(240)
        assert len(sales.all(kinds.RUN)) == 1
        world.edit(kinds.PIPELINE_TRIGGER, "after", timeZone=None)
        await asyncio.sleep(30)
    status = world.status(kinds.PIPELINE_TRIGGER, "after")
    assert (len(world.runs_of("after")), status["skipped"]) == (1, 2)
    assert status["lastSkip"].startswith("Missed 1 end of sales/load")


@simulated
async def test_a_cycle_through_other_namespaces_names_only_what_has_agreed(world):
    sales = sales_team(world)
    sales.apply(kinds.PIPELINE, "private")
    world.apply(kinds.PIPELINE, "report", {labels.FOLLOWERS: "sales"})
    follow(sales, {"pipeline": "report", "namespace": "default"}, name="first", pipeline="private")
    follow(sales, {"pipeline": "private"}, name="second", pipeline="load")
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        follow(world, THEIR_LOAD)
        await asyncio.sleep(10)
        assert state(world).endswith("Pipelines: sales/load -> report -> (other namespaces) -> sales/load")
        sales.delete(kinds.PIPELINE_TRIGGER, "first")
        await asyncio.sleep(10)
        assert state(world).startswith("Watching")


@simulated
async def test_a_selector_stays_in_its_namespace_and_leaves_out_what_comes_back_through_another(world):
    sales = sales_team(world)
    world.apply(kinds.PIPELINE, "alert", {labels.FOLLOWERS: "sales"})
    world.apply(kinds.PIPELINE, "plain")
    follow(sales, {"pipeline": "alert", "namespace": "default"}, pipeline="load")
    follow(world, THEIR_LOAD)
    follow(world, {"selector": {}}, name="all", pipeline="alert")
    async with world.running(sensors=0):
        await asyncio.sleep(10)
    assert world.status(kinds.PIPELINE_TRIGGER, "all")["follows"] == "plain"


@simulated
async def test_a_join_tells_upstreams_of_one_name_apart(world):
    sales = sales_team(world)
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.CRON_JOB, "load")
    follow(world, {"pipeline": "load"}, THEIR_LOAD, {"cronJob": "load"}, match="All")
    async with world.running(sensors=0):
        world.apply(kinds.RUN, "ours", pipeline="load")
        await asyncio.sleep(30)
        assert world.status(kinds.PIPELINE_TRIGGER, "after")["joins"][0]["awaited"] == ["sales/load", "CronJob/load"]
        sales.apply(kinds.RUN, "theirs", pipeline="load")
        end_job(world, "load")
        await asyncio.sleep(30)
    assert list(map(len, fired_for(world))) == [3]


def minutes_of_sets(world):
    events = (run["spec"]["event"]["upstreams"] for run in world.runs_of("after"))
    return [" ".join(sorted(each["pipeline"] + each["time"][14:16] for each in event)) for event in events]


@pytest.mark.parametrize("rerun_of", ["a", "before-a"])
@simulated
async def test_a_rerun_does_not_put_a_join_without_a_key_behind(world, rerun_of):
    for name in ("before-a", "a", "b"):
        world.apply(kinds.PIPELINE, name)
    world.apply(kinds.SCHEDULE, "before-a", pipeline="before-a", cron="*/5 * * * *", catchUp="All")
    world.apply(kinds.SCHEDULE, "b", pipeline="b", cron="*/5 * * * *", catchUp="All")
    follow(world, {"pipeline": "before-a"}, name="a", pipeline="a")
    follow(world, {"pipeline": "a"}, {"pipeline": "b"}, match="All")

    async def rerun_the_first():
        await world.onset(rerunning.rerun, [world.runs_of(rerun_of)[0]["metadata"]["name"]], {}, StartOptions())

    async with world.running(sensors=0):
        await asyncio.sleep(360)
        await rerun_the_first()
        await asyncio.sleep(300)
        await rerun_the_first()
        await asyncio.sleep(300)
    assert minutes_of_sets(world) == ["a05 b05", "a05 b05", "a10 b10", "a15 b15"]
    status = world.status(kinds.PIPELINE_TRIGGER, "after")
    assert (status["waiting"], status["skipped"], status["joins"][0]["awaited"]) == (1, 0, ["b"])


def every_five_minutes(world, **first_minutes):
    for name, minute in first_minutes.items():
        world.apply(kinds.PIPELINE, name)
        world.apply(kinds.SCHEDULE, name, pipeline=name, cron=f"{minute}-59/5 * * * *", catchUp="All")


async def rerun(world, trigger, position=-1):
    await world.onset(rerunning.rerun, [world.runs_of(trigger)[position]["metadata"]["name"]], {}, StartOptions())


def waiting_and_skipped(world):
    status = world.status(kinds.PIPELINE_TRIGGER, "after")
    return status["waiting"], status["skipped"]


@simulated
async def test_reruns_from_before_a_join_without_a_key_wait_apart(world):
    every_five_minutes(world, a=1, b=0)
    async with world.running(sensors=0):
        await asyncio.sleep(450)
        follow(world, {"pipeline": "a"}, {"pipeline": "b"}, match="All")
        for trigger, position in (("a", 0), ("b", 0), ("a", 1)):
            await asyncio.sleep(20)
            await rerun(world, trigger, position)
        await asyncio.sleep(500)
    assert minutes_of_sets(world) == ["a01 b05", "a11 b10", "a16 b15"]
    assert waiting_and_skipped(world) == (1, 0)


@pytest.mark.parametrize("rerun_of", ["a", "c"])
@simulated
async def test_a_rerun_from_before_an_upstream_was_added_waits_apart(world, rerun_of):
    every_five_minutes(world, a=2, b=1, c=3)
    follow(world, {"pipeline": "a"}, {"pipeline": "b"}, match="All")
    world.edit(kinds.SCHEDULE, "c", cron="3,9 * * * *")
    async with world.running(sensors=0):
        await asyncio.sleep(240)
        world.edit(kinds.PIPELINE_TRIGGER, "after", upstreams=[{"pipeline": name} for name in "abc"])
        await asyncio.sleep(10)
        await rerun(world, rerun_of)
        await asyncio.sleep(330)
    assert minutes_of_sets(world) == ["a02 b01", "a07 b06 c09"]
    assert waiting_and_skipped(world) == (1, 0)


@simulated
async def test_a_rerun_of_an_added_upstream_completes_the_set_that_was_waiting(world):
    every_five_minutes(world, a=1, b=4, c=2)
    follow(world, {"pipeline": "a"}, {"pipeline": "b"}, match="All")
    async with world.running(sensors=0):
        await asyncio.sleep(180)
        world.edit(kinds.PIPELINE_TRIGGER, "after", upstreams=[{"pipeline": name} for name in "abc"])
        await asyncio.sleep(10)
        await rerun(world, "c")
        await asyncio.sleep(90)
    assert minutes_of_sets(world) == ["a01 b04 c02"]


@simulated
async def test_a_rerun_whose_partner_never_comes_goes_with_the_next_run_of_its_upstream(world):
    every_five_minutes(world, a=1, b=2)
    follow(world, {"pipeline": "a"}, {"pipeline": "b"}, match="All")
    world.node.fails = lambda job: job["metadata"]["name"].startswith(("a-20270301-0906", "b-20270301-0907"))
    async with world.running(sensors=0):
        await asyncio.sleep(480)
        await rerun(world, "a")
        await asyncio.sleep(600)
    assert minutes_of_sets(world) == ["a01 b02", "a06 a11 b12", "a16 b17"]


@simulated
async def test_the_rerun_of_a_failure_completes_its_set(world):
    for name in "ab":
        world.apply(kinds.PIPELINE, name)
        world.apply(kinds.SCHEDULE, name, pipeline=name, cron="*/5 * * * *", catchUp="All")
    follow(world, {"pipeline": "a"}, {"pipeline": "b"}, match="All")
    world.node.fails = lambda job: job["metadata"]["name"].startswith("a-20270301-0910")
    async with world.running(sensors=0):
        await asyncio.sleep(660)
        await world.rerun_failed("a")
        await asyncio.sleep(300)
    assert minutes_of_sets(world) == ["a05 b05", "a10 b10", "a15 b15"]


@simulated
async def test_adding_an_outcome_does_not_fire_old_jobs(world):
    world.apply(kinds.CRON_JOB, "export")
    follow(world, {"cronJob": "export"})
    async with world.running(sensors=0):
        await asyncio.sleep(5)
        end_job(world, "export", fails=True)
        await asyncio.sleep(60)
        both = {"cronJob": "export", "outcomes": ["Succeeded", "Failed"]}
        world.edit(kinds.PIPELINE_TRIGGER, "after", upstreams=[both])
        await asyncio.sleep(30)
    assert fired_for(world) == []


@simulated
async def test_a_blocked_trigger_counts_the_jobs_that_it_drops(world, monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_JOBS", 3)
    world.apply(kinds.CRON_JOB, "export")
    follow(world, {"cronJob": "export"})
    async with world.running(sensors=0):
        await asyncio.sleep(5)
        world.edit(kinds.PIPELINE_TRIGGER, "after", timeZone="Mars/Olympus")
        for _ in range(5):
            await asyncio.sleep(5)
            end_job(world, "export", keep=False)
        await asyncio.sleep(10)
        world.edit(kinds.PIPELINE_TRIGGER, "after", timeZone=None)
        await asyncio.sleep(60)
    assert (len(fired_for(world)), world.status(kinds.PIPELINE_TRIGGER, "after")["skipped"]) == (3, 2)


@simulated
async def test_a_backfill_of_both_upstreams_still_reaches_a_join_without_a_key(world, monkeypatch):
    monkeypatch.setattr("onset.actions.given_times.now", world.clock)
    for name in "ab":
        world.apply(kinds.PIPELINE, name)
        world.apply(kinds.SCHEDULE, name, pipeline=name, cron="1 9 * * *", catchUp="All")
    follow(world, {"pipeline": "a"}, {"pipeline": "b"}, match="All")
    async with world.running(sensors=0):
        await asyncio.sleep(120)
        for name in "ab":
            await world.onset(backfill, BackfillRequest(name, "2027-02-27", "2027-02-27", None, False, False, "json"))
        await asyncio.sleep(120)
    assert len(world.runs_of("after")) == 2, world.status(kinds.PIPELINE_TRIGGER, "after").get("lastSkip")


@simulated
async def test_a_healthy_follower_misses_nothing_after_a_long_outage(world):
    sales = world.new_space("sales")
    sales.apply(kinds.PIPELINE, "load", {labels.FOLLOWERS: "*"}, parameters=[{"name": "day"}], history={"succeeded": 0})
    follow(world, {"pipeline": "load", "namespace": "sales"})
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        load(sales)
        await asyncio.sleep(3)
    await asyncio.sleep(7200)
    until = None

    def hiccup(plural, request):
        nonlocal until
        if plural == "ledgers" and request.method in ("PUT", "PATCH"):
            until = until or asyncio.get_running_loop().time() + 1
            if asyncio.get_running_loop().time() < until:
                raise ApiError(503, "unavailable")

    world.server.admit = hiccup
    async with world.running(sensors=0):
        await asyncio.sleep(300)
    assert len(world.runs_of("after")) == 1, world.status(kinds.PIPELINE_TRIGGER, "after")


@simulated
async def test_a_run_of_a_pipeline_that_never_agreed_stays_hidden_after_a_rename(world):
    sales = world.new_space("sales")
    sales.apply(kinds.PIPELINE, "load", {labels.FOLLOWERS: "*"}, parameters=[{"name": "day"}])
    sales.apply(kinds.PIPELINE, "private", parameters=[{"name": "day"}])
    sales.apply(kinds.SCHEDULE, "s", pipeline="private", daily={"at": "09:00:10"}, parameters=DAY)
    follow(world, {"pipeline": "load", "namespace": "sales"})
    async with world.running(sensors=0):
        await asyncio.sleep(13)
        sales.edit(kinds.SCHEDULE, "s", pipeline="load")
        await asyncio.sleep(60)
    assert fired_for(world) == []


@simulated
async def test_a_renamed_follower_keeps_the_runs_of_another_namespace(world):
    sales = world.new_space("sales")
    sales.apply(kinds.PIPELINE, "load", {labels.FOLLOWERS: "*"}, parameters=[{"name": "day"}])
    follow(world, {"pipeline": "load", "namespace": "sales"})
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        world.edit(kinds.PIPELINE_TRIGGER, "after", timeZone="Mars/Olympus")
        load(sales)
        await asyncio.sleep(60)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        await asyncio.sleep(30)
        follow(world, {"pipeline": "load", "namespace": "sales"})
        await asyncio.sleep(60)
    assert len(fired_for(world)) == 1


@pytest.mark.parametrize("name", ["after", "renamed"])
@simulated
async def test_a_new_leader_does_not_prune_what_ended_while_its_follower_was_being_replaced(world, name):
    world.apply(kinds.PIPELINE, "load", parameters=[{"name": "day"}], history={"succeeded": 0})
    follow(world, {"pipeline": "load"})
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        await asyncio.sleep(5)
        load(world)
        await asyncio.sleep(30)
    (ended,) = (run for run in world.all(kinds.RUN) if run["status"]["announced"])
    world.server.patch("runs", key_of(ended), {"metadata": {"labels": {labels.PRUNE: "true"}}})
    spec = {"pipeline": "report", "upstreams": [{"pipeline": "load"}]}
    world.apply(kinds.PIPELINE_TRIGGER, name, {labels.RENAMED_FROM: "after"}, **spec)
    await asyncio.sleep(120)
    writable_from = asyncio.get_running_loop().time() + 40

    def hiccup(plural, request):
        if plural == "ledgers" and request.method == "PUT" and asyncio.get_running_loop().time() < writable_from:
            raise ApiError(503, "unavailable")

    world.server.admit = hiccup
    async with world.running(sensors=0):
        await asyncio.sleep(300)
    assert fired_for(world, name) == [[ended["metadata"]["name"]]]
    assert not world.get(kinds.RUN, ended["metadata"]["name"]), "it is pruned once the follower has it"


@simulated
async def test_a_renamed_follower_takes_what_ends_while_its_status_still_says_renaming(world):
    world.apply(kinds.PIPELINE, "load", parameters=[{"name": "day"}])
    follow(world, {"pipeline": "load"})
    admit, spec = world.server.admit, {"pipeline": "report", "upstreams": [{"pipeline": "load"}]}

    def refuse_its_status(plural, request):
        if plural == "pipelinetriggers" and request.method == "PUT":
            raise ApiError(503, "unavailable")

    async with world.running(sensors=0):
        await asyncio.sleep(10)
        world.apply(kinds.PIPELINE_TRIGGER, "later", {labels.RENAMED_FROM: "after"}, **spec)
        await asyncio.sleep(10)
        world.server.admit = refuse_its_status
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        await asyncio.sleep(10)
        load(world)
        await asyncio.sleep(60)
        world.server.admit = admit
        await asyncio.sleep(300)
    assert len(fired_for(world, "later")) == 1


def refusing_all_but_the_takeover():
    writes = count()

    def admit(plural, request):
        if plural == "ledgers" and request.method == "PUT" and next(writes):
            raise ApiError(503, "unavailable")

    return admit


@simulated
async def test_a_run_of_an_open_gap_is_kept_while_its_follower_is_deleted_again(world):
    world.apply(kinds.PIPELINE, "load", parameters=[{"name": "day"}], history={"succeeded": 0})
    follow(world, {"pipeline": "load"})
    admit = world.server.admit
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        await asyncio.sleep(5)
        load(world)
        await asyncio.sleep(30)
        world.server.admit = refusing_all_but_the_takeover()
        follow(world, {"pipeline": "load"})
        await asyncio.sleep(30)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        world.server.admit = admit
        await asyncio.sleep(300)
        follow(world, {"pipeline": "load"})
        await asyncio.sleep(100)
    assert len(fired_for(world)) == 1


@simulated
async def test_a_deleted_selector_holds_the_runs_of_its_gap_only_for_an_hour(world):
    world.apply(kinds.PIPELINE, "load", parameters=[{"name": "day"}], history={"succeeded": 0})
    nobody = {"selector": {"matchLabels": {"team": "none"}}}
    follow(world, nobody)
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        await asyncio.sleep(5)
        load(world)
        await asyncio.sleep(30)
        follow(world, nobody)
        await asyncio.sleep(10)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        await asyncio.sleep(600)
        assert len(world.all(kinds.RUN)) == 1
        await asyncio.sleep(3600)
    assert not world.all(kinds.RUN)


@pytest.mark.parametrize("seconds_between", [0, 700])
@pytest.mark.parametrize("takes_them_at_once", [False, True])
@simulated
async def test_a_follower_that_is_replaced_twice_fires_once_for_each_run(world, takes_them_at_once, seconds_between):
    world.apply(kinds.PIPELINE, "load", parameters=[{"name": "day"}])
    follow(world, {"pipeline": "load"})
    admit = world.server.admit
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        await asyncio.sleep(5)
        load(world)
        await asyncio.sleep(30)
        world.server.admit = admit if takes_them_at_once else refusing_all_but_the_takeover()
        follow(world, {"pipeline": "load"})
        for _ in range(2):  # The note of the first is cleared when the second is taken.
            await asyncio.sleep(5)
            load(world)
            await asyncio.sleep(15)
        await asyncio.sleep(seconds_between)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        world.server.admit = admit
        await asyncio.sleep(40)
        follow(world, {"pipeline": "load"})
        await asyncio.sleep(200)
    loads = [[run["metadata"]["name"]] for run in world.all(kinds.RUN) if run["spec"]["pipeline"] == "load"]
    assert len(loads) == 3 and sorted(fired_for(world)) == sorted(loads)


@pytest.mark.parametrize("was_blocked", [False, True])
@simulated
async def test_a_trigger_that_is_replaced_misses_no_job_that_is_deleted_meanwhile(world, was_blocked):
    world.apply(kinds.CRON_JOB, "export")
    follow(world, {"cronJob": "export"})
    async with world.running(sensors=0):
        await asyncio.sleep(20)
        jobs = []
        if was_blocked:
            world.edit(kinds.PIPELINE_TRIGGER, "after", timeZone="Mars/Base")
            await asyncio.sleep(5)
            jobs.append(end_job(world, "export", keep=False))
            await asyncio.sleep(30)
        world.delete(kinds.PIPELINE_TRIGGER, "after")
        await asyncio.sleep(5)
        jobs.append(end_job(world, "export", keep=False))
        await asyncio.sleep(30)
        follow(world, {"cronJob": "export"})
        await asyncio.sleep(60)
    assert sorted(fired_for(world)) == [[job] for job in jobs]


@simulated
async def test_a_job_is_still_owed_after_its_cron_job_and_its_trigger_are_replaced(world):
    world.apply(kinds.CRON_JOB, "export")
    follow(world, {"cronJob": "export"})
    async with world.running(sensors=0):
        await asyncio.sleep(20)
        world.edit(kinds.PIPELINE_TRIGGER, "after", timeZone="Mars/Base")
        await asyncio.sleep(5)
        job = end_job(world, "export", keep=False)
        for kind, name in ((kinds.CRON_JOB, "export"), (kinds.PIPELINE_TRIGGER, "after")):
            await asyncio.sleep(10)
            world.delete(kind, name)
        await asyncio.sleep(10)
        world.apply(kinds.CRON_JOB, "export")
        follow(world, {"cronJob": "export"})
        await asyncio.sleep(60)
    assert fired_for(world) == [[job]]


@simulated
async def test_runs_that_a_stuck_follower_holds_stay_until_it_is_fixed_and_later_ones_are_pruned(world):
    world.apply(
        kinds.PIPELINE, "load", parameters=[{"name": "day"}], maxActive=20, history={"succeeded": 0, "failed": 0}
    )
    follow(world, {"pipeline": "load"}, start="nonsense")
    async with world.running(sensors=0):
        for _ in range(80):
            load(world)
            await asyncio.sleep(1)
        await asyncio.sleep(600)
        held = {run["metadata"]["name"] for run in world.all(kinds.RUN)}
        assert len(held) == 80
        world.node.fails = lambda job: (
            job["metadata"]["name"] not in held and job["metadata"]["name"].startswith("load")
        )
        load(world)
        await asyncio.sleep(600)
        assert {run["metadata"]["name"] for run in world.all(kinds.RUN)} == held
        world.edit(kinds.PIPELINE_TRIGGER, "after", start=None)
        await asyncio.sleep(1800)
    assert len(fired_for(world)) == 80
    assert not held & {run["metadata"]["name"] for run in world.all(kinds.RUN)}


@simulated
async def test_a_run_that_is_no_longer_read_is_pruned_at_once_among_many_that_are(world):
    world.node.fails = lambda job: False
    world.apply(kinds.PIPELINE, "load", history={"succeeded": 0}, concurrencyPolicy="Allow")
    world.apply(kinds.PIPELINE, "report", suspend=True, parameters=[{"name": "run"}])
    reading = {"upstreams": [{"pipeline": "load"}], "parameters": [{"name": "run", "from": "upstream.run"}]}
    world.apply(kinds.PIPELINE_TRIGGER, "after", pipeline="report", **reading)
    async with world.running(sensors=0):
        await asyncio.sleep(5)
        for number in range(60):
            metadata = {"name": f"run-{number:02}", "labels": {labels.PRUNE: "true"}}
            world.server.create("runs", kinds.RUN.manifest(metadata, spec={"pipeline": "load"}))
        await asyncio.sleep(400)
        for reader in world.runs_of("after")[::20]:
            world.edit(kinds.RUN, reader["metadata"]["name"], stop=True)
            await asyncio.sleep(5)
            assert world.get(kinds.RUN, reader["spec"]["parameters"]["run"]) is None
        assert len(world.all(kinds.RUN)) == 117
        world.node.seconds = lambda job: 1500
        world.edit(kinds.PIPELINE, "report", suspend=False)
        await asyncio.sleep(5)
        assert sum(run["spec"]["pipeline"] == "load" for run in world.all(kinds.RUN)) == 56, "a Job has its values"


@pytest.mark.usefixtures("steady_jobs")
@simulated
async def test_the_rerun_of_a_run_that_was_under_way_when_a_join_began_is_new_work(world):
    every_five_minutes(world, a=1, b=2)
    world.node.seconds = lambda job: 40
    world.node.fails = lambda job: job["metadata"]["name"].startswith("a-20270301-0901")
    async with world.running(sensors=0):
        await asyncio.sleep(80)
        follow(world, {"pipeline": "a"}, {"pipeline": "b"}, match="All")
        await asyncio.sleep(120)
        await rerun(world, "a")
        await asyncio.sleep(620)
    assert minutes_of_sets(world) == ["a01 b02", "a06 b07", "a11 b12"]
