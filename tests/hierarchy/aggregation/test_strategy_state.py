import enum
import functools
import logging
import random
import re
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp.strategy import FedAvg
from hypothesis import given
from hypothesis import strategies as st

from motorcade.hierarchy.aggregation.state_encoding import resolve_name
from motorcade.hierarchy.aggregation.strategy_state import collect_object_ids, load_aggregator, save_aggregator
from motorcade.hierarchy.protocol import serialization
from motorcade.hierarchy.protocol.flower_compat import SERIALIZABLE_CLASSES, initialize_task_identity

Point = namedtuple("Point", "x y")
Phase = enum.Enum("Phase", "WARM_UP DECAY", module=__name__)


@dataclass(frozen=True, slots=True)
class Limits:
    low: float
    high: list


class Schedule:
    def __init__(self):
        self.step_count = 0

    def __call__(self):
        self.step_count += 1
        return self.step_count


def resume(construct, mutate=lambda strategy: None):
    """Return a strategy after `construct` and `mutate`, and a new one that has loaded its stored state."""
    template, original, restored = strategies = [FedAvg() for _ in range(3)]
    for strategy in strategies:
        construct(strategy)
    mutate(original)
    state = save_aggregator(SimpleNamespace(layers=[original], aggregation_count=1, config_changes={}), [template])
    state = serialization.loads(serialization.dumps(state, *SERIALIZABLE_CLASSES), *SERIALIZABLE_CLASSES)
    load_aggregator(SimpleNamespace(layers=[restored]), state, collect_object_ids([template]))
    return original, restored


def round_trip(value):
    """The constructor does not create the attribute, so the stored data alone must describe it."""
    return resume(lambda strategy: None, lambda strategy: setattr(strategy, "value", value))[1].value


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3) | st.binary()


def build_containers(items):
    mappings = st.dictionaries(scalars, items, max_size=3)
    sequences = st.lists(items, max_size=3)
    return st.one_of(
        *(mappings.map(cls) for cls in (dict, OrderedDict, functools.partial(defaultdict, list))),
        *(sequences.map(cls) for cls in (list, tuple, functools.partial(deque, maxlen=5))),
        st.builds(Point, items, items),
    )


@given(st.recursive(scalars, build_containers, max_leaves=12))
def test_nested_containers_keep_their_types(value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        {"counts": Counter("aab")}, {frozenset([1]): {2}}, Limits(0.5, [1]), SimpleNamespace(a=[1]), Phase.DECAY,
        Path("a/b"), range(1, 9, 2), 1 + 2j, np.array(["a", "bc"]), np.array([1j]), np.array([None, [1]], object),
        np.float16(2), np.str_("a"), np.dtype("f2"), np.mean, np.exp, torch.relu, Schedule, ConfigRecord({"a": 1}),
        torch.tensor(3), torch.ones(2, 3, dtype=torch.bfloat16).T, torch.zeros(0, 2), torch.tensor([True]),
        datetime(2020, 1, 2, 3, tzinfo=UTC), torch.nn.Parameter(torch.ones(2)), torch.Size([2]), torch.float16, torch.device("cpu"),
    ],
    ids=lambda value: type(value).__name__,
)  # fmt: skip
def test_a_value_keeps_its_type_and_contents(value):
    restored = round_trip(value)
    assert (type(restored), repr(restored)) == (type(value), repr(value))


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        (random.Random(1), lambda generator: generator.gauss()),
        (np.random.RandomState(1), lambda generator: generator.normal()),
        (np.random.Generator(np.random.Philox(1)), lambda generator: generator.normal()),
        (torch.Generator().manual_seed(1), lambda generator: torch.rand(1, generator=generator)),
    ],
)
def test_a_random_generator_continues_its_sequence(generator, draw):
    draw(generator)
    restored = round_trip(generator)
    assert draw(restored) == draw(generator)


def build_learner(strategy):
    strategy.network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.LSTM(3, 1))
    strategy.optimizer = torch.optim.Adam(strategy.network.parameters(), lr=0.1)
    strategy.scheduler = torch.optim.lr_scheduler.StepLR(strategy.optimizer, 2, 0.5)


def train_learner(strategy):
    """It never zeroes the gradients, so they are state too."""
    strategy.network(torch.arange(8.0).reshape(4, 2))[0].square().sum().backward()
    strategy.optimizer.step()
    strategy.scheduler.step()


