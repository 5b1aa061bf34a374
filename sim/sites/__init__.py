"""Roadside units, UAVs, the high-altitude platform and the cloud: their settings, files and placement."""
