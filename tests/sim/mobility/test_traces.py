"""Every form of one trace reads the same."""

import gzip
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod, Proj
from scipy.spatial.distance import pdist

from motorcade.sim.core import table_reader
from motorcade.sim.core.exceptions import InputError
from motorcade.sim.mobility.traces import TraceSettings, fcd, read_trace, samples
from motorcade.sim.sites.placement import place_sites
from motorcade.sim.sites.table import SitesSettings

# "a" drives throughout, "b" is away at 3 and 4 s, and "10" sorts before "9" as it does in SUMO.
ROWS = sorted(
    [(t, "a", 10.25 + 12 * t, -1.6) for t in range(8)]
    + [(t, "b", 90.5 - 9 * t, 1.6) for t in (1, 2, 5, 6, 7)]
    + [(t, name, 40.0 + int(name), 7.5 * t) for t in range(2, 8) for name in ("9", "10")]
)
UTM = np.array([402990.32, 5794389.48])
SUMO_HEADER = "timestep_time;{0}_id;{0}_x;{0}_y;{0}_type;{0}_lane;{0}_edge;{0}_slope\n"


def format_xml(rows=ROWS, rest=' angle="90.00" speed="3.00"', others="", time="{:.2f}".format):
    text = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- <vehicle id="no"/> -->\n<fcd-export a="b">\n'
    for step in sorted({row[0] for row in rows}):
        elements = [f'<vehicle id="{i}" x="{x}" y="{y}"{rest}/>\n' for t, i, x, y in rows if t == step]
        text += f'<timestep time="{time(step)}">\n{others}{"".join(elements)}</timestep>\n'
    return text + "</fcd-export>\n"


def format_table(rows=ROWS, header="time,id,x,y", separator=","):
    return "".join(f"{line}\n" for line in [header, *(separator.join(map(str, row)) for row in rows)])


def format_sumo_csv(first="vehicle", lane="e_0;", extra=""):
    return SUMO_HEADER.format(first) + extra + "".join(f"{t};{i};{x};{y};car;{lane};0.00\n" for t, i, x, y in ROWS)


def format_parquet(rows=ROWS, names=("timestep_time", "vehicle_id", "vehicle_x", "vehicle_y"), time=None):
    columns = [pa.array(column) for column in zip(*rows, strict=True)]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table([columns[0].cast(time or "float64"), *columns[1:]], names), sink)
    return sink.getvalue().to_pybytes()


def transform_rows(change):
    return [(t, name, *change(x, y)) for t, name, x, y in ROWS]


