import pytest
from typer.testing import CliRunner

from motorcade.server import InputError, Scenario
from motorcade.server.cli import app
from motorcade.server.config.merge import PRESETS

CLEAN = 'rounds = 7\n[clusters]\nmethod = "lowest-id"\n[sites.rsu]\nradius_m = 90\n[routing]\nplanner = "md-fl"\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text, *overrides):
        (tmp_path / "city.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return Scenario.load(tmp_path / "city.toml", overrides)

    return from_text


@pytest.mark.parametrize("preset", PRESETS)
def test_init_and_the_saved_scenario_read_back_as_the_preset(load, tmp_path, monkeypatch, preset):
    monkeypatch.chdir(tmp_path)
    scenario = Scenario.load(preset)
    assert load(CliRunner().invoke(app, ["init", preset]).stdout) == scenario == load(scenario.to_toml())


def test_a_file_python_and_the_command_line_agree(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    typed = Scenario.load(
        None, ["rounds=7", "clusters.method=lowest-id", "sites.rsu.radius_m=90", "routing.planner=md-fl"]
    )
    built = Scenario(
        rounds=7, clusters={"method": "lowest-id"}, sites={"rsu": {"radius_m": 90}}, routing={"planner": "md-fl"}
    )
    assert load(CLEAN) == typed == built
    assert (typed.sites.rsu.radius_m, typed.sites.rsu.cap, typed.sites.uav.cap) == (90, 8, 16)


@pytest.mark.parametrize(
    "text", ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n\r\n"), CLEAN.upper(), CLEAN.replace("radius_m", "radius-m")]
)
def test_a_file_as_people_save_it_reads_the_same(load, text):
    assert load(text) == load(CLEAN)


def test_paths_are_relative_to_where_they_were_written(load, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    scenario = load('[mobility]\ntrace = "a.xml"', "services.classify.data=b.npz")
    assert scenario.mobility.trace == str(tmp_path / "a.xml")
    assert scenario.services["classify"].data == str(tmp_path / "here" / "b.npz")
    assert scenario.modules == str(tmp_path)


def test_a_preset_lies_under_the_file_and_the_file_under_overrides(load):
    scenario = load('preset = "testbed"\nrounds = 4\nseed = 1', "seed=2")
    assert (scenario.road.vehicles, scenario.rounds, scenario.seed) == (16, 4, 2)


def test_a_named_service_replaces_the_default_one(load):
    assert list(load("[services.classify]").services) == ["classify"]
    assert list(load("[services.classify]", "services.offloading.share=0.5").services) == ["classify", "offloading"]
    assert Scenario.load("air-ground", ["services.classify.alpha=1"]).services["classify"].share == 0.2


def test_tiers_all_sets_those_that_name_no_strategy(load):
    text = '[tiers.all]\nstrategy = "FedProx"\noptions = {proximal_mu = 1}\n[tiers.rsu]\nrounds = 2\n[tiers.hap]\nstrategy = "FedAdam"'
    tiers = load(text).tiers
    assert (tiers.cluster.strategy, tiers.rsu.strategy, tiers.rsu.rounds) == ("FedProx", "FedProx", 2)
    assert (tiers.hap.strategy, tiers.hap.options) == ("FedAdam", {})
    tiers = load(
        text, "tiers.uav.options.beta=0.1", "tiers.uav.strategy=FedTrimmedAvg", "tiers.all.strategy=Krum"
    ).tiers
    assert (tiers.rsu.strategy, tiers.rsu.options) == ("Krum", {})
    assert (tiers.uav.strategy, tiers.uav.options) == ("FedTrimmedAvg", {"beta": 0.1})


def test_an_own_app_has_the_run_config_of_its_pyproject(load, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.flwr.app.config]\nbatch-size = 8\nlr = 0.1")
    scenario = load('[services.a]\napp = "m:app"\nmodel = "m:f"\nrun_config = {lr = 0.5}')
    assert scenario.services["a"].run_config == {"batch-size": 8, "lr": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[road]\nvehicels = 3", 'road.vehicels: no key "vehicels"; did you mean "vehicles"?'),
        ("[road]\nvehicles = 0", "road.vehicles: should be greater than or equal to 1, but is 0"),
        ("rounds = 1.5", "rounds: should be a valid integer"),
        ("work_s = nan", "work_s: should be a finite number"),
        ("road = 5", "road: should be a table"),
        ("tiers = 5", "tiers: should be a table"),
        ("[tiers]\nall = 5", "tiers.all"),
        ("services = 5", "services: should be a table"),
        ("[road]\nspeed_kmh = 90", "road: needs min_speed_kmh <= speed_kmh <= max_speed_kmh"),
        ('preset = "fdt"', 'did you mean "fdto"'),
        ("rounds = 1\nROUNDS = 2", "given twice"),
        ('[services.a]\napp = "clasify"', 'did you mean "classify"'),
        ('[services.a]\napp = "m:app"', "services.a.model is missing"),
        ("[services.classify]\nalpha = -1", "services.classify.alpha: should be greater than 0"),
        ('[services."../x"]\napp = "classify"', "since it names a file"),
        ("work_s = 2,5", "write decimals with a point"),
        ("My scenario\nrounds = 3", "line 1"),
        ("rounds = 3".encode("utf-16"), "not UTF-8"),
        pytest.param("a = " + "[" * 100_000, "nests deeper", id="deep list"),
        pytest.param("a." * 100_000 + "a = 1", "nests deeper", id="deep key"),
        pytest.param("#" * 5_000_000, "larger than", id="large"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(load, text, message):
    with pytest.raises(InputError) as error:
        load(text)
    assert "city.toml: " in str(error.value) and message in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "rounds"], "KEY=VALUE"),
        (["--set", "round=3"], 'did you mean "rounds"'),
        (["absent.toml"], "absent.toml: No such file"),
        (["testbad"], 'did you mean "testbed"'),
        (["--engine", "ray"], "--engine"),
        (["--resume"], "--resume needs --out"),
    ],
)
def test_the_command_exits_with_2_and_writes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["run", *arguments])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["x" * 300, "x" * 300 + ".toml"])
def test_a_name_that_the_system_refuses_is_bad_input(name):
    with pytest.raises(InputError, match=r"no such file|too long"):
        Scenario.load(name)
