"""A strategy that weights each child's update by its sojourn time."""

from flwr.serverapp.strategy import FedAvg


class BySojourn(FedAvg):
    def __init__(self, horizon_s=30.0, **options):
        super().__init__(**options)
        self.horizon_s = horizon_s

    def aggregate_train(self, server_round, replies):
        for reply in replies:
            weight = min(reply.content["link"]["sojourn_s"] / self.horizon_s, 1.0)
            reply.content["metrics"]["num-examples"] *= max(weight, 0.01)
        return super().aggregate_train(server_round, replies)
