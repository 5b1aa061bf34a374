"""The trainer against a plain loop with torch.optim, on every method and device."""

import random
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import Dataset

from motorcade.client.training import Job, Optimizer, Trainer
from motorcade.client.training.graphs import GraphCache
from motorcade.client.training.replica import Replica

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device is available")
GPU_CASES = [pytest.param("cuda:0", method, marks=needs_gpu) for method in ("vmap", "cuda-graphs", "loop")]
CPU_CASES = [("cpu", "vmap"), ("cpu", "loop")]
each_method = pytest.mark.parametrize(("device", "method"), CPU_CASES + GPU_CASES)
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])

BATCH_SIZE = 4
INPUTS = torch.from_numpy(np.random.default_rng(0).normal(size=(40, 12)))
LABELS = torch.from_numpy(np.random.default_rng(1).integers(3, size=40))


class Recurrent(nn.Module):
    def __init__(self, cls, width=5, **options):
        super().__init__()
        self.layer = cls(4, 5, **options)
        self.head = nn.Linear(width, 3)

    def forward(self, inputs):
        self.layer.flatten_parameters()
        sequence = inputs.view(-1, 3, 4)
        sequence = sequence if self.layer.batch_first else sequence.transpose(0, 1)
        _, state = self.layer(sequence)
        outputs, _ = self.layer(sequence, hx=state)
        return self.head(outputs.mean(dim=int(self.layer.batch_first)))


class Custom(nn.Module):
    """An MLP that applies `function(self, hidden)` to its hidden layer."""

    def __init__(self, function, persistent=True):
        super().__init__()
        self.function = function
        self.first = nn.Linear(12, 6)
        self.last = nn.Linear(6, 3)
        self.register_buffer("mean", torch.zeros(6), persistent=persistent)

    def forward(self, inputs):
        return self.last(self.function(self, self.first(inputs).tanh()))


class Tokens(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.embedding = nn.Embedding(3, 5, **options)
        self.head = nn.Linear(5, 3)
        self.head.weight = self.embedding.weight

    def forward(self, inputs):
        return self.head(self.embedding(inputs.abs().long().clamp(max=2)).mean(dim=1))


class Augmented(Dataset):
    def __len__(self):
        return len(INPUTS)

    def __getitem__(self, index):
        noise = torch.randn(12, dtype=torch.float64) + random.random() + np.random.rand()  # noqa: NPY002
        return INPUTS[index] + 0.1 * noise, int(LABELS[index])


def subtract_running_mean(module, hidden):
    module.mean = 0.5 * module.mean + 0.5 * hidden.detach().mean(dim=0)
    return hidden - module.mean


def limit_weight_norm(module, hidden):
    module.last.weight.data = module.last.weight.data.renorm(2, 0, 0.3)
    return hidden


def create_mlp(*middle, width=6):
    return nn.Sequential(nn.Linear(12, width), *middle, nn.Tanh(), nn.Linear(width, 3))


def create_frozen():
    module = create_mlp()
    module[0].requires_grad_(False)
    return module


def create_with_unused_layer():
    module = Custom(lambda module, hidden: hidden)
    module.unused = nn.Linear(2, 2)
    return module


def create_cnn():
    layers = nn.Unflatten(1, (2, 2, 3)), nn.Conv2d(2, 4, 2, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 3)).to(memory_format=torch.channels_last)


