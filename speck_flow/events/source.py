"""The interface that a format module returns: the file's raw, unvalidated values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from speck_flow.errors import UserError

BLOCK_EVENTS = 1 << 17  # small enough for a block to stay in the CPU cache across passes
STANDARD_GRAVITY_M_S2 = 9.80665


class TruncatedFileError(UserError):
    """The file ends inside a record or before its declared length."""

    def __init__(
        self, cause: str = "the file is truncated", remedy: str = "copy or record it again"
    ) -> None:
        super().__init__(cause, remedy)


class Block(NamedTuple):
    """Event columns (N,) in file order, of any numeric dtype. y points down; `p` > 0 is ON."""

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray


@dataclass(frozen=True)
class Imu:
    """IMU samples: `t_us` (N,) on the events' clock, and vectors (N, 3) in the IMU's frame."""

    t_us: NDArray[np.int64]
    gyro_rad_s: NDArray[np.float32]
    acceleration_m_s2: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Source:
    """An opened file. `None` marks absent metadata; each `iter_blocks` call restarts reading."""

    format: str
    iter_blocks: Callable[[], Iterator[Block]]
    size: tuple[int, int] | None = None  # width, height
    time_unit: str | None = "us"
    event_count: int | None = None
    read_imu: Callable[[], Imu | None] = lambda: None
    stream: str = ""  # the topic, group or track that was selected
    offset_us: int = 0  # added to every event's time
    # What determines `time_unit`. The event rate is checked unless the format does.
    time_unit_origin: Literal["format", "name", "convention"] = "format"
    # Returns the intervals (N, (start, end)) in which the recorder lost events.
    read_gaps_us: Callable[[], np.ndarray] = lambda: np.empty((0, 2), np.int64)
    warnings: list[str] = field(default_factory=list)  # reading may append to it


def convert_imu_to_si(t_us: np.ndarray, gyro_dps: np.ndarray, acceleration_g: np.ndarray) -> Imu:
    """Build an `Imu` from `t_us` (N,), `gyro_dps` (N, 3) and `acceleration_g` (N, 3)."""
    acceleration_m_s2 = (acceleration_g * STANDARD_GRAVITY_M_S2).astype(np.float32)
    return Imu(t_us.astype(np.int64), np.radians(gyro_dps).astype(np.float32), acceleration_m_s2)


def coalesce_blocks(packets: Iterable[Block]) -> Iterator[Block]:
    """Merge small `packets` and drop empty ones, as each block costs about 30 numpy calls."""
    pending: list[Block] = []
    count = 0
    for block in packets:
        if len(block.t):
            pending.append(block)
            count += len(block.t)
        if count >= BLOCK_EVENTS // 2:
            yield _concatenate_blocks(pending)
            pending, count = [], 0
    if pending:
        yield _concatenate_blocks(pending)


def _concatenate_blocks(pending: Sequence[Block]) -> Block:
    return (
        pending[0] if len(pending) == 1 else Block(*map(np.concatenate, zip(*pending, strict=True)))
    )


def select_stream(names: Sequence[str], requested: str | None) -> str:
    """Return the `requested` stream in `names`; by default the only or the left camera."""
    matches = [
        name for name in names if requested is None or name.strip("/") == requested.strip("/")
    ]
    if len(matches) == 2:
        matches = [name for name in matches if "left" in name.lower()]
    if len(matches) == 1:
        return matches[0]
    if not names:
        raise UserError("it contains no camera events", "give an event camera's recording")
    cause = (
        "it contains several cameras"
        if requested is None
        else f"it has no events under {requested}"
    )
    raise UserError(cause, f"give --topic with one of: {', '.join(names)}")
