"""Which container hosts which node."""

from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from ...hierarchy.protocol.node_ids import NodeIds

SERVER_HOST = "server"
KEYS_DIRECTORY = Path("/keys")
NOBODY_UID = 65534
"""The image's user."""


def get_host_role(host: str) -> str:
    """Return "server", "uav", "rsu" or "vehicle"."""
    return host.rstrip("0123456789")


@dataclass(frozen=True)
class Placement:
    """Nodes are assigned round-robin to the hosts of their role, so any scenario runs on any compose file."""

    node_ids: NodeIds
    vehicle_hosts: list[str]
    site_hosts: list[str]
    """By site id."""

    @classmethod
    def assign_hosts(cls, hosts: list[str], vehicle_count: int, site_tiers: list[str]) -> "Placement":
        """The server hosts the HAP, the cloud, and any other tier that has no container among `hosts`."""
        hosts_by_role = {
            role: [host for host in hosts if get_host_role(host) == role] or [SERVER_HOST]
            for role in {"vehicle", *site_tiers}
        }
        cycles = {role: cycle(role_hosts) for role, role_hosts in hosts_by_role.items()}
        return cls(
            node_ids=NodeIds(vehicle_count),
            vehicle_hosts=hosts_by_role["vehicle"],
            site_hosts=[next(cycles[tier]) for tier in site_tiers],
        )

    def get_host(self, node: int) -> str:
        """Return the host of `node`. A cluster is on the host of its head."""
        if self.node_ids.is_site(node):
            return self.site_hosts[self.node_ids.get_site_id(node)]
        return self.vehicle_hosts[self.node_ids.get_endpoint(node) % len(self.vehicle_hosts)]

    def get_nodes(self, hosts: set[str]) -> set[int]:
        """Return the vehicles and sites on `hosts`."""
        sites = map(self.node_ids.get_site_node, range(len(self.site_hosts)))
        nodes = (*range(self.node_ids.vehicle_count), *sites) if hosts else ()
        return {node for node in nodes if self.get_host(node) in hosts}
