"""One of four chained rclpy nodes, the latency baseline: `bare_hops.py INDEX FIRST_US PERIOD_US`.

The first publishes the monotonic time. On termination, the last prints each message's send and
receive times in ns.
"""

import itertools
import json
import sys
import time

import rclpy
from std_msgs.msg import Int64

HOP_COUNT = 3

if __name__ == "__main__":
    index, first_us, period_us = map(int, sys.argv[1:])
    rclpy.init()
    node, times_ns = rclpy.create_node(f"bare_{index}"), []
    publisher = node.create_publisher(Int64, f"bare_{index}", 10)
    if index == 0:
        for due_us in itertools.count(first_us, period_us):
            if (wait_s := due_us * 1e-6 - time.monotonic()) > 0:
                time.sleep(wait_s)
                publisher.publish(Int64(data=time.monotonic_ns()))

    def record_arrival(message):
        times_ns.append((message.data, time.monotonic_ns()))

    node.create_subscription(
        Int64, f"bare_{index - 1}", publisher.publish if index < HOP_COUNT else record_arrival, 10
    )
    try:
        rclpy.spin(node)
    finally:  # a signal ends it with one of several errors
        print(json.dumps(times_ns))
