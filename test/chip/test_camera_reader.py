"""`CameraReader`, on a simulated clock."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.chip.camera_reader import CameraReader
from speck_flow.chip.encoder import build_pooling_encoder
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import WINDOW_US
from speck_flow.errors import UserError
from speck_flow.events import camera_clock
from speck_flow.events.formats.event_messages import PacketDecoder
from speck_flow.events.pixels import to_speck_frame
from support.camera_messages import (
    ENCODINGS,
    HEIGHT,
    WIDTH,
    encode_message,
    generate_noise_events,
    make_packet,
    slice_events,
)

START_US, PERIOD_US, HOST_US = 5_001_000, 4000, 77_000_000
EVENTS = generate_noise_events(0, START_US, START_US + 600_000)
ENCODER = build_pooling_encoder(2)


def make_reader(scale=False):
    return CameraReader(ENCODER, WINDOW_US, scale, max_lag_ms=100)


def make_timed_messages(
    encoding, events=EVENTS, period_us=PERIOD_US, start_us=START_US, span_us=600_000
):
    """Return each message with the host time at which it is sent."""
    edges_us = range(start_us, start_us + span_us + 1, period_us)
    return [
        (encode_message(encoding, slice_events(events, a, b), b, sequence), HOST_US + b - start_us)
        for sequence, (a, b) in enumerate(pairwise(edges_us), 1)
    ]


def read_windows(camera, messages):
    return [window for timed_message in messages for window in camera.step(*timed_message)]


@cache
def compute_reference_counts(scale=False):
    spans = [(to_speck_frame(EVENTS, WIDTH, HEIGHT, scale), START_US, START_US + 600_000)]
    return {window.t_us: window.counts for window in EmulatedReader(ENCODER).read(spans)}


def assert_matches_reference(windows, scale=False):
    """Assert that `windows` equal those of a recording, and are numbered by time."""
    for window in windows:
        assert np.array_equal(window.counts, compute_reference_counts(scale)[window.t_us])
        assert window.sequence == (window.t_us - windows[0].t_us) // WINDOW_US


@given(st.sampled_from(ENCODINGS), st.sampled_from([1000, 7000, 33_333]), st.booleans())
def test_camera_reader_matches_recording(encoding, period_us, scale):
    camera = make_reader(scale)
    windows = read_windows(
        camera, make_timed_messages(encoding, period_us=period_us, span_us=200_000)
    )
    assert len(windows) >= 15 and windows[-1].counts.any()
    assert_matches_reference(windows, scale)
    assert (camera.dropped_windows, camera.last_fault) == (0, "")
    assert camera.get_error_message(HOST_US + 200_000) == ""


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("moving_part", ["first", "last"])
def test_camera_reader_outputs_windows_in_static_scene(encoding, moving_part):
    since_us = START_US + (0 if moving_part == "first" else 400_000)
    windows = read_windows(
        make_reader(),
        make_timed_messages(encoding, slice_events(EVENTS, since_us, since_us + 200_000)),
    )
    assert len(windows) >= 57
    assert 17 <= sum(window.counts.any() for window in windows) <= 21


def test_camera_reader_advances_time_on_events_outside_crop():
    windows = read_windows(make_reader(), make_timed_messages("array", EVENTS[EVENTS.x < 50]))
    assert len(windows) >= 58 and not any(window.counts.any() for window in windows)


def test_camera_reader_outputs_no_windows_during_silence():
    camera, messages = make_reader(), make_timed_messages("array")
    assert camera.get_error_message(HOST_US) == camera_clock.SILENT
    before = read_windows(camera, messages[:50])
    assert camera.get_error_message(HOST_US + 2_000_000) == camera_clock.SILENT
    after = read_windows(camera, messages[100:])
    assert after[0].t_us - before[-1].t_us > 200_000
    assert_matches_reference(before + after)
    assert camera.last_fault == camera_clock.PAUSED


@pytest.mark.parametrize("encoding", ["evt3", "mono"])
def test_camera_reader_outputs_no_windows_when_clock_freezes(encoding):
    camera, messages = make_reader(), make_timed_messages(encoding)
    read_windows(camera, messages[:20])
    frozen = slice_events(EVENTS, START_US, START_US + 80_000)[-1:]
    stuck = [
        (encode_message(encoding, frozen, START_US + 80_000, m.seq), t) for m, t in messages[20:]
    ]
    assert read_windows(camera, stuck) == []
    assert camera.get_error_message(stuck[-1][1]) == camera_clock.LATE


@given(st.sampled_from(ENCODINGS[:-1]), st.sets(st.integers(10, 130), min_size=1, max_size=6))
def test_camera_reader_drops_windows_affected_by_packet_loss(encoding, lost):
    camera = make_reader()
    windows = read_windows(
        camera,
        [
            timed_message
            for index, timed_message in enumerate(make_timed_messages(encoding))
            if index not in lost
        ],
    )
    assert_matches_reference(windows)
    assert 1 <= camera.dropped_windows <= 2 * len(lost) + 1
    assert camera.last_fault == camera_clock.LOST


@pytest.mark.parametrize(
    ("encoding", "corrupt"), [("mono", make_packet("mono", bytes(7))), ("array", b"\0\1\0\0cut")]
)
def test_camera_reader_treats_corrupt_message_as_lost(encoding, corrupt):
    camera, messages = make_reader(), make_timed_messages(encoding)
    messages[40] = corrupt, messages[40][1]
    windows = read_windows(camera, messages)
    assert len(windows) >= 55 and camera.dropped_windows
    assert_matches_reference(windows)


@pytest.mark.parametrize("encoding", ["evt3", "array"])
def test_camera_reader_drops_backlog(encoding):
    camera, resume_us = make_reader(), HOST_US + 500_000
    messages = [
        (m, t if t < HOST_US + 100_000 else max(t, resume_us))
        for m, t in make_timed_messages(encoding)
    ]
    windows = read_windows(camera, messages)
    assert_matches_reference(windows)
    assert not [w for w in windows if 100_000 < w.t_us - START_US < 400_000]
    assert windows[-1].t_us > START_US + 580_000
    assert camera.last_fault == camera_clock.LATE


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("restart_us", [0, START_US + 700_000, 10**9])
def test_camera_reader_keeps_time_continuous_across_driver_restart(encoding, restart_us):
    camera = make_reader()
    before = read_windows(camera, make_timed_messages(encoding, span_us=100_000))
    restarted = make_timed_messages(
        encoding,
        generate_noise_events(1, restart_us, restart_us + 100_000),
        4000,
        restart_us,
        100_000,
    )
    after = read_windows(camera, [(payload, t_us + 3_000_000) for payload, t_us in restarted])
    assert len(after) >= 8 and all(window.counts.any() for window in after)
    assert after[0].t_us - before[0].t_us == pytest.approx(3_000_000, abs=20_000)
    assert after[0].sequence == (after[0].t_us - before[0].t_us) // WINDOW_US


def test_camera_reader_rejects_unknown_encoding_and_invalid_size():
    with pytest.raises(UserError, match=r"encoding trigger.*evt3"):
        make_reader().step(make_packet("trigger", b""), 0)
    messages = make_timed_messages("mono", span_us=8000)
    messages[1][0].width = 0
    with pytest.raises(UserError, match="size of 0x260"):
        read_windows(make_reader(), messages)


def test_packet_decoder_handles_libcaer_vectors_and_timestamp_overflow():
    words = np.array([0x2007, 0x0001, 0x1002, 0x4810, 0x5081, 0x5001], "<u2")
    t_us, x, y, on = PacketDecoder().decode(make_packet("libcaer_cmp", words.tobytes(), 10))
    assert (set(t_us), set(x), list(y), set(on)) == ({10 + 4096 + 2}, {7}, [16, 23, 24], {1})
    words = np.array([1, 2**31 - 1, 1, 4], "<u4")
    assert list(PacketDecoder().decode(make_packet("libcaer", words.tobytes())).t) == [
        2**31 - 1,
        2**31 + 4,
    ]


def test_window_end_on_host_clock_excludes_growing_backlog():
    camera, ages_us = make_reader(), []
    for index, (message, sent_us) in enumerate(make_timed_messages("evt3")):
        received_us = sent_us + index * PERIOD_US // 10
        for window in camera.step(message, received_us):
            end_us = camera.to_host_us(window.t_us)
            assert end_us == pytest.approx(HOST_US + window.t_us - START_US, abs=1500)
            ages_us.append(received_us - end_us)
    assert ages_us[-1] > 50_000
