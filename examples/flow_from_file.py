"""Print the optical flow of an event recording, ten times per second of the recording.

Usage: python examples/flow_from_file.py RECORDING [MODEL]
"""

import sys

import numpy as np

from speck_flow import estimate_flow, load_model, open_recording

PRINT_INTERVAL_US = 100_000


def main(recording_path: str, model_name: str = "default") -> None:
    recording = open_recording(recording_path)
    model = load_model(model_name)
    print("t_s u_px_s v_px_s confidence max_speed_px_s")
    for estimate in estimate_flow(recording, model):
        if estimate.t_us % PRINT_INTERVAL_US == 0:
            mean = estimate.mean_flow  # at the image's centre; u points right and v down
            speed_px_s = np.hypot(*estimate.dense_flow_px_s)  # (128, 128)
            print(
                f"{estimate.t_us / 1e6:.1f} {mean.u_px_s:.1f} {mean.v_px_s:.1f} "
                f"{mean.confidence:.2f} {speed_px_s.max():.1f}"
            )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
