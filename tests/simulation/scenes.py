"""For tests that tell one story in the simulation."""

from functools import wraps

from onset.api import kinds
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
