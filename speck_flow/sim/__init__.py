"""The simulated floor, event camera, quadrotor and autopilot."""
