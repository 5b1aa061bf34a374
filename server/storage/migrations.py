"""Upgrades the state in a checkpoint of an earlier format, one format at a time."""

from collections.abc import Callable
from typing import Any

from ...hierarchy.aggregation.state_encoding import Encoded, StateEncoder
from ..config.scenario_migrations import add_format_1_links
from .schema import FORMAT_VERSION

State = dict[str, Any]


def migrate_state(state: State) -> State:
    for stored_format in range(state["format"], FORMAT_VERSION):
        state = MIGRATIONS[stored_format](state) | {"format": stored_format + 1}
    return state


def _migrate_format_1(state: State) -> State:
    """Format 1 has no content hashes, only the weak `trace` digest, and stores each aggregator as nested lists.

    The federation's part needs the run's world, so `run_upgrade` converts it.
    """
    tiers = {}
    for key, (tier, created_round, (average_count, layers)) in state["engine"]["tiers"].items():
        config_changes = layers[0].pop("config changes", {})
        encoder = _Format1Encoder(layers)
        tiers[key] = {
            "tier": tier,
            "created_round": created_round,
            "average_count": average_count,
            "config_changes": config_changes,
            "layers": [
                {
                    "attributes": {name: encoder.encode(value, None, name) for name, value in layer.items()},
                    "deleted": [],
                }
                for layer in layers
            ],
        }
    add_format_1_links(state["scenario"])
    return state | {"inputs": None, "code_changes": [], "engine": state["engine"] | {"tiers": tiers}}


class _Format1Encoder(StateEncoder):
    """Format 1 stored a `defaultdict` or a `Counter` as a `dict`, so the new strategy supplies the class."""

    def _encode_container(self, value: Any, template: Any, path: str) -> Encoded:
        return super()._encode_container(value, template, path) | {"inherit_class": isinstance(value, dict)}


MIGRATIONS: dict[int, Callable[[State], State]] = {1: _migrate_format_1}
"""By the format that each one reads."""
