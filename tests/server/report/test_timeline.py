from itertools import pairwise

import pytest

from motorcade.server.report import timeline, write_report
from motorcade.server.report.events import Hop, Update
from motorcade.server.storage.reader import read_run


def test_a_vehicle_waits_between_its_stages_and_until_its_update_is_settled():
    def build_hop(is_upload, start_s, end_s, parent, outcome="delivered", previous_parent=None):
        return Hop(1, ("vehicle", "v"), ("rsu", parent), is_upload, start_s, end_s, outcome, "1", previous_parent)

    updates = [
        Update(round=1, vehicle="v", download_s=0, start_s=2, trained_s=5, delivered_s=8, outcome="delivered"),
        Update(round=2, vehicle="v", download_s=10, start_s=11, trained_s=13, delivered_s=None, outcome="left"),
    ]
    hops = [
        build_hop(False, 0, 1, "a"),
        build_hop(True, 5, 6, "a", "out-of-range"),
        build_hop(True, 7, 8, "b", previous_parent=("rsu", "a")),
        build_hop(False, 10, 11, "b"),
        build_hop(True, 13, 14, "b", "left"),
    ]
    assert [span[:3] for span in timeline.list_spans(updates, hops, [10, 20])] == [
        ("download", 0, 1), ("waiting", 1, 2), ("training", 2, 5), ("upload", 5, 6), ("waiting", 6, 7),
        ("upload", 7, 8), ("handover", 7, 7), ("waiting", 8, 10),
        ("download", 10, 11), ("training", 11, 13), ("upload", 13, 14), ("lost", 14, 14),
    ]  # fmt: skip


@pytest.mark.parametrize("fixture", ["handover_run", "asynchronous_run"])
def test_spans_never_overlap_and_add_up_to_the_tables(fixture, request, read_csv):
    directory = request.getfixturevalue(fixture)
    lanes = timeline.build_timeline(read_run(directory), "d", 1.0).lanes
    for lane in lanes:
        bars = [span for span in lane.spans if span.end_s > span.start_s]
        assert all(earlier.end_s <= later.start_s + 1e-9 for earlier, later in pairwise(bars))

    def sum_seconds(kind):
        return sum(span.end_s - span.start_s for lane in lanes for span in lane.spans if span.kind == kind)

    transfers = [row for row in read_csv(directory / "transfers.csv") if row["service"] == "d"]
    updates = [row for row in read_csv(directory / "updates.csv") if row["service"] == "d"]
    for kind, tier_column in (("upload", "source_tier"), ("download", "target_tier")):
        expected_s = sum(float(row["seconds"]) for row in transfers if row[tier_column] == "vehicle")
        assert sum_seconds(kind) == pytest.approx(expected_s)
    assert 1.1 * sum_seconds("training") == pytest.approx(sum(float(row["work_j"]) for row in updates))
    assert sum_seconds("waiting") > 0


def test_a_large_timeline_is_thinned_and_says_so(handover_run, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_LANES", 4)
    monkeypatch.setattr(timeline, "MAX_SPANS", 30)
    thinned = timeline.build_timeline(read_run(handover_run), "d", 1.0)
    assert len(thinned.lanes) == 4 and sum(len(lane.spans) for lane in thinned.lanes) < 40
    assert "4 of 16 vehicles and the first" in thinned.note


def test_the_timeline_is_exported_one_column_wide(handover_run, read_csv):
    write_report(handover_run)
    assert b"/MediaBox [ 0 0 252 " in (handover_run / "figures" / "d-timeline.pdf").read_bytes()
    kinds = {row["series"] for row in read_csv(handover_run / "figures" / "d-timeline.csv")}
    assert kinds >= {"download", "training", "waiting", "upload", "handover"}
