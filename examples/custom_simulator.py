"""Hover with the flight stack in a minimal simulator: a point mass, an event camera and PX4.

Usage: python examples/custom_simulator.py

The world is NED and the body FRD. The heading is north throughout.
"""

import numpy as np

from speck_flow import FlightStack

STEP_US = 10_000  # the default model's window
STEP_S = STEP_US * 1e-6
GRAVITY_M_S2 = 9.81
HOVER_THRUST = 0.45
FOCAL_PX = 100.0
HEIGHT_M = 1.2
FLIGHT_S = 6.0
TAKEOVER_US = 2_000_000
WIND_M_S2 = np.array([0.3, -0.2, 0.0])  # starts at the takeover
EVENT_DTYPE = [("t", np.int64), ("x", np.uint8), ("y", np.uint8), ("p", np.uint8)]
ARMING_STATE_ARMED, NAV_STATE_ALTITUDE, NAV_STATE_OFFBOARD = 2, 1, 14  # VehicleStatus.msg


class Vehicle:
    """A point mass whose roll and pitch follow their setpoints as second-order systems."""

    def __init__(self) -> None:
        self.position_m = np.array([0.0, 0.0, -HEIGHT_M])
        self.velocity_m_s = np.zeros(3)
        self.tilt_rad = np.zeros(2)  # roll and pitch
        self.rate_rad_s = np.zeros(2)

    def get_quaternion(self) -> np.ndarray:
        (cos_r, cos_p), (sin_r, sin_p) = np.cos(self.tilt_rad / 2), np.sin(self.tilt_rad / 2)
        return np.array([cos_r * cos_p, sin_r * cos_p, cos_r * sin_p, -sin_r * sin_p])

    def get_rotation_matrix(self) -> np.ndarray:
        (cos_r, cos_p), (sin_r, sin_p) = np.cos(self.tilt_rad), np.sin(self.tilt_rad)
        roll = np.array([[1, 0, 0], [0, cos_r, -sin_r], [0, sin_r, cos_r]])
        return np.array([[cos_p, 0, sin_p], [0, 1, 0], [-sin_p, 0, cos_p]]) @ roll

    def step(self, tilt_setpoint_rad: np.ndarray, throttle: float, wind_m_s2: np.ndarray) -> None:
        self.rate_rad_s += (
            60 * (tilt_setpoint_rad - self.tilt_rad) - 13 * self.rate_rad_s
        ) * STEP_S
        self.tilt_rad += self.rate_rad_s * STEP_S
        thrust_g = throttle / HOVER_THRUST * self.get_rotation_matrix()[:, 2]
        self.velocity_m_s += (GRAVITY_M_S2 * ([0, 0, 1] - thrust_g) + wind_m_s2) * STEP_S
        self.position_m += self.velocity_m_s * STEP_S


class EventCamera:
    """Ideal 128x128 pixels that look down at a random floor, the image's top toward the nose."""

    THRESHOLD = 0.2  # change of log brightness per event
    TEXEL_M = 0.03

    def __init__(self, vehicle: Vehicle, rng: np.random.Generator) -> None:
        self._floor = rng.normal(0, 0.6, (257, 257))
        y, x = (np.indices((128, 128)).reshape(2, -1) - 63.5) / FOCAL_PX
        self._rays_frd = np.array([-y, x, np.ones_like(x)])
        self._reference = self._render(vehicle) + rng.uniform(-1, 1, len(x)) * self.THRESHOLD

    def _render(self, vehicle: Vehicle) -> np.ndarray:
        """Return each pixel's log brightness, by bilinear interpolation of the floor."""
        rays, position_m = vehicle.get_rotation_matrix() @ self._rays_frd, vehicle.position_m
        ground_m = position_m[:2, None] - position_m[2] * rays[:2] / rays[2]
        index, (a, b) = np.divmod(ground_m / self.TEXEL_M + 128, 1)
        (i, j), floor = index.astype(int) % 256, self._floor
        upper = (1 - b) * floor[i, j] + b * floor[i, j + 1]
        return (1 - a) * upper + a * ((1 - b) * floor[i + 1, j] + b * floor[i + 1, j + 1])

    def capture_events(self, now_us: int, vehicle: Vehicle) -> np.ndarray:
        """Return the events since the previous call."""
        crossings = ((self._render(vehicle) - self._reference) / self.THRESHOLD).astype(int)
        self._reference += crossings * self.THRESHOLD
        pixels = np.repeat(np.arange(len(crossings)), np.abs(crossings))
        events = np.zeros(len(pixels), EVENT_DTYPE)
        events["t"], events["p"] = now_us - 1, crossings[pixels] > 0
        events["y"], events["x"] = np.divmod(pixels, 128)
        return events


