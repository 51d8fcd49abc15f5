"""`concurrencyKey`."""

import asyncio

import pytest

from onset.api import kinds, limits
from onset.kube.transport import ApiError
from tests.simulation.scenes import reasons, simulated, source, started, state_of, writes

pytestmark = pytest.mark.usefixtures("steady_jobs")
CUSTOMER = [{"name": "customer", "from": "file.groups.customer"}]


def keyed(world, **spec):
    spec = {"maxActive": 5, "concurrencyKey": ["customer"], "parameters": [{"name": "customer"}]} | spec
    world.apply(kinds.PIPELINE, "load", **spec)


def add_run(world, name, **spec):
    """It is for the customer that is its first letter."""
    world.apply(kinds.RUN, name, pipeline="load", parameters={"customer": name[0]}, **spec)


async def arrive(world, *names, **spec):
    for name in names:
        add_run(world, name, **spec)
        await asyncio.sleep(1)


def uploads(world, parameters=CUSTOMER):
    inbox = source("in") | {"regex": "(?P<customer>[a-z])[0-9]"}
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[inbox], parameters=parameters)


def files_in_order_of_start(world):
    paths = {run["metadata"]["name"]: run["spec"]["event"]["files"][0]["path"] for run in world.runs()}
    return [paths[name].removeprefix("/in/") for name in started(world)]


@simulated
async def test_one_key_goes_in_order_and_by_priority_while_others_go_beside_it(world):
    keyed(world)
    async with world.running(sensors=0):
        await arrive(world, "a1", "a2", "a3", "b1")
        await arrive(world, "a-urgent", priority=1)
        assert reasons(world, "a1", "a2", "b1") == ["Started", "AwaitingKey", "Started"]
        await asyncio.sleep(60)
    assert started(world) == ["a1", "b1", "a-urgent", "a2", "a3"]


@simulated
async def test_max_active_still_limits_all_keys_together(world):
    keyed(world, maxActive=2)
    async with world.running(sensors=0):
        await arrive(world, "a1", "a2", "b1", "c1", "c2")
        assert reasons(world, "a2", "c1", "c2") == ["AwaitingKey", "Queued", "AwaitingKey"]
        await asyncio.sleep(60)
    assert (started(world), world.node.most_at_once["load"]) == (["a1", "b1", "a2", "c1", "c2"], 2)


@pytest.mark.parametrize(
    ("policy", "fates"),
    [
        ("Skip", ["Completed", "Completed", "Busy", "Busy"]),
        ("Replace", ["Replaced", "Replaced", "Completed", "Completed"]),
    ],
)
@simulated
async def test_skip_and_replace_judge_within_a_key(world, policy, fates):
    keyed(world, maxActive=1, concurrencyPolicy=policy)
    async with world.running(sensors=0):
        await arrive(world, "a1", "b1", "b2", "a2")
        await asyncio.sleep(60)
    assert reasons(world, "a1", "b1", "b2", "a2") == fates


@simulated
async def test_one_customers_backlog_neither_blocks_another_nor_costs_writes(world):
    keyed(world)
    uploads(world)
    world.node.seconds = lambda job: 10_000
    async with world.running():
        await asyncio.sleep(5)
        for number in range(limits.UNFINISHED_RUNS + 50):
            world.bucket.put(f"/in/a{number:03}")
        await asyncio.sleep(2)
        world.bucket.put("/in/b1")
        await asyncio.sleep(120)
        assert files_in_order_of_start(world) == ["a000", "b1"]
        world.edit(kinds.FILE_TRIGGER, "inbox", suspend=True)
        await asyncio.sleep(120)
        before = writes(world)
        await asyncio.sleep(700)
        assert writes(world) == before


@simulated
async def test_past_their_own_limit_held_runs_count_again(world, monkeypatch):
    monkeypatch.setattr(limits, "UNFINISHED_RUNS", 5)
    monkeypatch.setattr(limits, "HELD_RUNS", 7)
    keyed(world)
    uploads(world)
    world.node.seconds = lambda job: 10_000
    async with world.running():
        await asyncio.sleep(5)
        for number in range(20):
            world.bucket.put(f"/in/a{number:03}")
        await asyncio.sleep(120)
        assert (len(world.runs()), state_of(world).split(":")[0]) == (12, "QueueFull")


@simulated
async def test_a_key_that_is_added_later_applies_to_the_runs_that_wait_and_to_those_that_run(world):
    keyed(world, maxActive=1, concurrencyKey=[])
    async with world.running(sensors=0):
        await arrive(world, "a1", "a2", "b1")
        world.edit(kinds.PIPELINE, "load", maxActive=5, concurrencyKey=["customer"])
        await asyncio.sleep(2)
        assert reasons(world, "a1", "a2", "b1") == ["Started", "AwaitingKey", "Started"]


