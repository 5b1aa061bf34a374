"""Running a service's selection rule on the table of its learners."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...hierarchy.forest import NOBODY, Senders
from ...sim.core.arrays import Floats, Ints
from ...sim.core.exceptions import RunError, format_user_error
from ...sim.core.rng import create_rng, sample_indices
from .round_context import RoundContext
from .service import Service

LOCAL_STEPS_KEY = "local-steps"
MAX_LOCAL_STEPS = 1_000_000


def select_vehicles(service: Service, round_context: RoundContext, server_round: int) -> dict[int, dict[str, Any]]:
    """Return the selected vehicles in order of id, each with what selection adds to its config."""
    rows = np.flatnonzero(service.partition[round_context.snapshot.ids] >= 0)
    ids = round_context.snapshot.ids[rows]
    key = round_context.world.seed, service.name, "select", round_context.round
    steps: dict[int, int] = {}
    if service.settings.select == "random" and len(ids):
        ids = ids[sample_indices(len(ids), service.settings.select_share, *key)]
    elif service.selection_rule and len(ids):
        learners = build_learner_table(service, round_context, rows, server_round)
        try:
            result = service.selection_rule(learners, create_rng(*key))
            ids = _read_selected_ids(result, ids)
            steps = _read_local_steps(result) if isinstance(result, Mapping) else {}
        except Exception as error:
            message = f"{service.key}.select failed in round {server_round}: {format_user_error(error)}"
            raise RunError(message) from error
    return {vehicle: {LOCAL_STEPS_KEY: steps[vehicle]} if steps else {} for vehicle in ids.tolist()}


def build_learner_table(service: Service, round_context: RoundContext, rows: Ints, server_round: int) -> np.recarray:
    """Return what a rule may know of the learners in `rows` of the snapshot: their present, and never their future."""
    snapshot, world = round_context.snapshot, round_context.world
    ids = snapshot.ids[rows]
    parent, sojourn_s, up_bps, down_bps = _predict_first_hops(round_context, rows)
    default_s, one_step_s, two_steps_s = (
        service.app.compute_training_s(ids, [config] * len(ids))
        for config in ({}, {LOCAL_STEPS_KEY: 1}, {LOCAL_STEPS_KEY: 2})
    )
    with np.errstate(divide="ignore"):
        upload_s, download_s = 8 * service.upload_bytes / up_bps, 8 * service.download_bytes / down_bps
    columns = {
        "id": ids,
        "name": np.array([world.names[vehicle] for vehicle in ids]),
        "x_m": snapshot.xy[rows, 0],
        "y_m": snapshot.xy[rows, 1],
        "vx_mps": snapshot.velocity[rows, 0],
        "vy_mps": snapshot.velocity[rows, 1],
        "cpu_hz": world.cpu_hz[ids],
        "samples": service.samples[ids],
        "cluster": snapshot.ids[round_context.clusters.head[rows]],
        "sojourn_s": sojourn_s,
        "rate_bps": up_bps,
        "loss": service.loss[ids],
        "rounds_since_heard": server_round - service.last_delivery_round[ids],
        "round": np.full(len(ids), server_round),
        "parent": parent,
        "download_s": download_s,
        "upload_s": upload_s,
        "training_s": default_s,
        "step_s": np.where(two_steps_s > one_step_s, two_steps_s - one_step_s, np.nan),
    }
    return np.rec.fromarrays(list(columns.values()), names=list(columns))  # type: ignore[call-overload]


def _read_selected_ids(result: Any, ids: Ints) -> Ints:
    selected = np.asarray(result if isinstance(result, np.ndarray) else list(result))
    selected = selected["id"] if selected.dtype.names else selected
    if selected.dtype == bool:
        return ids[selected]
    if selected.ndim != 1 or (len(selected) and selected.dtype.kind not in "iu") or not np.isin(selected, ids).all():
        raise ValueError("it must return some of the table's rows, their ids, a mask, or a dict from ids to steps")
    return ids[np.isin(ids, selected)]


def _read_local_steps(result: Mapping[Any, Any]) -> dict[int, int]:
    for vehicle, steps in result.items():
        if not 1 <= steps <= MAX_LOCAL_STEPS or steps != int(steps):
            raise ValueError(f"id {vehicle} has {steps} local steps; give an integer from 1 to {MAX_LOCAL_STEPS:,}")
    return {int(vehicle): int(steps) for vehicle, steps in result.items()}


def _predict_first_hops(round_context: RoundContext, rows: Ints) -> tuple[Ints, Floats, Floats, Floats]:
    """Return each row's parent, sojourn time, and uplink and downlink rates with the band to itself.

    A member's parent is its head. Any other's is the site that will cover it longest, numbered after the vehicles.
    """
    snapshot, sites, zeros = round_context.snapshot, round_context.sites, np.zeros(len(rows))
    parent = np.full(len(rows), NOBODY)
    sojourn_s, up_bps, down_bps = np.zeros((3, len(rows)))
    if len(sites):
        senders = Senders(
            snapshot.ids[rows], snapshot.xy[rows], snapshot.velocity[rows], np.ones(len(rows), int), zeros, zeros
        )
        problem = round_context.router.build_problem(senders, sites, 1, round_context.round)
        hops = problem.choices
        best = np.arange(len(rows)), np.where(hops.site != NOBODY, hops.sojourn_s, -1).argmax(axis=1)
        site, signal_hz, sojourn_s = hops.site[best], hops.signal_hz[best], hops.sojourn_s[best]
        parent = np.where(site == NOBODY, NOBODY, len(round_context.world.names) + sites.ids[site])
        up_bps[:] = problem.rate_bps(signal_hz, site, 1)
        down_bps[:] = problem.rate_bps(signal_hz * sites.tx_w[site] / problem.vehicles.tx_w, site, 1)
    head_rows = round_context.clusters.head[rows]
    is_member = head_rows != rows
    parent[is_member] = snapshot.ids[head_rows[is_member]]
    sojourn_s[is_member], up_bps[is_member] = round_context.predict_head_links(rows[is_member])
    down_bps[is_member] = up_bps[is_member]
    return parent, sojourn_s, up_bps, down_bps
