"""Time order, the Speck's frame and streaming, which are the same for every format."""

import io
import math
import tracemalloc
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.errors import UserError
from speck_flow.events import progress, source, timestamps
from speck_flow.events.options import parse_read_options
from speck_flow.events.recording import ReadOptions, Recording, open_recording
from support.event_files import WRITERS, make_events, read_rows, to_rows, write_npz


@contextmanager
def use_small_blocks():
    with patch.object(source, "BLOCK_EVENTS", 2), patch.object(timestamps, "BLOCK_EVENTS", 16):
        yield


def make_recording(events, block_events=50, size=(240, 180), **options):
    def iter_blocks():
        for start in range(0, len(events), block_events):
            yield source.Block(*(events[name][start : start + block_events] for name in "txyp"))

    return Recording(
        Path("memory"), source.Source("test", iter_blocks, size), ReadOptions(**options)
    )


@given(
    seed=st.integers(0, 999),
    block_events=st.integers(1, 99),
    jitter_us=st.sampled_from([1, 30, 5000, timestamps.MAX_LATE_US]),
    counter=st.sampled_from([(0, 2**24), (0, 2**31), (0, 2**32), (-(2**31), 2**32)]),
)
@use_small_blocks()
def test_chunks_sorts_late_events_and_unwraps_overflows(seed, block_events, jitter_us, counter):
    minimum, period = counter
    events = make_events(300, seed, start_us=minimum + period - 300_000, max_step_us=4000)
    events["t"] += np.random.default_rng(seed).integers(0, jitter_us, len(events))
    saved = events.copy()
    saved["t"] = (events["t"] - minimum) % period + minimum
    expected = events[np.argsort(events["t"], kind="stable")]
    assert to_rows(make_recording(saved, block_events).chunks()) == expected.tolist()


