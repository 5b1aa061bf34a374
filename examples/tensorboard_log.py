"""Logs each round's metrics for TensorBoard. Needs `pip install tensorboard`; view with `tensorboard --logdir logs`."""

from torch.utils.tensorboard import SummaryWriter

from motorcade.server import Scenario, run

with SummaryWriter("logs") as writer:

    def log_round(metrics):
        for service, row in metrics.items():
            # Only the rounds that were scored have "accuracy" and "loss".
            for column in row.keys() & {"accuracy", "loss", "delivered", "simulated_s", "energy_j"}:
                writer.add_scalar(f"{service}/{column}", row[column], row["round"])

    run(Scenario.load("city", {"duration_s": 60}), on_round=log_round)
