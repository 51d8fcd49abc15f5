import pytest

from tests.simulation.world import Simulation


@pytest.fixture
def world():
    return Simulation(seed=0, severity=0)
