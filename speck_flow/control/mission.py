"""Mission trajectories. Vectors are forward + i right, relative to the heading at takeover."""

import cmath
import math

from speck_flow.control.settings import MissionSettings
from speck_flow.core.geometry import clamp_norm
from speck_flow.errors import UserError

ACCELERATION_M_S2 = 1.0
TAKEOVER_BRAKING_M_S2, MAX_HOLD_SPEED_M_S = 1.8, 0.4
CORNER_PAUSE_S = 1.0
CMD_VEL_TIMEOUT_S, MAX_COMMAND_M_S = 0.5, 100.0


def build_legs(settings: MissionSettings) -> list[tuple[complex, float]]:
    """Return each leg's velocity in m/s and duration in s. The vehicle hovers after the last."""
    speed_m_s = settings.speed_m_s
    if settings.mission == "forward":
        return [(speed_m_s, math.inf)]
    if settings.mission != "square":
        return []
    # From the centre out to the front edge, once round clockwise, and back.
    route: list[tuple[complex, float]] = []
    for sides in (0.5, 0.5j, -1, -1j, 1, 0.5j, -0.5):
        leg_s = abs(sides) * settings.square_side_m / speed_m_s
        route.append((speed_m_s * sides / abs(sides), leg_s))
        route.append((0j, CORNER_PAUSE_S + speed_m_s / ACCELERATION_M_S2))
    return route


def compute_path_vertices_m(settings: MissionSettings, within_s: float) -> list[complex]:
    """Return the vertices of the commanded path during its first `within_s`."""
    corners = [0j]
    for velocity_m_s, leg_s in build_legs(settings):
        flown_s = min(leg_s, within_s)
        within_s -= flown_s
        corners.append(corners[-1] + velocity_m_s * flown_s)
    return corners


def compute_max_distance_m(settings: MissionSettings) -> float:
    """Return the mission's maximum distance from the takeover position."""
    return max(abs(corner) for corner in compute_path_vertices_m(settings, settings.duration_s))


def check_mission(settings: MissionSettings) -> None:
    """Raise `UserError` if the mission leaves the geofence, or the height limits are inverted."""
    if (distance_m := compute_max_distance_m(settings)) >= settings.geofence_m:
        raise UserError(
            f"the {settings.mission} mission goes {distance_m:.1f} m out, past geofence_m "
            f"of {settings.geofence_m}",
            "shorten it or widen the fence",
        )
    if settings.min_height_m >= settings.ceiling_m:
        raise UserError("min_height_m is not below ceiling_m", "correct one of them")


class Mission:
    """The commanded motion, with limited acceleration. It brakes to a stop by `duration_s`.

    Args:
        settings: What to fly.
        initial_velocity_m_s: The vehicle's velocity at takeover. Above `MAX_HOLD_SPEED_M_S` the
            motion starts at that velocity, so the mission continues from where braking ends.
    """

    def __init__(self, settings: MissionSettings, initial_velocity_m_s: complex = 0j) -> None:
        self._is_braking = abs(initial_velocity_m_s) > MAX_HOLD_SPEED_M_S
        self.elapsed_s = 0.0
        self.position_m = 0j
        self.velocity_m_s = initial_velocity_m_s if self._is_braking else 0j
        self.acceleration_m_s2 = 0j
        self.distance_m = 0.0
        self._settings = settings
        self._legs = build_legs(settings)
        self._velocity_command = (0j, 0.0)  # a velocity, and when it expires

    @property
    def is_complete(self) -> bool:
        return self.elapsed_s >= self._settings.duration_s

    def set_velocity_command(self, velocity_m_s: complex) -> None:
        """Command `velocity_m_s` for `CMD_VEL_TIMEOUT_S`. Only the `cmd_vel` mission uses it."""
        if self._settings.mission == "cmd_vel" and cmath.isfinite(velocity_m_s):
            # Scaled by its larger component first, because its norm may overflow.
            scale = max(abs(velocity_m_s.real), abs(velocity_m_s.imag), MAX_COMMAND_M_S)
            limited_m_s = clamp_norm(
                velocity_m_s * (MAX_COMMAND_M_S / scale), self._settings.speed_m_s
            )
            self._velocity_command = limited_m_s, self.elapsed_s + CMD_VEL_TIMEOUT_S

    def step(self, dt_s: float) -> None:
        """Advance the commanded position, velocity and acceleration by `dt_s`."""
        self.elapsed_s += dt_s
        remaining_s = max(self._settings.duration_s - self.elapsed_s, 0)
        desired_m_s = clamp_norm(self._get_desired_velocity_m_s(), ACCELERATION_M_S2 * remaining_s)
        self._is_braking &= abs(desired_m_s - self.velocity_m_s) > MAX_HOLD_SPEED_M_S
        limit_m_s2 = TAKEOVER_BRAKING_M_S2 if self._is_braking else ACCELERATION_M_S2
        change_m_s = clamp_norm(desired_m_s - self.velocity_m_s, limit_m_s2 * dt_s)
        self.acceleration_m_s2 = change_m_s / dt_s if dt_s else 0j
        self.velocity_m_s += change_m_s
        self.position_m += self.velocity_m_s * dt_s
        self.distance_m += abs(self.velocity_m_s) * dt_s

    def _get_desired_velocity_m_s(self) -> complex:
        if self.elapsed_s < self._velocity_command[1]:
            return self._velocity_command[0]
        start_s = 0.0
        for velocity_m_s, leg_s in self._legs:
            start_s += leg_s
            if self.elapsed_s < start_s:
                return velocity_m_s
        return 0j
