"""The ROS 2 nodes that wrap the pipeline's stages, and the code that launches them."""
