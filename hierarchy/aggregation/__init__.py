"""An aggregator's round around a Flower strategy, the same at every tier."""
