"""Work whose cost must grow no faster than its size. Each case takes a simulated world and a size."""

import asyncio
from datetime import timedelta

from onset.api import kinds, labels
from onset.api.scalars import format_time
from tests.simulation.world import BEGINNING, TEMPLATE


async def until(world, kind, is_done):
    """Waits by a listener, because looking at every object again and again would cost more than the work itself."""
    left, done = {each["metadata"]["name"] for each in world.all(kind)}, asyncio.Event()

    def note(plural, _, body):
        if plural == kind.plural and is_done(body.get("status", {})):
            left.discard(body["metadata"]["name"])
            if not left:
                done.set()

    world.server.listeners.append(note)
    await done.wait()
    world.server.listeners.remove(note)


def has_ended(status):
    return status.get("announced")


async def waiting_runs(world, size):
    """Runs that users applied wait for a Pipeline with five slots."""
    world.apply(kinds.PIPELINE, "load", maxActive=5)
    async with world.running(sensors=0):
        for number in range(size):
            world.apply(kinds.RUN, f"run-{number}", pipeline="load")
        await until(world, kinds.RUN, has_ended)


async def backfill(world, size):
    """The same for a Schedule's past times, which a second Pipeline follows. Some fail, and stay as open failures."""
    world.apply(kinds.PIPELINE, "load", maxActive=5, history={"succeeded": size})
    world.apply(kinds.PIPELINE, "report", maxActive=20, history={"succeeded": size})
    world.apply(kinds.SCHEDULE, "daily", pipeline="load", cron="@daily", catchUp="All")
    world.apply(kinds.PIPELINE_TRIGGER, "after", pipeline="report", upstreams=[{"pipeline": "load"}])
    pipeline = kinds.PIPELINE.read(world.get(kinds.PIPELINE, "load"))
    async with world.running(sensors=0):
        for number in range(size):
            time = format_time(world.clock().replace(microsecond=0) - timedelta(days=size - number))
            event = {"trigger": {"kind": "Schedule", "name": "daily"}, "time": time}
            world.apply(kinds.RUN, f"run-{number}", {labels.PIPELINE_UID: pipeline.uid}, pipeline="load", event=event)
        await until(world, kinds.RUN, has_ended)


async def skipped_times(world, size):
    """A Schedule's times are skipped while its first Run lasts, and all of them are kept."""
    world.node.seconds = lambda _: 10**6
    world.apply(kinds.PIPELINE, "load", concurrencyPolicy="Skip", history={"skipped": size})
    world.apply(kinds.SCHEDULE, "often", pipeline="load", interval={"every": "2s"})
    async with world.running(sensors=0):
        await until(world, kinds.SCHEDULE, lambda status: status.get("skipped", 0) >= size)


async def held_runs(world, size):
    """A follower's spec is invalid, so no Run of its upstream can be pruned."""
    world.apply(kinds.PIPELINE, "load", history={"succeeded": 0})
    world.apply(kinds.PIPELINE, "report")
    follower = {"pipeline": "report", "upstreams": [{"pipeline": "load"}], "start": "nonsense"}
    world.apply(kinds.PIPELINE_TRIGGER, "after", **follower)
    async with world.running(sensors=0):
        for number in range(size):
            metadata = {"name": f"run-{number}", "labels": {labels.PRUNE: "true"}}
            world.server.create("runs", kinds.RUN.manifest(metadata, spec={"pipeline": "load"}))
            await asyncio.sleep(30)
    assert len(world.all(kinds.RUN)) >= size / 2


