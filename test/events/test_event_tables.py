import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from speck_flow.errors import UserError
from speck_flow.events.formats import table, table_rows
from speck_flow.events.recording import open_recording
from support.event_files import UNIX_TIME_US, make_events, read_rows, shift_timestamps, write_csv

EVENTS = make_events(80)
NAMES = {
    "t": ["t", "T", "time", "Timestamp", "ts", "time_stamp"],
    "x": ["x", "X", "xs", "x_pos", "col", "X [px]"],
    "y": ["y", "Y", "ys", "pixel_y", "row"],
    "p": ["p", "pol", "POLARITY", "on", "Polarity (1=ON)"],
}
POLARITIES = [("0", "1"), ("-1", "1"), ("-1.0", "+1.0"), ("False", "True"), ("FALSE", "true")]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "events.csv"


def write_table(path, row, header="", events=EVENTS):
    path.write_text(header + "".join(row(*event) + "\n" for event in events.tolist()))
    return path


@settings(max_examples=300)
@given(st.data())
def test_table_reader_is_invariant_to_dialect(path, data):
    def draw_choice(*choices):
        return data.draw(st.sampled_from(choices))

    events = shift_timestamps(EVENTS, draw_choice(0, UNIX_TIME_US))
    order = data.draw(st.permutations("txyp"))
    separator = draw_choice(",", ", ", ";", "\t", " ", "   ")
    point = "." if "," in separator else draw_choice(".", ",")
    in_seconds, polarity, quote = (
        draw_choice(False, True),
        draw_choice(*POLARITIES),
        draw_choice("", '"'),
    )
    has_header = order.index("x") > order.index("y") or draw_choice(True, False)
    index_name = draw_choice(None, "index", *[""] * (separator[0] != " "))

    rows = [[index_name, *(draw_choice(*NAMES[role]) for role in order)]] if has_header else []
    for index, (t, x, y, p) in enumerate(events.tolist()):
        time = f"{t // 10**6}{point}{t % 10**6:06}" if in_seconds else t
        cells = {"t": time, "x": x, "y": y, "p": polarity[p]}
        rows.append([index, *(cells[role] for role in order)])
    lines = [
        separator.join(f"{quote}{cell}{quote}" for cell in row[index_name is None :])
        for row in rows
    ]
    lines.insert(40, draw_choice("", "  ", "# pause, 1, 2", separator * 3))
    preamble = draw_choice(
        [], ["Flight 3 of 12, on 5 May", ""], ["# x and y in pixels, t from p"], ["sep=;"]
    )
    text = draw_choice("\n", "\r\n", "\r").join(preamble + lines) + draw_choice("", "\n", "\n\n")
    path.write_bytes(text.encode(draw_choice("utf-8", "utf-8-sig")))
    assert read_rows(path) == events.tolist()


@given(st.floats(-1e18, 1e18), st.sampled_from(["{!r}", "{:.18e}", "{:.9f}", "{:G}"]))
@example(2.2059242776523456e-267, "{!r}")
def test_parse_rows_matches_python_float(number, style):
    text = style.format(number)
    out = np.zeros((1, 2))
    line = np.frombuffer(f"{text}\n".encode(), np.uint8)
    assert table_rows.parse_rows(line, ord(","), np.zeros(1, np.int64), 1, out)[:3] == (1, 1, 0)
    assert out[0, 0] == pytest.approx(float(text), rel=5e-16, abs=1e-290)


@pytest.mark.parametrize(
    "header",
    ["# timestamp x y polarity\n", "% columns: t x y p\n", "0 1 2 3\n", "t x y p\n- - - -\n"],
)
def test_table_reader_accepts_header_variants(path, header):
    assert (
        read_rows(write_table(path, lambda *row: " ".join(map(str, row)), header))
        == EVENTS.tolist()
    )


def test_table_reader_skips_unused_columns(path):
    write_table(path, lambda t, x, y, p: f'7,{t},"a, b",{x},{y},{p},', "t,note,x,y,p\n")
    assert read_rows(path) == EVENTS.tolist()


def test_table_reader_takes_sensor_size_from_first_line(path):
    recording = open_recording(
        write_table(path, lambda t, x, y, p: f"{t} {x} {y} {p}", "346 260\n")
    )
    assert (recording.width, recording.height) == (346, 260)


@pytest.mark.parametrize(("name", "per_us"), [("t_ms", 1e-3), ("Time [ns]", 1000), ("t (µs)", 1)])
def test_table_reader_takes_time_unit_from_column_name(path, name, per_us):
    write_table(path, lambda t, x, y, p: f"{t * per_us},{x},{y},{p}", f"{name},x,y,p\n")
    assert read_rows(path) == EVENTS.tolist()


