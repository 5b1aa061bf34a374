"""A user's ClientApp, on the server's side."""

from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp

from ...hierarchy.protocol.flower_compat import build_array_record, is_legacy_app, read_array_record
from ...sim.core.arrays import Floats, Ints, Model, find_model_error
from ...sim.core.exceptions import InputError, RunError, format_user_error
from ...sim.core.plugins import load_plugin
from ...sim.core.rng import seed_global_rngs
from ...sim.world import World
from .base import REFERENCE_SAMPLE_COUNT, ServiceApp
from .settings import ExternalSettings


class ExternalApp(ServiceApp):
    def __init__(self, name: str, settings: ExternalSettings, world: World, module_directory: str) -> None:
        super().__init__(name, settings, world, module_directory)
        self.key = f"services.{name}"
        self.is_timed_by_reply = settings.cycles_per_sample is not None
        if not isinstance(app := load_plugin(f"{self.key}.app", settings.app, {}, module_directory), ClientApp):
            raise InputError(
                f'{self.key}.app: "{settings.app}" is a {type(app).__name__}, not a flwr.clientapp.ClientApp'
            )
        if is_legacy_app(app):
            raise InputError(
                f'{self.key}.app: "{settings.app}" has a client_fn, of Flower\'s older API; '
                "it needs the message API's @app.train(), as in examples/torch_app.py"
            )
        self.evaluate = settings.evaluate and load_plugin(
            f"{self.key}.evaluate", settings.evaluate, {}, module_directory
        )

    def count_samples(self, ids: Ints, configs: list[dict[str, Any]]) -> Floats:
        """Without `cycles_per_sample`, a call takes `work_s`. With it, predict from the replies so far."""
        if not self.is_timed_by_reply:
            return np.full(len(ids), float(REFERENCE_SAMPLE_COUNT))
        known = self.reported_samples[self.reported_samples > 0]
        return np.where(self.reported_samples[ids] > 0, self.reported_samples[ids], known.mean() if len(known) else 0.0)

    def create_initial_model(self) -> Model:
        create_model = load_plugin(f"{self.key}.model", self.settings.model, {}, self.module_directory)
        seed_global_rngs(self.world.seed, self.name, "model")
        try:
            created = create_model()
            if hasattr(created, "named_parameters"):
                self.declared_buffers = created.state_dict().keys() - dict(
                    created.named_parameters(remove_duplicate=False)
                )
            created = created.state_dict() if hasattr(created, "state_dict") else created
            model = read_array_record(created if isinstance(created, ArrayRecord) else ArrayRecord(created))
        except Exception as error:
            raise InputError(f"{self.key}.model: it must return an ArrayRecord; {format_user_error(error)}") from error
        if reason := find_model_error(model, model) if model else "it has no arrays":
            raise InputError(f"{self.key}.model: {reason}")
        return model

    def evaluate_round(self, model: Model, server_round: int) -> dict[str, Any]:
        if not self.evaluate:
            return {}
        seed_global_rngs(self.world.seed, self.name, "evaluate", server_round)
        try:
            return dict(self.evaluate(server_round, build_array_record(model)) or {})
        except Exception as error:
            raise RunError(f"{self.key}.evaluate failed in round {server_round}: {format_user_error(error)}") from error