@simulated
async def test_runs_from_before_the_keys_parameter_keep_their_place(world):
    keyed(world, suspend=True, concurrencyKey=[], parameters=[])
    uploads(world, parameters=[])
    async with world.running():
        for name in ("a1", "b1", "a2"):
            await asyncio.sleep(5)
            world.bucket.put(f"/in/{name}")
        await asyncio.sleep(120)
        world.edit(kinds.PIPELINE, "load", concurrencyKey=["customer"], parameters=[{"name": "customer"}])
        world.edit(kinds.FILE_TRIGGER, "inbox", parameters=CUSTOMER)
        world.bucket.put("/in/a3")
        await asyncio.sleep(300)
        world.processes[0].kill()
        world.edit(kinds.PIPELINE, "load", suspend=False)
        await asyncio.sleep(120)
    order = files_in_order_of_start(world)
    # The first Run of each key is admitted at the same moment, so either Job can be created first.
    assert (sorted(order[:2]), order[2:], world.node.most_at_once["load"]) == (["a1", "b1"], ["a2", "a3"], 2)


@simulated
async def test_a_default_is_part_of_the_key(world):
    keyed(world, parameters=[{"name": "customer", "default": "a"}])
    async with world.running(sensors=0):
        await arrive(world, "a1")
        world.apply(kinds.RUN, "plain", pipeline="load")
        await arrive(world, "b1")
        assert reasons(world, "plain", "b1") == ["AwaitingKey", "Started"]


@simulated
async def test_an_undeclared_key_stalls_the_pipeline_and_its_runs_wait(world):
    keyed(world, concurrencyKey=["costumer"])
    async with world.running(sensors=0):
        await arrive(world, "a1", "a2")
        assert "declares no parameter 'costumer'; did you mean 'customer'?" in world.status(kinds.RUN, "a1")["message"]
        world.edit(kinds.PIPELINE, "load", concurrencyKey=["customer"])
        await asyncio.sleep(30)
    assert (started(world), world.node.most_at_once["load"]) == (["a1", "a2"], 1)


def lose_the_leader_as_it_asks_for_a_job(world, then=lambda: None):
    """The request lands a minute later."""

    def admit(plural, request):
        if plural == "jobs" and request.method == "POST" and "dryRun" not in request.query:
            world.server.admit = lambda *_: None
            asyncio.get_running_loop().call_later(60, world.processes[0].link._land, request)
            world.processes[0].kill()
            then()
            raise ApiError(0, "no answer")

    world.server.admit = admit


@simulated
async def test_in_a_pool_a_new_leader_keeps_the_key_of_a_job_that_may_land_late(world):
    world.apply(kinds.POOL, "db", maxActive=5)
    keyed(world, pool="db")
    world.node.seconds = lambda job: 100
    lose_the_leader_as_it_asks_for_a_job(world, then=lambda: add_run(world, "a-urgent", priority=9))
    async with world.running(sensors=0):
        await arrive(world, "a1")
        await asyncio.sleep(200)
    assert (started(world), world.node.most_at_once["load"]) == (["a1", "a-urgent"], 1)


@simulated
async def test_a_new_leader_keeps_the_key_of_a_job_that_lands_late(world):
    keyed(world)
    world.node.seconds = lambda job: 100
    lose_the_leader_as_it_asks_for_a_job(world, then=lambda: add_run(world, "a-urgent", priority=1))
    world.apply(kinds.RUN, "a1", pipeline="load", parameters={"customer": "a"})
    async with world.running(sensors=0):
        await asyncio.sleep(300)
    assert (started(world), world.node.most_at_once["load"]) == (["a1", "a-urgent"], 1)


@pytest.mark.parametrize("leader_dies", ["never", "before the stop", "after the stop"])
@simulated
async def test_a_stopped_run_keeps_its_key_while_its_job_may_land_late(world, leader_dies):
    keyed(world)
    world.node.seconds = lambda job: 100
    lost = []

    def lose_the_request(plural, request):
        if plural == "jobs" and request.method == "POST" and request.body["metadata"].get("name") == "a1":
            lost.append(request)
            world.edit(kinds.RUN, "a1", stop=True)
            if leader_dies == "before the stop":
                world.processes[0].kill()
            raise ApiError(0, "no answer")

    world.server.admit = lose_the_request
    async with world.running(sensors=0):
        await arrive(world, "a1", "a2")
        await asyncio.sleep(10)
        if leader_dies == "after the stop":
            world.processes[0].kill()
        await asyncio.sleep(40)
        await arrive(world, "b1")
        assert reasons(world, "a1", "a2", "b1") == ["Stopped", "AwaitingKey", "Started"]
        world.server.admit = lambda *_: None
        world.processes[0].link._land(lost[0])
        await asyncio.sleep(110)
    assert started(world) == ["b1", "a1", "a2"]


