"""Calibration, recording and checks before a flight. ROS is imported only when needed."""
