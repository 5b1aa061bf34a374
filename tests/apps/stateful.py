"""A strategy whose state is in a torch module, its optimizer and a learning-rate scheduler."""

import torch
from flwr.app import Array
from flwr.serverapp.strategy import FedAvg


class LearnedStep(FedAvg):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.ones_(self.network.weight)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=0.1)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: 0.5**step)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        self.optimizer.zero_grad()
        (step := self.network(torch.ones(1)).square().sum()).backward()
        self.optimizer.step()
        self.scheduler.step()
        arrays["w"] = Array(arrays["w"].numpy() + step.item())
        return arrays, metrics
