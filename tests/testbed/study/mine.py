"""A user's app and strategies. They log each call, and the app blocks while a test's file `hold-ROUND` exists."""

import time
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

STUDY_DIRECTORY = Path(__file__).parent
app = ClientApp()


def build_small_model():
    return ArrayRecord({"w": Array(np.zeros(1000, np.float32))})


def build_large_model():
    return ArrayRecord({"w": Array(np.arange(12_500_000, dtype=np.float32))})


@app.train()
def train(message, context):
    server_round, partition = message.content["config"]["server-round"], context.node_config["partition-id"]
    print(f"trains in round {server_round}.", flush=True)
    while (STUDY_DIRECTORY / f"hold-{server_round}").exists():
        time.sleep(0.05)
    memory = context.state.setdefault("memory", ConfigRecord({"calls": 0}))
    memory["calls"] += 1
    w = message.content["arrays"]["w"].numpy() + np.float32(memory["calls"] * partition**2)
    content = {"arrays": ArrayRecord({"w": Array(w)}), "metrics": MetricRecord({"num-examples": 1 + partition})}
    return Message(RecordDict(content), reply_to=message)


@app.evaluate()
def evaluate(message, context):
    weight_sum = float(message.content["arrays"]["w"].numpy().sum()) + context.node_config["partition-id"]
    metrics = MetricRecord({"num-examples": 1, "weight_sum": weight_sum})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


class LoggingFedAvg(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        print(f"averages in round {server_round}.", flush=True)
        return super().configure_train(server_round, arrays, config, grid)


class DecayingFedAvg(FedAvg):
    """A child's weight decreases with each of its replies."""

    def __init__(self):
        super().__init__()
        self.reply_counts = {}

    def aggregate_train(self, server_round, replies):
        for reply in replies:
            child = reply.metadata.src_node_id
            self.reply_counts[child] = self.reply_counts.get(child, 0) + 1
            reply.content["metrics"]["num-examples"] /= self.reply_counts[child] + child
        return super().aggregate_train(server_round, replies)
