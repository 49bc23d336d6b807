import contextlib
import sqlite3
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.errors import UserError
from speck_flow.events.recording import open_recording
from support.event_files import (
    HEIGHT,
    UNIX_TIME_US,
    WIDTH,
    WRITERS,
    BagBuilder,
    make_events,
    read_rows,
    shift_timestamps,
    to_rows,
    write_aedat2,
    write_npz,
)

EVENTS = make_events()


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    sample_directory = tmp_path_factory.mktemp("formats")
    for name, write in WRITERS.items():
        write(sample_directory / name, EVENTS)
    return sample_directory


def find_data_file(path):
    return next(path.glob(f"{path.name}*")) if path.is_dir() else path


@pytest.mark.parametrize("name", WRITERS)
def test_chunks_round_trips_every_format_repeatably(sample_directory, name):
    recording = open_recording(sample_directory / name)
    assert (recording.width, recording.height) == (WIDTH, HEIGHT)
    assert to_rows(recording.chunks()) == to_rows(recording.chunks()) == EVENTS.tolist()
    chunk = next(recording.chunks())
    dtypes = [column.dtype for column in (chunk.t_us, chunk.x, chunk.y, chunk.polarity)]
    assert dtypes == [np.int64, np.uint16, np.uint16, np.uint8]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
def test_reader_rejects_truncated_file(sample_directory, tmp_path, name, fraction):
    original = find_data_file(sample_directory / name)
    data = original.read_bytes()
    end = int(len(data) * fraction)
    if fraction and original.suffix in (".csv", ".txt"):
        end = data.index(b"\n", end) + 4
    elif fraction and original.suffix == ".bin":
        end += end % 5 == 0
    elif fraction and original.suffix in (".raw", ".dat", ".aedat", ".es"):
        end += (len(data) - end) % 2 == 0  # truncation between events is valid
        end += 2 * (original.suffix == ".es" and (len(data) - end) % 5 == 0)
    (tmp_path / original.name).write_bytes(data[:end])
    with pytest.raises(UserError, match=f"^[^\n]*{original.name}: [^\n]+; [^\n]+$"):
        read_rows(tmp_path / original.name)


@given(st.sampled_from(list(WRITERS)), st.floats(0, 1), st.binary(min_size=1, max_size=8))
def test_reader_reads_or_rejects_corrupt_file(sample_directory, name, fraction, noise):
    original = find_data_file(sample_directory / name)
    data = bytearray(original.read_bytes())
    start = int((len(data) - len(noise)) * fraction)
    data[start : start + len(noise)] = noise
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.suppress(UserError):
        (Path(temporary_directory) / original.name).write_bytes(data)
        times = [row[0] for row in read_rows(Path(temporary_directory) / original.name)]
        assert times == sorted(times)


@pytest.mark.parametrize(
    ("name", "label"),
    [("own.npz", "a.h5"), ("speck.csv", "a.aedat"), ("dsec.h5", "a.csv"), ("speck.csv", "a.raw")],
)
def test_reader_rejects_wrong_extension(sample_directory, tmp_path, name, label):
    (tmp_path / label).write_bytes((sample_directory / name).read_bytes())
    with pytest.raises(UserError, match="extension"):
        read_rows(tmp_path / label)


def test_npy_reader_rejects_pickled_objects(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"t": 1}]))
    with pytest.raises(UserError, match="numeric arrays"):
        read_rows(tmp_path / "a.npy")


