"""Events of every kind under every fault at once, and then an audit. As a program, it tries many seeds."""

import asyncio
import sys
from collections import Counter
from datetime import datetime, timedelta
from unittest.mock import patch

from rich.progress import track

from onset.api import kinds
from onset.api.scalars import format_time
from onset.controllers import reserve
from onset.rules.entry import Entry
from tests.simulation.world import BEGINNING, Simulation, simulate

STORM_SECONDS = 300
HISTORY = {"succeeded": 1, "failed": 1, "stopped": 1, "skipped": 1}
LIMITS = {"tick": 1, "load": 2, "skip": 1, "replace": 1}
EVERY_OUTCOME = ["Succeeded", "Failed", "Stopped"]


def set_up(world):
    for name, places in LIMITS.items():
        policy = name.title() if name in ("skip", "replace") else "Queue"
        world.apply(kinds.PIPELINE, name, maxActive=places, concurrencyPolicy=policy, history=HISTORY)
    for name in ("report", "joined", "batch", "both"):
        optional = [{"name": "by", "default": ""}]
        world.apply(kinds.PIPELINE, name, concurrencyPolicy="Allow", history=HISTORY, parameters=optional)
    end = format_time(BEGINNING + timedelta(seconds=STORM_SECONDS))
    for name, pipeline, catch_up in (
        ("all", "tick", "All"),
        ("latest", "skip", "Latest"),
        ("newest", "replace", "Latest"),
    ):
        world.apply(kinds.SCHEDULE, name, pipeline=pipeline, interval={"every": "15s"}, catchUp=catch_up, end=end)

    def source(name, **more):
        return {"name": name, "connection": "store", "path": f"/{name}/", "settle": "2s", **more}

    poll, keyed = {"interval": "3s", "maxInterval": "10s"}, {"regex": r"(?P<key>\d+)-"}
    world.apply(kinds.FILE_TRIGGER, "each", pipeline="load", sources=[source("a")], poll=poll)
    world.apply(
        kinds.FILE_TRIGGER, "batch", pipeline="batch", sources=[source("a"), source("b")], runPer="Batch", poll=poll
    )
    sources, join = [source("a", **keyed), source("b", **keyed)], {"key": ["key"], "within": "90s"}
    world.apply(kinds.FILE_TRIGGER, "join", pipeline="joined", sources=sources, match="All", join=join, poll=poll)
    load, tick = ({"pipeline": name, "outcomes": EVERY_OUTCOME} for name in ("load", "tick"))
    by = [{"name": "by", "from": "upstream.outputs.by"}]
    world.apply(kinds.PIPELINE_TRIGGER, "after", pipeline="report", upstreams=[load], parameters=by)
    world.apply(kinds.PIPELINE_TRIGGER, "both", pipeline="both", upstreams=[load, tick], match="All")
    # Enough to spill into pages.
    for number in range(300):
        world.bucket.files[f"/a/0-old{number}"] = Entry(f"/a/0-old{number}", 1, 0)


async def storm(seed):
    world = Simulation(seed, severity=1)
    sent = []
    set_up(world)
    # In every other storm, the three Schedules are crowd enough to make their Runs ahead of time.
    with patch.object(reserve, "CROWD", 2 if seed % 2 else reserve.CROWD):
        await _blow(world, sent)
    audit(world, sent)
    return world.weather.faults


async def _blow(world, sent):
    chance = world.chance
    async with world.running(operators=2, sensors=2):
        for second in range(STORM_SECONDS):
            await asyncio.sleep(1)
            if chance.random() < 0.15:
                sent.append(f"/{chance.choice('ab')}/{chance.randrange(1, 6)}-{second}")
                world.bucket.put(sent[-1])
            if world.weather.strikes("killed", 0.02):
                chance.choice(world.processes).kill()
            if world.weather.strikes("frozen", 0.015):
                chance.choice(world.processes).link.freeze(chance.uniform(5, 60))
        world.weather.severity = 0
        await asyncio.sleep(420)