MODELS = {
    "mlp": create_mlp,
    "wide": lambda: create_mlp(width=2100),
    "batch-norm": lambda: create_mlp(nn.BatchNorm1d(6)),
    "layer-norm": lambda: create_mlp(nn.LayerNorm(6)),
    "cnn": create_cnn,
    "dropout": lambda: create_mlp(nn.Dropout(0.3), nn.Linear(6, 6), nn.Dropout(0.5, inplace=True)),
    "lstm": lambda: Recurrent(nn.LSTM, num_layers=2, batch_first=True),
    "lstm-projected": lambda: Recurrent(nn.LSTM, 4, proj_size=2, bidirectional=True, num_layers=2),
    "lstm-dropout": lambda: Recurrent(nn.LSTM, num_layers=2, dropout=0.4),
    "gru": lambda: Recurrent(nn.GRU, 10, bidirectional=True),
    "rnn": lambda: Recurrent(nn.RNN, nonlinearity="relu", bias=False),
    "frozen": create_frozen,
    "tied": Tokens,
    "padded-embedding": lambda: Tokens(padding_idx=1),
    "shared-layer": lambda: create_mlp(*[nn.Linear(6, 6)] * 2),
    "unused-layer": create_with_unused_layer,
    "assigned-buffer": lambda: Custom(subtract_running_mean),
}
UNBATCHABLE_MODELS = {
    "branch": lambda: Custom(lambda module, hidden: hidden * 2 if hidden.sum() > 0 else hidden),
    "noise": lambda: Custom(lambda module, hidden: hidden + torch.randn_like(hidden)),
    "python-random": lambda: Custom(lambda module, hidden: hidden * random.random()),
    "frequency-scaled-embedding": lambda: Tokens(scale_grad_by_freq=True),
    "transient-buffer": lambda: Custom(subtract_running_mean, persistent=False),
    "assigned-parameter": lambda: Custom(limit_weight_norm),
    "cumulative-batch-norm": lambda: create_mlp(nn.BatchNorm1d(6, momentum=None)),
}


def create_trainer(factory, device="cpu", method=None, data=(INPUTS, LABELS), **options):
    return Trainer(lambda: factory().double(), data, batch_size=BATCH_SIZE, device=device, method=method, **options)


def create_jobs(trainer):
    """Jobs with unequal sample counts, step counts, learning rates and starts."""
    rng = np.random.default_rng(2)
    start = trainer.layout.to_arrays(trainer.initial_row)
    other_start = {name: torch.tensor(array * 0.9 if array.ndim else array) for name, array in start.items()}
    lengths = [(10, {"epochs": 2}), (3, {"epochs": 3}), (14, {"epochs": 2}), (11, {"steps": 5}), (12, {"epochs": 1})]
    return [
        Job(
            start=other_start if index == 2 else start,
            indices=rng.choice(40, sample_count, replace=False),
            seed=100 + index,
            learning_rate=0.05 + 0.01 * index,
            **length,
        )
        for index, (sample_count, length) in enumerate(lengths)
    ]


def collect_rows(trainer, jobs):
    return torch.cat([chunk.rows for chunk in trainer.train(jobs)])


def list_batches(job):
    rng = np.random.default_rng(job.seed)
    size = min(BATCH_SIZE, len(job.indices))
    passes = [torch.tensor(rng.permutation(job.indices)).split(size) for _ in range(job.epochs or job.steps)]
    batches = [batch for batches in passes for batch in batches if job.epochs or len(batch) == size]
    return batches[: job.steps]


def train_plainly(factory, job, device, optimizer, loss, data):
    module = factory().double().to(device)
    module.load_state_dict({name: torch.as_tensor(value) for name, value in job.start.items()})
    parameters = {name: value for name, value in module.named_parameters() if value.requires_grad}
    start = {name: value.detach().clone() for name, value in parameters.items()}
    options = {"lr": job.learning_rate, "weight_decay": optimizer.weight_decay}
    if optimizer.name == "adam":
        reference = torch.optim.Adam(parameters.values(), **options)
    else:
        reference = torch.optim.SGD(parameters.values(), momentum=optimizer.momentum, **options)
    torch.manual_seed(job.seed)
    random.seed(job.seed)
    losses = []
    for step, batch in enumerate(list_batches(job)):
        if isinstance(data, Dataset):
            with torch.random.fork_rng([]):
                seed = int(np.random.SeedSequence(job.seed, spawn_key=[step]).generate_state(1)[0])
                for set_seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
                    set_seed(seed)
                inputs, targets = torch.utils.data.default_collate([data[index] for index in batch])
        else:
            inputs, targets = data[0][batch], data[1][batch]
        reference.zero_grad()
        value = loss(module(inputs.to(device)), targets.to(device))
        losses += [value.item()] * len(batch)
        for name, parameter in parameters.items():
            if job.proximal_mu:
                value = value + job.proximal_mu / 2 * (parameter - start[name]).square().sum()
            if job.correction:
                value = value + (parameter * torch.as_tensor(job.correction[name], device=device)).sum()
        value.backward()
        reference.step()
    return module.state_dict(), losses


