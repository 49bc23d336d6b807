"""Small files in MVSEC's layout, of a simulated floor that moves at a known constant velocity."""

import h5py
import numpy as np

from speck_flow.events.timestamps import concatenate_events
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene

FLOW_PX_S = np.array([60.0, -30.0])
EPOCH_S = 1504645177.0
FRAME_S, MAP_S, WINDOWS = 0.02, 0.05, 36
HOT_XY = 60, 20  # outside the 128x128 patch that the simulator fills
PATCH_XY = 100, 90


def write_sequence(directory, name, truth_format="npz"):
    """Write sequence `name` to `directory`, with ground truth as "npz" or "hdf5"."""
    rng = np.random.default_rng(0)
    views = build_camera_path(rng, np.tile(FLOW_PX_S, (WINDOWS, 1)))
    clip = Clip(Scene(make_floor("tiles", rng), 0.006), PixelParameters(), views)
    events = concatenate_events([events for _, events, _ in clip.render_windows(rng)])
    x, y, on = events.x + PATCH_XY[0], events.y + PATCH_XY[1], events.polarity
    hot = [(*HOT_XY, t_s, 1) for t_s in np.arange(0, WINDOWS / 100, 0.005)]
    table = np.vstack([np.column_stack([x, y, events.t_us / 1e6, 2.0 * on - 1]), hot])
    table = table[table[:, 2].argsort(kind="stable")] + [0, 0, EPOCH_S, 0]
    directory.mkdir(parents=True, exist_ok=True)
    with h5py.File(directory / f"{name}_data.hdf5", "w") as file:
        file["davis/left/events"], file["davis/right/events"] = table, table[:10]
        file["davis/left/image_raw_ts"] = EPOCH_S + np.arange(0.001, WINDOWS / 100, FRAME_S)
    t_s = EPOCH_S + np.arange(0.01, WINDOWS / 100 + MAP_S, MAP_S)
    maps = np.tile((FLOW_PX_S * MAP_S)[:, None, None], (len(t_s), 1, 260, 346))
    maps[..., :110], maps[..., 110:114] = 0, np.nan  # no depth there
    write_truth(directory, name, t_s, maps, truth_format)


def write_truth(directory, name, t_s, maps, file_format):
    """Write flow `maps` (map, 2, 260, 346) at times `t_s`, and return the file's path."""
    if file_format == "npz":
        path = directory / f"{name}_gt_flow_dist.npz"
        np.savez(path, timestamps=t_s, x_flow_dist=maps[:, 0], y_flow_dist=maps[:, 1])
    else:
        with h5py.File(path := directory / f"{name}_gt.hdf5", "w") as file:
            file["davis/left/flow_dist"], file["davis/left/flow_dist_ts"] = maps, t_s
    return path
