"""Public layouts, and files that are easy to misread."""

import re

import numpy as np
import pytest

from motorcade.sim.core.exceptions import InputError
from motorcade.sim.mobility.traces import TraceSettings, list_trace_files, read_trace

ROW_ID = {"units": "degrees", "columns": {"id": "trajectory_id"}}
# The path, the settings, and then vehicles, samples, duration_s, width_m, height_m and median_speed_mps.
CASES = [
    ("tdrive/taxis.txt", {"format": "t-drive"}, (4, 81, 594, 4624.2, 4192.9, 10.1)),
    ("tdrive/taxis.txt", {"columns": {"id": 0, "time": 1, "lon": 2, "lat": 3}}, (4, 81, 594, 4624.2, 4192.9, 10.1)),
    ("cabspotting/cabs", {"format": "cabspotting"}, (3, 56, 895, 5922, 7150.6, 8.7)),
    ("rome/taxi_june.txt", {"format": "rome"}, (4, 135, 239.045, 1709.5, 1960.6, 8.2)),
    ("taxi_headings/taxis.csv", {}, (3, 93, 300, 1844.8, 2709.5, 9.4)),
    ("row_id/tracks.csv", ROW_ID, (3, 93, 60, 404.2, 495.6, 9.6)),
    ("row_id/tracks.csv", {"columns": {"id": 5}}, (3, 93, 60, 404.2, 495.6, 9.6)),
    ("gps_outlier/log.csv", {}, (3, 62, 400, 1866.6, 3320.4, 8.9)),
    ("ngsim/trajectories.csv", {}, (3, 603, 20, 7.3, 236.1, 10.4)),
    ("drone_tracks/71_tracks.csv", {}, (3, 1203, 16, 79.7, 182.6, 7.9)),
    ("timestamp_ms/vehicle_tracks_031.csv", {}, (3, 603, 20, 272.9, 62.5, 9.9)),
    ("timestamp_ms/vehicle_tracks_031.csv", {"format": "interaction"}, (3, 603, 20, 272.9, 62.5, 9.9)),
    ("cologne_tr/city.tr", {"format": "tapas-cologne"}, (4, 164, 40, 450.2, 287.4, 10.4)),
    ("gpx/drive.gpx", {}, (1, 41, 160, 1211, 332.6, 7.8)),
    ("bonnmotion/grid.movements", {}, (3, 18, 60, 505.2, 419.5, 8.2)),
]


@pytest.fixture
def read_case(root):
    return lambda path, **settings: read_trace(TraceSettings(trace=root / "tests" / "cases" / path, **settings))


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **settings):
        (tmp_path / "trace.txt").write_bytes(text.encode())
        return read_trace(TraceSettings(trace=tmp_path / "trace.txt", **settings))

    return read_text


def format_table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


@pytest.mark.parametrize(("path", "settings", "expected"), CASES)
def test_cases_give_their_known_values(read_case, path, settings, expected):
    trace = read_case(path, **settings)
    assert (len(trace.names), len(trace.time_s)) == expected[:2]
    assert trace.end_s - trace.start_s == pytest.approx(expected[2], abs=1e-3)
    assert [*np.ptp(trace.xy, axis=0), trace.median_speed_mps] == pytest.approx(expected[3:], rel=0.01)
    assert trace.dropped_count == path.startswith("gps_outlier")


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("row_id/tracks.csv", {}, "93 of 93 ids occur in one row only.*mobility.columns.id"),
        ("row_id/tracks.csv", {"columns": {"id": "taxi"}}, "lacks id; set mobility.columns.id"),
        ("wide_fcd/trace.csv", {}, "wide layout"),
        ("tdrive/taxis.txt", {}, "lacks time, id, x, y; .*mobility.format to one of t-drive, rome"),
        ("taxi_headings/taxis.csv", {"time_unit": "ms"}, "median speed is 9,.*time_unit"),
        ("taxi_headings/taxis.csv", {"length_unit": "ft"}, "positions are in degrees"),
        ("gpx/drive.gpx", {"time_unit": "ms"}, "mobility.time_unit does not apply"),
    ],
)
def test_implausible_readings_are_refused(read_case, path, settings, message):
    with pytest.raises(InputError, match=message):
        read_case(path, **settings)


@pytest.mark.parametrize("header", ["time,id,lon,lat", "time,id,x,y"])
@pytest.mark.parametrize("outliers", [[0], [1], [4], [9], [4, 5], [2, 7]])
def test_fixes_at_the_origin_are_dropped_and_counted(read_text, header, outliers):
    rows = [(t, "a", 13.4 + t / 7001, 52.5) for t in range(10)]
    trace = read_text(format_table(header, [(t, "a", 0, 0) if t in outliers else rows[t] for t in range(10)]))
    expected = read_text(format_table(header, [row for row in rows if row[0] not in outliers]))
    assert (trace.dropped_count, trace.utm_zone) == (len(outliers), 32633)
    assert np.array_equal(trace.xy, expected.xy)


