"""Who averages whom: forests, planners, and a tier around a Flower Strategy. No torch."""
