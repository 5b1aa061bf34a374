import pytest
from safetensors.numpy import load_file

from motorcade.server import Scenario, run

APP = """
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()

def network():
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.ReLU(), torch.nn.Linear(8, 2))

def prepare(message, context):
    net = network()
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    x = torch.randn(context.run_config["batch-size"], 4)
    return net, x, (x[:, 0] > 0).long()

@app.train()
def train(message, context):
    net, x, y = prepare(message, context)
    for _ in range(5):
        net.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(x), y)
        loss.backward()
        for weight in net.parameters():
            weight.data -= message.content["config"]["lr"] * weight.grad
    metrics = MetricRecord({"train_loss": loss.item(), "num-examples": len(x)})
    return Message(RecordDict({"weights": ArrayRecord(net.state_dict()), "facts": metrics}), reply_to=message)

@app.evaluate()
def evaluate(message, context):
    net, x, y = prepare(message, context)
    right = (net.eval()(x).argmax(1) == y).float().mean().item()
    metrics = MetricRecord({"eval_acc": right, "both": [1.0, 2.0], "num-examples": len(x)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
"""
SCENARIO = """
preset = "testbed"
rounds = 4
[services.mine]
app = "client:app"
model = "client:network"
config = { lr = 0.3 }
evaluate_every = 3
"""


@pytest.mark.parametrize(
    "override",
    [
        "seed=0",
        "links.codec=int8",
        'tiers.all={strategy="QFedAvg", options={client_learning_rate=0.3, q=0}}',
        'tiers.cluster={strategy="DifferentialPrivacyServerSideFixedClipping", options={noise_multiplier=0, clipping_norm=99}}',
    ],
)
def test_a_torch_app_with_batch_norm_beside_the_scenario_learns_and_is_evaluated(read, tmp_path, override):
    (tmp_path / "client.py").write_text(APP)
    (tmp_path / "city.toml").write_text(SCENARIO)
    (tmp_path / "pyproject.toml").write_text("[tool.flwr.app.config]\nbatch-size = 32")
    scenario = Scenario.load(tmp_path / "city.toml", [override])
    assert run(scenario, tmp_path / "a")["services"]["mine"]["eval_acc"] > 0.85
    assert [row["both.1"] for row in read(tmp_path / "a", "rounds")] == ["", "", pytest.approx(2), pytest.approx(2)]
    assert load_file(tmp_path / "a" / "mine.safetensors")["1.num_batches_tracked"] == 20
    run(scenario, tmp_path / "b")
    assert (tmp_path / "a" / "rounds.csv").read_bytes() == (tmp_path / "b" / "rounds.csv").read_bytes()
