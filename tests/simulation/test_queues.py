"""The gate and the triggers look at only what has changed. These are the cases in which that could miss something."""

import asyncio
from collections import Counter
from itertools import pairwise

import pytest

from onset.api import kinds, labels
from onset.rules.files import lockout
from tests.simulation.scenes import simulated, source
from tests.simulation.test_edits import succeed


def reasons(world):
    return {run["metadata"]["name"]: run["status"]["reason"] for run in world.all(kinds.RUN)}


@simulated
async def test_runs_start_in_order_when_a_lockout_ends_by_time(world, monkeypatch):
    now = asyncio.get_running_loop().time
    monkeypatch.setattr(lockout, "held_downloads", lambda *_: {lockout.ANY_DOWNLOAD} if now() < 200 else set())
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in") | {"download": True}])
    names = [f"run-{number}" for number in range(5)]
    async with world.running():
        for name in names:
            await asyncio.sleep(18)
            event = {"trigger": {"kind": "FileTrigger", "name": "inbox"}, "files": [{"source": "in", "path": "/in/a"}]}
            world.apply(kinds.RUN, name, pipeline="load", event=event)
        await asyncio.sleep(10)
        assert set(reasons(world).values()) == {"LoginRejected"}
        await asyncio.sleep(180)

    assert [job["metadata"]["name"] for job in world.ever_made(kinds.JOB)] == names


@simulated
async def test_a_run_whose_job_was_refused_is_queued_once_an_older_run_has_the_slot(world):
    world.apply(kinds.PIPELINE, "load")
    world.node.seconds = lambda _: 3600
    world.server.quotas["default", "jobs"] = 0
    async with world.running(sensors=0):
        world.apply(kinds.RUN, "new", pipeline="load")
        await asyncio.sleep(15)
        world.server.quotas.clear()
        world.apply(kinds.RUN, "old", pipeline="load", event={"time": "2027-01-01T00:00:00Z"})
        await asyncio.sleep(30)

    assert reasons(world) == {"new": "Queued", "old": "Started"}


@simulated
async def test_telling_many_runs_of_a_refusal_does_not_ask_for_the_job_each_time(world):
    requests = Counter()
    world.apply(kinds.PIPELINE, "load", maxActive=1000)
    world.server.quotas["default", "jobs"] = 0
    world.server.admit = lambda plural, request: requests.update([(request.method, plural)])
    for number in range(320):
        world.apply(kinds.RUN, f"run-{number}", pipeline="load")
    async with world.running(sensors=0):
        await asyncio.sleep(9)

    assert (set(reasons(world).values()), requests["POST", "jobs"] < 15) == ({"JobRefused"}, True)


@simulated
async def test_a_join_key_that_is_added_is_read_from_the_runs_that_already_wait(world):
    succeed(world)
    for name in ("a", "b", "c", "report"):
        world.apply(kinds.PIPELINE, name, parameters=[{"name": "day", "default": "Monday"}])
    upstreams = [{"pipeline": name} for name in "abc"]
    world.apply(kinds.PIPELINE_TRIGGER, "all", pipeline="report", match="All", upstreams=upstreams)
    async with world.running(sensors=0):
        await asyncio.sleep(900)
        for name in "abc":
            if name == "c":
                world.edit(kinds.PIPELINE_TRIGGER, "all", join={"key": ["day"]})
            world.apply(kinds.RUN, name, pipeline=name)
            await asyncio.sleep(60)

    (run,) = world.runs_of("all")
    assert (run["spec"]["event"]["key"], run["status"]["phase"]) == ({"day": "Monday"}, "Succeeded")


@simulated
async def test_one_run_that_is_too_large_does_not_close_the_failure_of_another(world):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in")])
    for name in "ab":
        files = [{"source": "in", "path": f"/in/{name * 250}{number}"} for number in range(1000)]
        event = {"trigger": {"kind": "FileTrigger", "name": "inbox"}, "time": "2027-01-01T00:00:00Z", "files": files}
        world.apply(kinds.RUN, name, pipeline="load", event=event)
    async with world.running(sensors=0):
        await asyncio.sleep(60)

    assert [(run["status"]["reason"], run["status"]["failure"]) for run in world.runs()] == [
        ("EventTooLarge", "Open")
    ] * 2


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda world: world.edit(kinds.RUN, "run", stop=True), id="stopped"),
        pytest.param(lambda world: world.delete(kinds.RUN, "run"), id="deleted"),
        pytest.param(lambda world: world.edit(kinds.PIPELINE, "load", suspend=True), id="suspended"),
        pytest.param(None, id="left alone"),
    ],
)
@simulated
async def test_an_edit_during_a_slow_check_of_the_files_counts(world, edit):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in")])
    async with world.running():
        await asyncio.sleep(10)
        asyncio.get_running_loop().thread_seconds = lambda: 10
        event = {"trigger": {"kind": "FileTrigger", "name": "inbox"}, "files": [{"source": "in", "path": "/in/a"}]}
        own = {labels.TRIGGER_UID: world.get(kinds.FILE_TRIGGER, "inbox")["metadata"]["uid"]}
        world.apply(kinds.RUN, "run", own, pipeline="load", event=event)
        await asyncio.sleep(5)
        if edit:
            edit(world)
        await asyncio.sleep(100)

    assert len(world.ever_made(kinds.JOB)) == (0 if edit else 1)


@simulated
async def test_runs_are_created_together_only_while_all_of_them_can_start(world):
    world.apply(kinds.PIPELINE, "load", maxActive=3)
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in")])
    world.node.seconds, sent = lambda _: 3600, []

    def delay(request):
        if request.method == "POST" and request.path.endswith("/runs"):
            sent.append(asyncio.get_running_loop().time())
            return 1
        return 0

    async with world.running():
        await asyncio.sleep(5)
        world.processes[0].link.delay = delay
        for number in range(9):
            world.bucket.put(f"/in/{number}")
        await asyncio.sleep(100)

    assert [later - earlier > 0.5 for earlier, later in pairwise(sent)] == [False] * 2 + [True] * 6
