"""Jobs on which Kubernetes enforces no deadline: those of another controller, and those that a queue holds."""

import asyncio

import pytest

from onset.api import kinds
from tests.simulation.scenes import simulated
from tests.simulation.world import TEMPLATE

JOBS = {"managed": {"managedBy": "kueue.x-k8s.io/multikueue"}, "suspended": {"suspend": True}}
ENDINGS = {
    "stop": ({}, ("Stopped", "Stopped")),
    "Replace": ({"concurrencyPolicy": "Replace"}, ("Stopped", "Replaced")),
    "startTimeout": ({"startTimeout": "1m"}, ("Failed", "StartTimeout")),
}


@pytest.mark.parametrize(
    ("job", "ending"),
    [(job, ending) for job in JOBS for ending in ENDINGS if (job, ending) != ("suspended", "startTimeout")],
)
@simulated
async def test_the_run_ends_with_its_cause_and_the_next_one_starts(world, job, ending):
    spec, outcome = ENDINGS[ending]
    world.apply(kinds.PIPELINE, "load", jobTemplate={"spec": TEMPLATE["spec"] | JOBS[job]}, **spec)
    async with world.running(sensors=0):
        for name in ("first", "second"):
            world.apply(kinds.RUN, name, pipeline="load")
            await asyncio.sleep(20)
        if ending == "stop":
            world.edit(kinds.RUN, "first", stop=True)
        await asyncio.sleep(40)

    first = world.status(kinds.RUN, "first")
    assert (first["phase"], first["reason"]) == outcome
    assert [job["metadata"]["name"] for job in world.all(kinds.JOB)] == ["second"]


@simulated
async def test_a_job_whose_manager_never_finishes_failing_it_can_be_stopped(world):
    world.apply(kinds.PIPELINE, "load", jobTemplate={"spec": TEMPLATE["spec"] | JOBS["managed"]})
    world.apply(kinds.RUN, "first", pipeline="load")
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        world.server.patch("jobs", "first", {"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}})
        world.edit(kinds.RUN, "first", stop=True)
        await asyncio.sleep(10)

    assert (world.status(kinds.RUN, "first")["phase"], world.all(kinds.JOB)) == ("Stopped", [])