DEGREES = transform_rows(lambda x, y: Proj("EPSG:32633")(*(UTM + np.array([x, y])), inverse=True))
PERSON = "0;p;5.0;5.0;ped;;e;0.00\n1;p;6.0;5.0;ped;;e;0.00\n"
FORMATS = {
    "no speed or angle": format_xml(rest=""),
    "clock time": format_xml(time="00:00:{:05.2f}".format),
    "persons and containers": format_xml(others='<person id="a" x="1" y="2"/><container id="c" x="1" y="2"/>'),
    "comments": format_xml(others='<!-- <vehicle id="z" x="1" y="2"/> --><?note a > b ?>') + "<!-- end -->",
    "other attributes": format_xml(rest=' type="a>b" max="3" leaderID="z"').replace(" id=", ' posx="1" id='),
    "children": format_xml().replace('"3.00"/>', '"3.00"><param key="x"/></vehicle>'),
    "one line, apostrophes": format_xml().replace("\n", "").replace('"', "'"),
    "byte-order mark and CRLF": "\ufeff" + format_xml().replace("\n", "\r\n"),
    "blank first line": "\n" + format_xml(),
    "capitals": format_xml().replace("<vehicle id", "<Vehicle ID").replace(" x=", " X = "),
    "invalid position": format_xml([*ROWS, (3, "b", -1073741824.0, -1073741824.0), (3, "never", "inf", "inf")]),
    "UTM": format_xml(transform_rows(lambda x, y: UTM + np.array([x, y]))),
    "XML in degrees": format_xml(DEGREES, rest=""),
    "gzipped XML": gzip.compress(format_xml().encode()),
    "CSV": format_sumo_csv(extra="-1.00;;;;;;;\n"),
    "gzipped CSV": gzip.compress(format_sumo_csv().encode()),
    "CSV with persons": format_sumo_csv(extra=PERSON),
    "CSV headed by persons": format_sumo_csv("person", extra=PERSON),
    "mesoscopic CSV": format_sumo_csv(lane=";e", extra=PERSON.replace("ped", "DEFAULT_PEDTYPE")),
    "CSV with no last line end": format_sumo_csv().rstrip(),
    "xml2csv": format_table(
        [(*row, "", "", "", "") for row in ROWS] + [(0, "", "", "", "p", 1, "e", "")],
        "timestep_time,vehicle_id,vehicle_x,vehicle_y,person_id,person_x,person_edge,container_edge",
    ),
    "Parquet": format_parquet(transform_rows(lambda x, y: (x + 0.0012, y - 0.0034))),
    "gzipped Parquet": gzip.compress(format_parquet()),
    "Parquet in degrees": format_parquet(DEGREES),
    "Parquet with timestamps": format_parquet(names=["time", "id", "x", "y"], time=pa.timestamp("s")),
    "table": format_table(),
    "table in another order": format_table([row[::-1] for row in ROWS[::-1]], "Y (m),X (m),Vehicle ID,Time [s]"),
    "table with a row twice": format_table(ROWS + ROWS[:2]),
    "table with dates": format_table([(f"1970-01-01 01:00:0{t}+01:00", *rest) for t, *rest in ROWS]),
    "table in degrees": format_table(DEGREES),
    "table of lat and lon": format_table([(t, i, y, x) for t, i, x, y in DEGREES], "t,id,Latitude,Longitude"),
    "spreadsheet": "\ufeffMy trace\r\n\r\n"
    + format_table(header="TIME;ID;X;Y", separator=";").replace(".", ",").replace("\n", "\r\n;;;\r\n  \r\n"),
    "tabs": format_table(header="time\tid\tx\ty", separator="\t"),
    "aligned with spaces": format_table(header="# time  id  x  y", separator="   ") + "# the end\n",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace"

    def read(content, **settings):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(TraceSettings(trace=str(path), **settings))

    return read


def assert_same(trace, expected, metres=1e-6):
    assert np.array_equal(trace.time_s, expected.time_s)
    assert np.array_equal(trace.trip_start, expected.trip_start)
    assert np.array_equal(trace.trip_vehicle, expected.trip_vehicle)
    assert np.allclose(trace.xy - trace.xy[0], expected.xy - expected.xy[0], rtol=0, atol=metres)


def test_xml_gives_the_samples_that_were_written(read):
    trace = read(format_xml())
    assert trace.names == ["a", "b", "10", "9"]
    assert trace.trip_vehicle.tolist() == [0, 1, 1, 2, 3]
    vehicle = np.repeat(trace.trip_vehicle, np.diff(trace.trip_start))
    assert sorted(zip(trace.time_s, np.take(trace.names, vehicle), *trace.xy.T, strict=True)) == ROWS


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_format_gives_the_same_trace(read, file_format):
    trace = read(FORMATS[file_format])
    expected = read(format_xml())
    assert trace.names == expected.names
    assert_same(trace, expected)


@pytest.mark.parametrize("file_format", ["comments", "children", "other attributes", "CSV headed by persons"])
def test_block_boundaries_do_not_change_the_trace(read, monkeypatch, file_format):
    expected = read(format_xml())
    for size in range(120, 220):
        monkeypatch.setattr(table_reader, "BLOCK_BYTES", size)
        monkeypatch.setattr(fcd, "BLOCK_BYTES", size)
        assert_same(read(FORMATS[file_format]), expected)


def test_a_vehicle_that_vanishes_keeps_its_id_and_starts_a_new_trip(read):
    trace = read(format_xml())
    before, away, after = (trace.get_snapshot(time_s) for time_s in (1.5, 3.5, 5.5))
    assert (before.ids.tolist(), away.ids.tolist(), after.ids.tolist()) == ([0, 1], [0, 2, 3], [0, 1, 2, 3])
    assert before.trip[1] != after.trip[1]
    assert before.remaining_trip_s.tolist() == [5.5, 0.5]
    assert trace.last_sample_s[1] == 7
    assert 1 in read(format_xml(), max_gap_s=3.0).get_snapshot(3.5).ids


@pytest.mark.parametrize(
    ("write", "times", "trips"),
    [
        (format_xml, [0, 1, 5, 60], 1),  # uneven steps, none of them missed
        (format_xml, [0, 1, 2, 3, 4, 5, 9, 10], 2),  # --fcd-output.skip-empty
        (format_table, [0, 1.1, 1.9, 3, 4.05], 1),
        (format_table, [0, 2, 3, 8, 11, 15, 300, 304], 2),
    ],
)
def test_gaps_follow_the_sampling(read, write, times, trips):
    assert len(read(write([(t, "a", 10 * t, 0) for t in times])).trip_vehicle) == trips


def test_a_low_sampling_rate_is_not_a_gap(read):
    rows = [(t, "often", 10 * t, 0) for t in range(31)] + [(t, "rarely", 10 * t, 5) for t in (0, 10, 20, 30)]
    for write in (format_table, format_xml):
        assert read(write(rows), max_gap_s=None if write is format_table else 10.0).get_snapshot(15).ids.tolist() == [
            0,
            1,
        ]


@pytest.mark.parametrize(
    ("text", "expected"), [("01:02:03.50", 3723.5), ("2:00:00:01", 172801), ("-00:00:05", -5), ("7.5", 7.5)]
)
def test_clock_times(text, expected):
    assert samples.parse_time_s(text) == expected


def test_names_stay_text(read):
    rows = [(t, name, t * 9, 0) for t in (0, 1) for name in ("&lt;script&gt;", "=1+1", "007", "Zoë", "7")]
    assert read(format_xml(rows)).names == ["007", "7", "<script>", "=1+1", "Zoë"]
    assert read(format_xml(rows).replace("UTF-8", "ISO-8859-1").encode("latin-1")).names[-1] == "Zoë"
    assert read(format_table(rows)).names[1:3] == ["007", "7"]


@given(lon=st.floats(-180, 180), lat=st.floats(-75, 75))
def test_degrees_give_distances_on_the_ground_anywhere(read, lon, lat):
    earth = Geod(ellps="WGS84")
    rows = [
        (t, direction, *earth.fwd(lon, lat, direction, 500 + 10 * t)[:2]) for t in range(3) for direction in (90, 270)
    ]
    assert pdist(read(format_table(rows)).get_snapshot(0).xy) == pytest.approx([1000], rel=1.1e-3)


def test_units_follow_speeds_and_fall_back_to_the_header(read):
    geo = '<!-- <fcd-output value="f"/> <fcd-output.geo value="true"/> -->\n<fcd-export'
    still = format_xml([(t, "a", 13.6, 52.3) for t in range(3)])
    assert read(format_xml().replace("<fcd-export", geo)).utm_zone is None
    assert read(still.replace("<fcd-export", geo)).utm_zone == 32633
    assert read(still, units="metres").utm_zone is None
    with pytest.raises(InputError, match=r"mobility\.units"):
        read(still)


NS2 = """# two nodes
$node_(0) set X_ 0.0
$node_(0) set Y_ 0.0
$node_(0) set Z_ 0.0
$node_(1) set X_ 5
$node_(1) set Y_ 5
$god_ set-dist 0 1 1
$ns_ at 6.0 "$node_(0) setdest 40 30 5"
$ns_ at 2.0 "$node_(0) setdest 100 0 10"
$ns_ at 3.0 "$god_ set-dist 0 1 2"
$ns_ at 15.0 "$node_(1) set X_ 50"
$ns_ at 15.0 "$node_(1) set Y_ 60"
$ns_ at 20.0 "$node_(1) setdest 0 0 0"
"""


def test_ns2_nodes_wait_depart_change_destination_arrive_and_jump(read):
    trace = read(NS2)
    assert (trace.names, trace.start_s, trace.end_s) == (["0", "1"], 0, 20)
    for time_s, xy in {1: (0, 0), 4: (20, 0), 6: (40, 0), 9: (40, 15), 19: (40, 30)}.items():
        assert trace.get_snapshot(time_s).xy[0] == pytest.approx(xy)
    assert trace.get_snapshot(14.9).xy[1].tolist() == [5, 5]
    assert trace.get_snapshot(15).xy[1].tolist() == [50, 60]


def test_an_ns2_node_may_have_any_name(read):
    trace = read(NS2.replace("(1)", "(flow#1; car)"))
    assert trace.names == ["0", "flow#1; car"] and trace.xy.tolist() == read(NS2).xy.tolist()


def test_ns2_from_sumo_is_read_as_the_samples_that_it_was_made_from(read):
    rows = [(t, node, 10.0 * t, node) for node in range(12) for t in range(node // 4, 6)]
    text = "".join(
        (f"$node_({node}) set X_ {x}\n$node_({node}) set Y_ {y}\n" if t == node // 4 else "")
        + f'$ns_ at {t} "$node_({node}) setdest {x} {y} 10"\n'
        for t, node, x, y in sorted(rows)
    )
    assert read(text).names == [str(node) for node in range(12)]
    assert_same(read(text), read(format_xml([(t, f"{node:02}", x, y) for t, node, x, y in rows])))


ENTITY_EXPANSION = '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;">]><fcd-export>&b;</fcd-export>'
INVALID_FILES = {
    "is empty": " \n",
    "truncated: its gzip": gzip.compress(format_xml().encode())[:-30],
    "Parquet file is truncated": format_parquet()[:-20],
    "truncated in its last line": format_sumo_csv()[:-2],
    "line 26: the header has 8 cells.*truncated": format_sumo_csv()[:-15],
    "line 13 is truncated": NS2[:-4],
    "node 1 has no start": NS2.replace("$node_(1) set Y_ 5\n", ""),
    "DOCTYPE or entities": ENTITY_EXPANSION,
    "DOCTYPE": '<!DOCTYPE a SYSTEM "other.dtd"><fcd-export/>',
    "<routes>, not floating-car data": "<routes></routes>",
    "nested deeper than the limit": "<fcd-export>" + "<a>" * 100_000,
    "tag or text is longer than the limit": '<fcd-export><a b="' + "c" * 5_000_000,
    "line 2 is longer than the limit": "time,id,x,y\n" + "1" * 5_000_000,
    "decompresses to more than the limit": gzip.compress(b"<fcd-export>" + b"<a/>        " * 2_000_000),
    "id is longer than the limit": format_table([(0, "a" * 2000, 0, 0)]),
    "line 5: malformed XML": format_xml().replace('x="10.25"', "x=10.25"),
    "malformed XML at '</fcd": format_xml().replace("</timestep>", "", 1),
    "malformed XML at '<.xml": format_xml() + format_xml(),
    "line 5: no y": format_xml().replace(' y="-1.6"', ""),
    'line 5: cannot read "ten" as x': format_xml().replace("10.25", "ten"),
    "outside any <timestep>": '<fcd-export><vehicle id="a" x="1" y="1"/></fcd-export>',
    "no vehicle": format_xml([]),
    "no lanes to tell vehicles": format_sumo_csv("person", ";e", PERSON),
    "no header with the columns time, id, x and y": format_table(header="when,id,x,y"),
    '"t" and "time" could both be time': "t,time,id,x,y\n",
    "line 2: a sample needs a time": format_table([("", "a", 1, 2)]),
    "line 2: .*separator of thousands": format_table([(0, "a", "1,877", 2)], "t;id;x;y", ";"),
    '"a" has two positions at time 0': format_table([*ROWS, (0, "a", 1, 1)]),
    "too large to be seconds": format_table([(1.7e12, "a", 500, 0)]),
    "not a longitude and a latitude": format_table([(t, "a", 35.6, 139.7 + t / 9999) for t in range(3)]),
    "degrees apart": format_table([*DEGREES, (9, "stray", 0, 0)]),
    "not UTF-8": format_table().encode("utf-16"),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_bad_files_get_a_message_that_names_the_file_and_the_cause(read, message):
    with pytest.raises(InputError, match=f"trace: .*{message}"):
        read(INVALID_FILES[message])


def test_xml_cut_off_anywhere_is_refused(read):
    text = format_xml(ROWS[:4]).rstrip()
    for end in range(1, len(text)):
        with pytest.raises(InputError, match="truncated"):
            read(text[:end])


def test_too_many_samples_and_a_missing_file_are_refused(read, monkeypatch, tmp_path):
    monkeypatch.setattr(samples, "MAX_SAMPLES", 10)
    with pytest.raises(InputError, match="limit of 10 samples"):
        read(format_xml())
    with pytest.raises(InputError, match=r"gone\.xml: no such file"):
        read_trace(TraceSettings(trace=str(tmp_path / "gone.xml")))


def test_readers_libraries_load_only_when_a_file_is_read():
    code = "import sys, motorcade.sim.sites.placement; print({'pyarrow', 'pyproj', 'lxml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("name", "vehicles", "count"),
    [
        ("a10_300s.xml.gz", 619, 37_562),
        ("a10_30s.xml", 49, 753),
        ("drt_persons.xml", 2, 177),
        ("drt_persons.csv", 2, 177),
        ("friction_v1.12.xml", 26, 943),
        ("trento_v1.15.xml", 7, 21),
    ],
)
def test_real_files_give_their_known_counts(shared, name, vehicles, count):
    trace = read_trace(TraceSettings(trace=shared / "traces" / name))
    assert (len(trace.names), len(trace.time_s)) == (vehicles, count)


@pytest.mark.parametrize("file_format", [".csv", ".parquet", ".ns2.txt", "_geo.xml"])
def test_sumo_formats_give_the_same_trace_and_sites(shared, file_format):
    paths = (shared / "traces" / f"a10_30s{end}" for end in (file_format, ".xml"))
    trace, expected = (read_trace(TraceSettings(trace=path)) for path in paths)
    assert_same(trace, expected, metres=0.15 if trace.utm_zone else 0)  # six decimals of a degree are 11 cm
    actual, reference = (place_sites(SitesSettings(), item, 0).xyz[:, :2] - item.xy[0] for item in (trace, expected))
    assert np.allclose(actual, reference, rtol=0, atol=1 if trace.utm_zone else 0)
