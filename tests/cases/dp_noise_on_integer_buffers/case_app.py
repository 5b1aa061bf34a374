"""The integer or boolean buffer is constant."""

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


def build_model():
    return ArrayRecord(
        {
            name: Array(value)
            for name, value in {"weight": np.zeros(4, np.float32), "position_ids": np.arange(12)}.items()
        }
    )


@app.train()
def train(message, context):
    index = context.node_config["partition-id"]
    arrays = {name: value.numpy() for name, value in message.content["arrays"].items()}
    arrays["weight"] = arrays["weight"] + 0.1
    metrics = MetricRecord({"num-examples": 11 + 6 * index, "train_loss": 1.0})
    record = ArrayRecord({name: Array(np.asarray(value)) for name, value in arrays.items()})
    return Message(RecordDict({"arrays": record, "metrics": metrics}), reply_to=message)