async def runs_that_are_read(world, size):
    """The downstream Pipeline is suspended, and each of its waiting Runs takes a value from an upstream Run."""
    world.apply(kinds.PIPELINE, "load", history={"succeeded": 0})
    world.apply(kinds.PIPELINE, "report", suspend=True, parameters=[{"name": "run"}])
    parameters = [{"name": "run", "from": "upstream.run"}]
    world.apply(
        kinds.PIPELINE_TRIGGER, "after", pipeline="report", upstreams=[{"pipeline": "load"}], parameters=parameters
    )
    world.node.fails = lambda _: False
    async with world.running(sensors=0):
        for number in range(size):
            metadata = {"name": f"run-{number}", "labels": {labels.PRUNE: "true"}}
            world.server.create("runs", kinds.RUN.manifest(metadata, spec={"pipeline": "load"}))
            await asyncio.sleep(30)
    assert len(world.all(kinds.RUN)) >= 1.8 * size


async def followers_of_one(world, size):
    world.node.fails = lambda _: False
    world.apply(kinds.PIPELINE, "load")
    async with world.running(sensors=0):
        for number in range(size):
            world.apply(kinds.PIPELINE, f"report-{number}")
            world.apply(
                kinds.PIPELINE_TRIGGER, f"after-{number}", pipeline=f"report-{number}", upstreams=[{"pipeline": "load"}]
            )
        await asyncio.sleep(10)
        world.apply(kinds.RUN, "upstream", pipeline="load")
        await asyncio.sleep(120)
    assert [has_ended(run["status"]) for run in world.all(kinds.RUN)] == [True] * (size + 1)


async def _followers(world, size, upstream_of):
    async with world.running(sensors=0):
        for number in range(size):
            metadata = {"name": f"load-{number}", "labels": {"team": str(number)}}
            world.server.create("pipelines", kinds.PIPELINE.manifest(metadata, spec={"jobTemplate": TEMPLATE}))
            world.apply(kinds.PIPELINE, f"report-{number}")
            upstream = upstream_of(number) | {"outcomes": ["Succeeded", "Failed"]}
            world.apply(kinds.PIPELINE_TRIGGER, f"after-{number}", pipeline=f"report-{number}", upstreams=[upstream])
            await asyncio.sleep(0.2)
        for number in range(size):
            world.apply(kinds.RUN, f"run-{number}", pipeline=f"load-{number}")
        await until(world, kinds.PIPELINE_TRIGGER, lambda status: status.get("lastRun"))


async def unrelated_triggers(world, size):
    """PipelineTriggers are created one after another, each between two Pipelines of its own. Then each fires."""
    await _followers(world, size, lambda number: {"pipeline": f"load-{number}"})


async def selector_triggers(world, size):
    """The same, with each trigger selecting its upstream by a label."""
    await _followers(world, size, lambda number: {"selector": {"matchLabels": {"team": str(number)}}})


async def ring_of_triggers(world, size):
    """The last PipelineTrigger closes a ring, into which a selector leads. Then a Run of another Pipeline ends."""
    world.node.fails = lambda _: False
    for number in range(size):
        world.apply(kinds.PIPELINE, f"stage-{number}")
        # Seniority goes by name here, and runs against the ring.
        name, after = f"after-{(size - 2 - number) % size:05}", f"stage-{(number + 1) % size}"
        world.apply(kinds.PIPELINE_TRIGGER, name, pipeline=after, upstreams=[{"pipeline": f"stage-{number}"}])
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.PIPELINE_TRIGGER, "all", pipeline="stage-0", upstreams=[{"selector": {}, "outcomes": ["Failed"]}])
    async with world.running(sensors=0):
        await until(world, kinds.PIPELINE_TRIGGER, lambda status: status.get("conditions"))
        world.apply(kinds.RUN, "run", pipeline="load")
        await until(world, kinds.RUN, has_ended)