def assert_equals_plain_loop(
    trainer, factory, jobs, optimizer=None, loss=functional.cross_entropy, data=(INPUTS, LABELS)
):
    for chunk in trainer.train(jobs):
        for index, job in enumerate(jobs[chunk.job_slice]):
            expected, losses = train_plainly(factory, job, trainer.device, optimizer or Optimizer(), loss, data)
            actual = trainer.layout.to_arrays(chunk.rows[index])
            assert list(actual) == list(expected)
            for name, array in actual.items():
                torch.testing.assert_close(torch.tensor(array), expected[name].cpu(), rtol=1e-7, atol=1e-8)
            assert chunk.mean_losses[index].item() == pytest.approx(np.mean(losses))
            assert (chunk.sample_counts[index], chunk.step_counts[index]) == (len(losses), len(list_batches(job)))


@each_method
@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_layer_equals_a_plain_loop(name, device, method):
    if device != "cpu" and (name, method) in {
        ("dropout", "vmap"),
        *(("lstm-dropout", m) for m in ("vmap", "cuda-graphs")),
    }:
        pytest.skip("CUDA's fused kernels draw other dropout masks from the same seed")
    trainer = create_trainer(MODELS[name], device, method)
    assert_equals_plain_loop(trainer, MODELS[name], create_jobs(trainer))


@each_device
@pytest.mark.parametrize("name", UNBATCHABLE_MODELS)
def test_a_module_that_vmap_cannot_run_falls_back_and_equals_a_plain_loop(name, device):
    trainer = create_trainer(UNBATCHABLE_MODELS[name], device)
    assert trainer.method != "vmap"
    assert_equals_plain_loop(trainer, UNBATCHABLE_MODELS[name], create_jobs(trainer))


@each_method
@pytest.mark.parametrize("name", ["frozen", "wide"])
@pytest.mark.parametrize("optimizer", [Optimizer(momentum=0.9, weight_decay=0.01), Optimizer("adam")], ids=str)
def test_optimizers_with_proximal_term_and_correction_equal_torch_optim(optimizer, name, device, method):
    trainer = create_trainer(MODELS[name], device, method, optimizer=optimizer, chunk_size=3)
    jobs = create_jobs(trainer)
    rng = np.random.default_rng(3)
    correction = {key: rng.normal(0, 0.1, jobs[0].start[key].shape) for key in trainer.layout.trainable_names}
    jobs[0] = replace(jobs[0], proximal_mu=0.5, correction=correction)
    jobs[2] = replace(jobs[2], proximal_mu=2.0)
    jobs[4] = replace(jobs[4], correction=correction)
    assert_equals_plain_loop(trainer, MODELS[name], jobs, optimizer)


@each_method
@pytest.mark.parametrize(("loss", "expected"), [("mse", functional.mse_loss), (nn.HuberLoss(), functional.huber_loss)])
def test_regression_losses_equal_a_plain_loop(loss, expected, device, method):
    data = (INPUTS, INPUTS[:, :3].sin())
    trainer = create_trainer(create_mlp, device, method, data, loss=loss)
    assert_equals_plain_loop(trainer, create_mlp, create_jobs(trainer), loss=expected, data=data)


@each_method
def test_a_loss_with_class_weights_and_ignored_labels_equals_a_plain_loop(device, method):
    class_weights = torch.tensor([1.0, 2.0, 5.0], dtype=torch.float64, device=device)
    loss = nn.CrossEntropyLoss(class_weights)
    data = (INPUTS, torch.where(torch.arange(40) % 15 == 0, -100, LABELS))
    trainer = create_trainer(create_mlp, device, method, data, loss=loss)
    assert_equals_plain_loop(trainer, create_mlp, create_jobs(trainer), loss=loss, data=data)


