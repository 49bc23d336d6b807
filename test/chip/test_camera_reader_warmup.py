"""numba takes seconds to compile and tenths to load its cache, so neither may happen in flight."""

import subprocess
import sys
from pathlib import Path

import numba.core.event

from speck_flow.chip.camera_reader import CameraReader
from speck_flow.chip.encoder import Encoder
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import load_model
from speck_flow.flow.reduction import FlowReducer, ReducerSettings
from support.camera_messages import ENCODINGS, encode_message, generate_noise_events, slice_events


def run_stages():
    """Return the last window's sequence number, and the number of compilations after set-up."""
    model, events = load_model("firenet"), generate_noise_events(0, 0, 400_000, 100)
    estimator, reducer = FlowEstimator(model), FlowReducer(ReducerSettings())
    encoder = Encoder.from_records(model.encoder)
    readers = {name: CameraReader(encoder, model.window_us, True, 100) for name in ENCODINGS}
    with numba.core.event.install_recorder("numba:compiler_lock") as compiler:
        for name, reader in readers.items():
            for t_us in range(0, 400_000, 10_000):
                payload = encode_message(
                    name, slice_events(events, t_us, t_us + 10_000), t_us + 10_000
                )
                for window in reader.step(payload, t_us):
                    if window.sequence % 10 != 5:  # drop some, to exercise gap interpolation
                        flow = reducer.step(estimator.step(window))
    return flow.sequence, len(compiler.buffer)


def test_stages_compile_nothing_after_construction_in_new_process():
    command = [sys.executable, "-m", "chip.test_camera_reader_warmup"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    window_count, compilation_count = map(int, output.split())
    assert window_count > 30 and compilation_count == 0


if __name__ == "__main__":
    print(*run_stages())
