"""Files that are valid for the tool that wrote them, but are easy to misread."""

import gc
import gzip
import json
import tempfile
from itertools import pairwise
from pathlib import Path

import faery
import h5py
import numpy as np
import pytest

from speck_flow.cli.main import main
from speck_flow.errors import UserError
from speck_flow.events.formats import binary
from speck_flow.events.formats.event_messages import DEFINITIONS, WINDOW_TYPE
from speck_flow.events.recording import open_recording
from support import event_files as files
from support.event_files import make_events, read_rows, shift_timestamps, to_rows

EVENTS = make_events()
MANY_EVENTS = make_events(4000)


@pytest.mark.parametrize("start_us", [0, 14_000_000])
@pytest.mark.parametrize(
    ("header_line", "encode", "skipped_words"),
    [("evt 2.0", files.encode_evt2, 1), *(("evt 3.0", files.encode_evt3, n) for n in (1, 2, 3))],
)
def test_raw_reader_skips_events_before_first_timestamp(
    tmp_path, capsys, monkeypatch, start_us, header_line, encode, skipped_words
):
    monkeypatch.setattr(binary, "BLOCK_EVENTS", 7)
    events = shift_timestamps(EVENTS, start_us)
    path = files.write_raw(tmp_path / "a.raw", header_line, encode(events)[skipped_words:])
    assert read_rows(path) == events[1:].tolist()
    assert capsys.readouterr().err.count("mid-stream") == 1


def test_evt2_reader_unwraps_34_bit_counter(tmp_path):
    events = shift_timestamps(EVENTS, 2**34 - 5000)
    path = files.write_raw(tmp_path / "a.raw", "evt 2.0", files.encode_evt2(events))
    assert read_rows(path) == events.tolist()


def test_evt3_reader_counts_overflows_without_time_high_words(tmp_path, capsys):
    words = files.encode_evt3(EVENTS)
    words = np.append(words[:1], words[words >> 12 != 8])
    assert read_rows(files.write_raw(tmp_path / "a.raw", "evt 3.0", words)) == EVENTS.tolist()
    assert "only one TIME_HIGH" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.dat", "evt2.raw", "evt3.raw"])
def test_prophesee_reader_adds_start_time(tmp_path, name):
    stream = faery.events_stream_from_array(EVENTS.astype(faery.EVENTS_DTYPE), (240, 180))
    stream.to_file(tmp_path / name, version=name[:4] if ".raw" in name else None, zero_t0=True)
    assert read_rows(tmp_path / name) == EVENTS.tolist()


@pytest.mark.parametrize("name", ["unnamed_evt2.raw", "unnamed_evt3.raw", "caer.aedat", "own.npz"])
def test_reader_rejects_clock_reset(tmp_path, name):
    files.WRITERS[name](tmp_path / name, np.tile(make_events(max_step_us=4000), 2))
    with pytest.raises(UserError, match="time decreases"):
        read_rows(tmp_path / name)


@pytest.mark.parametrize("period_us", [2**12, 2**16])
def test_reader_rejects_short_counter(tmp_path, period_us):
    events = MANY_EVENTS.copy()
    events["t"] %= period_us
    with pytest.raises(UserError, match=f"restarts every {period_us} us"):
        read_rows(files.write_npz(tmp_path / "a.npz", events))


def test_reader_reports_reordering(tmp_path, capsys):
    assert len(read_rows(files.write_npz(tmp_path / "a.npz", np.roll(EVENTS, 100)))) == len(EVENTS)
    assert "sorted the events" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["own.npz", "tonic.npy", "metavision.hdf5", "speck.csv"])
@pytest.mark.parametrize("unit", ["ns", "ms"])
def test_reader_rejects_unit_that_event_rate_contradicts(tmp_path, name, unit):
    events = MANY_EVENTS.copy()
    t = events["t"]
    events["t"] = t * 1000 + np.arange(len(t)) // 9 if unit == "ns" else t // 1000
    files.WRITERS[name](tmp_path / name, events)
    with pytest.raises(UserError, match=f"ambiguous; give --time-unit .*{unit}"):
        read_rows(tmp_path / name)
    last_us = read_rows(tmp_path / name, time_unit=unit)[-1][0]
    assert last_us == pytest.approx(MANY_EVENTS["t"][-1], abs=1000)


def test_reader_reports_named_unit_that_event_rate_contradicts(tmp_path, capsys):
    columns = {name: MANY_EVENTS[name] for name in "xyp"}
    np.savez(tmp_path / "a.npz", t_us=MANY_EVENTS["t"] * 1000, **columns)
    read_rows(tmp_path / "a.npz")
    assert "unusual rate" in capsys.readouterr().err


@pytest.mark.parametrize(
    "header", ["%geometry:640,480", "# width: 640\n# height: 480", "# Resolution 640x480"]
)
def test_table_reader_uses_stated_size(tmp_path, header):
    path = tmp_path / "a.csv"
    path.write_text(header + "".join(f"\n{x},{y},{p},{t}" for t, x, y, p in EVENTS.tolist()))
    recording = open_recording(path)
    assert (recording.width, recording.height) == (640, 480)
    assert to_rows(recording.chunks()) == EVENTS.tolist()


@pytest.mark.parametrize(
    ("write", "size", "event_size"),
    [
        (files.write_metavision_hdf5, (640, 480), (240, 180)),
        (files.write_v2e, (640, 480), (640, 480)),
        (files.write_v2e, (346, 260), (300, 200)),
    ],
)
def test_reader_finds_sensor_size(tmp_path, write, size, event_size):
    events = make_events(size=event_size)
    write(tmp_path / "events", events, size)
    recording = open_recording(tmp_path / "events")
    assert (recording.width, recording.height) == size
    assert to_rows(recording.chunks()) == events.tolist()


