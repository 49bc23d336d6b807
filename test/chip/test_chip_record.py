import importlib.machinery
import shutil
import signal
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from speck_flow.chip.clock import WRAP_US
from speck_flow.cli.main import main
from speck_flow.core import time_sync
from speck_flow.preflight import record
from support.chip_harness import EVENT_PERIOD_US, generate_periodic_events


@pytest.fixture
def command(fake_samna, tmp_path, monkeypatch, capsys):
    """Runs `record` on the fake's clock, calling each of `actions_by_ms` at its millisecond."""
    fake_samna.scene = generate_periodic_events
    monkeypatch.setitem(sys.modules, "px4_msgs", None)
    output_path = tmp_path / "out.h5"

    def run(*arguments, actions_by_ms=None):
        ticks = iter(range(10_000))

        def sleep(_):
            (actions_by_ms or {}).get(next(ticks), lambda: None)()
            fake_samna.advance(1000)

        clock = SimpleNamespace(monotonic_ns=lambda: fake_samna.now_us * 1000, sleep=sleep)
        monkeypatch.setattr(record, "time", clock)
        monkeypatch.setattr(time_sync, "time", clock)
        status = main(["record", str(output_path), *arguments])
        assert fake_samna.kit is None
        return status, capsys.readouterr().err

    return SimpleNamespace(run=run, output_path=output_path)


def install_fake_px4(monkeypatch, poll):
    for name in ("rclpy", "px4_msgs"):
        spec = importlib.machinery.ModuleSpec(name, None)
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__spec__=spec))
    gyro = SimpleNamespace(GyroListener=lambda: nullcontext(SimpleNamespace(poll=poll)))
    monkeypatch.setitem(sys.modules, "speck_flow.ros.support.gyro_listener", gyro)


def assert_recorded_events(path, fake_samna, duration_ms, swapped=False):
    """Assert that the file at `path` holds `duration_ms` of the scene, without gaps."""
    with h5py.File(path) as file:
        t_us, x, y, p = (file[f"events/{name}"][:] for name in "txyp")
        assert tuple(file.attrs["sensor_size"]) == (128, 128)
    host_us = t_us - fake_samna.stopwatch_start_us + fake_samna.last_kit.started_us
    expected = generate_periodic_events(host_us[0], host_us[-1] + 1)
    assert t_us.dtype == np.int64
    np.testing.assert_array_equal(
        [host_us, x, y, p], [expected.t_us, expected.x, expected.y, expected.polarity ^ swapped]
    )
    assert len(t_us) * EVENT_PERIOD_US / 1000 == pytest.approx(duration_ms, abs=3)


@pytest.mark.parametrize("swap", [[], ["--swap-polarity"]])
def test_record_saves_events_across_stopwatch_wrap(command, fake_samna, swap):
    fake_samna.stopwatch_start_us = WRAP_US - 200_000
    status, stderr = command.run("--duration", "0.6", *swap)
    assert status == 0 and "without the gyro" in stderr
    assert_recorded_events(command.output_path, fake_samna, 600, bool(swap))


def test_record_saves_gyro_in_sensor_time(command, fake_samna, monkeypatch):
    def poll():  # each sample is 4 ms old, and its x rate is its true sensor time
        host_us = fake_samna.now_us - 4000
        return [(host_us, (float(fake_samna.kit.to_stopwatch_us(np.array(host_us))), 2.0, -3.0))]

    fake_samna.drift = 8e-4
    install_fake_px4(monkeypatch, poll)
    assert command.run("--duration", "2")[0] == 0
    with h5py.File(command.output_path) as file:
        t_us, gyro = file["imu/t"][:], file["imu/gyro_rad_s"][:]
    assert gyro.shape == (len(t_us), 3) and len(t_us) > 1990 and (gyro[:, 1:] == (2, -3)).all()
    assert np.abs(t_us - gyro[:, 0]).max() <= fake_samna.input_latency_us + 10