def test_npz_reader_reports_missing_or_short_array(tmp_path):
    np.savez(tmp_path / "a.npz", t=[1, 2], x=[1, 2], y=[1, 2])
    with pytest.raises(UserError, match="no polarity column"):
        read_rows(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", t=[1, 2], x=[1, 2], y=[1, 2], p=[1])
    with pytest.raises(UserError, match="differ in length"):
        read_rows(tmp_path / "a.npz")


def test_aedat2_reader_flips_dvs128_and_drops_sync_events(tmp_path):
    events = make_events(size=(128, 128))
    write_aedat2(tmp_path / "a.aedat", events, "DVS128", [(1 << 15, 99_999)])
    assert read_rows(tmp_path / "a.aedat") == events.tolist()


def test_aedat2_reader_decodes_record_starting_with_comment_marker(tmp_path):
    events = EVENTS.copy()
    events["y"][0] = HEIGHT - 1 - (ord("#") << 2)
    write_aedat2(tmp_path / "a.aedat", events)
    assert read_rows(tmp_path / "a.aedat") == events.tolist()


def test_aedat2_reader_keeps_davis_imu_and_drops_frames(tmp_path):
    raw = [0, -4096, 0, 0, 328, -656, 0]
    words = [1 << 31 | i << 28 | (value & 0xFFFF) << 12 | 3 << 10 for i, value in enumerate(raw)]
    others = [(word, 5000) for word in [*words[3:], 1 << 31 | 77, *words, *words[:2]]]
    write_aedat2(tmp_path / "a.aedat", EVENTS, other_records=others)
    recording = open_recording(tmp_path / "a.aedat")
    assert to_rows(recording.chunks()) == EVENTS.tolist()
    assert recording.imu.t_us.tolist() == [5000]
    np.testing.assert_allclose(np.degrees(recording.imu.gyro_rad_s), [[10, -20, 0]], rtol=1e-6)
    np.testing.assert_allclose(recording.imu.acceleration_m_s2, [[0, -9.80665, 0]], rtol=1e-6)


def test_imu_is_in_radians_on_event_clock(sample_directory, tmp_path):
    gyro_rad_s = [0.1, 0.2, 0.3]
    write_npz(tmp_path / "a.npz", EVENTS, imu_t=[2000], gyro_dps=np.degrees([gyro_rad_s]))
    WRITERS["tinycmax.h5"](tmp_path / "a.h5", EVENTS)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["imu/t"], file["imu/gyro_rad_s"] = [2000], [gyro_rad_s]
    BagBuilder(tmp_path / "a.bag").add_events(EVENTS).add_imu(2000, gyro_rad_s).write()
    event_at_1500_us = np.array([0x8000, 0x6000 | 1500, 0x0001, 0x2001], "<u2").tobytes()
    bag = BagBuilder(tmp_path / "evt3").add_packet("evt3", event_at_1500_us, UNIX_TIME_US)
    bag.add_imu(UNIX_TIME_US + 500, gyro_rad_s).write()
    for path in [*tmp_path.iterdir(), sample_directory / "mvsec.hdf5"]:
        imu = open_recording(path).imu
        assert imu.t_us.tolist() == [2000]
        np.testing.assert_allclose(imu.gyro_rad_s, [gyro_rad_s], rtol=1e-6)
    assert open_recording(sample_directory / "own.npz").imu is None


def test_evt3_decoder_handles_vectors_and_counter_overflow(tmp_path):
    before_any_time = [0x0005, 0x2009]
    vectors = [0x8FFF, 0x6001, 0x0007, 0x3800 | 20, 0x4801, 0x5002]
    after_overflow = [0x8000, 0x6002, 0x2003]
    bag = BagBuilder(tmp_path / "a.bag")
    for word in before_any_time + vectors + after_overflow:
        bag.add_packet("evt3", word.to_bytes(2, "little"))
    t_us = 0xFFF001
    expected = [(t_us, 20, 7, 1), (t_us, 31, 7, 1), (t_us, 33, 7, 1), (2**24 + 2, 3, 7, 0)]
    assert read_rows(bag.write()) == expected


def test_bag_reader_opens_bag_without_message_definitions(tmp_path):
    events = shift_timestamps(EVENTS, UNIX_TIME_US)
    path = BagBuilder(tmp_path / "humble").add_events(events).write()
    with contextlib.closing(sqlite3.connect(find_data_file(path))) as database, database:
        database.execute("DROP TABLE message_definitions")
        database.execute("UPDATE schema SET schema_version = 3")
    assert read_rows(path) == events.tolist()


def test_select_stream_requires_topic_except_for_stereo_pair(sample_directory, tmp_path):
    path = (
        BagBuilder(tmp_path / "a.bag").add_events(EVENTS, "/a").add_events(EVENTS[:3], "/b").write()
    )
    with pytest.raises(UserError, match="--topic with one of: /a, /b"):
        read_rows(path)
    assert read_rows(path, topic="b") == EVENTS[:3].tolist()
    assert open_recording(sample_directory / "mvsec.hdf5").stream == "davis/left/events"
    assert (
        read_rows(sample_directory / "mvsec.hdf5", topic="davis/right/events")
        == EVENTS[:7].tolist()
    )


def test_reader_names_unsupported_input(tmp_path):
    (tmp_path / "a.raw").write_bytes(b"% format EVT4;height=720;width=1280\n% end\n" + bytes(8))
    (tmp_path / "a.aedat").write_bytes(b"#!AER-DAT1.0\r\n")
    BagBuilder(tmp_path / "a.bag").add_packet("trigger", bytes(8)).write()
    BagBuilder(tmp_path / "b.bag").add_imu(0, (0, 0, 0)).write()
    for name, cause in {
        "a.raw": "EVT4",
        "a.aedat": "versions 2, 3.1 and 4",
        "a.bag": "trigger",
        "b.bag": "no camera events",
        "absent.npz": "no such file",
        ".": "directory",
    }.items():
        with pytest.raises(UserError, match=cause):
            read_rows(tmp_path / name)


def test_aedat4_reader_does_not_crash_on_corrupt_header(sample_directory, tmp_path):
    data = (sample_directory / "dv.aedat4").read_bytes()
    for offset in [*range(14, 80), 260]:
        (tmp_path / "a.aedat4").write_bytes(data[:offset] + b"\xd4" + data[offset + 1 :])
        with contextlib.suppress(UserError):
            assert read_rows(tmp_path / "a.aedat4") == EVENTS.tolist()


def test_bag_reader_rejects_truncated_sqlite_file(tmp_path):
    path = BagBuilder(tmp_path / "bag").add_events(EVENTS).write()
    find_data_file(path).write_bytes(find_data_file(path).read_bytes()[:-3])
    with pytest.raises(UserError, match="truncated"):
        read_rows(path)
