"""An app whose model records which vehicles' updates it contains.

Vehicle `vN` adds 1 to `w[N]`, has `1 + N % 5` samples, and reports the checksum of the model that it received as its loss.
"""

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

MODEL_SIZE = 16

app = ClientApp()
node_configs = []
"""Of every call to `train` in this process."""
links = []
"""Of every reply that a `RecordingFedAvg` received."""


class RecordingFedAvg(FedAvg):
    def aggregate_train(self, server_round, replies):
        links.extend(dict(reply.content["link"]) for reply in replies)
        return super().aggregate_train(server_round, replies)


def halve_by_staleness(staleness):
    return 0.5**staleness


def create_model():
    return ArrayRecord({"w": Array(np.zeros(MODEL_SIZE))})


def compute_checksum(arrays):
    return float(arrays["w"].numpy() @ np.sqrt(np.arange(1, MODEL_SIZE + 1)))


def evaluate_model(server_round, arrays):
    return MetricRecord({"checksum": compute_checksum(arrays)})


@app.train()
def train(message, context):
    """`run_config` may have `fault` for vehicle `v1`, `processed` samples, and `noise` that grows with each call."""
    node_configs.append(dict(context.node_config))
    index, config, arrays = int(context.node_config["name"][1:]), context.run_config, message.content["arrays"]
    memory = context.state.setdefault("memory", ConfigRecord({"call_count": 0}))
    memory["call_count"] += 1
    fault = config.get("fault") if index == 1 and memory["call_count"] % 2 == 0 else None
    if fault == "raise":
        raise ValueError("injected fault")
    weights = arrays["w"].numpy().copy()
    weights[index] += np.nan if fault == "nan" else 1
    weights += config.get("noise", 0) * memory["call_count"] * np.random.normal(size=MODEL_SIZE)  # noqa: NPY002
    metrics = MetricRecord({"num-examples": 1 + index % 5, "train_loss": compute_checksum(arrays)})
    if "processed" in config:
        metrics["samples-processed"] = config["processed"]
    return Message(RecordDict({"arrays": ArrayRecord({"w": Array(weights)}), "metrics": metrics}), reply_to=message)