@each_method
def test_augmentation_equals_a_plain_loop(device, method):
    factory = MODELS["dropout" if device == "cpu" else "mlp"]
    trainer = create_trainer(factory, device, method, Augmented())
    assert_equals_plain_loop(trainer, factory, create_jobs(trainer), data=Augmented())


@each_method
@pytest.mark.parametrize("name", ["dropout", "lstm-dropout", "cnn"])
def test_a_result_depends_only_on_its_own_job(name, device, method):
    trainer = create_trainer(MODELS[name], device, method, Augmented())
    jobs = create_jobs(trainer)
    rows = collect_rows(trainer, jobs)
    assert torch.equal(collect_rows(trainer, jobs), rows)
    resumed = create_trainer(MODELS[name], device, method, Augmented(), chunk_size=trainer.chunk_size)
    assert torch.equal(collect_rows(resumed, jobs), rows)
    torch.testing.assert_close(collect_rows(trainer, jobs[::-1]).flip(0), rows)
    torch.testing.assert_close(torch.cat([collect_rows(trainer, [job]) for job in jobs]), rows)
    assert not torch.allclose(collect_rows(trainer, [replace(jobs[0], seed=100 + 2**40)]), rows[:1])


@each_device
@pytest.mark.parametrize("name", ["dropout", "lstm-dropout", "batch-norm", "gru"])
def test_many_jobs_in_float32_equal_single_jobs_with_the_default_method(name, device):
    trainer = Trainer(MODELS[name], (INPUTS, LABELS), batch_size=BATCH_SIZE, device=device)
    jobs = [
        Job(start=trainer.initial_row, indices=np.arange(12), seed=seed, learning_rate=0.1, steps=4)
        for seed in range(40)
    ]
    expected = torch.cat([collect_rows(trainer, [job]) for job in jobs[:3]])
    torch.testing.assert_close(collect_rows(trainer, jobs)[:3], expected)
    assert trainer.method == "vmap"


@each_method
def test_several_devices_split_the_jobs(device, method):
    devices = "cuda" if device != "cpu" and torch.cuda.device_count() > 1 else [device, device]
    trainer = create_trainer(MODELS["batch-norm"], devices, method)
    assert len(trainer.devices) > 1
    assert_equals_plain_loop(trainer, MODELS["batch-norm"], create_jobs(trainer))


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, repeats the recorded operators on the same memory, without the step's Python code."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.replay_count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            call = tree_map(lambda value: value.detach() if torch.is_tensor(value) else value, (args, kwargs, outputs))
            self.calls.append((operator, *call))
        return outputs

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        for operator, args, kwargs, outputs in self.calls:
            for output, value in zip(tree_leaves(outputs), tree_leaves(operator(*args, **(kwargs or {}))), strict=True):
                if torch.is_tensor(output):
                    output.copy_(value)


class CpuGraphCache(GraphCache):
    _use_generator = nullcontext

    def __init__(self, storage):
        self.storage = storage
        self.generator = torch.Generator()
        self.seen_keys = set()
        self.graphs = {}

    def _capture_step(self, step, arguments):
        saved = {name: matrix.clone() for name, matrix in self.storage.items()}
        for argument in arguments:
            argument.zero_()
        with RecordedGraph() as graph:
            step(*arguments)
        for name, matrix in self.storage.items():  # a real capture executes nothing
            matrix.copy_(saved[name])
        return graph, arguments


@pytest.mark.parametrize("method", ["vmap", "cuda-graphs"])
@pytest.mark.parametrize("name", ["mlp", "tied", "assigned-buffer"])
def test_replayed_steps_equal_a_plain_loop_without_a_gpu(name, method):
    optimizer = Optimizer("adam")
    trainer = create_trainer(MODELS[name], "cpu", "vmap" if method == "vmap" else "loop", optimizer=optimizer)
    if method == "cuda-graphs":
        trainer._workers[trainer.chunk_size] = [Replica(trainer._workloads[0]) for _ in range(3)]
    for worker in trainer._get_workers():
        worker.graph_cache = CpuGraphCache(worker.storage)
    jobs = create_jobs(trainer)
    for changes in {}, {"learning_rate": 0.02, "seed": 1}, {"proximal_mu": 0.5}, {"proximal_mu": 2.0}:
        assert_equals_plain_loop(trainer, MODELS[name], [replace(job, **changes) for job in jobs], optimizer)
    assert all(
        any(graph.replay_count > 1 for graph, _ in worker.graph_cache.graphs.values())
        for worker in trainer._get_workers()
    )


