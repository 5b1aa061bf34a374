"""A map of a trace's traffic under its sites."""

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from ...sim.mobility.traces import Trace
from ...sim.sites.placement import compute_coverage_fraction
from ...sim.sites.table import HAP, RSU, SITE_TIERS, UAV, Sites

# Color, marker and line style, so that the tiers differ in grayscale too.
TIER_STYLES = {RSU: ("#0072B2", "s", "-"), UAV: ("#D55E00", "^", "--"), HAP: ("#009E73", "*", ":")}
MAX_LABELS = 40


def draw_coverage(trace: Trace, sites: Sites) -> Figure:
    figure = Figure(figsize=(8, 8))
    axes = figure.add_subplot(aspect="equal", xlabel="x (m)", ylabel="y (m)")
    axes.plot(*trace.traffic_points.T, ".", color="0.25", alpha=0.15, ms=1.2, mew=0, rasterized=True)
    for tier, (color, marker, line_style) in TIER_STYLES.items():
        tier_sites = sites.filter_rows(sites.tier == tier)
        if not len(tier_sites) or tier_sites.is_wired.any():
            continue
        xy = tier_sites.xyz[:, :2]
        fraction = compute_coverage_fraction(trace, xy, tier_sites.radius_m)
        label = (
            f"{len(tier_sites):,} {SITE_TIERS[tier].upper()}{'s' * (len(tier_sites) > 1)}: {fraction:.1%} of traffic"
        )
        axes.plot(*xy.T, marker, color=color, ms=10 if tier == HAP else 4, label=label)
        discs = [Circle(center, radius) for center, radius in zip(xy, tier_sites.radius_m, strict=True)]
        fill = (color, 0.08 if tier == RSU else 0)
        # The HAP's disc is far wider than the traffic, and must not set the map's limits.
        axes.add_collection(PatchCollection(discs, fc=fill, ec=color, ls=line_style, lw=0.8), autolim=tier != HAP)
        for name, center in zip(tier_sites.names, xy, strict=True) if len(sites) <= MAX_LABELS else ():
            offset = {RSU: (4, 4), UAV: (-22, -10), HAP: (7, -3)}[tier]
            axes.annotate(name, center, offset, textcoords="offset points", fontsize=7, color=color)
    axes.update_datalim(trace.bounds.mean(axis=0) + np.ptp(trace.bounds, axis=0).max() * np.c_[[-0.2, 0.2]])
    axes.autoscale_view()
    axes.ticklabel_format(style="plain", useOffset=False)
    if trace.utm_zone:
        axes.set(xlabel=f"easting (m, EPSG:{trace.utm_zone})", ylabel="northing (m)")
    if len(sites):
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=9)
    return figure
