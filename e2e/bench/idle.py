"""Thousands of Schedules that have nothing to do."""

import time
from datetime import timedelta

from e2e.bench.tools import (
    Row,
    api_writes,
    await_quiet,
    cpu_seconds,
    create_all,
    limit_row,
    manifest,
    new_space,
    peak_mebibytes,
    podless_template,
    ratio_row,
    start_up_seconds,
)
from e2e.support.kube import now, until

FEW, MANY = 500, 5000
_IDLE_SECONDS = 60


def measure(chart, runs):
    space = new_space(chart.cluster)
    _add(space, range(FEW))
    few = [_start_up(chart) for _ in range(runs)]
    _add(space, range(FEW, MANY))
    many = [_start_up(chart) for _ in range(runs)]
    work = f"{MANY:,} idle Schedules with their Pipelines"
    yield ratio_row(f"{work}: start-up", many, f"{FEW}", few, 12)

    leader, writes = chart.space.get("Pod", chart.leader()), api_writes(chart.cluster)
    before = cpu_seconds(leader)
    time.sleep(_IDLE_SECONDS)
    busy, writes = cpu_seconds(leader) - before, api_writes(chart.cluster) - writes
    yield limit_row("The same: peak memory", peak_mebibytes(leader), "MiB", 300)
    yield limit_row("The same: CPU", 100 * busy / _IDLE_SECONDS, "% of a core", 2)
    yield Row(f"The same: writes in {_IDLE_SECONDS} s, the Lease aside", f"{writes:.0f}", "", "", "none", not writes)


def cron_of(number):
    """A time of its own for each of 50,000, all of them hours away."""
    hour = (now() + timedelta(hours=6)).hour
    return f"{number % 60} {number // 60 % 60} {(hour + number // 3600) % 24} * * ?"


def _add(space, numbers):
    create_all(space, [manifest("Pipeline", f"p{n}", {"jobTemplate": podless_template()}) for n in numbers])
    await_quiet(space.cluster)
    create_all(space, [manifest("Schedule", f"s{n}", {"pipeline": f"p{n}", "cron": cron_of(n)}) for n in numbers])
    await_quiet(space.cluster)


def _start_up(chart):
    old = chart.leader()
    chart.space.delete("Pod", old)
    taken = start_up_seconds(chart.space, until(lambda: chart.leader() != old and chart.leader()))
    chart.await_rollout()
    return taken
