import os
import pty
import select
import tty

import pytest
from pymavlink.dialects.v10 import common as version_1
from pymavlink.dialects.v20 import common as version_2

from speck_flow.errors import UserError
from speck_flow.interfaces import topics
from speck_flow.interfaces.body_flow import IntegratedFlow
from speck_flow.interfaces.mavlink_flow import RECONNECT_INTERVAL_US, MavlinkFlowReader
from support.log_files import isolate_ros
from support.micolink_frames import encode_micolink_frame
from support.ros_markers import needs_ros
from support.waiting import wait_until


class FakeSerialPort:
    """A pseudo-terminal behind a stable symlink, as in /dev/serial/by-id."""

    def __init__(self, path):
        self.path = path
        self.connect()

    def connect(self):
        self.sensor_fd, self._port_fd = pty.openpty()
        tty.setraw(self._port_fd)
        self.path.symlink_to(os.ttyname(self._port_fd))

    def disconnect(self):
        self.path.unlink()
        os.close(self.sensor_fd)
        os.close(self._port_fd)

    def send(self, data):
        os.write(self.sensor_fd, data)
        assert select.select([self._port_fd], [], [], 60)[0]


@pytest.fixture
def link(tmp_path):
    port = FakeSerialPort(tmp_path / "mtf-01p")
    reader = MavlinkFlowReader(str(port.path), 115_200)
    yield port, reader
    reader.close()
    port.disconnect()


def encode_flow_packet(t_us, dialect=version_2):
    link = dialect.MAVLink(None, srcSystem=200)
    fields = t_us, 0, 10_000, 0.25, -0.5, 0, 0, 0, 0, 99, 0, 1.5
    return link.optical_flow_rad_encode(*fields).pack(link)


def read_samples(reader, count, now_us=0):
    received = []
    wait_until(
        lambda: len(received) >= count,
        60,
        f"{count} samples",
        lambda: received.extend(reader.poll(now_us)),
    )
    return received


@pytest.mark.parametrize("dialect", [version_1, version_2])
def test_reader_tolerates_noise_corruption_and_split_packets_and_never_writes(link, dialect):
    port, reader = link
    corrupt = bytearray(encode_flow_packet(2, dialect))
    corrupt[20] ^= 1
    last = encode_flow_packet(0, dialect)
    port.send(b"boot\r\n" + encode_flow_packet(1, dialect) + corrupt + last[:9])
    received = read_samples(reader, 1)
    port.send(last[9:])
    received += read_samples(reader, 1, now_us=777)
    assert received == [IntegratedFlow(t_us, 10_000, 0.25, -0.5, 99, 1.5) for t_us in (1, 777)]
    assert not select.select([port.sensor_fd], [], [], 0)[0]


def test_reader_detects_micolink(link):
    port, reader = link
    port.send(b"".join(map(encode_micolink_frame, range(4)))[5:])
    assert [sample.t_us for sample in read_samples(reader, 3)] == [10_000, 20_000, 30_000]


def test_reader_reports_disconnection_and_reconnects(link):
    port, reader = link
    port.disconnect()
    assert reader.poll(0) == []
    assert "is disconnected" in reader.describe_missing_flow()
    port.connect()
    reader.poll(RECONNECT_INTERVAL_US)
    port.send(encode_flow_packet(5))
    assert read_samples(reader, 1, RECONNECT_INTERVAL_US)[0].t_us == 5


def test_reader_describes_why_no_flow_arrives(link):
    port, reader = link
    encoder = version_2.MAVLink(None)
    assert "sends no data" in reader.describe_missing_flow()
    for data, cause in (
        (b"\xef\x0f\x00\x51" * 4, "other than MAVLink"),
        (encoder.heartbeat_encode(0, 0, 0, 0, 0).pack(encoder), "no OPTICAL_FLOW_RAD"),
        (encoder.optical_flow_encode(0, 0, 1, 1, 0, 0, 9, 1).pack(encoder), "Mav_px4"),
    ):
        port.send(data)
        assert reader.poll(0) == []
        assert cause in reader.describe_missing_flow()


def test_reader_rejects_missing_port(tmp_path):
    with pytest.raises(UserError, match="cannot open"):
        MavlinkFlowReader(str(tmp_path / "absent"), 115_200)


@needs_ros
def test_flow_comparer_publishes_serial_flow_in_body_frame(tmp_path, monkeypatch):
    import rclpy

    from speck_flow import msg
    from speck_flow.ros.nodes.flow_comparer import FlowComparer
    from speck_flow.ros.support.stage_node import PIPELINE_QOS

    port, received = FakeSerialPort(tmp_path / "mtf-01p"), []
    calibration = {"camera_yaw_deg": 0.0, "camera_mirrored": False, "focal_px": 100.0}
    with isolate_ros(monkeypatch, tmp_path, device=port.path, sensor_yaw_deg=180.0, **calibration):
        node = FlowComparer()
        node.create_subscription(msg.BodyFlow, topics.REFERENCE_FLOW, received.append, PIPELINE_QOS)
        os.write(port.sensor_fd, encode_flow_packet(1))
        wait_until(
            lambda: received, 60, "reference flow", lambda: rclpy.spin_once(node, timeout_sec=1)
        )
        node.close()
    port.disconnect()
    assert (received[0].forward_rad_s, received[0].right_rad_s) == pytest.approx((50, 25))
    assert received[0].distance_m == 1.5
