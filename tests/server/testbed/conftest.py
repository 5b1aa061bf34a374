"""The testbed's hosts as threads of this process, with real gRPC and TLS on loopback."""

from functools import partial

import pytest

from motorcade.server import run
from motorcade.server.testbed.certificates import create_certificates
from motorcade.server.testbed.engine import ContainerEngine
from motorcade.server.testbed.node import HostServer
from motorcade.server.testbed.settings import ContainerSettings

TABLES = ("rounds.csv", "transfers.csv", "updates.csv", "vehicles.csv", "positions.csv")
HANDOVER_OVERRIDES = (
    "clusters.method=none",
    "sites.uav.count=0",
    "sites.cloud.count=1",
    "sites.rsu.radius_m=90",
    "sites.rsu.bandwidth_hz=1e6",
    "services.toy.model_bytes=3e5",
    "services.toy.run_config={remember=true}",
)


class LoopbackTestbed:
    hosts = ["uav0", "rsu0", "rsu1", "vehicle0", "vehicle1", "vehicle2"]

    def __init__(self, directory):
        self.directory = directory
        self.output_directory = directory / "out"
        self.servers = {}
        self.ports = {}
        self.log = []
        create_certificates([directory / "keys" / host for host in ("server", *self.hosts)])
        for host in ("server", *self.hosts):
            self.start_host(host)

    def get_address(self, host):
        return f"127.0.0.1:{self.ports[host]}"

    def start_host(self, host, cls=HostServer, keys_directory=None):
        """Start or restart `host`."""
        if host in self.servers:
            self.stop_host(host)
        self.servers[host] = cls(host, keys_directory or self.directory / "keys" / host, self.get_address)
        self.ports[host] = self.servers[host].listen("127.0.0.1:0")

    def stop_host(self, host):
        self.servers[host].server.stop(None).wait()

    def run(self, scenario, watch=lambda server_round, line: None, resume=False, **settings):
        engine = partial(
            ContainerEngine,
            node=self.servers["server"],
            hosts=self.hosts,
            settings=ContainerSettings(**{"time_scale": 0.0, "silence_s": 60.0} | settings),
            output_directory=self.output_directory,
            log=self.log.append,
        )
        return run(scenario, self.output_directory, engine=engine, watch=watch, resume=resume, report=False)

    def assert_equals_local(self, scenario):
        run(scenario, local := self.directory / "local", report=False)
        for name in (*TABLES, *(f"{service}.safetensors" for service in scenario.services)):
            assert (self.output_directory / name).read_bytes() == (local / name).read_bytes(), name


@pytest.fixture
def testbed(tmp_path):
    yield (loopback := LoopbackTestbed(tmp_path))
    for host in loopback.servers:
        loopback.stop_host(host)


@pytest.fixture
def build_scenario(toy):
    return partial(toy, preset="testbed")


@pytest.fixture
def build_handover_scenario(build_scenario):
    """Vehicles pass small cells, whose RSUs are wired to a cloud, and a transfer takes about a second."""
    return partial(build_scenario, *HANDOVER_OVERRIDES)
