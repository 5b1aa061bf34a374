"""The aggregators that one process hosts, and their state."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Any

from ...sim.core.exceptions import InputError, format_user_error
from ...sim.radio.codec_settings import CodecSettings
from ...sim.radio.compression import load_codecs
from ..protocol.flower_compat import initialize_task_identity
from ..protocol.messages import WEIGHT_KEY
from ..protocol.operations import AggregatorKey
from ..protocol.spill import ArrayStore
from ..settings import TiersSettings
from .node import AggregatorNode
from .staleness import load_staleness_rule
from .strategy_adapter import StrategyAdapter
from .strategy_factory import build_strategy, get_weight_key, unwrap_strategy
from .strategy_state import collect_object_ids, load_aggregator, save_aggregator


@dataclass(frozen=True)
class AggregationConfig:
    """All that an aggregator needs of the scenario."""

    tiers: TiersSettings
    caps: dict[str, int]
    """The largest number of children at each tier that aggregates."""
    seed: int
    codecs: dict[str, Any]
    """The fields of `CodecSettings`."""
    module_directory: str
    memory_budget_bytes: float = inf


class AggregatorHost:
    def __init__(self, config: AggregationConfig) -> None:
        initialize_task_identity()
        self.config = config
        self.store = ArrayStore(config.memory_budget_bytes)
        self.codecs = load_codecs(CodecSettings(**config.codecs), config.module_directory, config.seed)
        self.templates = {tier: self._build_strategy(tier) for tier in config.caps}
        """By tier, an instance of its strategy that never runs."""
        self.staleness_rules = {
            tier: load_staleness_rule(f"tiers.{tier}", getattr(config.tiers, tier), config.module_directory)
            for tier in config.caps
        }
        self.weight_keys = set(map(get_weight_key, self.templates.values())) or {WEIGHT_KEY}
        self.nodes: dict[tuple[str, int], AggregatorNode] = {}
        """By service and node."""

    def get_node(self, key: AggregatorKey) -> AggregatorNode:
        """Return the aggregator of `key`, with a new strategy if it is new or its cluster was formed again."""
        node = self.nodes.get((key.service, key.node))
        if node is None or node.created_round != key.created_round:
            node = self.nodes[key.service, key.node] = self._create_node(key.tier, key.created_round)
        return node

    def release_nodes(self, nodes: Iterable[int]) -> None:
        if released_ids := set(nodes):
            self.nodes = {key: node for key, node in self.nodes.items() if key[1] not in released_ids}

    def get_state(self) -> dict[tuple[str, int], Any]:
        """Raises `TypeError` with the names of the strategy's attributes that cannot be stored."""
        return {
            key: {"tier": node.tier, "created_round": node.created_round}
            | save_aggregator(node.adapter, unwrap_strategy(self.templates[node.tier]))
            for key, node in self.nodes.items()
        }

    def load_state(self, state: dict[tuple[str, int], Any]) -> None:
        get_shared_ids = cache(lambda tier: collect_object_ids(unwrap_strategy(self.templates[tier])))
        for key, node_state in state.items():
            node = self.nodes[key] = self._create_node(node_state["tier"], node_state["created_round"])
            try:
                load_aggregator(node.adapter, node_state, get_shared_ids(node.tier))
            except Exception as error:
                raise InputError(
                    f"--resume: tiers.{node.tier}.strategy: the stored state does not fit {node.settings.strategy}: "
                    f"{format_user_error(error)}"
                ) from error

    def _build_strategy(self, tier: str) -> Any:
        config = self.config
        return build_strategy(f"tiers.{tier}", getattr(config.tiers, tier), config.module_directory, config.caps[tier])

    def _create_node(self, tier: str, created_round: int) -> AggregatorNode:
        settings = getattr(self.config.tiers, tier)
        return AggregatorNode(
            adapter=StrategyAdapter(self._build_strategy(tier), settings.repeatable_noise),
            tier=tier,
            created_round=created_round,
            settings=settings,
            staleness_rule=self.staleness_rules[tier],
            seed=self.config.seed,
            codecs=self.codecs,
            weight_keys=self.weight_keys,
            store=self.store,
        )