@given(st.integers(0, 999), st.integers(1, 99), st.tuples(st.integers(1, 700), st.integers(1, 500)))
@use_small_blocks()
def test_sensor_chunks_are_contiguous_and_center_cropped(seed, block_events, size):
    events = make_events(300, seed, size, max_step_us=2)
    chunks = list(make_recording(events, block_events, size).sensor_chunks())
    assert (chunks[0].since_us, chunks[-1].until_us) == (events["t"][0], events["t"][-1] + 1)
    assert all(first.until_us == second.since_us for first, second in pairwise(chunks))
    for chunk in chunks:
        assert chunk.since_us < chunk.until_us
        assert all(chunk.since_us <= t_us < chunk.until_us for t_us in chunk.events.t_us)
    left, top = ((side - 128) // 2 for side in size)
    shifted = [(t, x - left, y - top, p) for t, x, y, p in events.tolist()]
    inside = [row for row in shifted if 0 <= row[1] < 128 and 0 <= row[2] < 128]
    assert to_rows(chunk.events for chunk in chunks) == inside


def test_sensor_chunks_scaling_preserves_aspect_ratio():
    events = make_events(5)
    events["x"], events["y"] = [79, 80, 320, 559, 560], [0, 0, 240, 479, 0]
    chunks = make_recording(events, size=(640, 480), scale=True).sensor_chunks()
    pixels = [row[1:3] for row in to_rows(chunk.events for chunk in chunks)]
    assert pixels == [(0, 0), (64, 64), (127, 127)]


@pytest.mark.parametrize("gap_index", [1, 50, 599])
@use_small_blocks()
def test_sensor_chunks_rejects_gap_before_yielding_later_events(gap_index):
    events = make_events()
    events["t"][gap_index:] += 3 * 365 * 86_400 * 10**6
    with pytest.raises(UserError, match=r"gap of 94,608,000 s.*--max-gap-s"):
        for chunk in make_recording(events).sensor_chunks():
            assert chunk.until_us < 10**6
    assert to_rows(make_recording(events, max_gap_s=1e9).chunks()) == events.tolist()


def test_chunks_rejects_clock_reset():
    events = make_events(max_step_us=4000)
    with pytest.raises(UserError, match="time decreases"):
        list(make_recording(np.concatenate([events, events])).chunks())


def test_chunks_rejects_nan_timestamp(tmp_path):
    np.savez(tmp_path / "a.npz", t=[0.0001, np.nan], x=[1, 2], y=[1, 2], p=[0, 1])
    with pytest.raises(UserError, match="not a number"):
        read_rows(tmp_path / "a.npz")


def test_recording_size_comes_from_file_option_or_extent(tmp_path):
    def resolve_size(events, file_size, **options):
        recording = make_recording(events, size=file_size, **options)
        return recording.width, recording.height

    assert resolve_size(make_events(size=(78, 42)), None) == (78, 42)
    assert resolve_size(make_events(size=(344, 259)), None) == (346, 260)
    assert resolve_size(make_events(), (240, 180), sensor_size=(640, 480)) == (640, 480)
    with pytest.raises(UserError, match=r"x = 239 is outside 0 to 127.*--sensor-size"):
        read_rows(write_npz(tmp_path / "a.npz", make_events(), (128, 128)))


@pytest.mark.parametrize("name", ["compressed.npz", "tinycmax.h5", "column_major.npy"])
def test_summary_peak_memory_is_independent_of_event_count(tmp_path, name):
    peaks = []
    for count in (600_000, 2_400_000):
        events = np.resize(make_events(1000), count)
        events["t"] = np.arange(count) * 7
        WRITERS[name](tmp_path / name, events)
        tracemalloc.start()
        assert open_recording(tmp_path / name).summary.events == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_requires_terminal(monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress, "DELAY_S", 0)
    list(make_recording(make_events()).sensor_chunks(progress=True))
    assert ("events" in stderr.getvalue()) == is_terminal


@pytest.mark.parametrize("options", [{"time_unit": "min"}, {"max_gap_s": float("nan")}])
def test_read_options_rejects_invalid_values(options):
    with pytest.raises(UserError, match="give"):
        ReadOptions(**options)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, ReadOptions()),
        ({"time_unit": "", "columns": "", "sensor_size": "", "topic": ""}, ReadOptions()),
        ({"columns": "t,_,x,y,p"}, ReadOptions(columns=("t", "_", "x", "y", "p"))),
        ({"sensor_size": "346x260"}, ReadOptions(sensor_size=(346, 260))),
        ({"time_unit": "ms", "topic": "/a"}, ReadOptions(time_unit="ms", topic="/a")),
        ({"max_gap_s": 5, "scale": True}, ReadOptions(max_gap_s=5.0, scale=True)),
        ({"max_gap_s": math.inf}, ReadOptions(max_gap_s=math.inf)),
    ],
)
def test_parse_read_options_converts_values(values, expected):
    assert parse_read_options(values) == expected


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"size": "3x4"}, "no setting size"),
        ({"sensor_size": "346"}, "346 is not a size"),
        ({"columns": ["t", "x"]}, "columns is"),
        ({"scale": "yes"}, "scale is"),
        ({"max_gap_s": 0}, "max-gap-s is 0"),
    ],
)
def test_parse_read_options_rejects_invalid_values(values, cause):
    with pytest.raises(UserError, match=cause):
        parse_read_options(values)


def test_open_recording_accepts_str_path(tmp_path):
    events = make_events()
    path = write_npz(tmp_path / "a.npz", events)
    recording = open_recording(str(path))
    assert recording.path == path
    assert to_rows(recording.chunks()) == events.tolist()


def test_open_recording_error_has_path_in_cause_and_separate_remedy(tmp_path):
    path = str(tmp_path / "absent.npz")
    with pytest.raises(UserError) as raised:
        open_recording(path)
    assert raised.value.cause == f"{path}: there is no such file"
    assert raised.value.remedy == "check the path"
