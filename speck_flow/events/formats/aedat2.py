"""jAER's AEDAT 2, from a DVS128, a DAVIS or v2e. The bit fields are those of jAER's extractors."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from speck_flow.errors import UserError
from speck_flow.events.formats.binary import count_records, iter_records, read_header
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Block, Imu, Source, convert_imu_to_si

SIZE_BY_CHIP = {
    "dvs128": (128, 128),
    "davis240": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
_DVS128_SYNC = 1 << 15
_DAVIS_NOT_DVS = 1 << 31 | 1 << 10
_DAVIS_IMU = 1 << 31 | 3 << 10
_IMU_WORDS = 7  # three accelerations, the temperature, three rates
_LSB_PER_DPS = {250: 131.0, 500: 65.5, 1000: 32.8, 2000: 16.4}

Records = Iterator[tuple[np.ndarray, np.ndarray]]


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the AEDAT 2 file at `path`, reading only its metadata."""
    header = read_header(path, b"#", b"#end of ascii header")
    if not header.startswith("#!AER-DAT2"):
        raise UserError(
            "of AEDAT, only versions 2, 3.1 and 4 are supported", "convert it to one of them"
        )
    count_records(path, len(header), 8)
    iter_batches = partial(_iter_batches, path, len(header))
    chip_match = re.search(r"AEChip: *(\S+)", header)
    chip = chip_match[1].rpartition(".")[2].lower() if chip_match else ""
    if not chip and "v2e" in header:
        return _open_v2e(iter_batches, options)

    short_addresses = all(address.max() < 1 << 16 for address, _ in islice(iter_batches(), 1))
    if "dvs128" in chip or "tmpdiff128" in chip or (not chip and short_addresses):
        warnings = [] if chip else ["its header names no chip; inferred a DVS128"]
        return Source(
            "aedat2", lambda: _iter_dvs128_blocks(iter_batches()), (128, 128), warnings=warnings
        )
    if chip and "davis" not in chip:
        raise UserError(f"the chip {chip} is not a DVS128 or DAVIS", "export it from jAER as text")
    matching_sizes = (size for name, size in SIZE_BY_CHIP.items() if name in chip)
    size = options.sensor_size or next(matching_sizes, None)
    if size is None:
        raise UserError("its header does not specify the DAVIS model", "give --sensor-size")
    return Source(
        "aedat2",
        lambda: _iter_davis_blocks(iter_batches(), *size),
        size,
        read_imu=lambda: _read_imu(iter_batches(), header),
    )


def _open_v2e(iter_batches: Callable[[], Records], options: ReadOptions) -> Source:
    """v2e names no chip. It writes 240x180 and 346x260 as a DAVIS, and 640x480 as a DVS640."""
    # A DAVIS event leaves the lowest 10 bits zero.
    if any(np.mean(address & 1023 > 0) > 0.5 for address, _ in islice(iter_batches(), 1)):
        size = (640, 480)
        iter_blocks = partial(_iter_dvs640_blocks, iter_batches)
    else:
        is_large = any(
            ((address >> 12 & 1023 >= 240) | (address >> 22 >= 180)).any()
            for address, _ in iter_batches()
        )
        size = options.sensor_size or ((346, 260) if is_large else (240, 180))
        iter_blocks = partial(_iter_v2e_davis_blocks, iter_batches, size)
    warning = f"v2e states no sensor size; inferred {size[0]}x{size[1]} from the addresses"
    return Source("aedat2", iter_blocks, size, warnings=[] if options.sensor_size else [warning])


def _iter_v2e_davis_blocks(
    iter_batches: Callable[[], Records], size: tuple[int, int]
) -> Iterator[Block]:
    # v2e can label noise events with the bit that otherwise marks an external input.
    unlabeled = ((address & ~np.uint32(1 << 10), t_us) for address, t_us in iter_batches())
    return _iter_davis_blocks(unlabeled, *size)


def _iter_dvs640_blocks(iter_batches: Callable[[], Records]) -> Iterator[Block]:
    for address, t_us in iter_batches():
        fields = address.view(np.int32)
        yield Block(t_us, 639 - (fields >> 1 & 1023), 479 - (fields >> 11), fields & 1)


def _iter_batches(path: Path, start_byte: int) -> Records:
    for records in iter_records(path, start_byte, np.dtype(">u8")):
        words = records.view(">u4")
        yield words[0::2].astype(np.uint32), words[1::2].astype(np.uint32)


# In all chips' addresses x counts from the right and y from the bottom.
def _iter_dvs128_blocks(batches: Records) -> Iterator[Block]:
    for address, t_us in batches:
        is_event = address & _DVS128_SYNC == 0
        flipped = ~address[is_event].astype(np.uint16)
        yield Block(t_us[is_event], flipped >> 1 & 127, flipped >> 8 & 127, flipped & 1)


def _iter_davis_blocks(batches: Records, width: int, height: int) -> Iterator[Block]:
    for address, t_us in batches:
        is_event = address & np.uint32(_DAVIS_NOT_DVS) == 0
        fields = address[is_event].view(np.int32)
        x, y = width - 1 - (fields >> 12 & 1023), height - 1 - (fields >> 22)
        yield Block(t_us[is_event], x, y, fields >> 11 & 1)


def _read_imu(batches: Records, header: str) -> Imu | None:
    parts = []
    for address, t_us in batches:
        is_imu = address & np.uint32(_DAVIS_IMU) == _DAVIS_IMU
        parts.append(np.stack([address[is_imu], t_us[is_imu]]))
    address, t_us = np.concatenate(parts, axis=1)

    # Recording can start or stop in the middle of a sample.
    word_types = address >> 28 & 7
    starts = np.flatnonzero(word_types[: max(0, len(word_types) - _IMU_WORDS + 1)] == 0)
    indices = starts[:, None] + np.arange(_IMU_WORDS)
    indices = indices[(word_types[indices] == np.arange(_IMU_WORDS)).all(axis=1)]
    values = (address[indices] >> 12).astype(np.uint16).view(np.int16)

    # jAER omits default values from the header.
    gyro_range = re.search(r'"GyroFullScaleDegPerSec(\d+)"', header)
    acceleration_range = re.search(r'"ImuAccelScaleG(\d+)"', header)
    lsb_per_dps = _LSB_PER_DPS[int(gyro_range[1]) if gyro_range else 1000]
    lsb_per_g = 32768 / (int(acceleration_range[1]) if acceleration_range else 8)
    return convert_imu_to_si(
        t_us[indices[:, 0]], values[:, 4:] / lsb_per_dps, values[:, :3] / lsb_per_g
    )
