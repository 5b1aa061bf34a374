"""The world: mobility, radio links, clusters, tasks and their executor. No Flower and no torch."""
