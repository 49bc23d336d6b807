import importlib.machinery
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from speck_flow.chip import access
from speck_flow.cli.main import main
from speck_flow.core import time_sync
from speck_flow.core.signals import Events
from speck_flow.preflight import capture
from support.chip_harness import install_fake_samna
from support.preflight_data import simulate_rocking, write_recording


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Runs speck-flow in this process, on a computer with no ROS, no samna and no Speck."""
    for name in ("rclpy", "px4_msgs", "samna"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(access, "USB_DEVICES", Path(__file__))

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    rocking, events, _ = simulate_rocking()
    return write_recording(tmp_path_factory.mktemp("rocked") / "rocked.h5", events, rocking.imu)


@pytest.fixture
def drone(run_command, monkeypatch):
    """A fake Speck and gyro on a rocked drone. Only `sleep` advances their clock."""
    rocking, events, _ = simulate_rocking()
    with install_fake_samna() as fake_samna:
        start_us = polled_us = fake_samna.now_us

        def get_scene_events(since_us, until_us):
            first, last = events.t_us.searchsorted(np.array([since_us, until_us]) - start_us)
            part = events[first:last]
            return Events(part.t_us + start_us, part.x, part.y, part.polarity)

        def poll():
            nonlocal polled_us
            t_us = rocking.imu.t_us + start_us
            due = np.flatnonzero((polled_us < t_us) & (t_us <= fake_samna.now_us))
            polled_us = fake_samna.now_us
            return [(t_us[i], rocking.imu.gyro_rad_s[i]) for i in due if state.gyro_enabled]

        def sleep(duration_s):
            fake_samna.advance(round(duration_s * 1e6))
            if fake_samna.now_us - start_us > state.unplug_us:
                fake_samna.unplug()

        fake_samna.scene = get_scene_events
        state = SimpleNamespace(fake_samna=fake_samna, gyro_enabled=True, unplug_us=np.inf)
        clock = SimpleNamespace(monotonic_ns=lambda: fake_samna.now_us * 1000, sleep=sleep)
        monkeypatch.setattr(capture, "time", clock)
        monkeypatch.setattr(time_sync, "time", clock)
        for name in ("rclpy", "px4_msgs"):
            spec = importlib.machinery.ModuleSpec(name, None)
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(__spec__=spec))
        gyro = SimpleNamespace(GyroListener=lambda _: nullcontext(SimpleNamespace(poll=poll)))
        monkeypatch.setitem(sys.modules, "speck_flow.ros.support.gyro_listener", gyro)
        yield state
        assert fake_samna.kit is None
