"""Which node is attached to which, and the tier, name and capacity of each."""

from collections.abc import Iterator
from typing import Any

from ...hierarchy.protocol.node_ids import NO_NODE, NodeIds
from ...hierarchy.settings import TiersSettings
from ...sim.world import World


class Attachments:
    """The links in use, which all services share."""

    def __init__(self, world: World, tiers: TiersSettings) -> None:
        sites = world.sites
        self.nodes = NodeIds(len(world.names))
        self.root = NO_NODE if sites.root is None else self.nodes.get_site_node(sites.root)
        """The HAP or the cloud."""
        self._names = [*world.names, *sites.names.tolist()]
        self._tiers = [*["vehicle"] * len(world.names), *["cluster"] * len(world.names), *sites.tier_names.tolist()]
        self._site_caps = sites.cap.tolist()
        self._direct_sites = [self.nodes.get_site_node(site_id) for site_id in sites.ids[sites.direct].tolist()]
        self._cluster_size = world.settings.clusters.size
        relay_tiers = {name for name, settings in tiers if settings.trigger == "forward"}
        self._relays = {node for node, tier in enumerate(self._tiers) if tier in relay_tiers}
        self.parents: dict[int, int] = {}
        self.children: dict[int, dict[int, None]] = {}
        self.link_ids: dict[int, int] = {}
        """By child, a number that tells its present link from its earlier ones."""
        self.link_ready_s: dict[int, float] = {}
        """By child, when the interruption of its last handover ends."""
        self.sojourn_s: dict[int, float] = {}
        """By child, how long its link was predicted to last."""
        self.predicted_end_s: dict[int, float] = {}
        self.planned_parents: dict[int, int] = {}
        """The last plan, before any handover."""
        self.clusters: dict[int, int] = {}
        """The round in which each existing cluster was created."""
        self.unavailable: set[int] = set()
        """Vehicles and sites whose host does not answer."""

    def get_name(self, node: int) -> str:
        return "" if node == NO_NODE else self._names[self.nodes.get_endpoint(node)]

    def get_tier(self, node: int) -> str:
        return "" if node == NO_NODE else self._tiers[node]

    def is_relay(self, node: int) -> bool:
        """Return whether `node` forwards updates without aggregating them."""
        return node in self._relays

    def is_same_radio(self, node: int, other: int) -> bool:
        """Return whether the two are a vehicle and the cluster that it heads."""
        return self.nodes.get_endpoint(node) == self.nodes.get_endpoint(other)

    def has_capacity(self, parent: int) -> bool:
        is_site = self.nodes.is_site(parent)
        cap = self._site_caps[self.nodes.get_site_id(parent)] if is_site else self._cluster_size
        return len(self.children.get(parent, ())) < cap

    def list_free_parents(self) -> list[int]:
        """Return the sites and clusters that could take another vehicle."""
        return list(filter(self.has_capacity, (*self._direct_sites, *self.clusters)))

    def find_aggregator(self, node: int) -> int:
        """Return the first ancestor of `node` that aggregates, or `NO_NODE`."""
        parent = self.parents.get(node, NO_NODE)
        while parent in self._relays:
            parent = self.parents.get(parent, NO_NODE)
        return parent

    def find_root(self, node: int) -> int:
        while node in self.parents:
            node = self.parents[node]
        return node

    def find_top_client(self, node: int) -> int:
        """Return the highest of `node` and its ancestors that is not a relay."""
        while (parent := self.find_aggregator(node)) != NO_NODE:
            node = parent
        return node

    def iterate_clients(self, node: int) -> Iterator[int]:
        """Yield the nodes whose aggregator is `node`: its children, and those behind its relays."""
        for child in self.children.get(node, ()):
            if self.is_relay(child):
                yield from self.iterate_clients(child)
            else:
                yield child

    def attach(self, child: int, parent: int, link_id: int) -> None:
        self.parents[child] = parent
        self.children.setdefault(parent, {})[child] = None
        self.link_ids[child] = link_id

    def detach(self, child: int) -> None:
        if child in self.parents:
            siblings = self.children[parent := self.parents.pop(child)]
            del siblings[child], self.link_ids[child]
            if not siblings:
                del self.children[parent]
        self.link_ready_s.pop(child, None)
        self.sojourn_s.pop(child, None)
        self.predicted_end_s.pop(child, None)

    def get_state(self) -> dict[str, Any]:
        return {
            "links": [(child, parent, self.link_ids[child]) for child, parent in self.parents.items()],
            "link_ready_s": self.link_ready_s,
            "sojourn_s": self.sojourn_s,
            "predicted_end_s": self.predicted_end_s,
            "planned_parents": self.planned_parents,
            "clusters": self.clusters,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        for child, parent, link_id in state["links"]:
            self.attach(child, parent, link_id)
        self.link_ready_s = state["link_ready_s"]
        self.sojourn_s = state["sojourn_s"]
        self.predicted_end_s = state["predicted_end_s"]
        self.planned_parents = state["planned_parents"]
        self.clusters = state["clusters"]
