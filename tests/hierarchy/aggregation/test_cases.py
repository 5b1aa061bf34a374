"""Whole runs of the scenarios in tests/cases whose models have buffers."""

import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from motorcade.server import Scenario, run
from motorcade.sim.core.exceptions import InputError, RunError


@pytest.fixture
def run_case(root, tmp_path):
    def run_scenario(name, *overrides):
        sys.modules.pop("case_app", None)  # every case has a module of this name
        path = root / "tests" / "cases" / name / "scenario.toml"
        run(Scenario.load(path, ["routing.planner=mdp", *overrides]), tmp_path, report=False)
        return load_file(tmp_path / "case.safetensors")

    return run_scenario


@pytest.mark.parametrize(
    ("name", "array_name", "expected"),
    [
        ("dp_scalar_unclipped", "logit_scale", 2.0),
        ("dp_counter_in_norm", "weight", [0.2] * 4),
        ("dp_counter_in_norm", "norm.num_batches_tracked", 100),
        ("dp_noise_on_integer_buffers", "position_ids", range(12)),
        ("dp_float16_zero_update", "weight", [0.0] * 4),
    ],
)
def test_private_aggregation_gives_the_worked_value(run_case, name, array_name, expected):
    np.testing.assert_allclose(run_case(name)[array_name], expected, atol=1e-4)


@pytest.mark.parametrize("override", ["seed=0", "links.codec=int8", "tiers.all.strategy=FedAvgM", "sites.hap.count=0"])
def test_an_infinite_mask_is_unchanged(run_case, override):
    model = run_case("infinite_mask_buffer", override)
    np.testing.assert_allclose(model["weight"], 0.2, atol=1e-4)
    np.testing.assert_array_equal(model["causal_mask"], np.triu(np.full((3, 3), -np.inf), 1))


@pytest.mark.parametrize("override", ["seed=0", "sites.hap.count=0"])
def test_a_frozen_array_is_bit_identical_under_fedadam(run_case, override):
    frozen = run_case("frozen_layer_drift", "rounds=3", override)["frozen"]
    assert frozen.tobytes() == np.linspace(-8, 8, 200, dtype=np.float32).tobytes()


def test_momentum_does_not_step_the_running_variance(run_case, read, tmp_path):
    run_case("batchnorm_negative_variance")
    rows = read(tmp_path, "rounds")
    variances = [row["min_running_var"] for row in rows]
    # Each round's 8 batches multiply the initial variance of 1 by 0.9 ** 8, and the data's variance is small.
    np.testing.assert_allclose(variances, 0.9 ** (8 * np.arange(1, 4)), atol=0.01)
    assert np.isfinite([row["loss"] for row in rows]).all()


def test_a_nan_loss_loses_one_update(run_case, read, tmp_path):
    assert np.isfinite(run_case("qfedavg_nan_loss")["weight"]).all()
    assert [row["delivered"] for row in read(tmp_path, "rounds")] == [11, 11]
    reasons = [row["reason"] for row in read(tmp_path, "transfers") if row["outcome"] == "invalid"]
    assert reasons == ['metric "train_loss" is NaN'] * 2


def test_flowers_mod_refuses_an_integer_array_and_the_run_names_the_cause(run_case):
    with pytest.raises(RunError, match="require all arrays to have a floating-point dtype"):
        run_case("dp_clipped_twice")


def test_the_buffers_key_exempts_an_array_from_the_server_step(run_case):
    model = run_case("frozen_layer_drift", "rounds=1", 'services.case.buffers=["w*"]', "tiers.hap.eta=3")
    np.testing.assert_allclose(model["weight"], 0.1, atol=1e-6)


def test_a_buffer_pattern_that_matches_nothing_is_refused(run_case):
    with pytest.raises(InputError, match=r'services\.case\.buffers: "weights" matches no array'):
        run_case("frozen_layer_drift", 'services.case.buffers=["weights"]')
