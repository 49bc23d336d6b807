"""Streams estimated flow to a video, with a colour wheel as its legend and the events beside it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from speck_flow.core.files import write_atomically
from speck_flow.core.signals import Events, MeanFlow, count_events
from speck_flow.events.windowing import iter_windows_at_edges
from speck_flow.flow.dense import colorize_flow
from speck_flow.flow.estimation import FlowEstimate
from speck_flow.flow.event_image import colorize_events

FRAME_HZ = 50
FRAME_US = 1_000_000 // FRAME_HZ
CAPTION_INTERVAL_FRAMES = 5  # numbers that change on every frame are unreadable
SIDE_PX, PANEL_PX, WHEEL_PX, MARGIN_PX = 256, 144, 112, 16
TEXT_COLOR, BACKGROUND_COLOR = "#202020", "#ececec"


@contextmanager
def record_video(
    estimates: Iterator[FlowEstimate],
    path: Path,
    full_saturation_px_s: float,
    event_chunks: Iterable[Events] | None = None,
) -> Iterator[Iterator[FlowEstimate]]:
    """Encode estimates as real-time H.264 video while the caller iterates over them.

    Args:
        estimates: The flow, in time order.
        path: The MP4 file, which is replaced only if the block succeeds.
        full_saturation_px_s: The speed at the colour wheel's rim.
        event_chunks: The events in the Speck's frame, on the clock of `estimates`. They are drawn
            to the right of the legend; None omits that panel.

    Yields:
        An iterator over the same estimates.
    """
    renderer = _FrameRenderer(full_saturation_px_s, event_chunks is not None)
    with (
        write_atomically(path) as partial,
        partial.open("wb") as file,
        av.open(file, "w", format="mp4") as video,
    ):
        stream = video.add_stream("libx264", FRAME_HZ, {"crf": "18", "preset": "ultrafast"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = *renderer.size_px, "yuv420p"

        def encode_frames() -> Iterator[FlowEstimate]:
            frame_count, first_us = 0, None
            for estimate in estimates:
                mean = estimate.mean_flow
                if first_us is None:
                    first_us = mean.t_us
                    edges_us = count(first_us - FRAME_US, FRAME_US)
                    event_windows = iter_windows_at_edges(event_chunks or (), edges_us)
                while frame_count * FRAME_US <= mean.t_us - first_us:
                    if frame_count % CAPTION_INTERVAL_FRAMES == 0:
                        renderer.draw_caption(mean, frame_count / FRAME_HZ)
                    if event_chunks is not None:
                        renderer.draw_events(next(event_windows).events)
                    video.mux(
                        stream.encode(av.VideoFrame.from_image(renderer.render_frame(estimate)))
                    )
                    frame_count += 1
                yield estimate

        yield encode_frames()
        video.mux(stream.encode())


class _FrameRenderer:
    def __init__(self, full_saturation_px_s: float, has_events: bool) -> None:
        self.size_px = SIDE_PX + PANEL_PX + SIDE_PX * has_events, SIDE_PX
        self._full_saturation_px_s = full_saturation_px_s
        self._font = ImageFont.load_default(14)
        self._canvas = Image.new("RGB", self.size_px, BACKGROUND_COLOR)
        axis = np.linspace(-1, 1, WHEEL_PX)
        wheel = np.array(np.meshgrid(axis, axis))
        colors, disc = map(Image.fromarray, (colorize_flow(wheel, 1), np.hypot(*wheel) <= 1))
        self._canvas.paste(colors, (SIDE_PX + MARGIN_PX, MARGIN_PX), disc)
        self._draw_text(WHEEL_PX + 4, f"rim: {full_saturation_px_s:g} px/s")

    def render_frame(self, estimate: FlowEstimate) -> Image.Image:
        self._paste_image(colorize_flow(estimate.dense_flow_px_s, self._full_saturation_px_s), 0)
        return self._canvas

    def draw_events(self, events: Events) -> None:
        self._paste_image(colorize_events(count_events(events)), SIDE_PX + PANEL_PX)

    def draw_caption(self, mean: MeanFlow, t_s: float) -> None:
        lines = (
            f"{t_s:.1f} s",
            f"u {round(mean.u_px_s):+} px/s",
            f"v {round(mean.v_px_s):+} px/s",
            f"confidence {mean.confidence:.2f}",
        )
        self._draw_text(WHEEL_PX + 44, "\n".join(lines))

    def _paste_image(self, rgb: np.ndarray, left_px: int) -> None:
        image = Image.fromarray(rgb).resize((SIDE_PX, SIDE_PX), Image.Resampling.NEAREST)
        self._canvas.paste(image, (left_px, 0))

    def _draw_text(self, top_px: int, text: str) -> None:
        """Clear the side panel from `top_px` down, and draw `text` there."""
        draw = ImageDraw.Draw(self._canvas)
        panel = SIDE_PX, MARGIN_PX + top_px, SIDE_PX + PANEL_PX - 1, SIDE_PX
        draw.rectangle(panel, BACKGROUND_COLOR)
        draw.text((SIDE_PX + MARGIN_PX, MARGIN_PX + top_px), text, TEXT_COLOR, self._font)
