"""A fake camera driver over a moving floor. Arguments: EVENTS.npz NODE_NAME TOPIC=ENCODING ...

It prints "ready". A line on standard input stops the motion, and end of input exits.
"""

import select
import sys
import time
from array import array
from dataclasses import replace

import numpy as np
import rclpy
from camera_msgs.msg import EventArray, EventPacket
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from std_msgs.msg import String

from speck_flow.core.signals import Events
from support.camera_messages import HEIGHT, WIDTH, encode_message, slice_events

PERIOD_US = 10_000


def main(events_file, name, *topics):
    scene = Events(**np.load(events_file))
    scene = replace(scene, x=scene.x + (WIDTH - 128) // 2, y=scene.y + (HEIGHT - 128) // 2)
    loop_us = -(-int(scene.t_us[-1]) // PERIOD_US) * PERIOD_US
    rclpy.init(args=[])
    node, publishers = rclpy.create_node(name), []
    node.create_publisher(String, "/chatter", 1)
    for topic, encoding in (argument.split("=") for argument in topics):
        best_effort = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
        message_type, qos = (EventArray, 100) if encoding == "array" else (EventPacket, best_effort)
        publishers.append((node.create_publisher(message_type, topic, qos), encoding))
    print("ready", flush=True)
    start_s = time.monotonic()
    for sequence, since_us in enumerate(range(0, 10**9, PERIOD_US)):
        wait_s = max(start_s + (since_us + PERIOD_US) * 1e-6 - time.monotonic(), 0)
        if select.select([sys.stdin], [], [], wait_s)[0]:
            if not sys.stdin.readline():
                return
            scene = scene[:0]
        events = slice_events(scene, since_us % loop_us, since_us % loop_us + PERIOD_US)
        events = replace(events, t_us=events.t_us + since_us // loop_us * loop_us)
        for publisher, encoding in publishers:
            if not publisher.get_subscription_count():
                continue
            if encoding == "array":  # a few events, through the real serialiser
                cdr = encode_message(encoding, events[::40], 0)
                publisher.publish(deserialize_message(cdr, EventArray))
            else:
                fields = vars(encode_message(encoding, events, since_us + PERIOD_US, sequence))
                publisher.publish(EventPacket(**fields | {"events": array("B", fields["events"])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
