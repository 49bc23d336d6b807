"""Loads the published LIF FireNet and real recordings for the measurement scripts."""

import numpy as np

from speck_flow.core.signals import SENSOR_PX, Events, count_events
from speck_flow.flow.firenet.description import FloatFireNet, FloatLayer

LAYERS = ("head", "G1", "R1a", "R1b", "G2", "R2a", "R2b")
EVENTS_PER_STEP = 1000  # as it was trained


def load_published_net(path):
    """Load the published weights from the `.npz` file `path`."""
    weights = dict(np.load(path))
    weights["head.ff.weight"] = weights["head.ff.weight"][:, ::-1]  # it takes (ON, OFF)
    layers = tuple(
        FloatLayer(
            weights[f"{name}.ff.weight"],
            weights.get(f"{name}.rec.weight"),
            1 / (1 + np.exp(-weights[f"{name}.leak"].ravel())),
            weights[f"{name}.thresh"].ravel(),
        )
        for name in LAYERS
    )
    head = weights["pred.conv2d.weight"][:, :, 0, 0]
    return FloatFireNet(layers, head, weights["pred.conv2d.bias"], 128.0, SENSOR_PX)


def load_event_frames(path):
    """Return the event counts (2, 128, 128) of each step, from the centre of recording `path`."""
    recording = np.load(path)
    x = recording["x"].astype(int) - (int(recording["width"]) - SENSOR_PX) // 2
    y = recording["y"].astype(int) - (int(recording["height"]) - SENSOR_PX) // 2
    inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < SENSOR_PX)
    events = Events(recording["t"], x, y, recording["p"])[inside]
    starts = range(0, len(events) - EVENTS_PER_STEP, EVENTS_PER_STEP)
    return [count_events(events[start : start + EVENTS_PER_STEP]) for start in starts]