@pytest.mark.parametrize("pool", [None, "db"])
@pytest.mark.parametrize("next_comes_after", [2, 30])
@simulated
async def test_a_replaced_run_keeps_its_key_while_its_job_may_land_late(world, next_comes_after, pool):
    world.apply(kinds.POOL, "db", maxActive=5)
    keyed(world, concurrencyPolicy="Replace", **({"pool": pool} if pool else {}))
    world.node.seconds = lambda job: 100
    lose_the_leader_as_it_asks_for_a_job(world)
    async with world.running(sensors=0):
        await arrive(world, "a1")
        await asyncio.sleep(next_comes_after)
        await arrive(world, "a2")
        await asyncio.sleep(300)
    assert (reasons(world, "a1", "a2"), world.node.most_at_once["load"]) == (["Replaced", "Completed"], 1)


@simulated
async def test_a_run_whose_job_may_land_late_is_not_skipped_for_those_that_overtake_it(world):
    keyed(world, concurrencyPolicy="Skip")
    world.node.seconds = lambda job: 100
    lose_the_leader_as_it_asks_for_a_job(world)
    async with world.running(sensors=0):
        await arrive(world, "a1")
        await arrive(world, "a-urgent", "a-urgent-too", priority=1)
        await asyncio.sleep(400)
    assert (reasons(world, "a1"), world.node.most_at_once["load"]) == (["Completed"], 1)


@pytest.mark.parametrize("is_overtaken", [False, True])
@simulated
async def test_a_refusal_does_not_free_a_key_while_an_earlier_request_may_land(world, is_overtaken):
    keyed(world)
    world.node.seconds = lambda job: 100
    requests = []

    def lose_one_and_refuse_the_rest(plural, request):
        if plural == "jobs" and request.method == "POST" and "dryRun" not in request.query:
            requests.append(request)
            raise ApiError(403, "exceeded quota") if requests[1:] else ApiError(0, "no answer")

    world.server.admit = lose_one_and_refuse_the_rest
    async with world.running(sensors=0):
        await asyncio.sleep(200)
        await arrive(world, "a1")
        await asyncio.sleep(25)
        await arrive(world, "a2", priority=int(is_overtaken))
        world.server.admit = lambda *_: None
        await asyncio.sleep(30)
        assert started(world) == ([] if is_overtaken else ["a1"])
        if is_overtaken:
            world.processes[0].link._land(requests[0])
        await asyncio.sleep(300)
    assert (started(world), world.node.most_at_once["load"]) == (["a1", "a2"], 1)


@pytest.mark.parametrize("hitch", ["restart", "suspension"])
@simulated
async def test_replace_goes_on_replacing_after_runs_have_had_to_queue(world, hitch):
    keyed(world, concurrencyPolicy="Replace", suspend=hitch == "suspension")
    world.node.seconds = lambda job: 1000
    queued = [f"a{number}" for number in range(40)]
    async with world.running(sensors=0):
        await asyncio.sleep(5)
        if hitch == "restart":
            world.processes[0].kill()
        await arrive(world, *queued)
        world.edit(kinds.PIPELINE, "load", suspend=False)
        await asyncio.sleep(200)
        await arrive(world, "a-newest")
        await asyncio.sleep(30)
        assert set(reasons(world, *queued)) == {"Replaced"}
        assert (reasons(world, "a-newest"), world.node.most_at_once["load"]) == (["Started"], 1)


@pytest.mark.parametrize(
    ("policy", "fates"), [("Replace", ["Replaced", "Replaced", "Completed"]), ("Skip", ["Completed", "Busy", "Busy"])]
)
@simulated
async def test_skip_and_replace_go_on_while_a_key_is_kept_for_a_late_job(world, policy, fates):
    keyed(world, concurrencyPolicy=policy, maxActive=1)
    world.node.seconds = lambda job: 300
    async with world.running(sensors=0):
        await arrive(world, "b1", "a1")
        world.processes[0].kill()
        await asyncio.sleep(30)
        world.edit(kinds.RUN, "a1", stop=True)
        await asyncio.sleep(1)
        await arrive(world, "a2", "a3", "a4")
        await asyncio.sleep(1300)
    assert reasons(world, "a2", "a3", "a4") == fates


@simulated
async def test_a_key_that_is_kept_for_a_late_job_does_not_hide_a_suspension(world):
    keyed(world, suspend=True)
    async with world.running(sensors=0):
        await arrive(world, "a1", "a2")
        world.processes[0].kill()
        await asyncio.sleep(30)
        world.edit(kinds.RUN, "a1", stop=True)
        await asyncio.sleep(5)
        assert (reasons(world, "a1", "a2"), started(world)) == (["Stopped", "PipelineSuspended"], [])


