"""Topic names, message layouts and frames of PX4, MAVLink and ROS. Nothing here imports ROS."""
