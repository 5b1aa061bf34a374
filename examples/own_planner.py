"""A planner: each vehicle uploads to the site with free capacity that will cover it longest."""

import numpy as np

from motorcade.hierarchy.forest import NOBODY, Plan, Problem


def longest_stay(problem: Problem) -> Plan:
    choices = problem.choices
    free_capacity = problem.sites.cap.copy()
    parents = np.full(len(problem.senders.ids), NOBODY)
    for sender, (sites, sojourn_s) in enumerate(zip(choices.site, choices.sojourn_s, strict=True)):
        for site in sites[np.argsort(-sojourn_s)]:
            if site != NOBODY and free_capacity[site] > 0:
                parents[sender] = site
                free_capacity[site] -= 1
                break
    # Each site uploads to the nearest site of the next tier that covers it.
    return Plan(vehicle=parents, site=problem.uplinks.first())