def test_a_jump_after_which_the_vehicle_stays_is_kept(read_text):
    trace = read_text(format_table("time,id,x,y", [(t, "a", 10 * t + 5000 * (t > 4), 0) for t in range(10)]))
    assert (len(trace.xy), trace.dropped_count) == (10, 0)


def test_rare_conflicting_gps_fixes_are_both_dropped(read_text):
    rows = [(t, "a", 13.4 + t / 7001, 52.5) for t in range(200)]
    trace = read_text(format_table("time,id,lon,lat", [*rows, rows[9], (50, "a", 13.407, 52.5001)]))
    assert (trace.time_s.tolist(), trace.dropped_count) == ([t for t in range(200) if t != 50], 2)


def test_ids_that_look_the_same_are_one_vehicle(read_text):
    names = ["Zoë 1", "Zoë\xa01", "Zoe\u0308 1", "Zoë  1\u200b", "\ufeffZoë\u202f1\xa0"]
    trace = read_text(format_table("time,id,x,y", [(t, name, 10 * t, 0) for t, name in enumerate(names)]))
    assert (trace.names, len(trace.xy)) == (["Zoë 1"], 5)


def format_sumo_table(prefix, attributes, vehicle_cells, person_cells):
    header = ",".join(["timestep_time", *(prefix + name for name in f"id,x,y,{attributes}".split(","))])
    rows = [row for t in range(3) for row in ((t, "v", 10 * t, 0, vehicle_cells), (t, "p", t, 5, person_cells))]
    return format_table(header, rows)


@pytest.mark.parametrize("prefix", ["vehicle_", "person_", "timestep_vehicle_", "timestep_person_"])
@pytest.mark.parametrize(
    "columns",
    [
        ("type,tag", "car,vehicle", "adult,person"),
        ("type,stage,tag", "car,,vehicle", "adult,person,"),
        ("type,lane,edge", "car,e_0,", "adult,,e"),
    ],
)
def test_sumo_tags_and_lanes_exclude_persons(read_text, prefix, columns):
    assert read_text(format_sumo_table(prefix, *columns)).names == ["v"]


@pytest.mark.parametrize("person_type", ["ped_pedestrian", "walker", "ped", "Person1"])
def test_person_types_without_tags_or_lanes_are_refused(read_text, person_type):
    with pytest.raises(InputError, match=f'type "{person_type}".*add tag'):
        read_text(format_sumo_table("vehicle_", "type", "car", person_type))


def test_vehicle_types_that_resemble_person_types_are_kept(read_text):
    assert read_text(format_sumo_table("vehicle_", "type", "moped_passenger", "pedelec")).names == ["p", "v"]


def format_ns2(destinations, speed):
    commands = [(0, 0, "0.00"), *((10 * step, x, speed) for step, x in enumerate(destinations, 1))]
    start = "$node_(0) set X_ 0\n$node_(0) set Y_ 0\n$node_(0) set Z_ 0\n"
    return start + "".join(f'$ns_ at {t} "$node_(0) setdest {x} 0 {v}"\n' for t, x, v in commands)


@pytest.mark.parametrize("destinations", [[2000] * 4, [1000, 2000, 3000, 4000]])
def test_periodic_ns2_commands_move_at_their_speed(read_text, destinations):
    """ns-3's Ns2MobilityHelper starts the node at 10 s with 5 m/s."""
    assert read_text(format_ns2(destinations, "5.00")).get_snapshot(20).xy.tolist() == [[50, 0]]


def test_ns2_commands_that_arrive_on_time_are_samples_only_in_sumos_layout(read_text):
    text = format_ns2([50, 100, 150], "5.00")
    assert read_text(text).get_snapshot(20).xy.tolist() == [[100, 0]]
    assert read_text(text, format="ns-2").get_snapshot(20).xy.tolist() == [[50, 0]]
    assert read_text(text.replace(".00", "")).get_snapshot(20).xy.tolist() == [[50, 0]]
    assert read_text(text.replace(".00", ""), format="ns-2-sumo").get_snapshot(20).xy.tolist() == [[100, 0]]


@pytest.mark.parametrize("start", ["", "\ufeff", "My log\nwhen;who;a;b\n"])
def test_columns_by_index_and_units_describe_any_table(read_text, start):
    settings = {"columns": {"time": 0, "id": 1, "x": 2, "y": 3}, "time_unit": "min", "length_unit": "km"}
    trace = read_text(start + "0;a;0,5;0\n1;a;1,25;0\n", **settings)
    assert (trace.time_s.tolist(), trace.xy.tolist()) == ([0, 60], [[500, 0], [1250, 0]])


