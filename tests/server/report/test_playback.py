import shutil
from collections import Counter

import pytest

from motorcade.server.report import playback


def test_the_map_has_every_vehicle_with_its_position_head_and_outcome(road_run, render_maps, read_csv):
    [road_map] = render_maps(road_run)
    names = road_map["names"]
    outcomes = {(row["round"], row["vehicle"]): row["outcome"] for row in read_csv(road_run / "updates.csv")}
    marks = [(frame, *vehicle) for frame in road_map["frames"] for vehicle in frame["vehicles"]]
    for row, (frame, name, x_m, y_m, head, state) in zip(read_csv(road_run / "positions.csv"), marks, strict=True):
        assert (names[name], names[frame["vehicles"][head][0]]) == (row["vehicle"], row["head"])
        assert (x_m, y_m) == pytest.approx((float(row["x_m"]), float(row["y_m"])), abs=0.051)
        assert state == playback.STATE_CODES[outcomes.get((row["round"], row["vehicle"]), "idle")]
    assert [(frame["delivered"], frame["ended"]) for frame in road_map["frames"]] == [
        (int(row["delivered"]), int(row["asked"])) for row in read_csv(road_run / "rounds.csv")
    ]
    assert road_map["note"] == ""


def test_the_map_has_a_link_for_every_transfer(handover_run, render_maps, read_csv):
    [road_map] = render_maps(handover_run)

    def get_name(frame, node):
        return road_map["sites"][-1 - node][0] if node < 0 else road_map["names"][frame["vehicles"][node][0]]

    actual = {
        (frame["round"], frozenset(get_name(frame, node) for node in link[:2]))
        for frame in road_map["frames"]
        for link in frame["links"]
    }
    transfers = [row for row in read_csv(handover_run / "transfers.csv") if row["target_tier"]]
    assert actual == {(int(row["round"]), frozenset((row["source"], row["target"]))) for row in transfers}


def test_the_maps_handovers_are_those_that_the_updates_count(handover_run, render_maps, read_csv):
    [road_map] = render_maps(handover_run)
    actual = {
        (frame["round"], road_map["names"][frame["vehicles"][vehicle][0]])
        for frame in road_map["frames"]
        for vehicle, _, _ in frame["handovers"]
    }
    delivered = [row for row in read_csv(handover_run / "updates.csv") if row["outcome"] == "delivered"]
    handed_over = {(int(row["round"]), row["vehicle"]) for row in delivered if row["handovers"] != "0"}
    assert actual & {(int(row["round"]), row["vehicle"]) for row in delivered} == handed_over != set()


def test_without_a_barrier_a_frame_is_a_planning_interval(asynchronous_run, render_maps, read_csv):
    instants_s = sorted({float(row["time_s"]) for row in read_csv(asynchronous_run / "positions.csv")})
    updates = read_csv(asynchronous_run / "updates.csv")
    delivered_counts = Counter(row["service"] for row in updates if row["outcome"] == "delivered")
    for road_map in render_maps(asynchronous_run):
        assert [frame["start"] for frame in road_map["frames"]] == instants_s
        assert all(len(frame["vehicles"]) == 16 for frame in road_map["frames"])
        assert sum(frame["delivered"] for frame in road_map["frames"]) == delivered_counts[road_map["title"]] > 0


def test_the_map_has_streets_and_moves_sites_along_their_waypoints(road_run, render_maps, tmp_path):
    shutil.copytree(road_run, tmp_path, dirs_exist_ok=True)
    (tmp_path / "streets.csv").write_text("x1_m,y1_m,x2_m,y2_m\n-5,0,5,0\n")
    (tmp_path / "waypoints.csv").write_text("site,time_s,x_m,y_m,height_m\nuav0,0,0,7,100\nuav0,1000,2000,7,100\n")
    [road_map] = render_maps(tmp_path)
    [(site_index, path)] = road_map["paths"].items()
    assert (road_map["streets"], road_map["sites"][int(site_index)][0]) == ([[-5, 0, 5, 0]], "uav0")
    assert path == [pytest.approx([2 * frame["start"], 7], abs=0.1) for frame in road_map["frames"]]


def test_a_large_map_is_thinned_and_says_so(road_run, render_maps, monkeypatch):
    monkeypatch.setattr(playback, "MAX_MARKS", 48)
    [road_map] = render_maps(road_run)
    assert [frame["round"] for frame in road_map["frames"]] == [1, 8]
    assert all(12 <= len(frame["vehicles"]) < 30 for frame in road_map["frames"])
    assert "2 of the 8 frames" in road_map["note"] and "12 of up to 30 vehicles" in road_map["note"]
