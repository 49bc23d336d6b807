"""The workflow of `speck-flow estimate`: from a recording to a flow file and a video."""

import math
from contextlib import ExitStack
from pathlib import Path

from speck_flow.core.files import check_output_path
from speck_flow.errors import UserError
from speck_flow.events.recording import ReadOptions, open_recording
from speck_flow.flow.estimation import estimate_flow
from speck_flow.flow.flow_files import WRITER_BY_SUFFIX, write_flow


def export_flow(
    recording_path: Path,
    read_options: ReadOptions,
    *,
    flow_path: Path | None,
    video_path: Path | None,
    full_saturation_px_s: float,
    model: str,
    window_ms: int,
    weighting: str,
    provider: str,
) -> int:
    """Estimate a recording's flow and write it to a file, a video or both.

    Args:
        recording_path: An event file or ROS bag.
        read_options: How to read it.
        flow_path: A CSV file for the mean flow or an HDF5 file for the dense flow, or None.
        video_path: An MP4 file, or None.
        full_saturation_px_s: The speed at which the video's colour saturates.
        model, window_ms, weighting, provider: See `estimate_flow`.

    Returns:
        The number of windows.
    """
    output_paths = [path for path in (flow_path, video_path) if path]
    if not output_paths:
        raise UserError("there is nothing to write", "give --out or --video")
    if not 0 < full_saturation_px_s < math.inf:
        raise UserError(f"--video-px-s is {full_saturation_px_s:g}", "give a positive speed")
    if flow_path:
        check_output_path(flow_path, WRITER_BY_SUFFIX)
    if video_path:
        check_output_path(video_path, [".mp4"])
    recording = open_recording(recording_path, read_options)
    if any(path.exists() and path.samefile(recording_path) for path in output_paths):
        raise UserError(
            f"the output would overwrite the recording {recording_path}", "give another name"
        )
    _ = recording.summary  # validates the entire file before the slow estimation
    estimates = estimate_flow(
        recording, model, window_ms=window_ms, weighting=weighting, provider=provider, progress=True
    )
    with ExitStack() as stack:
        if video_path:
            from speck_flow.analysis.flow_video import record_video  # imports PyAV, which is slow

            event_chunks = (chunk.events for chunk in recording.sensor_chunks())
            estimates = stack.enter_context(
                record_video(estimates, video_path, full_saturation_px_s, event_chunks)
            )
        return write_flow(flow_path, estimates) if flow_path else sum(1 for _ in estimates)