def audit(world, sent):
    runs, jobs = world.runs(), world.server.ever_made("jobs")
    _audit_schedules(world)
    _audit_files(world, sent)
    _audit_upstreams(world, runs)

    jobs_of = Counter(job["metadata"]["ownerReferences"][0]["uid"] for job in jobs)
    for run in runs:
        name, status = run["metadata"]["name"], run.get("status", {})
        assert "completionTime" in status, f"Run {name} never ended: {status}"
        fewest = status["phase"] in ("Succeeded", "Failed")
        assert fewest <= jobs_of[run["metadata"]["uid"]] <= 1, f"Run {name} had {jobs_of[run['metadata']['uid']]} Jobs"
    assert set(jobs_of) <= {run["metadata"]["uid"] for run in runs}, "a discarded Run had a Job"
    times = {run["metadata"]["name"]: run["spec"]["event"]["time"] for run in runs}
    assert all(job["metadata"]["creationTimestamp"] >= times[job["metadata"]["name"]] for job in jobs), (
        "a Job was early"
    )
    for pipeline in ("tick", "load"):
        assert world.node.most_at_once[pipeline] <= LIMITS[pipeline], f"{pipeline} ran too many at once"
    left = Counter((run["spec"]["pipeline"], run["status"]["phase"]) for run in world.server.objects["runs"].values())
    assert max(left.values()) == 1, f"history wasn't pruned: {left}"
    for kind in (kinds.PIPELINE, kinds.CONNECTION, *kinds.TRIGGERS.values()):
        for each in world.server.objects[kind.plural].values():
            assert each["metadata"]["generation"] == 1, f"Onset changed {each['metadata']['name']}"
            assert each["status"]["conditions"][0]["status"] == "True", f"not Ready at the end: {each['status']}"


def _audit_schedules(world):
    due = [format_time(BEGINNING + timedelta(seconds=second)) for second in range(15, STORM_SECONDS + 1, 15)]
    assert sorted(run["spec"]["event"]["time"] for run in world.runs_of("all")) == due, "a time was lost or repeated"
    for name in ("latest", "newest"):
        runs = world.runs_of(name)
        assert len({run["spec"]["event"]["time"] for run in runs}) == len(runs), "a time was repeated"
        ran = sum(run["status"]["phase"] != "Skipped" for run in runs)
        excess = ran + world.status(kinds.SCHEDULE, name)["skipped"] - len(due)
        assert 0 <= excess <= sum(map(_landed_late, runs)), f"{name} lost count of its times"


def _landed_late(run):
    """Whether it was made only when the next time was due, so that its own may have been given up and counted."""
    times = (run["spec"]["event"]["time"], run["metadata"]["creationTimestamp"])
    due, created = map(datetime.fromisoformat, times)
    return created - due >= timedelta(seconds=15)


def _audit_files(world, sent):
    assert world.files_of("each") == sorted(path for path in sent if path[1] == "a"), "a file was lost or repeated"
    assert world.files_of("batch") == sorted(sent), "a file was lost or repeated in a batch"
    joined, status = world.files_of("join"), world.status(kinds.FILE_TRIGGER, "join")
    assert len(set(joined)) == len(joined), "a file was joined twice"
    assert len(joined) + status["waiting"] + status["skipped"] == len(sent), "a file vanished from the join uncounted"


def _audit_upstreams(world, runs):
    def ended(*pipelines):
        return sorted(run["metadata"]["name"] for run in runs if run["spec"]["pipeline"] in pipelines)

    def followed(trigger):
        return sorted(each["run"] for run in world.runs_of(trigger) for each in run["spec"]["event"]["upstreams"])

    assert followed("after") == ended("load"), "an upstream Run was lost or repeated"
    assert sorted(run["spec"]["parameters"]["by"] for run in world.runs_of("after")) == ended("load"), (
        "outputs were lost"
    )
    joined = followed("both")
    assert len(set(joined)) == len(joined), "an upstream Run was joined twice"
    waiting = world.status(kinds.PIPELINE_TRIGGER, "both")["waiting"]
    assert len(joined) + waiting == len(ended("load", "tick")), "an upstream Run vanished from the join"


def main(count=200, first=0):
    faults, failures = Counter(), 0
    for seed in track(range(first, first + count), "Simulating"):
        try:
            faults += simulate(storm(seed))
        except AssertionError as error:
            failures += 1
            print(f"seed {seed}: {error}")
    print(
        f"{count - failures} passed, {failures} failed\nunder",
        ", ".join(f"{n} {fault}" for fault, n in faults.most_common()),
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
