"""iniVation's AEDAT 4: a flatbuffer header, then compressed flatbuffer packets of many streams.

faery is not used, because it rejects files with poses or other stream types that it does not know.
"""

import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import lz4.frame
import numpy as np

from speck_flow.errors import UserError
from speck_flow.events.formats.binary import BoundedReader
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import (
    Block,
    Imu,
    Source,
    TruncatedFileError,
    convert_imu_to_si,
    select_stream,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SIGNATURE_BYTES = len("#!AER-DAT4.0\r\n")
_EVENT = np.dtype([("t", "<i8"), ("x", "<i2"), ("y", "<i2"), ("on", "u1"), ("_", "V3")])
_MAX_PACKET_BYTES = 1 << 28
_LZ4, _ZSTD = (1, 2), (3, 4)
_CORRUPT = ("its header or a packet is corrupt", "copy or record it again")


class _Header(NamedTuple):
    """The compression code, the packets' byte range, and each stream's attributes by its id."""

    compression: int
    start_byte: int
    end_byte: int
    streams: dict[str, dict[str, str]]


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the AEDAT 4 file at `path`, reading only its metadata."""
    header = _read_header(path)
    cameras, imus = (
        {
            stream_id: attributes.get("source", "")
            for stream_id, attributes in header.streams.items()
            if attributes.get("typeIdentifier") == identifier
        }
        for identifier in ("EVTS", "IMUS")
    )
    id_by_name = {name: stream_id for stream_id, name in cameras.items() if name}
    if options.topic in cameras or len(id_by_name) < len(cameras):
        stream = select_stream(list(cameras), options.topic)
    else:
        stream = id_by_name[select_stream(list(id_by_name), options.topic)]

    def iter_blocks() -> Iterator[Block]:
        for packet in _iter_packets(path, header, stream):
            events = _read_vector(packet, 0, _EVENT)[1]
            yield Block(events["t"], events["x"], events["y"], events["on"])

    def read_imu() -> Imu | None:
        imu_ids = [imu_id for imu_id, name in imus.items() if name == cameras[stream]]
        if len(imu_ids) != 1:
            if len(imus) != len(cameras):
                return None
            imu_ids = [list(imus)[list(cameras).index(stream)]]  # listed in the cameras' order
        parts = [_decode_imu_packet(packet) for packet in _iter_packets(path, header, imu_ids[0])]
        if not parts:
            return None
        t_us, values = map(np.concatenate, zip(*parts, strict=True))
        return convert_imu_to_si(t_us, values[:, 3:], values[:, :3])

    size = int(header.streams[stream]["sizeX"]), int(header.streams[stream]["sizeY"])
    return Source("aedat4", iter_blocks, size, read_imu=read_imu, stream=stream)


def _read_header(path: Path) -> _Header:
    with BoundedReader(path) as stream:
        stream.seek(_SIGNATURE_BYTES)
        buffer = stream.read_exactly(int.from_bytes(stream.read_exactly(4), "little"))
        start_byte = stream.tell()
    compression_offset, index_offset = (_find_root_field(buffer, field) for field in (0, 1))
    index_byte = _unpack_at(buffer, "<q", index_offset) if index_offset else -1
    if index_byte > path.stat().st_size:
        raise TruncatedFileError()
    description = ElementTree.fromstring(_read_vector(buffer, 2, np.dtype("u1"))[1].tobytes())
    return _Header(
        _unpack_at(buffer, "<i", compression_offset) if compression_offset else 0,
        start_byte,
        index_byte if index_byte >= 0 else path.stat().st_size,  # an interrupted file has no index
        {
            node.attrib["name"]: {attr.attrib["key"]: attr.text or "" for attr in node.iter("attr")}
            for node in description.findall("node[@name='outInfo']/node")
        },
    )


def _unpack_at(buffer: bytes, format_code: str, offset: int) -> int:
    if not 0 <= offset <= len(buffer) - struct.calcsize(format_code):
        raise UserError(*_CORRUPT)
    return struct.unpack_from(format_code, buffer, offset)[0]


def _find_root_field(buffer: bytes, field_index: int) -> int:
    """Return the offset of a field of the flatbuffer's root table, or 0 if it is absent."""
    table = _unpack_at(buffer, "<I", 0)
    vtable, entry = table - _unpack_at(buffer, "<i", table), 4 + 2 * field_index
    is_listed = entry < _unpack_at(buffer, "<H", vtable)
    offset = _unpack_at(buffer, "<H", vtable + entry) if is_listed else 0
    return offset and table + offset


def _read_vector(buffer: bytes, field_index: int, dtype: np.dtype) -> tuple[int, np.ndarray]:
    """Return the offset and the elements of a vector in the flatbuffer's root table."""
    if not (field := _find_root_field(buffer, field_index)):
        return 0, np.empty(0, dtype)
    start = field + _unpack_at(buffer, "<I", field) + 4
    return start, np.frombuffer(buffer, dtype, _unpack_at(buffer, "<I", start - 4), start)


def _decode_imu_packet(packet: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the times (N,), and the accelerations and rates (N, 6), of a vector of tables."""
    data = np.frombuffer(packet, np.uint8)

    def gather(offsets: np.ndarray, dtype: str) -> np.ndarray:
        indices = offsets[..., None] + np.arange(np.dtype(dtype).itemsize)
        return data[indices].view(dtype)[..., 0]

    start, table_offsets = _read_vector(packet, 0, np.dtype("<u4"))
    tables = (start + 4 * np.arange(len(table_offsets)) + table_offsets)[:, None]
    vtables = tables - gather(tables, "<i4")
    entries = 4 + 2 * np.array([0, 2, 3, 4, 5, 6, 7])  # field 1 is the temperature
    is_listed = entries < gather(vtables, "<u2")
    offsets = gather(vtables + entries * is_listed, "<u2") * is_listed
    fields = (tables + offsets) * (offsets > 0)  # an absent field is 0
    t_us = np.where(fields[:, 0], gather(fields[:, 0], "<i8"), 0)
    return t_us, np.where(fields[:, 1:], gather(fields[:, 1:], "<f4"), 0)


def _iter_packets(path: Path, header: _Header, stream_id: str) -> Iterator[bytes]:
    """Yield the flatbuffers of one stream. The other streams are not decompressed."""
    identifier = header.streams[stream_id]["typeIdentifier"].encode()
    with BoundedReader(path) as stream:
        stream.seek(header.start_byte)
        while stream.tell() < header.end_byte:
            packet_id, byte_count = struct.unpack("<iI", stream.read_exactly(8))
            if stream.tell() + byte_count > header.end_byte:
                raise TruncatedFileError()
            if str(packet_id) == stream_id:
                packet = _decompress_packet(stream.read(byte_count), header.compression)
                if packet[4:8] != identifier:
                    raise UserError(*_CORRUPT)
                yield packet
            elif str(packet_id) in header.streams:
                stream.seek(byte_count, 1)
            else:
                raise UserError(*_CORRUPT)


def _decompress_packet(data: bytes, compression: int) -> bytes:
    """Return the flatbuffer in `data`, without its size prefix."""
    if compression not in _LZ4 + _ZSTD:
        return data[4:]
    decoder = lz4.frame.LZ4FrameDecompressor() if compression in _LZ4 else zstd.ZstdDecompressor()
    byte_count = int.from_bytes(decoder.decompress(data, max_length=4), "little")
    if byte_count > _MAX_PACKET_BYTES:
        raise UserError(*_CORRUPT)
    packet = decoder.decompress(b"", max_length=byte_count + 1)
    if len(packet) != byte_count:
        raise UserError(*_CORRUPT)
    return packet
