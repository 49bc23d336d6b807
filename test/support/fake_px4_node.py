"""Two fake autopilots on ROS: /matching, and /other, whose firmware does not match px4_msgs.

Prints "ready", and then the name of any input topic on which a publisher appears.
"""

import cmath
import os
import re
import time

import rclpy

from speck_flow.core.telemetry import Attitude, ControlMode, Gyro, LocalPosition, Mode, Status
from speck_flow.interfaces import px4
from speck_flow.ros.support.isolation import require_isolation
from speck_flow.ros.support.px4_link import PX4_WRITE_QOS, READ_QOS, resolve_endpoint

RATE_RAD_S = (0.25, -0.5, 1.0)


def make_samples(t_us):
    return [
        Attitude(t_us, (1.0, 0.0, 0.0, 0.0)),
        Gyro(t_us, RATE_RAD_S),
        LocalPosition(-1.0, 0.0, 1.25, complex(cmath.nan)),
        Status(False, Mode.POSITION),
        ControlMode(False),
    ]


def resolve_vehicle_endpoint(vehicle, entry):
    message_type, topic = resolve_endpoint(entry)
    if vehicle == "other" and entry in (px4.TELEMETRY[Status], px4.COMMANDS["setpoint"]):
        topic = re.sub(r"(_v\d+)?$", "_v9", topic, count=1)
    return message_type, f"/{vehicle}/{topic}"


def main():
    require_isolation("the fake PX4")
    rclpy.init()
    node, parent = rclpy.create_node("fake_px4"), os.getppid()
    publishers, inputs = {}, set()
    for vehicle in ("matching", "other"):
        for message_type in map(type, make_samples(0)):
            endpoints = resolve_vehicle_endpoint(vehicle, px4.TELEMETRY[message_type])
            publishers[vehicle, message_type] = node.create_publisher(*endpoints, PX4_WRITE_QOS)
        for entry in px4.COMMANDS.values():
            node.create_subscription(
                *resolve_vehicle_endpoint(vehicle, entry), lambda _: None, READ_QOS
            )
            inputs.add(resolve_vehicle_endpoint(vehicle, entry)[1])
    del publishers["other", ControlMode]  # still listed, because the node keeps it
    print("ready", flush=True)
    while os.getppid() == parent:
        t_us = time.time_ns() // 1000
        sample_by_type = {type(sample): sample for sample in make_samples(t_us)}
        for (_, message_type), publisher in publishers.items():
            publisher.publish(
                publisher.msg_type(**px4.encode_telemetry(sample_by_type[message_type], t_us))
            )
        for topic in [topic for topic in inputs if node.count_publishers(topic)]:
            print(topic, flush=True)
            inputs.remove(topic)
        time.sleep(0.01)


if __name__ == "__main__":
    main()