@each_method
def test_global_state_is_unchanged_even_between_chunks(device, method):
    def get_state():
        cuda = (torch.cuda.get_rng_state().tolist(), torch.cuda.current_stream()) if device != "cpu" else None
        flags = torch.get_deterministic_debug_mode(), torch.get_num_threads(), torch.is_grad_enabled()
        return torch.get_rng_state().tolist(), random.getstate(), str(np.random.get_state()), flags, cuda  # noqa: NPY002

    with torch.no_grad():
        expected = get_state()
        trainer = create_trainer(MODELS["dropout"], device, method, Augmented(), chunk_size=2)
        for chunk in trainer.train(create_jobs(trainer)):
            trainer.evaluate(chunk.rows[0])
            assert get_state() == expected


@pytest.mark.parametrize(("device", "method"), CPU_CASES)
def test_batch_norm_skips_batches_of_one_sample(device, method):
    trainer = create_trainer(MODELS["batch-norm"], device, method)
    jobs = [replace(create_jobs(trainer)[0], indices=np.arange(count)) for count in (9, 1, 0)]
    (chunk,) = trainer.train(jobs)
    assert (chunk.step_counts.tolist(), chunk.sample_counts.tolist()) == ([4, 0, 0], [16, 0, 0])
    assert torch.equal(chunk.rows[1:], trainer.initial_row.expand(2, -1))
    assert chunk.mean_losses[1:].tolist() == [0, 0]


@each_device
def test_evaluation_equals_the_module_in_evaluation_mode(device, monkeypatch):
    monkeypatch.setattr("motorcade.client.training.evaluation.MAX_BATCH_SIZE", 7)

    def factory():
        return create_mlp(nn.BatchNorm1d(6), nn.Dropout())

    def compute_metrics(outputs, targets):
        return {"median": outputs.median(), "count": len(targets)}

    trainer = create_trainer(factory, device, test_data=(INPUTS[:30].numpy(), LABELS[:30].numpy().astype(np.uint8)))
    model = trainer.layout.to_arrays(collect_rows(trainer, create_jobs(trainer))[0])
    module = factory().double().eval()
    module.load_state_dict({name: torch.tensor(array) for name, array in model.items()})
    outputs = module(INPUTS).detach()
    for actual, rows in (trainer.evaluate(model), slice(30)), (trainer.evaluate(model, [38, 39], "train"), [38, 39]):
        accuracy = (outputs[rows].argmax(dim=1) == LABELS[rows]).double().mean().item()
        loss = functional.cross_entropy(outputs[rows], LABELS[rows]).item()
        assert actual == pytest.approx({"loss": loss, "accuracy": accuracy})
    scores = create_trainer(factory, device, metrics=compute_metrics).evaluate(model)
    loss = functional.cross_entropy(outputs, LABELS).item()
    assert scores == pytest.approx({"loss": loss, "median": outputs.median().item(), "count": 40})


def test_the_method_follows_from_the_module():
    methods = {name: create_trainer(MODELS[name]).method for name in ("mlp", "dropout", "cnn")}
    assert methods == {"mlp": "vmap", "dropout": "vmap", "cnn": "loop"}


def test_flops_count_the_forward_and_backward_products():
    # A product takes 2 FLOPs for each weight; the first layer needs no gradient of its input.
    assert create_trainer(create_mlp).flops_per_sample == 2 * (2 * 12 * 6 + 3 * 6 * 3)
    # Two calls of three time steps; the initial hidden state needs no gradient.
    lstm_flops = 2 * (6 * 2 * 4 * 20 + (6 * 3 - 1) * 5 * 20 + 3 * 5 * 3)
    assert create_trainer(lambda: Recurrent(nn.LSTM)).flops_per_sample == lstm_flops


