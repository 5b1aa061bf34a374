"""Flower's fixedclipping_mod already clips the update."""

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import fixedclipping_mod

app = ClientApp()


def build_model():
    return ArrayRecord(
        {
            name: Array(value)
            for name, value in {
                "weight": np.zeros(4, np.float32),
                "norm.num_batches_tracked": np.array(0, np.int64),
            }.items()
        }
    )


@app.train(mods=[fixedclipping_mod])
def train(message, context):
    index = context.node_config["partition-id"]
    arrays = {name: value.numpy() for name, value in message.content["arrays"].items()}
    arrays["weight"] = arrays["weight"] + 0.1
    arrays["norm.num_batches_tracked"] = arrays["norm.num_batches_tracked"] + 10
    metrics = MetricRecord({"num-examples": 11 + 6 * index, "train_loss": 1.0})
    record = ArrayRecord({name: Array(np.asarray(value)) for name, value in arrays.items()})
    return Message(RecordDict({"arrays": record, "metrics": metrics}), reply_to=message)
