"""The memory budget, chunks and the capacity check, on whole runs."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from flwr.app import ArrayRecord
from safetensors.numpy import load_file

from motorcade.client.app import decode_value, encode_value, run_chunk
from motorcade.hierarchy.protocol.spill import ArrayStore
from motorcade.server import InputError, Scenario, run
from motorcade.server.engines import remote_hosts
from motorcade.server.engines.local import LocalEngine
from motorcade.server.engines.remote_hosts import HostFailure, RemoteHosts
from motorcade.server.federation.scheduler import Federation
from motorcade.server.runner import capacity

LARGE = ("road.vehicles=24", "services.toy.app=large:app", "services.toy.model=large:create_model")
MODEL_BYTES = 2 * 64 * 32 * 4 + 8


class InlineHosts(RemoteHosts):
    """Two hosts in this process, which record the sizes of their answers."""

    def __init__(self, failing_node=None):
        super().__init__([0, 1])
        self.failing_node = failing_node
        self.answer_sizes = {0: [], 1: []}

    def _send_chunks(self, chunks):
        answers = {}
        for node, chunk in chunks.items():
            data = encode_value(run_chunk(*decode_value(encode_value(chunk)), node_config={}))
            self.answer_sizes[node].append(len(data))
            answers[node] = HostFailure("timeout") if node == self.failing_node else decode_value(data)
        return answers

    def create_engine(self, federation):
        self.assign_vehicles(federation.scenario.model_dump_json(), federation.learners)
        return LocalEngine(federation.aggregation_config, self)


@pytest.fixture
def spilled_sizes(monkeypatch):
    sizes, spill_array = [], ArrayStore._spill_array
    monkeypatch.setattr(
        ArrayStore, "_spill_array", lambda store, array: sizes.append(array.nbytes) or spill_array(store, array)
    )
    return sizes


@pytest.mark.parametrize(
    "overrides",
    [
        ("tiers.hap.strategy=FedAdam",),
        ("tiers.all.strategy=FedMedian", "links.codec=int8"),
        ("tiers.all.trigger=buffer", "tiers.all.buffer_size=2", "clusters.method=none"),
    ],
)
def test_the_budget_changes_no_result_even_on_resuming(toy, read_results, tmp_path, spilled_sizes, overrides):
    scenario = toy(*LARGE, *overrides, "rounds=4")
    run(scenario, tmp_path / "memory", report=False)
    assert not spilled_sizes
    for round_count, budget_bytes in ((1, 1e9), (2, 0), (3, 5 * MODEL_BYTES), (4, 0)):
        changed = scenario.changed(f"rounds={round_count}", f"memory_budget_bytes={budget_bytes}")
        run(changed, tmp_path / "disk", resume=True, report=False)
    assert {64 * 32 * 4, 64 * 32 * 8} <= set(spilled_sizes)  # models and states
    assert read_results(tmp_path / "disk") == read_results(tmp_path / "memory")
    frozen = np.random.default_rng(0).normal(size=(2, 64, 32))[1].astype(np.float32)
    np.testing.assert_array_equal(load_file(tmp_path / "disk" / "toy.safetensors")["frozen"], frozen)


@pytest.mark.parametrize("app", ["offloading", "classify", "torch"])
def test_the_budget_changes_no_result_of_a_built_in_app(read_results, tmp_path, spilled_sizes, app):
    overrides = [f"services.learn.app={app}", "road.vehicles=12", "rounds=2", "routing.planner=mdp"]
    if app == "torch":
        (tmp_path / "network.py").write_text(
            "from torch import nn\n"
            "def create(): return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.Linear(32, 10))"
        )
        overrides += [f"modules={tmp_path}", "services.learn.model=network:create"]
    scenario = Scenario.load(None, overrides)
    run(scenario, tmp_path / "memory", report=False)
    run(scenario.changed("memory_budget_bytes=0"), tmp_path / "disk", report=False)
    assert spilled_sizes and read_results(tmp_path / "disk") == read_results(tmp_path / "memory")


def test_a_run_and_its_resumption_allocate_far_less_than_all_updates_and_states(toy, tmp_path):
    (tmp_path / "megabyte.py").write_text(
        "import numpy as np\nfrom flwr.app import *\nfrom flwr.clientapp import ClientApp\n"
        "app = ClientApp()\n"
        "def create_model(): return ArrayRecord([np.zeros(250_000, np.float32)])\n"
        "@app.train()\n"
        "def train(message, context):\n"
        "    (array,) = message.content['arrays'].to_numpy_ndarrays()\n"
        "    context.state['copy'] = ArrayRecord([array])\n"
        "    content = {'arrays': ArrayRecord([array + 1]), 'metrics': MetricRecord({'num-examples': 1})}\n"
        "    return Message(RecordDict(content), reply_to=message)\n"
    )
    app = f"modules={tmp_path}", "services.toy.app=megabyte:app", "services.toy.model=megabyte:create_model"
    scenario = toy(*app, "road.vehicles=40", "services.toy.model_bytes=1000", "memory_budget_bytes=2e6", "rounds=1")
    run(scenario, tmp_path / "out", report=False)  # imports and compiles
    tracemalloc.start()
    try:
        run(scenario.changed("rounds=2"), tmp_path / "out", resume=True, report=False)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20e6  # of 80e6
    assert load_file(tmp_path / "out" / "toy.safetensors")["0"] == pytest.approx(2)


def test_chunks_are_bounded_from_the_first_round_and_change_no_result(toy, read_results, tmp_path, monkeypatch):
    monkeypatch.setattr(remote_hosts, "MAX_CHUNK_BYTES", max_bytes := 200_000)
    scenario, hosts = toy(*LARGE, "memory_budget_bytes=0"), InlineHosts()
    run(scenario, tmp_path / "local", report=False)
    run(scenario, tmp_path / "remote", engine=hosts.create_engine, report=False)
    assert max_bytes / 2 < max(hosts.answer_sizes[0] + hosts.answer_sizes[1]) < max_bytes
    assert read_results(tmp_path / "remote") == read_results(tmp_path / "local")


def test_a_host_that_fails_gets_no_further_chunk_of_that_batch(toy, read, tmp_path, monkeypatch):
    monkeypatch.setattr(remote_hosts, "MAX_CHUNK_BYTES", 1)
    hosts = InlineHosts(failing_node=1)
    run(toy(*LARGE, "rounds=1", "services.toy.evaluate_every=0"), tmp_path, engine=hosts.create_engine, report=False)
    reasons = [row["reason"] for row in read(tmp_path, "updates") if row["outcome"] == "failed"]
    assert len(hosts.answer_sizes[1]) == 1 < len(reasons) and set(reasons) == {"SuperNode 1: timeout"}
    assert {hosts.node_by_vehicle[vehicle] for _, vehicle in hosts.states} == {0}
    assert all(isinstance(state["optimizer"], ArrayRecord) for state in hosts.states.values())


def test_the_estimate_counts_updates_workers_and_what_a_strategy_holds(toy):
    def estimate(*overrides, worker_count=0):
        federation = Federation(toy(*LARGE, "memory_budget_bytes=1e4", *overrides))
        return capacity.estimate_capacity(federation, worker_count), len(federation.learners)

    base, learner_count = estimate()
    assert base == capacity.Capacity(1e4 + 6 * MODEL_BYTES, learner_count * MODEL_BYTES - 1e4)
    assert estimate(worker_count=2)[0].memory_bytes == base.memory_bytes + 12 * MODEL_BYTES
    assert estimate("services.toy.concurrency=3")[0].disk_bytes == 3 * MODEL_BYTES - 1e4
    robust, _ = estimate("tiers.hap.strategy=Krum", "sites.hap.cap=7")
    assert robust.memory_bytes == base.memory_bytes + 7 * MODEL_BYTES


@pytest.mark.parametrize(
    ("available", "message"),
    [((1e5, 1e9), r"needs about 0.000108 GB of memory"), ((1e9, 1e4), r"need about 0.000\d+ GB in .* 1e-05 GB free")],
)
def test_a_run_that_cannot_fit_is_refused_before_any_file_is_written(toy, tmp_path, monkeypatch, available, message):
    monkeypatch.setattr(capacity, "measure_capacity", lambda: capacity.Capacity(*available))
    with pytest.raises(InputError, match=message):
        run(toy(*LARGE, "memory_budget_bytes=1e4"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("engine", ["local", "flower"])
def test_a_worker_sees_the_gpus_and_has_one_thread(toy, read, offline, tmp_path, monkeypatch, engine):
    if engine == "flower":
        pytest.importorskip("ray")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    scenario = toy(*LARGE, "rounds=1", "services.toy.run_config.reports-environment=true")
    (tmp_path / "city.toml").write_text(scenario.to_toml())
    code = f"from motorcade.server import run; run('city.toml', 'out', engine='{engine}', workers=2, report=False)"
    subprocess.run([*offline, sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=300)
    (row,) = read(tmp_path / "out", "rounds")
    assert (row["train_gpu"], row["train_threads"]) == pytest.approx((3, 1))
