import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.server import InputError, Scenario
from motorcade.server.sweeps.arms import build_arms, parse_vary


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("mdp,md-fl", ["mdp", "md-fl"]),
        (" 1 , 2.5, ", ["1", "2.5"]),
        ("[64],[64, 32],[]", ["[64]", "[64, 32]", "[]"]),
        ('{a = [1, 2], b = "},"},{a=1}', ['{a = [1, 2], b = "},"}', "{a=1}"]),
        (r""""a,\"b",'c,[',d""", [r'"a,\"b"', "'c,['", "d"]),
        ("o'hare.xml,l'aquila.xml", ["o'hare.xml", "l'aquila.xml"]),
    ],
)
def test_values_split_only_at_top_level_commas(text, values):
    assert parse_vary([f"key={text}"]) == {"key": values}


def test_arms_are_the_cartesian_product_of_overrides():
    vary = parse_vary(["services.c.hidden=[8],[8,4]", "tiers.all.strategy=FedAvg,FedAdam"])
    arms = build_arms(["testbed", "corridor"], vary, ["services.c.app=classify"])
    assert len(arms) == len({arm.directory_name for arm in arms}) == 8
    assert arms[3].name == "testbed, hidden=[8,4], strategy=FedAdam"
    assert arms[3].scenario == Scenario.load(
        "testbed", ["services.c.app=classify", "services.c.hidden=[8,4]", "tiers.all.strategy=FedAdam"]
    )


def test_directory_name_is_independent_of_other_arms_and_key_order():
    [single_arm] = build_arms(["testbed"], {"rounds": [2], "work_s": [1.0]}, [])
    assert single_arm.directory_name in [
        arm.directory_name for arm in build_arms(["fdto", "testbed"], {"work_s": ["2", "1.0"], "rounds": [2, 3]}, [])
    ]


def test_vary_accepts_python_values():
    vary = {"road.vehicles": np.arange(5, 6), "tiers.hap": [{"strategy": "FedAdam", "options": {"eta": 1e-5}}]}
    [arm] = build_arms({"mine": Scenario(rounds=2)}, vary, [])
    assert (arm.scenario.rounds, arm.scenario.road.vehicles) == (2, 5)
    assert arm.scenario.tiers.hap.options == {"eta": 1e-5}


def test_files_with_the_same_stem_are_named_by_directory(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "scenario.toml").write_text("rounds = 1")
    assert [arm.name for arm in build_arms(sorted(tmp_path.glob("*/*.toml")), {}, [])] == ["a", "b"]


@given(st.text(min_size=1))
def test_any_arm_name_gives_a_portable_directory_name(name):
    [arm] = build_arms({name: "testbed"}, {}, [])
    assert (
        arm.directory_name.isascii()
        and arm.directory_name.strip(".") == arm.directory_name
        and 0 < len(arm.directory_name) < 100
    )
    assert not set(arm.directory_name) & set('/\\:*?"<>| ')


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["rounds"], "not KEY=A,B"),
        (["rounds="], "needs a list"),
        (["rounds=1", "Rounds=2"], "given twice"),
        (["rounds=1,1"], "given twice"),
        (["seed=1,2"], "--seeds"),
        (["tasks.levels=[1,2"], "brackets"),
        (["rounds=1,-1"], 'arm "rounds=-1": rounds'),
        (["road.vehicle=1,2"], 'did you mean "vehicles"'),
        ([f"{key}={','.join(map(str, range(1, 41)))}" for key in ("rounds", "work_s")], "1,600 arms"),
    ],
)
def test_invalid_vary_raises_a_specific_error(texts, message):
    with pytest.raises(InputError, match=message):
        build_arms([None], parse_vary(texts), [])
