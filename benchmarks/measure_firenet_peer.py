"""Scores the published LIF FireNet through our torch forward pass, at 1,000 events a step.

python -m benchmarks.measure_firenet_peer DATA_ROOT

DATA_ROOT holds data/peers/lif_firenet.npz, data/real/NAME.npz and tools/score_flow.py.
"""

import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from benchmarks.firenet_peer import load_published_net
from speck_flow.events.recording import open_recording
from speck_flow.events.windowing import iter_windows_by_count
from speck_flow.learn.models.firenet.network import FireNet, FireNetOptions
from speck_flow.learn.models.inference import StreamingInference, iter_groups

EXPECTED = {
    "rotating_disk": 0.69,
    "office_tilt": 0.98,
    "office_diagonal": 2.55,
    "shapes_rotation": 0.48,
}
TOLERANCE = 0.03


def score_published_net(data_root, name):
    """Return the flow error on the recording `name` under `data_root`."""
    net = FireNet(FireNetOptions(symmetric=False, flow_scale_px=128.0))
    net.load_description(load_published_net(data_root / "data/peers/lif_firenet.npz"))
    path, inference = data_root / f"data/real/{name}.npz", StreamingInference(net)
    chunks = (chunk.events for chunk in open_recording(path).sensor_chunks())
    windows = list(iter_windows_by_count(chunks, 1000))
    flow_px = np.concatenate([inference.step(group).flow_px for group in iter_groups(windows, 4)])
    durations_s = np.array([window.until_us - window.since_us for window in windows]) / 1e6
    with TemporaryDirectory() as directory:
        with h5py.File(flow_path := f"{directory}/flow.h5", "w") as file:
            file["t_us"] = [window.until_us for window in windows[:-1]] + [2**62]
            file["flow_px_s"] = flow_px / durations_s[:, None, None, None].astype(np.float32)
        return runpy.run_path(str(data_root / "tools/score_flow.py"))["score"](path, flow_path)


if __name__ == "__main__":
    deviations = []
    for name, expected in EXPECTED.items():
        score = score_published_net(Path(sys.argv[1]), name)
        print(f"{name}: {score:.3f}, expected {expected}")
        deviations.append(abs(score - expected))
    sys.exit(max(deviations) > TOLERANCE)
