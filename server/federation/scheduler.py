"""The event loop, which serves every scenario and engine. docs/round.md describes the model."""

from collections import Counter
from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from ...hierarchy.aggregation.host import AggregatorHost
from ...hierarchy.router import Router
from ...sim.core.plugins import load_plugin
from ...sim.network.network import Network
from ...sim.radio.allocation import ALLOCATIONS
from ...sim.world import World
from ..config.scenario import Scenario
from ..config.validation import build_aggregation_config, check_trace_length, check_triggers, list_protected_tiers
from ..engines.base import Engine
from . import aggregation, handover, rounds, training, transfers, triggers
from .evaluation import evaluate_service
from .jobs import RoundRecords
from .lifecycle import settle_updates
from .records import build_log_records, sum_energy
from .results import collect_deferred_results
from .service import Service
from .state import ControlPlane

HANDLERS: dict[str, Callable[..., None]] = {
    # Routes and links.
    "plan": rounds.handle_plan,
    "link-end": handover.handle_link_end,
    "head-departure": handover.dissolve_cluster,
    "scan": handover.scan_for_parents,
    # A job, from its download to its upload.
    "serve": aggregation.serve_children,
    "route": transfers.handle_route,
    "broadcast": transfers.start_broadcast,
    "cancel": transfers.cancel_unused_transfer,
    "downloaded": triggers.handle_download,
    "train": training.start_training,
    "trained": training.finish_training,
    "uploaded": triggers.handle_upload,
    # Aggregation.
    "check": triggers.check_trigger,
    "deadline": triggers.handle_deadline,
    "siblings-done": triggers.handle_siblings_done,
    "idle": triggers.handle_idle_buffer,
    "aggregated": triggers.finish_aggregation,
    "restart": triggers.restart_node,
    "restart-children": triggers.restart_children,
    # The end of a round.
    "root-aggregated": rounds.handle_root_aggregation,
    "barrier": rounds.handle_barrier,
}
"""By the kind of event. The kinds are stored in checkpoints."""
STALL_TIMEOUT_S = 3600.0
"""Without a barrier or `duration_s`, a run stops when nothing reaches the root for this plus 100 times `work_s`."""


