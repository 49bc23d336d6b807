"""The public entry point for optical flow from a recording."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speck_flow.core.signals import MeanFlow
from speck_flow.errors import UserError
from speck_flow.events.recording import Recording, open_recording
from speck_flow.flow.dense import upsample_cells
from speck_flow.flow.model import Model, load_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.flow.reduction import WEIGHTINGS, ReducerSettings
from speck_flow.flow.settings import ModelSettings


@dataclass(frozen=True, eq=False)
class FlowEstimate:
    """The optical flow of one window. Later windows do not overwrite its arrays.

    The image is the Speck's 128x128 frame: the sensor's central crop, or its resized central square
    with `ReadOptions(scale=True)`. u points right and v down, in pixels of that frame.

    Attributes:
        t_us: The end of the window (exclusive), on the recording's clock.
        flow_px_s: Flow ((u, v), row, column) on cells that tile the image. The shipped models give
            (2, 16, 16).
        confidence: Confidence (row, column) of each cell, 0 to 1.
        mean_flow: The image's global motion: `u_px_s` and `v_px_s` at its centre,
            `divergence_per_s`, `roll_rad_s` (positive clockwise) and the mean `confidence`.
    """

    t_us: int
    flow_px_s: NDArray[np.float32]
    confidence: NDArray[np.float32]
    mean_flow: MeanFlow

    @property
    def dense_flow_px_s(self) -> NDArray[np.float32]:
        """Flow at every pixel, (2, 128, 128), interpolated bilinearly on each access."""
        return upsample_cells(self.flow_px_s)


def estimate_flow(
    recording: str | Path | Recording,
    model: str | Path | Model = "default",
    *,
    window_ms: int = 0,
    weighting: str = "confidence",
    provider: str = "auto",
    progress: bool = False,
) -> Iterator[FlowEstimate]:
    """Estimate the optical flow of a recording, with the model's encoder on the emulated chip.

    The recording is streamed, so memory use does not grow with its length.

    Args:
        recording: The path of an event file or ROS bag, or the result of `open_recording`, which
            takes read options.
        model: A shipped model ("default", "paper" or "firenet"), a model file's path, or the result
            of `load_model`.
        window_ms: The window length, 5 or 10; 0 selects the model's own.
        weighting: How cells contribute to the mean flow: "confidence", or "plain" as in the paper.
        provider: The ONNX Runtime provider: "cpu", "cuda", "tensorrt", or "auto" for the fastest.
        progress: Draw a progress bar if standard error is a terminal.

    Returns:
        An iterator with one `FlowEstimate` per window, in time order, including windows without
        events and the last, partial one. Windows that overlap `Recording.gaps_us` are omitted.

    Raises:
        UserError: From this call, if an argument is invalid; from the iterator, if it reaches a
            damaged part of the recording.
    """
    if weighting not in WEIGHTINGS:
        raise UserError(f"weighting is {weighting!r}", f"give one of: {', '.join(WEIGHTINGS)}")
    model_settings = ModelSettings(window_ms=window_ms)
    if not isinstance(recording, Recording):
        recording = open_recording(Path(recording))
    if not isinstance(model, Model):
        model = load_model(model)
    model = model_settings.apply_window(model)
    pipeline = FlowPipeline(model, ReducerSettings(weighting), provider)
    return (
        FlowEstimate(field.t_us, field.flow_px_s, field.confidence, mean_flow)
        for field, mean_flow in pipeline.read(recording.sensor_chunks(progress=progress))
        if not recording.overlaps_gap(field.t_us - model.window_us, field.t_us)
    )
