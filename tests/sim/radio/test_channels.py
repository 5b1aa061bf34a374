import csv
import json

import numpy as np
import pytest

from motorcade.sim.radio.channels import CHANNELS
from motorcade.sim.radio.channels.loss import PathLoss

CHANNELS_BY_NAME = {name: channel for kind in CHANNELS.values() for name, channel in kind.items()}


@pytest.fixture(scope="module")
def models(shared):
    return json.loads((shared / "channels" / "models.json").read_bytes())


def compute_loss(name, distance_m, elevation_deg=90.0, carrier_hz=2e9):
    return PathLoss(*np.vectorize(CHANNELS_BY_NAME[name])(np.atleast_1d(distance_m), elevation_deg, carrier_hz))


def test_path_loss_matches_the_vectors_of_ns3(shared):
    names = {"friis": "free-space", "tr38811_zenith": "tr38811-dense-urban"}
    rows = list(csv.DictReader((shared / "channels" / "pathloss_vectors.csv").read_text().splitlines()))
    assert len(rows) == 25
    for row in rows:
        name = names.get(row["model"], row["model"].replace("_", "-"))
        actual = compute_loss(
            name if row["condition"] == "LOS" else "tr37885-nlos",
            float(row["distance_m"]),
            90,
            float(row["frequency_hz"]),
        )
        carrier_ghz = float(row["frequency_hz"]) / 1e9
        # The vectors are of satellites, whose S band crosses the ionosphere.
        ionosphere_db = 6.22 / carrier_ghz**1.5 if name.startswith("tr38811") and carrier_ghz < 6 else 0
        assert actual.los_db + ionosphere_db == pytest.approx(float(row["loss_db"]), abs=float(row["tolerance_db"])), (
            row
        )


@pytest.mark.parametrize("area", ["suburban", "urban", "dense_urban", "highrise"])
def test_al_hourani_covers_most_ground_at_the_published_elevation(models, area):
    elevation_deg = np.arange(1, 89, 0.01)
    path_loss = compute_loss(f"al-hourani-{area.replace('_', '-')}", 1.0, elevation_deg)
    loss_at_1_m_db = path_loss.nlos_db + path_loss.los_probability * (path_loss.los_db - path_loss.nlos_db)
    radius = 10 ** (-loss_at_1_m_db / 20) * np.cos(np.radians(elevation_deg))
    expected = models["al_hourani"]["widest_coverage_elevation_deg_recomputed"][area]
    assert elevation_deg[radius.argmax()] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("area", "ns3_area"), [("rural", "SuburbanRural"), ("urban", "Urban"), ("dense-urban", "DenseUrban")]
)
def test_tr38811_takes_the_row_of_the_nearest_elevation(models, area, ns3_area):
    tables = models["tr38811"]
    for elevation, row in tables["by_elevation"][ns3_area].items():
        for carrier_hz, expected in ((2e9, row[:3]), (20e9, row[3:])):
            actual = compute_loss(f"tr38811-{area}", 1e4, int(elevation) - 4, carrier_hz)
            assert np.ravel([actual.los_std_db, actual.nlos_std_db, actual.nlos_db - actual.los_db]) == pytest.approx(
                expected
            )
            assert actual.los_probability == tables["p_los"][ns3_area][elevation]


def test_tr37885_loses_the_line_of_sight_with_distance():
    highway, urban = (compute_loss(f"tr37885-{name}", np.array([1.0, 100, 600, 2000])) for name in ("highway", "urban"))
    assert highway.los_probability == pytest.approx([1, 0.840313, 0.415, 0])
    assert urban.los_probability[:2] == pytest.approx([1, 0.335810], abs=1e-6)
    assert highway.nlos_db - highway.los_db == pytest.approx([5, 5, 5.67227, 13.51545], abs=1e-5)
