"""Sizes and speeds that the emulated API server can't reach. The chart's operator pod works against the fake one."""

import asyncio
import time
from datetime import timedelta

from e2e.bench.fake_api import FakeCluster, run_to_the_end
from e2e.bench.idle import cron_of
from e2e.bench.pods import operator_pod, pod_of
from e2e.bench.polls import POLLS, fill, host_volume
from e2e.bench.tools import Row, limit_row, podless_template, seconds
from e2e.support.kube import name_of, now, setting
from onset.api import kinds, labels
from onset.api.scalars import format_time
from tests.simulation.processes import CONNECTION
from tests.simulation.scenes import source

_IDLE_SECONDS = 60


def throughput(chart, _runs):
    return run_to_the_end(_throughput(chart, 10_000))


def idle_schedules(chart, _runs):
    return run_to_the_end(_idle_schedules(chart, 50_000))


def kept_runs(chart, _runs):
    return run_to_the_end(_kept_runs(chart, 2000))


def crowded(chart, _runs):
    with host_volume() as (connection, root):
        fill(root, 1, 1_000_000)
        return run_to_the_end(_crowded(chart, connection, 1_000_000))


async def _throughput(chart, count):
    async with FakeCluster().serving(setting("HOST")) as fake, operator_pod(chart, fake) as operator:
        fake.node.seconds, fake.node.fails = lambda _: 0.01, lambda _: False
        fake.apply(kinds.PIPELINE, "load", maxActive=100)
        fake.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in")], poll={"interval": "5s"})
        async with fake.running(operators=0):
            await operator.await_catching_up()
            await asyncio.sleep(2)
            for number in range(count):
                fake.bucket.put(f"/in/{number}.csv")
            await fake.await_runs(1, lambda run: True)
            began, cpu = time.time(), operator.cpu_seconds()
            await fake.await_runs(count, lambda run: labels.OUTCOME in run["metadata"]["annotations"])
            rate, cpu = count / (time.time() - began), operator.cpu_seconds() - cpu
        assert len(fake.ever_made(kinds.JOB)) == count
    work = f"{count:,} files, from their Runs to their recorded outcomes (fake)"
    yield Row(f"{work}: Runs a second", f"{rate:.0f}")
    yield Row("The same: the operator's CPU for each Run", seconds([cpu / count]))


async def _idle_schedules(chart, count):
    async with FakeCluster().serving(setting("HOST")) as fake:
        for number in range(count):
            fake.apply(kinds.PIPELINE, f"p{number}", jobTemplate=podless_template())
            fake.apply(kinds.SCHEDULE, f"s{number}", pipeline=f"p{number}", cron=cron_of(number))
        async with operator_pod(chart, fake) as operator:
            await operator.await_catching_up()
            await fake.await_quiet()
            first_peak = operator.peak_mebibytes()
        assert all("handledThrough" in each["status"] for each in fake.all(kinds.SCHEDULE))
        fake.writes.clear()
        async with operator_pod(chart, fake) as operator:
            start_up = await operator.await_catching_up()
            cpu = operator.cpu_seconds()
            await asyncio.sleep(_IDLE_SECONDS)
            cpu, scrape = operator.cpu_seconds() - cpu, await operator.scrape_seconds()
            peak = max(operator.peak_mebibytes(), first_peak)
    writes = fake.writes.total() - fake.writes["leases"]
    yield limit_row(f"{count:,} idle Schedules with their Pipelines (fake): peak memory", peak, "MiB", 700)
    yield Row("The same: start-up", seconds([start_up]))
    yield Row("The same: one scrape of the metrics", seconds([scrape]))
    yield Row("The same: CPU", f"{100 * cpu / _IDLE_SECONDS:.2f} % of a core")
    work = f"The same: writes from start-up until {_IDLE_SECONDS} s later, apart from the Lease"
    yield Row(work, f"{writes}", goal="none", met=not writes)


async def _kept_runs(chart, count):
    async with FakeCluster().serving(setting("HOST")) as fake:
        fake.node.seconds, fake.node.fails = lambda _: 0.01, lambda _: False
        fake.apply(kinds.PIPELINE, "load", maxActive=10, history={"succeeded": count})
        fake.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in")])
        fake.apply(kinds.CONNECTION, "store", **CONNECTION)
        async with operator_pod(chart, fake) as operator:
            for number in range(count):
                fake.apply(kinds.RUN, f"run-{number}", pipeline="load", event=event_of_many_files(number))
                await fake.await_runs(number - 20, _has_succeeded)
            await fake.await_runs(count, _has_succeeded)
            first_peak = operator.peak_mebibytes()
        async with operator_pod(chart, fake) as operator:
            start_up = await operator.await_catching_up()
            peak = max(operator.peak_mebibytes(), first_peak)
        assert len(fake.all(kinds.RUN)) == len(fake.all(kinds.JOB)) == count
    yield limit_row(f"{count:,} kept Runs of 1,000 files (fake): peak memory, start-up included", peak, "MiB", 400)
    yield Row("The same: start-up", seconds([start_up]))


async def _crowded(chart, connection, count):
    async with FakeCluster().serving(setting("HOST")) as fake, operator_pod(chart, fake):
        fake.apply(kinds.CONNECTION, "store", **connection)
        fake.apply(kinds.PIPELINE, "load")
        sources = [source("in") | {"path": "/in/0/*.csv", "settle": "0s"}]
        for number in range(10):
            fake.apply(kinds.FILE_TRIGGER, f"t{number}", pipeline="load", sources=sources, poll={"interval": "1d"})
        await fake.await_quiet()

        def matched():
            return [each["status"]["sources"][0].get("matched") for each in fake.all(kinds.FILE_TRIGGER)]

        async with pod_of(fake.all(kinds.DEPLOYMENT)[0], chart.cluster, fake) as sensor, asyncio.timeout(1800):
            while matched() != [count] * 10:
                await asyncio.sleep(2)
            polls = (await sensor.metrics())[POLLS]
            request = {"metadata": {"annotations": {labels.POLL_REQUESTED: "again"}}}
            for trigger in fake.all(kinds.FILE_TRIGGER):
                fake.server.patch("filetriggers", name_of(trigger), request)
            while (await sensor.metrics())[POLLS] == polls:
                await asyncio.sleep(2)
            await fake.await_quiet()
            peak = sensor.peak_mebibytes()
        assert not fake.all(kinds.RUN)
    yield limit_row(
        f"10 FileTriggers on one directory of {count:,} files (fake): the sensor's peak memory", peak, "MiB", 400
    )


def event_of_many_files(number, path="/in/{number}-{index}-orders.parquet"):
    modified = format_time(now().replace(microsecond=0) - timedelta(days=1))
    files = [
        {
            "source": "in",
            "path": path.format(number=number, index=index),
            "size": 10_000 + index,
            "modified": modified,
            "version": f"{hash((number, index)) % 16**15:032x}",
        }
        for index in range(1, 1001)
    ]
    return {"trigger": {"kind": "FileTrigger", "name": "inbox"}, "files": files, "batch": True}


def _has_succeeded(run):
    return run.get("status", {}).get("phase") == "Succeeded"
