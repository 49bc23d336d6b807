"""Runs a model's stages through every code path of a flight; prints what was compiled or imported.

It runs as a script, so that no other test has compiled anything in its process. Loading from
numba's cache counts as compiling.
"""

import json
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from numba.core import event

from speck_flow.chip.encoder import Encoder
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import WINDOW_US
from speck_flow.flow import drift_estimator, estimator
from speck_flow.flow.dense import colorize_flow, upsample_cells
from speck_flow.flow.model import load_model
from speck_flow.flow.reduction import FlowReducer, ReducerSettings
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene

LOST_WINDOW_INDICES = {
    50,
    60,
    61,
    62,
    *range(110, 120),
}  # short gaps are interpolated; a long one resets


def render_event_windows():
    """Return events per window: slow enough to shift the drift map, then too fast, then none."""
    rng = np.random.default_rng(0)
    flow_px_s = np.repeat([[70.0, 20.0], [700.0, 0.0]], (100, 40), axis=0)
    clip = Clip(
        Scene(make_floor("tiles", rng), 0.006), PixelParameters(), build_camera_path(rng, flow_px_s)
    )
    events = [events for _, events, _ in clip.render_windows(rng)]
    return events + [events[0][:0]] * (estimator.RESET_AFTER_EMPTY_WINDOWS + 1)


def count_calls(calls, key, owner, function):
    """Wrap `function` on its module or class `owner`, so that each call adds to `calls[key]`."""
    name = function.__name__
    assert getattr(owner, name) is function
    setattr(owner, name, lambda *arguments: calls.update([key]) or function(*arguments))


if __name__ == "__main__":
    model, event_windows, calls = load_model(sys.argv[1]), render_event_windows(), Counter()
    reader = EmulatedReader(Encoder.from_records(model.encoder))
    stage, reducer = estimator.FlowEstimator(model), FlowReducer(ReducerSettings())
    count_calls(calls, "interpolation", estimator, estimator.interpolate_counts)
    count_calls(
        calls, "reset", drift_estimator.DriftEstimator, drift_estimator.DriftEstimator.reset
    )
    count_calls(calls, "map_update", drift_estimator, drift_estimator.add_event_frame)
    count_calls(calls, "map_shift", drift_estimator, drift_estimator._shift_map)
    modules = set(sys.modules)
    with event.install_recorder("numba:compiler_lock") as compile_recorder:
        for index, events in enumerate(event_windows):
            (window,) = reader.step(events, index * WINDOW_US, (index + 1) * WINDOW_US)
            counts = window.counts.copy()
            counts.flags.writeable = bool(index % 2)  # a bag's are read-only
            if index not in LOST_WINDOW_INDICES:
                field = stage.step(replace(window, counts=counts))
                reducer.step(field)
                colorize_flow(upsample_cells(field.flow_px_s))
                upsample_cells(field.confidence)
    imported = sorted(set(sys.modules) - modules)
    print(
        json.dumps({"compiled": len(compile_recorder.buffer), "imported": imported, "calls": calls})
    )
