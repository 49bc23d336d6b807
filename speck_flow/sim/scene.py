"""Renders the floor, the NED plane z = 0, through a pinhole camera, with ground-truth flow."""

from dataclasses import dataclass

import numba
import numpy as np

from speck_flow.core.signals import SENSOR_PX
from speck_flow.sim.floor import TEXEL_M, TEXELS, blur

CENTER_PX = (SENSOR_PX - 1) / 2


@dataclass(frozen=True)
class View:
    """A camera pose. `rays` maps (x, y, 1), in pixels from the image center, to a NED direction."""

    position_m: np.ndarray
    rays: np.ndarray

    @classmethod
    def from_pose(
        cls, position_m: np.ndarray, world_from_camera: np.ndarray, focal_px: float
    ) -> "View":
        """Create the view at `position_m` (3,) with the rotation `world_from_camera` (3, 3)."""
        return cls(position_m, world_from_camera / [focal_px, focal_px, 1])

    def interpolate(self, other: "View", fraction: float) -> "View":
        """Return the view at `fraction`, 0 to 1, of the way to `other`."""
        return View(
            self.position_m + fraction * (other.position_m - self.position_m),
            self.rays + fraction * (other.rays - self.rays),
        )


class Scene:
    """A floor and an optional raised surface.

    Args:
        floor: The reflectance (TEXELS, TEXELS).
        blur_m: The standard deviation of the lens blur, projected onto the floor.
        tables: A mask (TEXELS, TEXELS) of the raised surface, or None.
        table_height_m: The raised surface's height above the floor.
    """

    def __init__(
        self,
        floor: np.ndarray,
        blur_m: float,
        tables: np.ndarray | None = None,
        table_height_m: float = 0.0,
    ) -> None:
        self.contrast = 1.0
        sigma_texels = blur_m / TEXEL_M
        self._floor = _pad_texture(np.log(np.maximum(blur(floor, sigma_texels), 1e-3)))
        self._tables = self._floor if tables is None else _pad_texture(blur(tables, sigma_texels))
        self._table_height_m = 0.0 if tables is None else table_height_m

    def render_log_brightness(self, view: View) -> np.ndarray:
        """Render the image (128, 128) from `view`."""
        image = _render(self._floor, self._tables, self._table_height_m, view.position_m, view.rays)
        return image if self.contrast == 1 else image * np.float32(self.contrast)

    def compute_motion_px(self, before: View, after: View, cell_count: int) -> np.ndarray:
        """Return u and v (2, cell_count, cell_count) at cell centers, `before` to `after`."""
        views = (before.position_m, before.rays, after.position_m, after.rays)
        return _compute_motion_px(self._tables, self._table_height_m, *views, cell_count)


def _pad_texture(texture: np.ndarray) -> np.ndarray:
    return np.pad(texture, (0, 2), mode="wrap").astype(np.float32)


@numba.njit(cache=True, inline="always", fastmath=True)
def _project_to_plane(
    position_m: np.ndarray, rays: np.ndarray, x: float, y: float, height_m: float
) -> tuple[float, float]:
    down = max(rays[2, 0] * x + rays[2, 1] * y + rays[2, 2], 0.05)  # clamp rays near the horizon
    ray_scale = (-height_m - position_m[2]) / down
    return (
        position_m[0] + ray_scale * (rays[0, 0] * x + rays[0, 1] * y + rays[0, 2]),
        position_m[1] + ray_scale * (rays[1, 0] * x + rays[1, 1] * y + rays[1, 2]),
    )


@numba.njit(cache=True, inline="always", fastmath=True)
def _wrap_to_texel(distance_m: float) -> float:
    tile_position = distance_m * (1 / (TEXEL_M * TEXELS))
    return (tile_position - np.floor(tile_position)) * TEXELS


@numba.njit(cache=True, inline="always", fastmath=True)
def _sample(texture: np.ndarray, row: float, column: float) -> float:
    i, j, one = np.uint32(row), np.uint32(column), np.uint32(1)
    across = column - j
    upper = texture[i, j] + across * (texture[i, j + one] - texture[i, j])
    lower = texture[i + one, j] + across * (texture[i + one, j + one] - texture[i + one, j])
    return upper + (row - i) * (lower - upper)


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _project_to_texels(position_m: np.ndarray, rays: np.ndarray, height_m: float) -> np.ndarray:
    texels = np.empty((2, SENSOR_PX * SENSOR_PX), np.float32)
    for pixel in range(SENSOR_PX * SENSOR_PX):
        x, y = pixel % SENSOR_PX - CENTER_PX, pixel // SENSOR_PX - CENTER_PX
        north_m, east_m = _project_to_plane(position_m, rays, x, y, height_m)
        texels[0, pixel], texels[1, pixel] = _wrap_to_texel(north_m), _wrap_to_texel(east_m)
    return texels


@numba.njit(cache=True, fastmath=True)
def _render(
    floor: np.ndarray, tables: np.ndarray, table_m: float, position_m: np.ndarray, rays: np.ndarray
) -> np.ndarray:
    image = np.empty(SENSOR_PX * SENSOR_PX, np.float32)
    texels = _project_to_texels(position_m, rays, 0.0)
    for pixel in range(len(image)):
        image[pixel] = _sample(floor, texels[0, pixel], texels[1, pixel])
    if table_m:
        texels = _project_to_texels(position_m, rays, table_m)
        for pixel in range(len(image)):
            row, column = texels[0, pixel], texels[1, pixel]
            # Tables use the floor's pattern, transposed.
            coverage = _sample(tables, row, column)
            image[pixel] += coverage * (_sample(floor, column, row) - image[pixel])
    return image.reshape(SENSOR_PX, SENSOR_PX)


@numba.njit(cache=True)
def _compute_motion_px(
    tables: np.ndarray,
    table_m: float,
    before_m: np.ndarray,
    before_rays: np.ndarray,
    after_m: np.ndarray,
    after_rays: np.ndarray,
    cell_count: int,
) -> np.ndarray:
    motion_px = np.zeros((2, cell_count, cell_count))
    position_m, rays = (before_m + after_m) / 2, (before_rays + after_rays) / 2
    ends = ((-1.0, before_m, np.linalg.inv(before_rays)), (1.0, after_m, np.linalg.inv(after_rays)))
    for row in range(cell_count):
        for column in range(cell_count):
            x = ((column + 0.5) / cell_count - 0.5) * SENSOR_PX
            y = ((row + 0.5) / cell_count - 0.5) * SENSOR_PX
            north_m, east_m = _project_to_plane(position_m, rays, x, y, table_m)
            on_table = _sample(tables, _wrap_to_texel(north_m), _wrap_to_texel(east_m)) > 0.5
            height_m = table_m if on_table else 0.0
            north_m, east_m = _project_to_plane(position_m, rays, x, y, height_m)
            for sign, camera_m, to_image in ends:
                n, e, d = north_m - camera_m[0], east_m - camera_m[1], -height_m - camera_m[2]
                depth = to_image[2, 0] * n + to_image[2, 1] * e + to_image[2, 2] * d
                for axis in range(2):
                    along = to_image[axis, 0] * n + to_image[axis, 1] * e + to_image[axis, 2] * d
                    motion_px[axis, row, column] += sign * along / depth
    return motion_px
