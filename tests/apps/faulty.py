"""Apps and plug-ins that exhaust memory, exit, hang or draw noise."""

import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import toy
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod
from flwr.serverapp.strategy import FedAvg

app = ClientApp()


@app.train()
def train(message, context):
    """Trigger `run_config["trigger"]` on partition 1 in round 2."""
    if context.node_config["partition-id"] == 1 and message.content["config"]["server-round"] == 2:
        match context.run_config.get("trigger"):
            case "numpy":
                np.empty(2**60, np.uint8)
            case "torch":
                import torch

                torch.empty(2**60, dtype=torch.uint8)
            case "chained":
                raise ValueError("cannot load the data") from MemoryError()
            case "exit":
                sys.exit(0)
            case "crash":
                os._exit(3)
            case "hang":
                while not Path(context.run_config["release-path"]).exists():
                    time.sleep(0.01)
    reply = toy.train(message, context)
    reply.content["metrics"]["loss"] = 100.0
    reply.content["metrics"]["run"] = context.run_id % 1000
    assert context.run_id == message.metadata.run_id > 0
    return reply


def build_float_model():
    return ArrayRecord({"w": Array(np.zeros(300, np.float32)), "steps": Array(np.zeros(1, np.float32))})


def pass_message(message, context, call_next):
    random.random()
    return call_next(message, context)


local_dp_app = ClientApp(mods=[LocalDpMod(clipping_norm=1.0, sensitivity=1.0, epsilon=1.0, delta=1e-5)])


@local_dp_app.train()
def return_model(message, context):
    content = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(content), reply_to=message)


noiseless_mod_app = ClientApp(mods=[pass_message])
noiseless_mod_app.train()(toy.train)


class ExitingFedAvg(FedAvg):
    def aggregate_train(self, server_round, replies):
        sys.exit(0)


def call_exit(*_):
    sys.exit(0)


def score_nan_from_round_2(server_round, arrays):
    return MetricRecord({"accuracy": 0.5, "loss": float("nan") if server_round >= 2 else 1.0})
