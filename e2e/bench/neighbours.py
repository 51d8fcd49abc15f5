"""A quiet Schedule's lag while another namespace does its worst."""

import asyncio
import socket
import time
from datetime import timedelta
from random import Random

from e2e.bench.capacity import event_of_many_files
from e2e.bench.fake_api import FakeCluster, run_to_the_end
from e2e.bench.pods import operator_pod
from e2e.bench.tools import Row, Watcher, create_all, manifest, new_space, podless_template, seconds
from e2e.support.kube import instant, name_of, now, phase, setting
from onset.api import kinds
from tests.simulation.processes import CONNECTION
from tests.simulation.scenes import source

_TICKS = 20
_TICK = {"pipeline": "tick", "interval": {"every": "2s"}, "catchUp": "All"}


def measure(chart, _runs):
    yield _beside_a_silent_webhook(chart)
    yield from run_to_the_end(_beside_costly_runs(chart))


def _lag_row(neighbour, lags, alone):
    worst, usual = max(lags), max(alone)
    work = f"A quiet Schedule's worst lag beside {neighbour}"
    baseline, more = f"alone: {seconds([usual])}", f"{worst - usual:+.2f} s"
    return Row(work, seconds([worst]), baseline, more, "at most 1 s more", worst - usual <= 1)


def _beside_a_silent_webhook(chart):
    quiet, noisy = new_space(chart.cluster), new_space(chart.cluster)
    quiet.put("Pipeline", "tick", {"jobTemplate": podless_template(), "concurrencyPolicy": "Allow"})

    def lags(name, meanwhile):
        start = (now() + timedelta(seconds=3)).replace(microsecond=0)
        end = start + timedelta(seconds=2 * (_TICKS - 1))
        quiet.put("Schedule", name, _TICK | {"start": start.isoformat(), "end": end.isoformat()})
        meanwhile()
        jobs.times(name, _TICKS)
        return [jobs.added[name_of(run)] - _due(run) for run in quiet.runs_of(name)]

    # The kernel accepts its connections, and nothing ever reads them.
    with Watcher(quiet, "Job") as jobs, socket.create_server((setting("HOST"), 0), backlog=1024) as silent:
        lags("warm-up", lambda: None)
        alone = lags("alone", lambda: None)
        _add_webhook(noisy, "https://{}:{}".format(*silent.getsockname()))
        pipelines = [manifest("Pipeline", f"p{number}", {"jobTemplate": podless_template()}) for number in range(100)]
        beside = lags("beside", lambda: create_all(noisy, pipelines, at_once=1))
        assert not any(
            each["status"].get("conditions") and not each["status"]["unchecked"] for each in noisy.list("Pipeline")
        )
    return _lag_row("a silent admission webhook on 100 Pipelines", beside, alone)


def _add_webhook(space, url):
    webhook = {
        "name": "silent.bench.onset.dev",
        "clientConfig": {"url": url},
        "rules": [{"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    space.cluster.request("POST", path, {"metadata": {"name": space.name}, "webhooks": [webhook]})
    time.sleep(2)  # For the API server to load it.


def _many_braces():
    events = [event_of_many_files(number, "/in/{number}-{index}.parquet") for number in range(100)]
    return {"path": "/in/*-{1..1000}.parquet"}, events


def _deep_glob():
    return {"path": "/" + "**/*/" * 100 + "{1..100}"}, [_event_of(["/abc" * 1000 + "/100"])]


def _costly_regex():
    chance = Random(0)
    events = [_event_of(["/" + "".join(chance.choices("ab", k=8000)) for _ in range(10)]) for _ in range(10)]
    return {"path": "/**", "regex": "a.{1000}c|b$|a$"}, events


def _event_of(paths):
    files = [{"source": "in", "path": path} for path in paths]
    return {"trigger": {"kind": "FileTrigger", "name": "inbox"}, "files": files, "batch": True}


_COSTLY = {
    "100 Runs of 1,000 files for the glob `*-{1..1000}.parquet`": _many_braces,
    "a Run with a 4 kB path for a glob of `**/*/` a hundred times": _deep_glob,
    "10 Runs with 80 kB of paths for a regex like `a.{1000}c`": _costly_regex,
}


async def _beside_costly_runs(chart):
    async with FakeCluster().serving(setting("HOST")) as fake, operator_pod(chart, fake) as operator:
        lags = []

        def note_lag(plural, change, job):
            if (plural, change, job["metadata"]["namespace"]) == ("jobs", "ADDED", "default"):
                lags.append(time.time() - _due(fake.get(kinds.RUN, name_of(job))))

        async def next_lags():
            first = len(lags)
            while len(lags) < first + _TICKS:
                await asyncio.sleep(0.1)
            return lags[first:]

        fake.server.listeners.append(note_lag)
        await operator.await_catching_up()
        fake.apply(kinds.PIPELINE, "tick", concurrencyPolicy="Allow")
        fake.apply(kinds.SCHEDULE, "tick", **_TICK | {"interval": {"every": "1s"}})
        alone = await next_lags()
        for number, (neighbour, case) in enumerate(_COSTLY.items()):
            space, (matching, events) = fake.new_space(f"noisy-{number}"), case()
            first_lags = asyncio.create_task(next_lags())
            await _apply_runs(space, matching, events)
            beside = await first_lags
            while any(phase(run) is None for run in space.all(kinds.RUN)):
                beside += await next_lags()
            assert len(space.all(kinds.JOB)) == len(events), space.all(kinds.RUN)[0]["status"]
            yield _lag_row(f"{neighbour} (fake)", beside, alone)
        yield await _runs_beside_a_busy_glob(fake)
        await operator.await_catching_up()  # This fails if it has lost the Lease.


async def _runs_beside_a_busy_glob(fake):
    """Unlike a Schedule, Runs for files need a thread, and many requests."""

    async def seconds_for_all(space):
        began = time.time()
        await _apply_runs(space, {}, [_event_of([f"/in/{number}"]) for number in range(300)])
        while len(space.all(kinds.JOB)) < 300:
            await asyncio.sleep(0.05)
        return time.time() - began

    alone = await seconds_for_all(fake.new_space("alone"))
    await asyncio.sleep(20)  # For those Runs to end.
    noisy, (matching, _) = fake.new_space("busy"), _deep_glob()
    events = [
        _event_of([f"/{number}-{index}" + "/abc" * 1000 + "/100" for index in range(20)]) for number in range(300)
    ]
    await _apply_runs(noisy, matching, events)
    beside = await seconds_for_all(fake.new_space("beside"))
    assert len(noisy.all(kinds.JOB)) < len(events), "the neighbour wasn't busy all the time"
    work = "300 Runs for files get their Jobs, while a neighbour keeps that glob busy (fake)"
    return Row(work, seconds([beside]), f"alone: {seconds([alone])}", f"{beside / alone:.2f} x")


async def _apply_runs(space, matching, events):
    space.apply(kinds.CONNECTION, "store", **CONNECTION)
    space.apply(kinds.PIPELINE, "load", concurrencyPolicy="Allow")
    space.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in") | matching])
    for number, event in enumerate(events):
        space.apply(kinds.RUN, f"run-{number}", pipeline="load", event=event)
        await asyncio.sleep(0)


def _due(run):
    return instant(run["spec"]["event"]["time"]).timestamp()
