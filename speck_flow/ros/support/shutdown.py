"""Timeouts and signals that the nodes and their launchers share."""

import signal

# A hand-back brakes for up to 2 s, and then requests modes for up to 2.5 s.
HAND_BACK_TIMEOUT_S = 5.0
NODE_EXIT_TIMEOUT_S = HAND_BACK_TIMEOUT_S + 4.0  # from a node's first signal to its exit
RECORDER_EXIT_SIGNAL = signal.SIGUSR1  # tells speck_reader that rosbag2 has exited
