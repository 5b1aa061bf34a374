"""The planner's senders: when each cluster or lone learner will be ready to upload, and at what energy."""

import numpy as np

from ...hierarchy.forest import Senders
from ...hierarchy.prediction.bands import UPLOAD, predict_uploads
from ...sim.core.arrays import Floats, Ints
from ...sim.radio.links import V2V
from ...sim.radio.rates import compute_rate_bps
from .round_context import RoundContext
from .state import ControlPlane


def build_senders(simulation: ControlPlane, context: RoundContext) -> tuple[Senders, Ints]:
    """Return the senders of the selected learners of all services, and those learners' rows of the snapshot."""
    snapshot = context.snapshot
    bits, learner_counts, work_s = np.zeros((3, len(snapshot.ids)))
    for name, service in simulation.services.items():
        selected = simulation.progress[name].selected
        vehicles = np.fromiter(selected, np.int64, len(selected))
        rows = np.searchsorted(snapshot.ids, vehicles)
        bits[rows] += 8 * service.upload_bytes
        learner_counts[rows] += 1
        work_s[rows] += service.app.compute_training_s(vehicles, list(selected.values()))
    rows = np.flatnonzero(learner_counts)
    heads, sender = np.unique(context.clusters.head[rows], return_inverse=True)
    backlog_s = [simulation.cpu_free_s.get(vehicle, 0.0) - context.time_s for vehicle in snapshot.ids[rows].tolist()]
    end_s = np.maximum(backlog_s, 0.0) + work_s[rows]
    energy_j = work_s[rows] * simulation.scenario.vehicles.compute_w
    if (is_member := heads[sender] != rows).any():
        members = rows[is_member]
        end_s[is_member], radio_j = _predict_member_transfers(context, members, bits[members], end_s[is_member])
        energy_j[is_member] += radio_j
    ready_s = np.zeros(len(heads))
    np.maximum.at(ready_s, sender, end_s)
    senders = Senders(
        ids=snapshot.ids[heads],
        xy=snapshot.xy[heads],
        velocity=snapshot.velocity[heads],
        learners=np.bincount(sender, learner_counts[rows]).astype(np.int64),
        ready_s=ready_s,
        spent_j=np.bincount(sender, energy_j).astype(float),
    )
    return senders, rows


def _predict_member_transfers(
    context: RoundContext, members: Ints, bits: Floats, work_s: Floats
) -> tuple[Floats, Floats]:
    """Return when each member's upload ends, from when its head has the model, and the energy of its transfers."""
    snapshot, links = context.snapshot, context.world.links
    v2v, rx_w = links.settings.v2v, context.world.settings.vehicles.rx_w
    head = context.clusters.head[members]
    ground_m = np.linalg.norm(snapshot.xy[members] - snapshot.xy[head], axis=1)
    zeros = np.zeros(len(members))
    signal_hz = v2v.tx_w * links.compute_gain_over_noise(np.full(len(members), V2V), ground_m, zeros, zeros > 0)
    broadcast_s = np.zeros(len(snapshot.ids))
    if links.settings.downlink == "hops":
        np.maximum.at(broadcast_s, head, bits / compute_rate_bps(v2v.bandwidth_hz, signal_hz, links.rate_model))
    download_j = (v2v.tx_w / np.bincount(head)[head] + rx_w) * broadcast_s[head]

    uploads = np.zeros(len(members), UPLOAD)
    uploads["band"] = head if v2v.shared_band else members
    uploads["bandwidth_hz"] = v2v.bandwidth_hz
    uploads["max_rate_bps"] = np.inf
    uploads["signal_hz"] = signal_hz
    uploads["bits"] = bits
    uploads["start_s"] = broadcast_s[head] + work_s
    uploads["link_end_s"] = context.predict_head_links(members)[0]
    end_s, airtime_s = predict_uploads(uploads, links)
    return np.minimum(end_s, uploads["link_end_s"]), download_j + (v2v.tx_w + rx_w) * airtime_s
