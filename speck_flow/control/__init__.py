"""From optical flow to attitude setpoints."""
