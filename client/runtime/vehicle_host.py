"""The vehicles that one process hosts: it turns their requests into Flower messages for each service's app."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict

from ...hierarchy.protocol.flower_compat import build_array_record, build_message, build_unchecked_record
from ...hierarchy.protocol.messages import NodeRequest, NodeResponse
from ...sim.core.exceptions import format_user_error
from ...sim.core.failures import raise_if_fatal, stop_on_fatal_error
from ...sim.core.plugins import load_plugin
from ...sim.core.rng import SeedKey, derive_seed, seed_global_rngs
from ..services.registry import BUILT_IN_APPS
from .mods import isolate_mod_randomness
from .responses import build_response
from .watchdog import Watchdog

NO_EVALUATION = "the app has no evaluate function"

VehicleStates = dict[tuple[str, int], RecordDict]
"""`context.state`, by service and vehicle."""


class VehicleHost:
    def __init__(
        self, scenario_json: str, node_config: Mapping[str, Any] | None = None, *, keeps_device_models: bool = False
    ) -> None:
        """An app is loaded at its first request. With `keeps_device_models`, an update may be a `DeviceModel`."""
        self.scenario_json = scenario_json
        self.scenario = json.loads(scenario_json)
        self.node_config = dict(node_config or {})
        self.states: VehicleStates = {}
        self.keeps_device_models = keeps_device_models
        self.run_id = derive_run_id(self.scenario)
        self._get_external_app = cache(self._load_external_app)
        self._seed_key: tuple[SeedKey, ...] = ()
        """Of the current call to a user's app."""

    def run_requests(self, requests: list[NodeRequest]) -> list[NodeResponse]:
        return list(self.stream_responses(requests))

    def stream_responses(self, requests: list[NodeRequest]) -> Iterator[NodeResponse]:
        """Yield a response for each request, in order. An app's exception becomes its reason, unless it is fatal.

        A ClientApp's call, or a built-in app's chunk, runs when its first response is requested.
        """
        batches: dict[str, list[NodeRequest]] = defaultdict(list)
        for request in requests:
            batches[request.service].append(request)
        with Watchdog() as watchdog:
            replies = {service: self._call_app(batch, watchdog) for service, batch in batches.items()}
            for request in requests:
                with stop_on_fatal_error(f"services.{request.service}.app"):
                    response = build_response(request, next(replies[request.service]), self.keeps_device_models)
                yield response

    def release_nodes(self, vehicles: Iterable[int]) -> None:
        for vehicle in vehicles:
            for service in self.scenario["services"]:
                self.states.pop((service, vehicle), None)

    def get_unavailable_nodes(self) -> set[int]:
        return set()

    def get_state(self) -> VehicleStates:
        return self.states

    def load_state(self, states: VehicleStates) -> None:
        self.states.update(states)

    def _call_app(self, requests: list[NodeRequest], watchdog: Watchdog) -> Iterator[Message]:
        """Return the replies to the `requests` of one service, lazily."""
        if (app := self.scenario["services"][requests[0].service]["app"]) in BUILT_IN_APPS:
            return self._call_built_in_app(app, requests, watchdog)
        return (self._call_external_app(request, watchdog) for request in requests)

    def _call_built_in_app(self, app: str, requests: list[NodeRequest], watchdog: Watchdog) -> Iterator[Message]:
        messages, contexts, array_records = [], [], {}
        for request in requests:
            if (key := tuple(map(id, request.message.model.values()))) not in array_records:
                array_records[key] = build_array_record(request.message.model)
            config = _build_config(request, brief=request.observation_bytes, step=request.step)
            records = {"arrays": array_records[key], "config": config, **request.message.extras}
            messages.append(self._build_message(request, records))
            contexts.append(self._build_context(request, {"scenario": self.scenario_json, "service": request.service}))
        description = self._describe_call(requests[0], f"{len(requests)} vehicles")
        reply_count = 0
        try:
            with watchdog.watch_call(description):
                replies = iter(BUILT_IN_APPS[app].load_train_function()(messages, contexts))
            while reply_count < len(messages):
                with watchdog.watch_call(description):
                    reply = next(replies)
                reply_count += 1
                yield reply
        except (Exception, SystemExit) as error:
            raise_if_fatal(error, description)
            for message in messages[reply_count:]:
                yield Message(Error(0, format_user_error(error)), reply_to=message)

    def _call_external_app(self, request: NodeRequest, watchdog: Watchdog) -> Message:
        """Each vehicle has records of its own, since an app may empty them."""
        payload = request.message
        records = {payload.names[0]: build_array_record(payload.model), payload.names[1]: _build_config(request)}
        records |= {name: record.copy() for name, record in payload.extras.items()}
        message = self._build_message(request, records)
        run_config = {"num-server-rounds": self.scenario["rounds"]}
        context = self._build_context(request, run_config | self.scenario["services"][request.service]["run_config"])
        description = self._describe_call(request, request.node_config["name"])
        self._seed_key = self.scenario["seed"], request.service, request.node, request.step, payload.message_type
        try:
            with watchdog.watch_call(description):
                app = self._get_external_app(request.service)
                seed_global_rngs(*self._seed_key)
                reply = app(message, context)
            if not isinstance(reply, Message):
                raise TypeError(f"the app returned a {type(reply).__name__}, and not a Message")
        except (Exception, SystemExit) as error:
            raise_if_fatal(error, description)
            if str(error).startswith("No evaluate function registered"):
                return Message(Error(0, NO_EVALUATION), reply_to=message)
            return Message(Error(0, format_user_error(error)), reply_to=message)
        self.states[request.service, request.node] = context.state
        return reply

    def _load_external_app(self, service: str) -> Any:
        settings = self.scenario["services"][service]
        app = load_plugin(f"services.{service}.app", settings["app"], {}, self.scenario["modules"])
        if settings["repeatable_noise"]:
            return app
        return isolate_mod_randomness(app, lambda: seed_global_rngs(*self._seed_key))

    def _describe_call(self, request: NodeRequest, vehicles: str) -> str:
        app, message_type = self.scenario["services"][request.service]["app"], request.message.message_type
        return f"services.{request.service}.app ({app}, {message_type} on {vehicles} in round {request.round})"

    def _build_message(self, request: NodeRequest, records: dict[str, Any]) -> Message:
        payload = request.message
        message_type = f"{payload.message_type}.{payload.action}" if payload.action else payload.message_type
        return build_message(message_type, request.round, 0, request.node, records, self.run_id)

    def _build_context(self, request: NodeRequest, run_config: dict[str, Any]) -> Context:
        if (request.service, request.node) not in self.states:
            self.states[request.service, request.node] = RecordDict()
        state = self.states[request.service, request.node]
        return Context(self.run_id, request.node, self.node_config | request.node_config, state, run_config)


def derive_run_id(scenario: dict[str, Any]) -> int:
    """Return a positive int64 that identifies `scenario`, in every engine and after a resume that extends it."""
    ignored_keys = "rounds", "duration_s", "modules", "memory_budget_bytes"
    settings = {key: value for key, value in scenario.items() if key not in ignored_keys}
    return derive_seed(json.dumps(settings, sort_keys=True)) % (2**63 - 1) + 1


def _build_config(request: NodeRequest, **entries: Any) -> ConfigRecord:
    config = request.message.config | request.config | {"server-round": request.round} | entries
    return build_unchecked_record(ConfigRecord, config)
