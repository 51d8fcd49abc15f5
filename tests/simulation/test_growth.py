"""Ten times the work takes about ten times the steps. Steps are function calls, so the machine doesn't matter."""

import cProfile
import pstats

import pytest

from tests.simulation import growth
from tests.simulation.world import Simulation, simulate


def steps(case, size):
    with cProfile.Profile() as profile:
        simulate(case(Simulation(seed=0, severity=0), size))
    return sum(calls for (file, _, _), (calls, *_) in pstats.Stats(profile).stats.items() if "/onset/" in file)


@pytest.mark.parametrize(
    ("case", "size"),
    [
        (growth.waiting_runs, 30),
        (growth.backfill, 40),
        (growth.skipped_times, 40),
        (growth.held_runs, 40),
        (growth.runs_that_are_read, 19),
        (growth.unrelated_triggers, 12),
        (growth.followers_of_one, 20),
        (growth.selector_triggers, 12),
        (growth.ring_of_triggers, 12),
        (growth.selectors_beside_edits, 8),
        (growth.keys_in_a_pool, 15),
        (growth.keys_behind_a_full_pool, 20),
        (growth.awaited_upstreams, 10),
    ],
)
def test_cost_grows_with_the_work(case, size):
    assert steps(case, 10 * size) < 13 * steps(case, size)
