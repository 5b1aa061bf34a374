"""Each update moves a 0-d parameter by 50."""

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


def build_model():
    return ArrayRecord(
        {
            name: Array(value)
            for name, value in {"weight": np.zeros(4, np.float32), "logit_scale": np.array(0, np.float32)}.items()
        }
    )


@app.train()
def train(message, context):
    index = context.node_config["partition-id"]
    arrays = {name: value.numpy() for name, value in message.content["arrays"].items()}
    arrays["logit_scale"] = arrays["logit_scale"] + 50
    metrics = MetricRecord({"num-examples": 11 + 6 * index, "train_loss": 1.0})
    record = ArrayRecord({name: Array(np.asarray(value)) for name, value in arrays.items()})
    return Message(RecordDict({"arrays": record, "metrics": metrics}), reply_to=message)
