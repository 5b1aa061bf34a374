import pytest

from motorcade.server import InputError
from motorcade.server.testbed.coordinator import run_coordinator


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SET", "tiers.all.strategy=FedAdm", 'did you mean "FedAdam"'),
        ("TIME_SCALE", "0,5", "MOTORCADE_TIME_SCALE: should be a valid number"),
        ("RESUME", "runs/none", "there is no run in"),
        ("SCENARIO", "none.toml", "none.toml: No such file"),
    ],
)
def test_bad_input_stops_every_host_and_leaves_no_directory(testbed, root, tmp_path, name, value, message):
    server = testbed.servers["server"]
    server.listen = lambda: None
    overrides = ["services.toy.app=toy:app", "services.toy.model=toy:first_model", f"modules={root}/tests/apps"]
    environment = {f"MOTORCADE_{name}": value}
    with pytest.raises(InputError, match=message):
        run_coordinator(server, testbed.hosts, "testbed", overrides, "hops", environment, tmp_path / "runs")
    assert all(testbed.servers[host].stopped.is_set() for host in testbed.hosts)
    assert not list(tmp_path.glob("runs/*"))