def test_record_warns_when_px4_sends_no_gyro(command, monkeypatch):
    install_fake_px4(monkeypatch, list)
    status, stderr = command.run("--duration", "0.05")
    assert status == 0 and "PX4 sent no gyro" in stderr
    with h5py.File(command.output_path) as file:
        assert "imu" not in file


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_record_keeps_file_on_signal(command, fake_samna, signal_number):
    previous = signal.signal(
        signal_number, signal.default_int_handler
    )  # a shell may have it ignored
    try:
        assert command.run(actions_by_ms={100: lambda: signal.raise_signal(signal_number)})[0] == 0
        assert signal.getsignal(signal_number) is signal.default_int_handler
    finally:
        signal.signal(signal_number, previous)
    assert_recorded_events(command.output_path, fake_samna, 100)


@pytest.mark.parametrize("raises", [False, True])
def test_record_keeps_file_on_disconnect(command, fake_samna, raises):
    fake_samna.raises_when_unplugged = raises
    status, stderr = command.run(actions_by_ms={100: fake_samna.unplug})
    assert status == 1 and "stopped answering" in stderr
    assert_recorded_events(command.output_path, fake_samna, 100)


def test_record_reports_gap(command, fake_samna):
    status, stderr = command.run(
        "--duration", "3.2", actions_by_ms={50: lambda: fake_samna.advance(3_000_000)}
    )
    assert status == 0 and "lost or delayed 1 time" in stderr


def test_record_does_not_overwrite_file(command):
    command.output_path.write_text("existing")
    status, stderr = command.run()
    assert (
        status == 1 and "already exists" in stderr and command.output_path.read_text() == "existing"
    )


@pytest.mark.parametrize("arguments", [["--duration", "0"], ["--duration", "nan"], []])
def test_record_reports_error_in_one_line_and_creates_no_file(command, fake_samna, arguments):
    fake_samna.plugged = bool(arguments)
    status, stderr = command.run(*arguments)
    assert status == 1 and stderr.count("\n") == 1 and not command.output_path.exists()


def read_gaps_and_times(path):
    with h5py.File(path) as file:
        return file["gaps_us"][:], file["events/t"][:]


def test_record_saves_no_gaps_without_loss(command):
    assert command.run("--duration", "0.1")[0] == 0
    gaps_us, _ = read_gaps_and_times(command.output_path)
    assert gaps_us.shape == (0, 2) and gaps_us.dtype == np.int64


def test_record_saves_span_of_each_gap(command, fake_samna):
    stalls = dict.fromkeys((50, 100), lambda: fake_samna.advance(2_100_000))
    assert command.run("--duration", "4.4", actions_by_ms=stalls)[0] == 0
    gaps_us, t_us = read_gaps_and_times(command.output_path)
    indices = np.flatnonzero(np.diff(t_us) > 100_000)
    np.testing.assert_allclose(gaps_us, np.c_[t_us[indices], t_us[indices + 1]], atol=3000)
    assert len(gaps_us) == 2


def test_record_saves_gap_that_lasts_until_the_end(command, fake_samna):
    stop = {50: lambda: fake_samna.advance(2_100_000), 51: lambda: fake_samna.advance(1_000_000)}
    assert command.run("--duration", "3", actions_by_ms=stop)[0] == 0
    ((start_us, end_us),), t_us = read_gaps_and_times(command.output_path)
    assert (start_us, end_us) == pytest.approx((t_us[-1], t_us[-1] + 2_100_000), abs=5000)


@pytest.mark.parametrize("full_at_ms", [0, 300])
def test_record_keeps_earlier_events_on_full_disk(command, fake_samna, monkeypatch, full_at_ms):
    usage = SimpleNamespace(free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    status, stderr = command.run(actions_by_ms={full_at_ms: lambda: setattr(usage, "free", 0)})
    assert status == 1 and "free some space" in stderr.splitlines()[-1]
    assert command.output_path.exists() == bool(full_at_ms)
    if full_at_ms:
        assert_recorded_events(command.output_path, fake_samna, 250)
