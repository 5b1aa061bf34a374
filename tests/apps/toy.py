"""An app whose updates can be worked out by hand, with faults on request, and rules to go with it."""

import os
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from flwr.serverapp.strategy.strategy_utils import sample_nodes

FAULTS = (None, "raise", "nans", "shape", "huge", "empty", "negative", "unweighted")

app = ClientApp()


def first_model():
    return ArrayRecord({"w": Array(np.zeros(300, np.float32)), "steps": Array(np.array(0))})


def compute_step(partition):
    return np.sin(np.arange(300) * (partition + 1.0)).astype(np.float32)


def count_samples(partition):
    return 1 + partition % 7


@app.train()
def train(message, context):
    partition, config = context.node_config["partition-id"], context.run_config
    if config.get("fault") not in FAULTS:
        sys.exit(f"unknown fault {config['fault']!r}")
    fault = config.get("fault") if partition % config.get("every", 1) == 0 else None
    calls = context.state.setdefault("memory", ConfigRecord({"calls": 0}))
    calls["calls"] += 1
    time.sleep(config.get("sleep-s", 0))
    if (flag := config.get("flag")) and message.content["config"]["server-round"] == 2 and partition == 1:
        Path(flag).write_text(str(os.getpid()))
        time.sleep(3600)
    if fault == "raise":
        raise ValueError("the disk is on fire")
    w = message.content["arrays"].pop("w").numpy() + compute_step(partition) * (
        calls["calls"] if config.get("remember") else 1
    )
    w += np.random.normal(size=300) * config.get("noise", 0)  # noqa: NPY002
    w = {"nans": w * np.nan, "shape": w[:5], "huge": w.astype(float) * 1e300}.get(fault, w)
    arrays = ArrayRecord({"steps": Array(message.content["arrays"]["steps"].numpy()[...]), "w": Array(w)})
    metrics = MetricRecord({
        "num-examples": {"empty": 0, "negative": -1}.get(fault, count_samples(partition)),
        "train_loss": float(partition),
        "partitions": context.node_config["num-partitions"],
        "mu": message.content["config"].get("proximal-mu", 0),
        "lr": message.content["config"].get("lr", 0),
    })  # fmt: skip
    if fault == "unweighted":
        del metrics["num-examples"]
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def evaluate_model(server_round, arrays):
    return MetricRecord({"size": float(np.abs(arrays["w"].numpy()).sum()), "round": server_round})


def by_class(server_round, arrays):
    return {0: 0.5, 1: 0.25}


class RecordingFedAvg(FedAvg):
    links = []

    def aggregate_train(self, server_round, replies):
        RecordingFedAvg.links += [(server_round, dict(reply.content["link"])) for reply in replies]
        return super().aggregate_train(server_round, replies)


class Counting(FedAvg):
    """Its result depends on all that it has kept."""

    def __init__(self):
        super().__init__()
        self.reply_counts, self.rng = defaultdict(int), np.random.default_rng(1)

    def aggregate_train(self, server_round, replies):
        for reply in replies:
            self.reply_counts[reply.metadata.src_node_id] += 1
            reply.content["metrics"]["num-examples"] *= (
                self.reply_counts[reply.metadata.src_node_id] + self.rng.random()
            )
        return super().aggregate_train(server_round, replies)


class Decay(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        if server_round % 2 == 0:
            config["lr"] *= 0.5
        return super().configure_train(server_round, arrays, config, grid)


class Forgetful(FedAvg):
    def aggregate_train(self, server_round, replies):
        super().aggregate_train(server_round, replies)


class Mistaken(FedAvg):
    def aggregate_train(self, server_round, replies):
        return replies[0].content["link"]["sojourn"]


class Waiting(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        sample_nodes(grid, 1000, 1000)


class Unstorable(FedAvg):
    def __init__(self):
        super().__init__()
        self.thing = object()


learner_tables = []


def select_eastbound(learners, rng):
    learner_tables.append(learners)
    return learners.vx_mps > 0


def select_none(learners, rng):
    return []


def select_unknown_id(learners, rng):
    return [10**6]