async def selectors_beside_edits(world, size):
    """Five triggers select the same Pipelines. Another namespace gets a new trigger before each of those runs."""
    world.node.fails, world.node.seconds = lambda _: False, lambda _: 1
    other, failures = world.new_space("other"), {"selector": {"matchLabels": {"tier": "load"}}, "outcomes": ["Failed"]}
    for number in range(size):
        metadata = {"name": f"load-{number}", "labels": {"tier": "load"}}
        world.server.create("pipelines", kinds.PIPELINE.manifest(metadata, spec={"jobTemplate": TEMPLATE}))
    for number in range(5):
        world.apply(kinds.PIPELINE, f"alert-{number}")
        world.apply(kinds.PIPELINE_TRIGGER, f"failures-{number}", pipeline=f"alert-{number}", upstreams=[failures])
    async with world.running(sensors=0):
        for number in range(size):
            upstreams = [{"pipeline": f"load-{number}"}]
            other.apply(kinds.PIPELINE_TRIGGER, f"after-{number}", pipeline=f"report-{number}", upstreams=upstreams)
            await asyncio.sleep(2)
            world.apply(kinds.RUN, f"run-{number}", pipeline=f"load-{number}")
        await asyncio.sleep(30)


async def keys_in_a_pool(world, size):
    """Five Runs for each key wait for a Pool with ten slots, which two Pipelines share."""
    world.apply(kinds.POOL, "db", maxActive=10)
    for name in ("load-0", "load-1"):
        world.apply(kinds.PIPELINE, name, pool="db", maxActive=10, concurrencyKey=["id"], parameters=[{"name": "id"}])
    async with world.running(sensors=0):
        for number in range(size):
            key = number // 5
            world.apply(kinds.RUN, f"run-{number}", pipeline=f"load-{key % 2}", parameters={"id": str(key)})
        await until(world, kinds.RUN, has_ended)


async def keys_behind_a_full_pool(world, size):
    """Runs with a key each arrive one by one, under the policies that judge each new Run against others."""
    world.node.seconds = lambda _: 10 * size
    world.apply(kinds.POOL, "db", maxActive=1)
    for policy in ("Skip", "Replace"):
        keyed = {"concurrencyKey": ["id"], "parameters": [{"name": "id"}], "concurrencyPolicy": policy}
        world.apply(kinds.PIPELINE, policy.lower(), pool="db", maxActive=10, **keyed)
    async with world.running(sensors=0):
        for number in range(size):
            pipeline = ("skip", "replace")[number % 2]
            world.apply(kinds.RUN, f"run-{number}", pipeline=pipeline, parameters={"id": str(number)})
            await asyncio.sleep(0.2)
        await asyncio.sleep(5)
        assert sum(run["status"]["reason"] == "PoolFull" for run in world.runs()) == size - 1


async def awaited_upstreams(world, size):
    """A backfill's Runs each wait for the load of their own day. The loads then succeed one by one."""
    world.node.fails, world.node.seconds = lambda _: False, lambda _: 1
    day = [{"name": "day", "from": "time", "format": "%Y%m%d"}]
    for name in ("load", "report"):
        world.apply(kinds.PIPELINE, name, maxActive=5, parameters=[{"name": "day"}])
    wait = {"upstreams": [{"pipeline": "load", "where": day}]}
    world.apply(kinds.SCHEDULE, "daily", pipeline="report", cron="@daily", parameters=day, waitFor=wait)
    notes = {labels.PIPELINE_UID: world.get(kinds.PIPELINE, "report")["metadata"]["uid"], labels.WAIT_FOR: "{}"}
    days = {f"{time:%Y%m%d}": time for time in (BEGINNING - timedelta(days=size - n) for n in range(size))}
    async with world.running(sensors=0):
        for name, time in days.items():
            event = {"trigger": {"kind": "Schedule", "name": "daily"}, "time": format_time(time)}
            world.apply(kinds.RUN, f"report-{name}", notes, pipeline="report", event=event, parameters={"day": name})
        await until(world, kinds.RUN, lambda status: status.get("reason") == "AwaitingUpstream")
        reported = asyncio.create_task(until(world, kinds.RUN, lambda status: status.get("phase") == "Succeeded"))
        for name in days:
            await asyncio.sleep(2)
            world.apply(kinds.RUN, f"load-{name}", pipeline="load", parameters={"day": name})
        await reported