def test_info_prints_each_inference_once_to_standard_error(tmp_path, capsys):
    np.save(tmp_path / "a.npy", files.to_matrix(EVENTS))
    assert main(["info", str(tmp_path / "a.npy"), "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["events"] == len(EVENTS)
    inferred = [line.partition("inferred ")[2] for line in err.splitlines()]
    assert inferred == ["--columns x,y,t,p", "--time-unit s", "--sensor-size 240x180"]
    assert main(["info", str(files.write_npz(tmp_path / "a.npz", MANY_EVENTS))]) == 0
    assert capsys.readouterr().err == ""


def test_reader_skips_stray_address(tmp_path, capsys):
    events = EVENTS.copy()
    events["x"][300] = 999
    assert read_rows(files.write_npz(tmp_path / "a.npz", events)) == np.delete(events, 300).tolist()
    assert "skipped 1 event" in capsys.readouterr().err


def test_reader_rounds_undistorted_coordinates(tmp_path):
    matrix = files.to_matrix(EVENTS, "txyp")
    matrix[:, 1:3] += np.random.default_rng(0).uniform(-0.4, 0.4, (len(EVENTS), 2))
    matrix[-20:, 1] = -3.5
    np.save(tmp_path / "a.npy", matrix)
    assert read_rows(tmp_path / "a.npy") == EVENTS[:-20].tolist()
    matrix[:, 1:3] /= 240
    np.save(tmp_path / "a.npy", np.abs(matrix))
    with pytest.raises(UserError, match="not an integer"):
        read_rows(tmp_path / "a.npy", columns=tuple("txyp"))


def test_aedat4_reader_selects_camera_by_name_or_number(tmp_path):
    path = tmp_path / "a.aedat4"
    files.write_aedat4_streams(path, [("EVTS", "right", EVENTS[:5]), ("EVTS", "left", EVENTS)])
    assert read_rows(path) == EVENTS.tolist()
    assert read_rows(path, topic="right") == read_rows(path, topic="0") == EVENTS[:5].tolist()


def test_aedat3_reader_adds_overflow_and_reads_imu(tmp_path):
    events = shift_timestamps(EVENTS, 2**32)
    files.write_aedat3(tmp_path / "a.aedat", events)
    recording = open_recording(tmp_path / "a.aedat")
    assert to_rows(recording.chunks()) == events.tolist()
    np.testing.assert_allclose(np.degrees(recording.imu.gyro_rad_s), [[10, 20, 30]], rtol=1e-6)


def test_bag_reader_skips_trigger_topic(tmp_path):
    bag = files.BagBuilder(tmp_path / "a.bag").add_packet("trigger", bytes(8), topic="/trigger")
    assert read_rows(bag.add_events(EVENTS).write()) == EVENTS.tolist()


def test_bag_reader_reads_simulator_windows_and_finds_lost_ones(tmp_path):
    events = make_events(size=(128, 128), max_step_us=100)
    bag = files.BagBuilder(tmp_path / "bag")
    for index in (0, 2, 3):
        since_us = index * 10_000
        window = events[events["t"] // 10_000 == index]
        columns = [(window["t"] - since_us).astype("u4"), *(window[name].copy() for name in "xyp")]
        fields = (since_us + 10_000, index, 0, since_us, *columns)
        bag.add_message("/speck/events", "speck_flow/EventWindow", 0, *fields)
    recording = open_recording(bag.write())
    assert to_rows(recording.chunks()) == events[events["t"] // 10_000 != 1].tolist()
    assert recording.gaps_us.tolist() == [[10_000, 20_000]]


def test_embedded_event_window_definition_matches_message_file():
    lines = (Path(__file__).parents[2] / "msg" / "EventWindow.msg").read_text().splitlines()
    tokens = [token for line in lines for token in line.partition("#")[0].split()]
    assert DEFINITIONS[WINDOW_TYPE].split() == tokens


def test_recording_reports_gaps(tmp_path, capsys):
    files.write_tinycmax(tmp_path / "a.h5", EVENTS)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["gaps_us"] = [[3000, 5000]]
    recording = open_recording(tmp_path / "a.h5")
    assert recording.describe()["gaps_us"] == [[3000, 5000]]
    assert "lost the events of 0.002 s" in capsys.readouterr().err
    overlaps = [recording.overlaps_gap(t_us, t_us + 1000) for t_us in (2000, 2001, 4999, 5000)]
    assert overlaps == [False, True, True, False]


def test_sensor_chunks_spreads_frame_grid_evenly(tmp_path, capsys):
    events = make_events(200_000, size=(128, 128))
    events["t"] = np.arange(len(events)) // 20_000 * 100_000 // 3
    recording = open_recording(files.write_npz(tmp_path / "a.npz", events, (128, 128)))
    chunks = list(recording.sensor_chunks())
    assert "33.3 ms frame grid" in capsys.readouterr().err
    assert all(first.until_us == second.since_us for first, second in pairwise(chunks))
    assert all(chunk.events.t_us[-1] < chunk.until_us for chunk in chunks)
    t_us = np.concatenate([chunk.events.t_us for chunk in chunks])
    assert len(t_us) == len(events) and (np.diff(t_us) >= 0).all()
    np.testing.assert_allclose(np.bincount(t_us // 10_000)[:33], 6000, rtol=0.05)
    assert recording.summary.last_us == events["t"][-1]


def test_archive_reader_deletes_extracted_file_and_limits_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = tmp_path / "a.csv.gz"
    files.write_compressed_csv(path, EVENTS)
    assert read_rows(path) == EVENTS.tolist()
    path.write_bytes(gzip.compress(bytes(20_000_000)))
    with pytest.raises(UserError, match="expands"):
        read_rows(path)
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]
