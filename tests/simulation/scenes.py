"""For tests that tell one story in the simulation."""

import asyncio
from functools import wraps

from onset.api import kinds
from onset.kube.transport import ApiError
from tests.simulation.world import simulate


def simulated(test):
    @wraps(test)
    def run(**arguments):
        simulate(test(**arguments))

    return run


def watch(world, **spec):
    world.apply(kinds.PIPELINE, "load", suspend=True)
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", **{"sources": [source("in")]} | spec)


def source(name):
    return {"name": name, "connection": "store", "path": f"/{name}/"}


def times_of(world, trigger):
    return [run["spec"]["event"]["time"] for run in world.runs_of(trigger)]


def sets_of(world, trigger="inbox"):
    """The names of each Run's files, in their order."""
    events = (run["spec"]["event"] for run in world.runs_of(trigger))
    return [[file["path"].rpartition("/")[2] for file in event["files"]] for event in events]


def state_of(world, trigger="inbox", kind=kinds.FILE_TRIGGER):
    condition = world.status(kind, trigger)["conditions"][0]
    return f"{condition['reason']}: {condition['message']}"


def loading(world, *sources, name="inbox", parameters=(), declared=(), **spec):
    """A trigger whose Jobs succeed, with a Pipeline of the same name."""
    world.node.fails = lambda job: False
    world.apply(kinds.PIPELINE, name, concurrencyPolicy="Allow", parameters=list(declared))
    world.apply(kinds.FILE_TRIGGER, name, pipeline=name, sources=list(sources), parameters=list(parameters), **spec)


async def send(world, *paths, then=0):
    await asyncio.sleep(1)  # A version is made from the time.
    for path in paths:
        world.bucket.put(path)
    await asyncio.sleep(then)


def refuse(world, plural, *methods, error=None):
    """Returns what ends the refusal."""

    def admit(asked, request):
        if asked == plural and request.method in methods:
            raise error or ApiError(403, "a policy refuses it")

    usual, world.server.admit = world.server.admit, admit
    return lambda: setattr(world.server, "admit", usual)


def started(space):
    """The names of the Runs that have had a Job, in that order."""
    return [job["metadata"]["name"] for job in space.ever_made(kinds.JOB) if "labels" in job["metadata"]]


def reasons(space, *runs):
    return [space.status(kinds.RUN, run).get("reason") for run in runs]


def writes(world):
    return sum(len(history) for plural, history in world.server.history.items() if plural != "leases")
