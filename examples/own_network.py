"""A custom Q-network: see own_offloading.toml."""

from torch import nn


def network(feature_count):
    """Maps a row of features to that candidate's value."""
    return nn.Sequential(nn.Linear(feature_count, 48), nn.LayerNorm(48), nn.SiLU(), nn.Linear(48, 1))
