"""An app whose model and state are large enough to be spilled, and which reports its process's environment."""

import os

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


def create_model():
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=(64, 32)).astype(np.float32) for name in ("weight", "frozen")}
    return ArrayRecord({name: Array(array) for name, array in (arrays | {"steps": np.array(0)}).items()})


@app.train()
def train(message, context):
    model = {name: array.numpy() for name, array in message.content["arrays"].items()}
    velocity = np.random.normal(size=(32, 64)).T  # noqa: NPY002
    if context.state:
        velocity += 0.9 * context.state["optimizer"]["velocity"].numpy()
        assert context.state["optimizer"]["labels"].numpy()[-1] == "car"
    context.state["optimizer"] = ArrayRecord({"velocity": Array(velocity), "labels": Array(np.full(2000, "car"))})
    context.state["log"] = ConfigRecord({"last-round": message.content["config"]["server-round"]})
    model["weight"] += 0.01 * velocity
    model["steps"] += 1
    metrics = MetricRecord({"num-examples": 1 + context.node_config["partition-id"] % 5})
    if context.run_config.get("reports-environment"):
        metrics["gpu"] = int(os.environ["CUDA_VISIBLE_DEVICES"])
        metrics["threads"] = int(os.environ["OMP_NUM_THREADS"])
    arrays = ArrayRecord({name: Array(array) for name, array in model.items()})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
