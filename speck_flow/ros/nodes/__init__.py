"""The ROS 2 executables, one module per node."""
