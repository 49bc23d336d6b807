"""A disk cache of recordings, split into windows, with random access."""

import hashlib
import pkgutil
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from speck_flow.core.files import write_atomically
from speck_flow.core.signals import Events
from speck_flow.events import formats
from speck_flow.events.recording import ReadOptions, open_recording
from speck_flow.events.windowing import Window, iter_windows_by_count, iter_windows_by_time
from speck_flow.learn.source_digest import compute_source_digest

TICKS_PER_WINDOW = 256  # time steps per window, whatever its duration
EVENT_DTYPE = np.dtype([("tick", "u1"), ("x", "u1"), ("y", "u1"), ("polarity", "u1")])


class EventStore:
    """Windows of one recording. Only their offsets and durations are held in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        counts, self.durations_us = np.load(path.with_suffix(".npy")).reshape(-1, 2).T
        self.offsets = np.append(0, counts.cumsum())

    def read_records(self, first_index: int, window_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the `EVENT_DTYPE` records of `window_count` windows, and the window offsets."""
        offsets = self.offsets[first_index : first_index + window_count + 1]
        rows = np.fromfile(
            self._path,
            EVENT_DTYPE,
            offsets[-1] - offsets[0],
            offset=offsets[0] * EVENT_DTYPE.itemsize,
        )
        return rows, offsets - offsets[0]

    def read(self, first_index: int, window_count: int) -> list[Window]:
        """Read `window_count` windows from `first_index`. Times are ticks from window start."""
        rows, offsets = self.read_records(first_index, window_count)
        x, y = rows["x"].astype(np.uint16), rows["y"].astype(np.uint16)
        events = Events(rows["tick"].astype(np.int64), x, y, rows["polarity"])
        return [Window(events[a:b], 0, TICKS_PER_WINDOW) for a, b in pairwise(offsets)]


def open_event_store(
    work_directory: Path, recording: Path, options: ReadOptions, side_px: int, window_events: int
) -> EventStore:
    """Open the cached windows of a recording, rebuilding them if the recording has changed.

    Args:
        work_directory: Root of the cache.
        recording: An event file or a bag directory.
        options: How to read the recording.
        side_px: Side of the central square to keep, at most 256.
        window_events: Events per window, or 0 for windows of fixed duration.
    """
    version = compute_reader_version()
    key = repr((version, compute_fingerprint(recording), options, side_px, window_events))
    path = work_directory / "recordings" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.events"
    if not is_store_complete(path):
        spans = open_recording(recording, options).sensor_chunks(True, side_px)
        chunks = (span.events for span in spans)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_store(
            path,
            iter_windows_by_count(chunks, window_events)
            if window_events
            else iter_windows_by_time(chunks),
        )
    return EventStore(path)


def compute_reader_version() -> str:
    """Hash the source of this module and of the format modules, which are imported by name."""
    modules = pkgutil.iter_modules(formats.__path__, f"{formats.__name__}.")
    return "".join(map(compute_source_digest, [__name__, *(module.name for module in modules)]))


def is_store_complete(path: Path) -> bool:
    """Return whether both the events at `path` and their index exist."""
    return path.exists() and path.with_suffix(".npy").exists()


def compute_fingerprint(recording: Path) -> list[tuple[str, int, int]]:
    """Return the absolute path, size and modification time of each file of `recording`."""
    files = sorted(recording.iterdir()) if recording.is_dir() else [recording]
    return [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]


def write_store(path: Path, windows: Iterable[Window]) -> None:
    """Write the events of `windows` to `path`, and then their index beside it."""
    index = []
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        for events, since_us, until_us in windows:
            rows = np.empty(len(events), EVENT_DTYPE)
            rows["tick"] = (events.t_us - since_us) * TICKS_PER_WINDOW // (until_us - since_us)
            rows["x"], rows["y"], rows["polarity"] = events.x, events.y, events.polarity
            file.write(rows.data)
            index += [len(rows), until_us - since_us]
    with write_atomically(path.with_suffix(".npy")) as temporary_path:
        np.save(temporary_path, np.array(index, np.int64))
