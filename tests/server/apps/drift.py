"""A Flower app with no torch, whose model moves towards 1. Its run config can make it misbehave."""

import os
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()
FIRST_STEP = []
"""Kept from the first message on, as apps keep their partitioned data."""


def model():
    return ArrayRecord([np.zeros(4)])


def score(server_round, arrays):
    error = float(np.abs(1 - arrays.to_numpy_ndarrays()[0]).mean())
    return MetricRecord({"error": error})


@app.train()
def train(message, context):
    config = context.run_config
    if "broken_while" in config and Path(config["broken_while"]).exists():
        if config.get("fault") == "exit":
            os._exit(7)
        if config.get("fault") == "raise":
            raise ValueError("no data")
        if config.get("fault") == "hang":
            Path(config["broken_while"]).write_text(str(os.getpid()))
            time.sleep(600)
    if context.node_config["partition-id"] == config.get("fails", -1):
        raise ValueError("=1+1 <script>")
    FIRST_STEP.append(config.get("step", 0.3))
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    weights = weights + FIRST_STEP[0] * (1 - weights)
    metrics = MetricRecord({"num-examples": 1 + context.node_config["partition-id"]})
    return Message(RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics}), reply_to=message)