def test_the_layout_names_parameters_and_buffers_and_stores_tied_weights_once():
    layout = create_trainer(lambda: nn.Sequential(create_frozen(), nn.BatchNorm1d(3, affine=False))).layout
    assert layout.parameter_names == ("0.0.weight", "0.0.bias", "0.2.weight", "0.2.bias")
    assert layout.trainable_names == ("0.2.weight", "0.2.bias")
    assert layout.buffer_names == ("1.running_mean", "1.running_var", "1.num_batches_tracked")
    assert (layout.trainable_size, layout.size) == (21, 21 + 78 + 7)
    trainer = create_trainer(Tokens)
    views = trainer.layout.get_views(collect_rows(trainer, create_jobs(trainer)))
    assert (trainer.layout.size, views["head.weight"].shape) == (18, (5, 3, 5))
    assert views["head.weight"].data_ptr() == views["embedding.weight"].data_ptr()


def test_the_seed_determines_the_initial_weights_of_lazy_layers_too():
    rows = [Trainer(lambda: nn.LazyLinear(3), (INPUTS, LABELS), seed=seed).initial_row for seed in (1, 1, 2)]
    assert torch.equal(rows[0], rows[1])
    assert not torch.equal(rows[0], rows[2])


def test_chunks_shrink_with_the_free_memory(monkeypatch):
    memory = type("Memory", (), {"available": 20_000})
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    trainer = create_trainer(create_mlp)
    assert trainer.chunk_size == 2
    assert [len(chunk.rows) for chunk in trainer.train(create_jobs(trainer))] == [2, 2, 1]


def test_mse_does_not_broadcast_a_column_against_a_vector():
    trainer = create_trainer(lambda: nn.Linear(12, 1), data=(INPUTS, INPUTS[:, 0]), loss="mse")
    assert trainer.evaluate({"weight": np.eye(1, 12), "bias": np.ones(1)}) == pytest.approx({"loss": 1})


SHARED_MODULE = create_mlp()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factory": lambda: SHARED_MODULE}, "new module"),
        ({"factory": nn.Tanh}, "no trainable parameter"),
        ({"factory": lambda: nn.Linear(5, 3)}, r"fails on torch.float64 inputs of shape \(4, 12\)"),
        ({"factory": lambda: nn.Linear(12, 2)}, "label 2, but the model has 2 outputs"),
        ({"factory": UNBATCHABLE_MODELS["branch"], "method": "vmap"}, "'vmap' cannot train this model"),
        ({"method": "cuda-graphs"}, "needs a CUDA device"),
        ({"data": (INPUTS, LABELS[:5])}, "equal lengths"),
        ({"data": (INPUTS[:0], LABELS[:0])}, "no samples"),
        ({"data": [{"image": 1}] * 5}, r"pair \(input, target\)"),
        ({"loss": "mse"}, "of one shape"),
        ({"loss": "hinge"}, "loss must be"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "scalar tensor"),
        ({"device": "cuda:99"}, "'cuda:99' is unavailable"),
        ({"chunk_size": 0}, "chunk_size must be"),
    ],
)
def test_an_invalid_trainer_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        create_trainer(**{"factory": create_mlp} | options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 1}, "exactly one of steps and epochs"),
        ({"epochs": 1.5}, "epochs must be an integer"),
        ({"seed": -1}, "seed must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be finite"),
        ({"indices": np.array([40])}, "from 0 to 39"),
        ({"indices": np.ones(40, bool)}, "vector of integers"),
        ({"start": {}}, "lack the state_dict entry"),
        ({"start": torch.zeros(3)}, "flat model must have shape"),
        ({"correction": {"other": np.zeros(1)}}, "no entry 'other'"),
    ],
)
def test_an_invalid_job_is_rejected_before_any_training(changes, message):
    trainer = create_trainer(create_mlp, chunk_size=1)
    job = create_jobs(trainer)[0]
    with pytest.raises(ValueError, match=f"job 1: .*{message}"):
        trainer.train([job, replace(job, **changes)])