def create_telemetry(vehicle: Vehicle, offboard: bool) -> dict[str, dict]:
    """Return the five messages that the stack needs, by topic."""
    down_m = vehicle.position_m[2]
    return {
        "fmu/out/vehicle_attitude": {"q": vehicle.get_quaternion()},
        "fmu/out/sensor_combined": {"gyro_rad": (*vehicle.rate_rad_s, 0.0)},
        "fmu/out/vehicle_local_position": {
            "z": down_m,
            "z_valid": True,
            "vz": vehicle.velocity_m_s[2],
            "v_z_valid": True,
            "dist_bottom": -down_m,
            "dist_bottom_valid": True,
        },
        "fmu/out/vehicle_status": {
            "arming_state": ARMING_STATE_ARMED,
            "nav_state": NAV_STATE_OFFBOARD if offboard else NAV_STATE_ALTITUDE,
        },
        "fmu/out/vehicle_control_mode": {"flag_control_offboard_enabled": offboard},
    }


def main() -> None:
    controller = {
        "hover_thrust": HOVER_THRUST,
        "camera_yaw_deg": 0,
        "camera_mirrored": False,
        "focal_px": FOCAL_PX,
        "duration_s": FLIGHT_S,
    }
    stack = FlightStack({"controller": controller}, model="default")
    vehicle = Vehicle()
    camera = EventCamera(vehicle, np.random.default_rng(0))
    tilt_setpoint_rad, throttle, offboard = np.zeros(2), HOVER_THRUST, False
    takeover_position_m, max_excursion_m = vehicle.position_m.copy(), 0.0

    for now_us in range(STEP_US, 20_000_000, STEP_US):
        if not offboard:  # the pilot's hover is never perfectly still
            tilt_setpoint_rad = 0.03 * np.cos(np.array([4e-6, 5e-6]) * now_us)
            takeover_position_m = vehicle.position_m.copy()
        vehicle.step(tilt_setpoint_rad, throttle, WIND_M_S2 * offboard)
        excursion_m = np.linalg.norm(vehicle.position_m - takeover_position_m)
        max_excursion_m = max(max_excursion_m, float(excursion_m))

        for topic, fields in create_telemetry(vehicle, offboard).items():
            stack.receive_message(now_us, topic, fields)
        output = stack.process_window(now_us, camera.capture_events(now_us, vehicle))

        messages = dict(output.messages)
        if setpoint := messages.get("fmu/in/vehicle_attitude_setpoint"):
            w, x, y, z = setpoint["q_d"]
            roll_rad = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
            tilt_setpoint_rad = np.array([roll_rad, np.arcsin(2 * (w * y - x * z))])
            throttle = -setpoint["thrust_body"][2]
        if "fmu/in/vehicle_command" in messages:  # the stack hands control back
            break
        if "fmu/in/offboard_control_mode" in messages and now_us >= TAKEOVER_US:
            offboard = True  # the pilot switches; PX4 accepts only while the heartbeat arrives

    print(f"{output.status.reason}: maximum excursion {max_excursion_m:.3f} m")


if __name__ == "__main__":
    main()