@simulated
async def test_replace_leaves_only_the_newest_of_the_runs_that_a_new_leader_finds(world):
    keyed(world, concurrencyPolicy="Replace")
    await arrive(world, *(f"a{number}" for number in range(40)))
    async with world.running(sensors=0):
        await asyncio.sleep(600)
    assert started(world) == ["a39"]


@simulated
async def test_replace_spares_a_queued_run_for_a_newer_event(world):
    keyed(world, concurrencyPolicy="Replace", suspend=True)
    world.node.seconds = lambda job: 100
    async with world.running(sensors=0):
        await arrive(world, "a1", "a2")
        world.edit(kinds.PIPELINE, "load", suspend=False)
        await asyncio.sleep(5)
        await arrive(world, "a-last-year", event={"time": "2026-03-01T09:00:00Z"})
        await asyncio.sleep(300)
    assert reasons(world, "a1", "a-last-year", "a2") == ["Replaced", "Completed", "Completed"]


@simulated
async def test_replace_stops_a_run_whose_request_for_a_job_was_unanswered_at_first(world):
    keyed(world, concurrencyPolicy="Replace")
    world.node.seconds = lambda job: 1000

    def give_no_answer(plural, request):
        if plural == "jobs" and request.method == "POST" and "dryRun" not in request.query:
            raise ApiError(0, "no answer")

    world.server.admit = give_no_answer
    async with world.running(sensors=0):
        await asyncio.sleep(200)
        await arrive(world, "a1", "a2")
        await asyncio.sleep(10)
        world.server.admit = lambda *_: None
        await asyncio.sleep(60)
        assert reasons(world, "a1", "a2") == ["Replaced", "Started"]


@pytest.mark.parametrize(
    ("policy", "fates"), [("Replace", ["Replaced", "Replaced", "Queued"]), ("Skip", ["Queued", "AwaitingKey", "Busy"])]
)
@simulated
async def test_skip_and_replace_also_judge_a_key_that_comes_from_a_default(world, policy, fates):
    keyed(world, concurrencyPolicy=policy, maxActive=1, suspend=True, parameters=[{"name": "customer", "default": "a"}])
    world.node.seconds = lambda job: 1000
    async with world.running(sensors=0):
        await arrive(world, "b1")
        for name in ("a1", "a2", "a3"):
            if name == "a3":
                world.edit(kinds.PIPELINE, "load", suspend=False)
                await asyncio.sleep(200)
            world.apply(kinds.RUN, name, pipeline="load")
            await asyncio.sleep(5)
        assert reasons(world, "a1", "a2", "a3") == fates


@simulated
async def test_a_pipeline_rename_does_not_run_one_key_twice_at_once(world):
    keyed(world)
    world.node.seconds = lambda job: 1000
    inbox = source("in") | {"regex": "(?P<customer>[a-z])[0-9]"}
    bindings = [{"name": "customer", "from": "file.groups.customer"}]
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[inbox], parameters=bindings)
    async with world.running():
        await asyncio.sleep(15)
        world.bucket.put("/in/a1")
        world.bucket.put("/in/a2")
        await asyncio.sleep(200)
        world.apply(kinds.PIPELINE, "new", maxActive=5, concurrencyKey=["customer"], parameters=[{"name": "customer"}])
        world.edit(kinds.FILE_TRIGGER, "inbox", pipeline="new")
        world.delete(kinds.PIPELINE, "load")
        await asyncio.sleep(100)
        assert world.node.running.total() == 1
        await asyncio.sleep(850)
    assert len(started(world)) == 2


def list_by_name(world):
    """As a real API server does."""
    runs = world.server.objects["runs"]
    ordered = sorted(runs.items())
    runs.clear()
    runs.update(ordered)


@simulated
async def test_the_parts_of_a_set_keep_their_order_when_listed_by_name(world, monkeypatch):
    monkeypatch.setattr(limits, "FILES_IN_A_RUN", 1)
    keyed(world, suspend=True, parameters=[{"name": "customer", "default": "a"}])
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("a"), source("b")], match="All")
    async with world.running():
        await asyncio.sleep(15)
        for path in (*(f"/a/{number}" for number in range(11)), "/b/x"):
            world.bucket.put(path)
        await asyncio.sleep(200)
        world.processes[0].kill()
        list_by_name(world)
        await asyncio.sleep(60)
        world.edit(kinds.PIPELINE, "load", suspend=False)
        await asyncio.sleep(200)
    numbers = {run["metadata"]["name"]: run["spec"]["event"]["part"]["number"] for run in world.runs()}
    order = [numbers[name] for name in started(world)]
    assert order == list(range(1, 13))