@pytest.mark.parametrize(
    ("unit", "time"),
    [
        ("ms", lambda t: f"{t / 1000:.3f}"),
        ("ns", lambda t: t * 1000),
        ("us", lambda t: t + 0.25),
    ],
)
def test_table_reader_requires_option_for_ambiguous_time_unit(path, unit, time):
    events = make_events(2000)
    write_table(path, lambda t, x, y, p: f"{time(t)},{x},{y},{p}", "t,x,y,p\n", events)
    with pytest.raises(UserError, match=f"ambiguous; give --time-unit .*{unit}"):
        read_rows(path)
    assert read_rows(path, time_unit=unit) == events.tolist()


def test_table_reader_rejects_integer_milliseconds_without_unit(path):
    write_table(path, lambda t, x, y, p: f"{t // 1000},{x},{y},{p}", "t,x,y,p\n", make_events(5000))
    with pytest.raises(UserError, match="--time-unit ms"):
        read_rows(path)


def test_table_reader_rejects_thousands_separators(path):
    write_table(path, lambda t, x, y, p: f"{t:,};{x};{y};{p}", "t_us;x;y;p\n")
    with pytest.raises(UserError, match="thousands separator"):
        read_rows(path)


@pytest.mark.parametrize(
    ("columns", "row"),
    [("t,y,x,p", "{0} {2} {1} {3}"), ("t,_,x,y,p", "{0} 5 {1} {2} {3}")],
)
def test_table_reader_requires_option_for_ambiguous_column_order(path, columns, row):
    events = make_events(1000)
    write_table(path, row.format, events=events)
    with pytest.raises(UserError, match=r"ambiguous.*--columns"):
        read_rows(path)
    assert read_rows(path, columns=tuple(columns.split(","))) == events.tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,x,y,p\n", "no events"),
        ("Dear diary\n", "no events"),
        ("t,x,y\n1,2,3\n", "no polarity column"),
        ("t,x,y,p\n1,2,3\n", "line 2 is truncated"),
        ("t,x,y,p\n#N/A,2,3,1\n2,2,3,1\n", "line 2 starts with a spreadsheet's error"),
        ("t;x;y;p\n1;2;3;1\n#VALUE!;2;3;1\n", "line 3 starts with a spreadsheet's error"),
        ("t x y p\n1 2 3 1\n#NVIDIA\n# N/A\n#DIV/0! 2 3 1", "line 5 starts with a spreadsheet"),
        ("1,2,3\n2,3,4\n", "only 3 columns"),
        ("t,time,x,y,p\n1,1,2,3,1\n", "more than one time column"),
        ("t,x,y,p\r\n1,2,3,1\r\n\r\n2,,3,1\r\n", "line 4 is truncated or has an empty cell"),
        ("t,x,y,p\n1,2,3,1\n2,nan,3,1\n", "line 3 has a cell that is not a plain number"),
        ("t,x,y,p\n1,2,3,1\n2,true,3,1\n", "line 3 has a cell that is not a plain number"),
        ("t,x,y,p\n1,2,3,1\n2,2,3,13,2,3,1\n", "line 3 has too many cells"),
        ("t,x,y,p\n1,2,3,7\n", "polarity 7"),
        ("t,x,y,p\n1,-2,3,1\n", "x = -2 is outside"),
        ("t,x,y,p\n1,2,3.5,1\n", "y = 3.5 is not an integer"),
    ],
)
def test_table_reader_reports_cause_of_invalid_table(path, text, cause):
    path.write_bytes(text.encode())
    with pytest.raises(UserError, match=cause):
        read_rows(path)


def test_table_reader_rejects_utf16(path):
    path.write_text("t,x,y,p\n1,2,3,1\n", "utf-16")
    with pytest.raises(UserError, match="save it as UTF-8"):
        read_rows(path)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_table_reader_is_invariant_to_read_buffer_size(path, monkeypatch, line_end):
    write_csv(path, EVENTS)
    text = path.read_bytes().replace(b"\n", line_end)
    for read_bytes in range(30, 50):
        monkeypatch.setattr(table, "_READ_BYTES", read_bytes)
        path.write_bytes(text)
        assert read_rows(path) == EVENTS.tolist()
        path.write_bytes(text + b"1,2")
        with pytest.raises(UserError, match=f"line {len(EVENTS) + 2} "):
            read_rows(path)
