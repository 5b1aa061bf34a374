import pytest

from motorcade.server.report.terminal import compute_progress, show_run_progress


@pytest.mark.parametrize(
    ("rounds", "duration_s", "expected"),
    [(20, None, 0.25), (None, 300, 0.1), (20, 60, 0.5), (10, 300, 0.5), (None, 20, 1)],
)
def test_progress_follows_the_nearer_limit(rounds, duration_s, expected):
    assert compute_progress(5, "round 5 at 30.0 s; d: delivered 2 of 2", rounds, duration_s) == expected


@pytest.mark.parametrize(("rounds", "expected_count"), [(30, 30), (200, 200), (5000, 201)])
def test_a_log_has_every_round_of_a_short_run_and_a_sample_of_a_long_one(rounds, expected_count, capsys):
    with show_run_progress(rounds) as show:
        for server_round in range(1, rounds + 1):
            show(server_round, f"round {server_round}")
    lines = capsys.readouterr().err.splitlines()
    assert (len(lines), lines[0], lines[-1]) == (expected_count, "round 1", f"round {rounds}")
