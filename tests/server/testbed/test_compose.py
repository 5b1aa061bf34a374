import pytest
import yaml
from typer.testing import CliRunner

from motorcade.server.cli import app
from motorcade.server.testbed.placement import Placement
from motorcade.server.testbed.settings import ContainerSettings

TOY = "[services.toy]\napp = 'toy:app'\nmodel = 'toy:first_model'\n"


def run_compose(*arguments, status=0):
    result = CliRunner().invoke(app, ["compose", *arguments])
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def study(tmp_path, monkeypatch, root):
    """A scenario in the current directory, whose app and trace are elsewhere."""
    (directory := tmp_path / "my $study").mkdir()
    monkeypatch.chdir(directory)
    rows = [f"{time},car{car},{10 * car + time},0" for time in range(0, 60, 5) for car in range(40)]
    (tmp_path / "city.csv").write_text("\n".join(["time,id,x,y", *rows]))
    header = f"rounds = 2\nmodules = '{root / 'tests/apps'}'\n[mobility]\ntrace = '../city.csv'\n"
    (directory / "city.toml").write_text(header + TOY)
    return directory


def test_the_root_file_is_what_the_command_prints(root, monkeypatch):
    monkeypatch.chdir(root)
    assert (root / "docker-compose.yml").read_text() == run_compose()


def test_the_default_has_a_container_for_each_node_and_publishes_no_port(root):
    file = yaml.safe_load((root / "docker-compose.yml").read_text())
    services = file["services"]
    roles = [name.rstrip("0123456789") for name in services]
    assert [roles.count(role) for role in ("setup", "server", "uav", "rsu", "vehicle")] == [1, 1, 2, 4, 16]
    assert [name for name in services if "build" in services[name]] == ["setup"]
    assert file["networks"]["default"]["internal"]
    for name, service in services.items():
        assert service["read_only"] and service["cap_drop"] == ["ALL"] and "ports" not in service
        if name != "setup":
            assert [mount for mount in service["volumes"] if isinstance(mount, str)] == [f"{name}:/keys:ro"]


def test_a_users_files_are_mounted_where_their_scenario_looks_for_them(study, root):
    services = yaml.safe_load(run_compose("city.toml", "--containers", "3"))["services"]
    assert [name for name in services if name.startswith("vehicle")] == ["vehicle0", "vehicle1", "vehicle2"]
    mounts = [mount for mount in services["vehicle2"]["volumes"] if isinstance(mount, dict)]
    expected = {study, study.parent / "city.csv", root / "tests/apps"}
    assert {(study / mount["source"]).resolve() for mount in mounts} == expected
    assert {mount["target"] for mount in mounts} == {str(path).replace("$", "$$") for path in expected}
    assert all(mount["read_only"] for mount in mounts)


def test_a_users_text_stays_text(study):
    value = 'services.toy.config.note=${HOME} " # {a}\n\u2028privileged: true \N{AUTOMOBILE}'
    server = yaml.safe_load(run_compose("city.toml", "--set", value))["services"]["server"]
    assert f"--set={value}".replace("$", "$$") in server["command"]


@pytest.mark.parametrize("runtime", ["hops", "superlink"])
def test_only_the_vehicles_containers_get_the_gpus(study, runtime):
    services = yaml.safe_load(run_compose("city.toml", "--runtime", runtime, "--containers", "2", "--gpu"))["services"]
    devices = {"devices": [{"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}]}
    deployments = {name: service["deploy"] for name, service in services.items() if "deploy" in service}
    assert deployments == {name: {"resources": {"reservations": devices}} for name in ("vehicle0", "vehicle1")}


def test_superlink_has_supernodes_and_no_sites(study):
    services = yaml.safe_load(run_compose("city.toml", "--runtime", "SuperLink"))["services"]
    assert list(services) == ["setup", "server", *(f"vehicle{i}" for i in range(4))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--runtime", "superlnk"], 'did you mean "superlink"'),
        (["--containers", "0"], "from 1 to 250"),
        (["city.toml", "--set", "tiers.rsu.strategy=FedAdm"], 'did you mean "FedAdam"'),
    ],
)
def test_bad_input_prints_no_file(study, arguments, message):
    output = run_compose(*arguments, status=2)
    assert message in output and "services:" not in output


def test_nodes_are_assigned_round_robin_and_a_cluster_is_on_its_heads_host():
    placement = Placement.assign_hosts(["rsu0", "rsu1", "vehicle0", "vehicle1"], 3, ["rsu"] * 3 + ["uav", "cloud"])
    vehicles = ["vehicle0", "vehicle1", "vehicle0"]
    assert list(map(placement.get_host, range(11))) == [
        *vehicles,
        *vehicles,
        "rsu0",
        "rsu1",
        "rsu0",
        "server",
        "server",
    ]
    assert placement.get_nodes({"vehicle0", "rsu1"}) == {0, 2, 7}


@pytest.mark.parametrize("separator", [" ", ";", " ; ", ", ", ",", "\n", "\r\n  "])
def test_overrides_in_the_environment_may_be_separated_as_people_type_them(separator):
    overrides = [
        "rounds = 3",
        "tiers.all.options={eta=0.1, tau=1e-3}",
        "a.b=[[1, 2], [3, 4]]",
        "c='x y=z'",
        "d=my file.csv",
    ]
    assert (
        ContainerSettings.from_environment({"MOTORCADE_SET": f" {separator.join(overrides)}{separator}"}).overrides
        == overrides
    )
    assert ContainerSettings.from_environment({"MOTORCADE_SET": "", "MOTORCADE_TIME_SCALE": " "}).overrides == []
