"""Thousands of Schedules that have nothing to do."""

import json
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
)
from e2e.support.kube import instant, now, until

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


def _add(space, numbers):
    """Each has a time of its own, all of them half a day away."""
    hour = (now() + timedelta(hours=12)).hour
    create_all(space, [manifest("Pipeline", f"p{n}", {"jobTemplate": podless_template()}) for n in numbers])
    await_quiet(space.cluster)
    crons = {n: f"{n % 60} {n // 60 % 60} {(hour + n // 3600) % 24} * * ?" for n in numbers}
    create_all(space, [manifest("Schedule", f"s{n}", {"pipeline": f"p{n}", "cron": cron}) for n, cron in crons.items()])
    await_quiet(space.cluster)


def _start_up(chart):
    """From taking the Lease to having looked at every object once, by the new leader's own log."""
    old = chart.leader()
    chart.space.delete("Pod", old)
    new = until(lambda: chart.leader() != old and chart.leader())

    def moments():
        lines = map(json.loads, chart.space.log(new).splitlines())
        found = {line["message"]: instant(line["time"]) for line in lines}
        return "caught up" in found and found

    times = until(moments, "the new leader to catch up", seconds=600)
    chart.await_rollout()
    return (times["caught up"] - times["leading"]).total_seconds()
