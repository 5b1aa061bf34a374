import pytest

from motorcade.hierarchy.router import Router
from motorcade.server import Scenario
from motorcade.server.studies.routes_plans import build_senders
from motorcade.sim.world import World


@pytest.fixture(scope="session")
def build_problem():
    """A problem on the paper's network, with these overrides."""

    def build_problem(*overrides):
        scenario = Scenario.load("air-ground", overrides)
        world = World(scenario)
        router = Router(scenario.routing, world, ".")
        return router.build_problem(build_senders(scenario, world), world.sites, 8 * scenario.routing.plan_bytes, 1)

    return build_problem