@pytest.mark.filterwarnings("ignore:Seems like `optimizer.step")
@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_module_with_its_optimizer_and_scheduler_continues_training(is_lazy):
    def mutate(strategy):
        if is_lazy:
            build_learner(strategy)
        train_learner(strategy)
        strategy.network[1].eval()

    original, restored = resume((lambda strategy: None) if is_lazy else build_learner, mutate)
    for strategy in [original, restored] * 3:
        train_learner(strategy)
    torch.testing.assert_close(restored.network.state_dict(), original.network.state_dict(), rtol=0, atol=0)
    assert restored.scheduler.get_last_lr() == [0.025]


def test_callables_keep_their_state():
    def construct(strategy):
        count = 0

        def increment():
            nonlocal count
            count += 1
            return count

        strategy.table = defaultdict(lambda: defaultdict(int))
        strategy.callables = [Schedule(), Schedule().__call__, functools.partial(Schedule()), increment]

    def mutate(strategy):
        strategy.table["a"]["b"] += 1
        for function in strategy.callables * 2:
            function()

    _, restored = resume(construct, mutate)
    assert [function() for function in restored.callables] == [3, 3, 3, 3]
    assert (restored.table["a"]["b"], restored.table["a"]["c"], restored.table["d"]["e"]) == (1, 0, 0)


def test_an_object_with_a_state_dict_needs_no_storable_attributes():
    class Cursor:
        def __init__(self):
            self.handle, self.position = object(), 0

        def state_dict(self):
            return {"position": self.position}

        def load_state_dict(self, state):
            self.position = state["position"]

    def construct(strategy):
        vars(strategy).update(cursor=Cursor(), lock=threading.Lock(), logger=logging.getLogger("a"), library=np)

    assert resume(construct, lambda strategy: setattr(strategy.cursor, "position", 4))[1].cursor.position == 4


def test_buffered_messages_and_a_data_loader_are_stored():
    def construct(strategy):
        strategy.loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.arange(4)), batch_size=2)
        strategy.pattern = re.compile("a+")

    initialize_task_identity()
    message = Message(RecordDict({"config": ConfigRecord({"a": 1})}), 7, "train")
    _, restored = resume(construct, lambda strategy: setattr(strategy, "buffer", [message]))
    assert (restored.buffer[0].metadata.dst_node_id, restored.buffer[0].content["config"]["a"]) == (7, 1)
    assert [batch[0].tolist() for batch in restored.loader] == [[0, 1], [2, 3]]


def test_getstate_excludes_an_attribute():
    class Writer:
        def __init__(self):
            self.handle, self.line_count = object(), 0

        def __getstate__(self):
            return {"line_count": self.line_count}

    _, restored = resume(
        lambda strategy: setattr(strategy, "writer", Writer()),
        lambda strategy: setattr(strategy.writer, "line_count", 2),
    )
    assert (restored.writer.line_count, type(restored.writer.handle)) == (2, object)


def test_aliases_cycles_and_deletions_are_restored():
    def construct(strategy):
        strategy.first = strategy.second = []
        strategy.warm_up = True

    def mutate(strategy):
        strategy.second = strategy.third = [strategy]
        strategy.second.append(strategy.second)
        del strategy.warm_up

    _, restored = resume(construct, mutate)
    assert restored.first == [] and not hasattr(restored, "warm_up")
    assert restored.second is restored.third is restored.second[1] and restored.second[0] is restored


def test_a_replaced_default_is_not_overwritten_for_other_strategies():
    default = {"rate": 1.0}
    _, restored = resume(
        lambda strategy: setattr(strategy, "options", default),
        lambda strategy: setattr(strategy, "options", {"rate": 0.5}),
    )
    assert (restored.options, default) == ({"rate": 0.5}, {"rate": 1.0})


@pytest.mark.parametrize("value", [object(), iter([1]), (item for item in [1]), lambda: 1, torch.eye(2).to_sparse()])
def test_an_unstorable_value_is_named_with_its_path(value):
    with pytest.raises(TypeError, match=rf"FedAvg\.value\['a'\]\[0\] \({type(value).__name__}\)"):
        round_trip({"a": [value]})


@pytest.mark.parametrize("name", ["os:system", "builtins:eval", "subprocess:Popen", "torch:os.system"])
def test_a_stored_name_cannot_resolve_to_the_standard_library(name):
    with pytest.raises(LookupError):
        resolve_name(name)
