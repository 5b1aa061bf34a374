"""A ClientApp in NumPy alone: softmax regression on points that each vehicle draws for itself.

It does not import Motorcade. With `poisoned` in its run config, that fraction of vehicles attacks the model.
"""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

CLASS_COUNT = 5
FEATURE_COUNT = 20
CLASS_CENTERS = np.random.default_rng(0).normal(0, 0.6, (CLASS_COUNT, FEATURE_COUNT))

app = ClientApp()


def first_model():
    return ArrayRecord([np.zeros((FEATURE_COUNT, CLASS_COUNT), np.float32), np.zeros(CLASS_COUNT, np.float32)])


def points(partition, split_index, count):
    rng = np.random.default_rng([partition, split_index])
    labels = rng.integers(CLASS_COUNT, size=count)
    return CLASS_CENTERS[labels] + rng.normal(size=(count, FEATURE_COUNT)), labels


def odds(x, weight, bias):
    logits = x @ weight + bias
    logits = np.exp(logits - logits.max(axis=1, keepdims=True))
    return logits / logits.sum(axis=1, keepdims=True)


@app.train()
def train(message: Message, context: Context) -> Message:
    partition = context.node_config["partition-id"]
    partition_count = context.node_config["num-partitions"]
    x, labels = points(partition, 0, 40 + partition % 20)
    initial = message.content["arrays"].to_numpy_ndarrays()
    weight, bias = (array.copy() for array in initial)
    learning_rate = context.run_config.get("learning-rate", 0.2)
    for _ in range(5):
        error = (odds(x, weight, bias) - np.eye(CLASS_COUNT)[labels]) / len(x)
        weight -= learning_rate * x.T @ error
        bias -= learning_rate * error.sum(axis=0)
    loss = -np.log(odds(x, weight, bias)[np.arange(len(x)), labels] + 1e-12).mean()
    if partition < context.run_config.get("poisoned", 0) * partition_count:
        weight, bias = initial[0] - 10 * (weight - initial[0]), initial[1] - 10 * (bias - initial[1])
    metrics = MetricRecord({"num-examples": len(x), "train_loss": float(loss)})
    return Message(RecordDict({"arrays": ArrayRecord([weight, bias]), "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    x, labels = points(context.node_config["partition-id"], 1, 50)
    predictions = odds(x, *message.content["arrays"].to_numpy_ndarrays()).argmax(axis=1)
    metrics = MetricRecord({"num-examples": len(x), "accuracy": float(np.mean(predictions == labels))})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