def test_a_damaged_first_row_is_not_skipped_as_a_header(read_text):
    text = "1;2016-06-02 09:00:00+01;unknown\n1;2016-06-02 09:00:09+01;POINT(45.47\xa09.17)\n"
    with pytest.raises(InputError, match='line 1: cannot read "unknown" as a point'):
        read_text(text, format="rome")
    trace = read_text(text.replace("unknown", "POINT(45.4701 9.17)"), format="rome")
    assert trace.time_s.tolist() == [1464854400, 1464854409]


def test_tags_in_any_case_and_under_plain_headings_exclude_persons(read_text):
    text = format_sumo_table("vehicle_", "type,tag", "car,vehicle", "walker,person")
    for variant in (text.replace(",vehicle\n", ",Vehicle\n", 1), re.sub("timestep_|vehicle_", "", text)):
        trace = read_text(variant)
        assert (trace.names, len(trace.xy)) == (["v"], 3)


def test_a_directory_has_a_file_for_each_vehicle(tmp_path):
    files = {"bus.csv": "t,x,y\n0,0,0\n9,90,0\n", "van.csv": "y,x,t\n5,0,1\n5,80,9\n", "idle.csv": ""}
    for name, text in {**files, "README.txt": "Two vehicles."}.items():
        (tmp_path / name).write_text(text)
    settings = TraceSettings(trace=tmp_path)
    trace = read_trace(settings)
    assert (trace.names, trace.get_snapshot(5).xy.tolist()) == (["bus", "van"], [[50, 0], [40, 5]])
    assert [path.name for path in list_trace_files(settings)] == sorted(files)


def test_an_ind_recording_has_a_frame_rate_and_no_pedestrians(tmp_path):
    rows = [(track, frame, frame, track) for track in (0, 1) for frame in range(11)]
    (tmp_path / "07_tracks.csv").write_text(format_table("trackId,frame,xCenter,yCenter", rows))
    settings = TraceSettings(trace=tmp_path / "07_tracks.csv")
    with pytest.raises(InputError, match=r"07_recordingMeta\.csv must be in the same directory"):
        read_trace(settings)
    (tmp_path / "07_recordingMeta.csv").write_text("recordingId,frameRate\n7,20\n")
    (tmp_path / "07_tracksMeta.csv").write_text("trackId,class\n0,pedestrian\n1,car\n")
    trace = read_trace(settings)
    assert (trace.names, trace.end_s, len(list_trace_files(settings))) == (["1"], 0.5, 3)


def format_gpx(track_names):
    point = '<trkpt lat="47.{0}" lon="15.400{1}"><time>2027-01-01T00:00:0{1}Z</time></trkpt>'
    segments = ("".join(point.format(track, t) for t in range(3)) for track in range(len(track_names)))
    tracks = (
        f"<trk><name>{name}</name><trkseg>{points}</trkseg></trk>"
        for name, points in zip(track_names, segments, strict=True)
    )
    return f'<gpx xmlns="http://www.topografix.com/GPX/1/0"><wpt lat="1" lon="1"/>{"".join(tracks)}</gpx>'


def test_each_gpx_track_is_a_vehicle_whatever_its_name(read_text):
    trace = read_text(format_gpx(["van", "van", ""]))
    assert (trace.names, len(trace.xy)) == (["#3", "van", "van#2"], 9)


def test_bonnmotion_nodes_stay_at_their_last_waypoint(read_text):
    trace = read_text("#3D\n0 0 0 7 10 100 0 7\n0.0 5 5 0\n", format="bonnmotion")
    assert trace.get_snapshot(5).xy.tolist() == [[50, 0], [5, 5]]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (format_gpx(["a"])[:-9], {}, "malformed or truncated"),
        (format_gpx(["a"]).replace("time>", "ele>"), {}, "point 1 of track 1 needs a valid time"),
        (format_gpx([]), {}, "no <trk>"),
        ('<!DOCTYPE gpx [<!ENTITY a "b">]><gpx></gpx>', {}, "DOCTYPE"),
        ("<gpx>" + "<a>" * 99, {}, "nested deeper"),
        ("0 0 0\n0 0 0 9 1", {"format": "bonnmotion"}, "line 2: expected 3 numbers"),
        ("9 0 0 0 1 1", {"format": "bonnmotion"}, "must not decrease"),
    ],
)
def test_invalid_gpx_and_bonnmotion_files_are_refused(read_text, text, settings, message):
    with pytest.raises(InputError, match=message):
        read_text(text, **settings)


def test_speed_scale_keeps_the_start_and_multiplies_velocity(read_text):
    trace = read_text("t,id,x,y\n100,a,0,0\n200,a,1000,0\n", speed_scale=2.0, start_s=120.0)
    assert (trace.get_snapshot(120).xy.tolist(), trace.get_snapshot(120).velocity.tolist()) == ([[200, 0]], [[20, 0]])
    assert trace.end_s == 160
