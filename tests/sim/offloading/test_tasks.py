import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.sim.offloading.tasks import sample_tasks
from motorcade.sim.task_settings import TaskSettings


def sample_test_tasks(owners, remaining_trip_s=np.inf, **settings):
    return sample_tasks(
        TaskSettings(**settings), [(item,) for item in owners], 5.0, np.full(len(owners), remaining_trip_s)
    )


def test_tasks_have_the_stated_distributions():
    tasks = sample_test_tasks(range(1000))
    counts = np.bincount(tasks.owner)
    assert (counts.mean(), counts.var()) == pytest.approx((5, 5), rel=0.1)
    assert set(tasks.size - 2) == set(range(6, 13))
    totals = np.add.reduceat(tasks.cycles, np.cumsum(tasks.size) - tasks.size)
    assert 1e8 <= totals.min() < 1.1e8 and 1.19e9 < totals.max() <= 1.2e9
    assert (tasks.bits.min(), tasks.bits.mean(), tasks.bits.max()) == pytest.approx((1e6, 4.5e6, 8e6), rel=0.02)


@given(st.integers(0, 1000), st.integers(1, 20), st.integers(1, 5), st.sampled_from([0.0, 0.5, 1.0]))
def test_graphs_are_layers_between_one_entry_and_one_exit(seed, count, width, share):
    tasks = sample_test_tasks(
        [seed], min_subtasks=count, max_subtasks=count + 3, min_width=1, max_width=width, edge_share=share
    )
    last = np.cumsum(tasks.size) - 1
    first = last - tasks.size + 1
    all_owners = np.arange(len(tasks.cycles))
    assert set(tasks.target) == set(all_owners) - set(first) and set(tasks.source) == set(all_owners) - set(last)
    layer = np.zeros(len(all_owners), int)
    for source, target in zip(tasks.source, tasks.target, strict=True):
        layer[target] = layer[source] + 1
    assert (layer[tasks.target] == layer[tasks.source] + 1).all()
    for low, high in zip(first, last, strict=True):
        widths = np.bincount(layer[low : high + 1])
        assert widths[1] == widths[-2] == 1 and widths.max() <= width


def test_an_owners_tasks_do_not_depend_on_the_others():
    alone = sample_test_tasks([7])
    batched = sample_test_tasks([3, 7])
    assert np.array_equal(alone.arrival_s, batched.arrival_s[batched.owner == 1])
    assert np.array_equal(alone.bits, batched.bits[-len(alone.bits) :])


def test_no_task_is_made_within_a_deadline_of_leaving():
    assert 1.9 < sample_test_tasks(range(100), remaining_trip_s=7.0).arrival_s.max() <= 2.0


def test_graphs_from_files_are_scaled_to_drawn_sizes_or_by_the_given_units(tmp_path):
    tasks = [{"name": "a", "cost": 1}, {"name": "b", "cost": 3}]
    path = tmp_path / "two.json"
    path.write_text(json.dumps({"tasks": tasks, "dependencies": [{"source": "a", "target": "b", "size": 7}]}))
    sampled = sample_test_tasks(range(50), graphs=str(path))
    cycles = sampled.cycles.reshape(-1, 4)
    assert cycles[:, 2] == pytest.approx(3 * cycles[:, 1]) and 1e8 <= cycles.sum(axis=1).min() < 2e8
    assert 1e6 <= sampled.bits.min() < sampled.bits.max() <= 8e6
    fixed = sample_test_tasks(range(5), graphs=str(path), cycles_per_unit=1e8, bits_per_unit=8)
    assert set(fixed.cycles) == {0, 1e8, 3e8} and set(fixed.bits) == {56}
