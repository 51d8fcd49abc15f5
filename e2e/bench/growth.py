"""How the CPU time grows with the work. It runs in the simulation, because the local cluster can't hold these sizes."""

import gc
import time

from e2e.bench.tools import ratio_row
from tests.simulation import growth
from tests.simulation.world import Simulation, simulate

_CASES = (
    (growth.waiting_runs, 500, "waiting Runs of one Pipeline, until all have ended"),
    (growth.backfill, 200, "backfilled times with open failures and a downstream Pipeline, all kept"),
    (growth.held_runs, 100, "Runs that a stuck follower keeps from being pruned"),
    (growth.unrelated_triggers, 100, "unrelated PipelineTriggers, created and fired"),
    (growth.followers_of_one, 100, "PipelineTriggers that follow one Run"),
    (growth.selector_triggers, 100, "selector triggers and their Pipelines, created and fired"),
    (growth.ring_of_triggers, 40, "PipelineTriggers in a ring, with a selector beside them"),
    (growth.selectors_beside_edits, 30, "selected Pipelines' Runs, each after an edit in another namespace"),
    (growth.keys_in_a_pool, 500, "Runs in one Pool, five to a key, until all have ended"),
    (growth.keys_behind_a_full_pool, 500, "Runs with a key each that queue for a Pool, under Skip and Replace"),
    (growth.awaited_upstreams, 200, "Runs that wait for an upstream, released one by one"),
)


def measure(runs):
    _cpu_seconds(growth.unrelated_triggers, 1)  # The first use builds the models.
    for case, size, work in _CASES:
        few, many = ([_cpu_seconds(case, count) for _ in range(runs)] for count in (size, 10 * size))
        yield ratio_row(f"CPU for {10 * size:,} {work} (simulated)", many, f"{size}", few, 15)


def _cpu_seconds(case, size):
    gc.collect()
    began = time.process_time()
    simulate(case(Simulation(seed=0, severity=0), size))
    return time.process_time() - began
