import numpy as np
import pytest

from motorcade.server import Scenario
from motorcade.sim.mobility.traces import Trace
from motorcade.sim.network.network import Network
from motorcade.sim.radio.allocation import ALLOCATIONS
from motorcade.sim.world import World

BASE = ("sites.rsu.positions=[[0, 0]]", "sites.rsu.bandwidth_hz=1e7", "sites.uav.count=0", "sites.hap.count=0")


@pytest.fixture
def create_network():
    """Return a function from each vehicle's (time, x, y) samples and scenario overrides to a network at time 0."""

    def create(paths, *overrides, allocation=None, heads=()):
        scenario = Scenario.load(None, BASE).changed(f"road.vehicles={len(paths)}", *overrides)
        world = World(scenario)
        samples = np.concatenate(paths).astype(float)
        trip_start = np.cumsum([0, *map(len, paths)])
        world.mobility = Trace(
            world.names, samples[:, 0].copy(), samples[:, 1:].copy(), trip_start, np.arange(len(paths))
        )
        network = Network(world, allocation or ALLOCATIONS[scenario.links.allocation])
        network.world = world
        network.begin_epoch(world.mobility.get_snapshot(0.0), 1, heads)
        return network

    return create
