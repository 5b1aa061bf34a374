"""Node ids. With V vehicles, vehicle v is node v, the cluster that it heads is V + v, and site j is 2V + j."""

from dataclasses import dataclass

NO_NODE = -1


@dataclass(frozen=True, slots=True)
class NodeIds:
    vehicle_count: int

    def get_cluster_node(self, head: int) -> int:
        return self.vehicle_count + head

    def get_site_node(self, site_id: int) -> int:
        return 2 * self.vehicle_count + site_id

    def is_vehicle(self, node: int) -> bool:
        return node < self.vehicle_count

    def is_cluster(self, node: int) -> bool:
        return self.vehicle_count <= node < 2 * self.vehicle_count

    def is_site(self, node: int) -> bool:
        return node >= 2 * self.vehicle_count

    def get_site_id(self, node: int) -> int:
        return node - 2 * self.vehicle_count

    def get_endpoint(self, node: int) -> int:
        """Return the radio that `node` uses, as `sim.network` numbers them. A cluster uses its head's."""
        return node if node < self.vehicle_count else node - self.vehicle_count

    def get_aggregator_node(self, endpoint: int) -> int:
        """Return the cluster or site that aggregates at `endpoint`."""
        return endpoint + self.vehicle_count
