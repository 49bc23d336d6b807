"""AEDAT 3.1, as cAER writes it and the DVS Gesture data set uses it."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speck_flow.errors import UserError
from speck_flow.events.formats.aedat2 import SIZE_BY_CHIP
from speck_flow.events.formats.binary import BoundedReader, read_header
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Block, Imu, Source, convert_imu_to_si, select_stream

# Type, source, record size, timestamp offset, timestamp overflow, capacity, count, valid count
_PACKET_HEADER = struct.Struct("<HHIIIIII")
_POLARITY_TYPE, _IMU_TYPE = 1, 3
_COMMON_FIELDS = [("data", "<u4"), ("t_us", "<i4")]
_DTYPE_BY_TYPE = {
    _POLARITY_TYPE: np.dtype(_COMMON_FIELDS),
    _IMU_TYPE: np.dtype([*_COMMON_FIELDS, ("g", "<f4", 3), ("dps", "<f4", 3), ("celsius", "<f4")]),
}


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the AEDAT 3.1 file at `path`, reading only its metadata."""
    header = read_header(path, b"#", b"#!end-header")
    if not re.search(r"^#Format: RAW\s", header, re.MULTILINE):
        raise UserError("its header does not state the RAW format", "save it without compression")
    chip_by_source = dict(re.findall(r"^#Source (\d+): *(.*)", header, re.MULTILINE))
    stream = select_stream(list(chip_by_source), options.topic)
    # A file that was recorded from another file names the camera in a "#-Source" line.
    chips = " ".join([chip_by_source[stream], *re.findall(r"#-Source \d+: *(.*)", header)]).lower()
    size = next((size for chip, size in SIZE_BY_CHIP.items() if chip in chips), None)

    def iter_blocks() -> Iterator[Block]:
        for t_us, records in _iter_packets(path, len(header), int(stream), _POLARITY_TYPE):
            data = records["data"]
            yield Block(t_us, data >> 17, data >> 2 & 0x7FFF, data >> 1 & 1)

    def read_imu() -> Imu | None:
        if not (packets := list(_iter_packets(path, len(header), int(stream), _IMU_TYPE))):
            return None
        t_us, records = map(np.concatenate, zip(*packets, strict=True))
        return convert_imu_to_si(t_us, records["dps"], records["g"])

    return Source("aedat3", iter_blocks, size, read_imu=read_imu, stream=stream)


def _iter_packets(
    path: Path, start_byte: int, source_id: int, packet_type: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (t_us, records) for the valid records of each packet with this source and type."""
    dtype = _DTYPE_BY_TYPE[packet_type]
    with BoundedReader(path) as stream:
        stream.seek(start_byte)
        while stream.peek(1):
            header = _PACKET_HEADER.unpack(stream.read_exactly(_PACKET_HEADER.size))
            _, _, record_bytes, _, overflow_count, capacity, count, _ = header
            payload = stream.read_exactly(record_bytes * capacity)
            if header[:2] == (packet_type, source_id):
                if record_bytes != dtype.itemsize or count > capacity:
                    raise UserError("a packet header is corrupt", "copy or record it again")
                records = np.frombuffer(payload, dtype, count)
                records = records[records["data"] & 1 == 1]
                yield records["t_us"].astype(np.int64) + (overflow_count << 31), records
