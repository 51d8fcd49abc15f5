"""Other namespaces, and a slow API server, make Onset no later than they must."""

import asyncio
import logging
from collections import Counter
from datetime import datetime

import pytest

from onset.api import kinds, labels
from tests.simulation.scenes import simulated
from tests.simulation.world import Simulation


def now():
    return asyncio.get_running_loop().time()


def ticking(space, name="tick"):
    space.apply(kinds.PIPELINE, name, concurrencyPolicy="Allow")
    space.apply(kinds.SCHEDULE, name, pipeline=name, interval={"every": "10s"}, catchUp="All")


def times_of(space):
    return sorted(datetime.fromisoformat(run["spec"]["event"]["time"]).timestamp() for run in space.runs())


def assert_each_time_ran_once(world):
    times = times_of(world)
    assert times == [times[0] + 10 * number for number in range(len(times))]
    assert world.clock().timestamp() - times[-1] <= 10
    jobs = Counter(job["metadata"]["ownerReferences"][0]["name"] for job in world.ever_made(kinds.JOB))
    assert set(jobs.values()) == {1}
    assert len(jobs) >= len(times) - 1


def record_lists(world):
    """The kinds that are listed from now on, each with whether only its metadata was asked for."""
    lists = []

    def admit(plural, request):
        if "limit" in request.query and "/namespaces/" not in request.path:
            lists.append((plural, "Accept" in request.headers))

    world.server.admit = admit
    return lists


@pytest.mark.parametrize("neighbours", [1, 5])
@simulated
async def test_a_silent_webhook_in_other_namespaces_does_not_delay_a_schedule(neighbours):
    world, lags = Simulation(0, severity=0), []

    def note_lag(plural, change, body):
        if (plural, change, body["metadata"]["namespace"]) == ("jobs", "ADDED", "default"):
            lags.append(world.clock().timestamp() % 10)

    world.server.listeners.append(note_lag)
    ticking(world)
    async with world.running(sensors=0):
        await asyncio.sleep(5)
        world.processes[0].link.delay = lambda request: 30 * (request.method == "POST" and "/bad" in request.path)
        for number in range(neighbours):
            space = world.new_space(f"bad-{number}")
            for pipeline in range(100):
                space.apply(kinds.PIPELINE, f"load-{pipeline}")
        await asyncio.sleep(120)
    assert len(lags) >= 12
    assert max(lags) < 0.5


@pytest.mark.parametrize("operators", [1, 2])
@pytest.mark.parametrize("seed", range(3))
@simulated
async def test_a_slow_api_server_makes_onset_slow_but_not_stuck(seed, operators):
    world = Simulation(seed, severity=0)
    ticking(world)
    async with world.running(operators, sensors=0):
        await asyncio.sleep(30)
        lists, before = record_lists(world), len(world.ever_made(kinds.JOB))
        for process in world.processes:
            process.link.delay = lambda _: world.chance.uniform(5, 30)
        await asyncio.sleep(780)
        assert len(world.ever_made(kinds.JOB)) - before >= 10
        assert lists.count(("runs", False)) < operators
        for process in world.processes:
            process.link.delay = lambda _: 0
        await asyncio.sleep(305)
    assert_each_time_ran_once(world)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(40, [("runs", True)]), (700, [("runs", False)])],
    ids=["checked", "listed anew"],
)
@simulated
async def test_a_leader_that_was_cut_off_pauses_quietly_and_lists_no_more_than_it_must(seconds, expected):
    world, complaints = Simulation(0, severity=0), []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: complaints.append(record.name)
    ticking(world)
    async with world.running(sensors=0):
        await asyncio.sleep(30)
        logging.getLogger("onset").addHandler(handler)
        lists, end = record_lists(world), now() + seconds
        world.processes[0].link.delay = lambda request: 1000 * ("leases" in request.path and now() < end)
        await asyncio.sleep(seconds + 125)
    assert [each for each in lists if each[0] == "runs"] == expected
    assert set(complaints) - {"onset.kube.events"} == {"onset.kube.lease"}
    assert_each_time_ran_once(world)


@simulated
async def test_a_leader_that_returns_does_not_act_on_what_its_watches_have_yet_to_report():
    world = Simulation(0, severity=0)
    ticking(world)
    async with world.running(operators=2, sensors=0):
        await asyncio.sleep(0)
        first, second = world.processes
        second.link.freeze(3)
        await asyncio.sleep(31)
        end = now() + 60

        def cut_off(request):
            return 1000 * ("watch" in request.query or ("leases" in request.path and now() < end))

        first.link.delay = cut_off
        await asyncio.sleep(45)  # Its watches have ended by now, and the second replica leads.
        world.delete(kinds.SCHEDULE, "tick")
        await asyncio.sleep(5)
        second.link.freeze(1000)
        lists, times = record_lists(world), times_of(world)
        await asyncio.sleep(120)
        assert ("runs", True) in lists
        assert ("runs", False) not in lists
        assert len(times) > 5
        assert times_of(world) == times


@simulated
async def test_a_leader_that_returns_goes_on_although_a_pod_and_a_deployment_changed_unseen():
    world = Simulation(0, severity=0)
    ticking(world)
    async with world.running(sensors=0):
        await asyncio.sleep(30)
        end = now() + 60
        world.processes[0].link.delay = lambda request: 1000 * ("watch" in request.query or now() < end)
        await asyncio.sleep(50)
        for kind in (kinds.POD, kinds.DEPLOYMENT):
            metadata = {"name": "unseen", "labels": {labels.ROLE: "sensor"}}
            world.server.create(kind.plural, kind.manifest(metadata))
        lists, before = record_lists(world), len(times_of(world))
        await asyncio.sleep(125)
    assert {each for each in lists if each[0] in ("pods", "deployments")} == {("pods", True), ("deployments", True)}
    assert len(times_of(world)) > before + 12
    assert_each_time_ran_once(world)