class Federation:
    """A run. Building it checks all input, and changes no file."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.world = world = World(scenario)
        self.aggregation_config = build_aggregation_config(scenario, world)
        aggregator_host = AggregatorHost(self.aggregation_config)
        router = Router(scenario.routing, world, scenario.modules)
        allocation = load_plugin("links.allocation", scenario.links.allocation, ALLOCATIONS, scenario.modules)
        self.services = [Service(name, table, world, scenario.modules) for name, table in scenario.services.items()]
        check_triggers(scenario, world, {service.name: len(service.learners) for service in self.services})
        self.simulation = ControlPlane(
            scenario=scenario,
            services=self.services,
            router=router,
            network=Network(world, allocation),
            weight_keys=aggregator_host.weight_keys,
            protected_tiers=list_protected_tiers(aggregator_host.templates),
        )
        if self.simulation.has_barrier:
            check_trace_length(scenario, world)
        self.vehicle_count = len(world.names)
        self.learners = np.unique(np.concatenate([service.learners for service in self.services])).tolist()
        """The vehicles that learn any service."""
        self.round = 0
        """The rounds that every service has completed."""
        self.rows: list[dict[str, Any]] = []
        """Of `rounds.csv`."""
        self.stop_reason = ""
        """Why the run ended before `rounds` or `duration_s`."""
        self.closing_energy: dict[str, dict[str, float]] = {}
        """By service, what it spent after its last round."""
        self.closing_scores: dict[str, dict[str, float]] = {}
        """By service, the scores of its last round if `evaluate_every_s` skipped them."""
        self._end_s = min(world.start_s + (scenario.duration_s or inf), world.mobility.end_s)
        self._has_reached_end = False

    @property
    def notes(self) -> Counter[str]:
        return self.simulation.notes

    @property
    def elapsed_s(self) -> float:
        return self.simulation.network.time_s - self.world.start_s

    @property
    def is_finished(self) -> bool:
        """Whether no further round can be completed."""
        simulation = self.simulation
        if all(simulation.completed_rounds.values()):
            return False
        is_trace_over = simulation.has_barrier and not simulation.is_round_open
        is_trace_over &= simulation.network.time_s + self.scenario.work_s > self.world.mobility.end_s
        has_all_rounds = any(progress.round >= self.scenario.rounds for progress in simulation.progress.values())
        return has_all_rounds or is_trace_over or self._has_reached_end or bool(self.stop_reason)

    def run_round(self, engine: Engine) -> RoundRecords | None:
        """Simulate until every service has completed its next round, and return their rows; None if the run ends."""
        simulation = self.simulation
        simulation.data_plane.connect(engine)
        while not all(simulation.completed_rounds.values()):
            if self.is_finished:
                return None
            self._run_events()
        self.round += 1
        return self._take_rows([completed.pop(0) for completed in simulation.completed_rounds.values()])

    def close(self, engine: Engine) -> RoundRecords:
        """End the run, and return its remaining rows. What is in progress becomes `pending`.

        The state is of no further use, so a checkpoint must be written first.
        """
        simulation = self.simulation
        simulation.data_plane.connect(engine)
        if self._has_reached_end:
            simulation.network.advance(self._end_s)
        for transfer_id in list(simulation.transfers):
            transfers.cancel_transfer(simulation, transfer_id, "pending")
        remaining = [records for completed in simulation.completed_rounds.values() for records in completed]
        for service in self.services:
            progress = simulation.progress[service.name]
            collect_deferred_results(simulation, service)
            self._settle_pending_updates(service)
            simulation.data_plane.execute()
            remaining.append(build_log_records(simulation, service))
            self.closing_energy[service.name] = sum_energy(simulation, progress.log)
            if self.scenario.evaluate_every_s and not service.app.primary_metric:
                self.closing_scores[service.name] = evaluate_service(simulation, service, progress.round, is_last=True)
        remaining.sort(key=RoundRecords.get_round)
        return self._take_rows(remaining)

    def get_state(self) -> dict[str, Any]:
        """Return the state for a checkpoint. The keys are part of the stored format: changing one needs a migration."""
        return {
            "round": self.round,
            "elapsed_s": self.elapsed_s,
            "rows": self.rows,
            "notes": dict(self.notes),
            "services": {service.name: service.get_state() for service in self.services},
            "simulation": self.simulation.get_state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.round = state["round"]
        self.rows = state["rows"]
        self.simulation.notes = Counter(state["notes"])
        for service in self.services:
            service.load_state(state["services"][service.name])
        self.simulation.load_state(state["simulation"])

    def _run_events(self) -> None:
        """Handle transfers' ends and events in order of time, until a service completes a round or the run ends."""
        simulation, network, events = self.simulation, self.simulation.network, self.simulation.events
        round_count = simulation.completed_round_count
        while simulation.completed_round_count == round_count:
            if (time_s := events.next_time_s) > network.time_s:
                # A checkpoint at the end of the run must not depend on where that end cuts a transfer.
                before = network.save() if time_s > self._end_s else None
                until_s = min(time_s, self._end_s)
                if (until_s < inf or network.active_count) and (receptions := network.advance(until_s)):
                    for reception in receptions:
                        transfers.handle_reception(simulation, reception)
                    continue
                if time_s == inf and self._end_s == inf:
                    self.stop_reason = "no further event was possible"
                    return
                if before:
                    network.load(before)
                    self._has_reached_end = True
                    return
            event = events.pop()
            HANDLERS[event.kind](simulation, *event.arguments)
            if event.kind == "plan" and self._has_stalled():
                return

    def _has_stalled(self) -> bool:
        simulation, timeout_s = self.simulation, STALL_TIMEOUT_S + 100 * self.scenario.work_s
        for name, progress in simulation.progress.items():
            is_unbounded = not simulation.has_barrier and self._end_s == inf
            if (
                is_unbounded
                and simulation.network.time_s - max(progress.last_arrival_s, progress.log.start_s) > timeout_s
            ):
                self.stop_reason = f"no update of services.{name} reached the root in {timeout_s:g} simulated seconds"
        return bool(self.stop_reason)

    def _settle_pending_updates(self, service: Service) -> None:
        simulation, time_s = self.simulation, self.simulation.network.time_s
        for update in simulation.progress[service.name].log.updates:
            if (
                update.outcome == "delivered"
            ):  # its root has aggregated, but the barrier that would save it did not come
                update.outcome = "pending"
        updates = [update for job in simulation.jobs.values() if job.service == service.name for update in job.updates]
        for aggregator in simulation.aggregators.values():
            if aggregator.service == service.name:
                updates += aggregator.updates
                updates += [update for job in (*aggregator.batch, *aggregator.inbox) for update in job.updates]
        for update in updates:
            if update.start_s is not None and update.start_s > time_s:
                update.start_s = update.trained_s = None
            elif update.trained_s is not None:
                update.trained_s = min(update.trained_s, time_s)
        settle_updates(
            simulation, service.name, [update for update in updates if update.download_s is not None], "pending"
        )

    def _take_rows(self, parts: list[RoundRecords]) -> RoundRecords:
        records = RoundRecords.concatenate(parts)
        self.rows += records.rounds
        return records
