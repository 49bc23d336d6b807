"""Prophesee's RAW (EVT2, EVT2.1, EVT3) and DAT files."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speck_flow.errors import UserError
from speck_flow.events.formats import evt2
from speck_flow.events.formats.binary import count_records, iter_records, read_header
from speck_flow.events.options import ReadOptions
from speck_flow.events.pixels import parse_stated_size
from speck_flow.events.source import Block, Source

# faery requires a size before decoding. This one accepts every 11-bit address.
_FALLBACK_SIZE = (2048, 2048)
_WORD_BYTES = {"2": 4, "21": 8, "3": 2}
_SIZE_BY_PLUGIN = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720)}
_DAT_RECORD = np.dtype([("t_us", "<u4"), ("address", "<u4")])
_DAT_EVENT_TYPES = (0x00, 0x0C)
_SKIPPED_WARNING = "it starts in mid-stream; skipped the events before the first full timestamp"


class _Evt3Irregularities(NamedTuple):
    """Properties of an EVT3 stream that faery decodes incorrectly."""

    starts_mid_stream: bool
    omits_time_high: bool


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the RAW or DAT file at `path`, reading only its metadata."""
    header = read_header(path, b"% ", b"% end")
    encoding = re.search(r"^% (?:evt |format EVT)(\d[.\d]*)", header, re.MULTILINE | re.IGNORECASE)
    if encoding:
        source = _open_raw(path, header, encoding[1].removesuffix(".0").replace(".", ""))
    elif re.search(r"^% (Version|Data file)", header, re.MULTILINE):
        source = _open_dat(path, header)
    elif re.search(r"^% (plugin_name|system_ID) ", header, re.MULTILINE):
        version = _infer_raw_version(path, len(header))
        source = _open_raw(path, header, version)
        source.warnings.append(f"its header names no encoding; inferred EVT{version} from the data")
    else:
        raise UserError(
            "its header names neither EVT2, EVT3 nor DAT", "export it again from Metavision"
        )
    return replace(source, size=_parse_sensor_size(header))


def _infer_raw_version(path: Path, start_byte: int) -> str:
    """Read as 32-bit words, EVT3 has word types that EVT2 does not define."""
    words = np.fromfile(path, "<u4", 4096, offset=start_byte)
    return "2" if np.isin(words >> 28, evt2.WORD_TYPES).sum() >= 0.99 * len(words) else "3"


def _open_raw(path: Path, header: str, version: str) -> Source:
    if version not in _WORD_BYTES:
        raise UserError(
            f"the encoding EVT{version} is not supported", "convert it to DAT in Metavision"
        )
    count_records(path, len(header), _WORD_BYTES[version])
    warnings: list[str] = []
    if version == "3":
        scan = cache(partial(_scan_evt3, path, len(header), warnings))
        iter_blocks = partial(_iter_evt3_blocks, path, header, scan)
    else:
        iter_blocks = partial(_iter_evt2_blocks, path, header, version == "21", warnings)
    return Source(f"evt{version}", iter_blocks, warnings=warnings)


def _iter_evt2_blocks(
    path: Path, header: str, has_masks: bool, warnings: list[str]
) -> Iterator[Block]:
    decoder = evt2.Evt2Decoder()
    mask_index = int(bool(re.search(r"endianness[ =]legacy", header)))
    for words in iter_records(path, len(header), np.dtype("<u8" if has_masks else "<u4")):
        halves = words.view("<u4")
        if has_masks:
            block = decoder.decode(halves[1 - mask_index :: 2], halves[mask_index::2])
        else:
            block = decoder.decode(words)
        yield _add_start_time(block, header)
    if decoder.skipped_count:
        warnings.append(_SKIPPED_WARNING)


def _iter_evt3_blocks(
    path: Path, header: str, scan: Callable[[], _Evt3Irregularities]
) -> Iterator[Block]:
    if any(scan()):
        from speck_flow.events.formats.evt3 import Evt3Decoder  # importing numba is slow

        decoder = Evt3Decoder(infer_time_high=scan().omits_time_high)
        for words in iter_records(path, len(header), np.dtype("<u2")):
            yield _add_start_time(decoder.decode(words.copy()), header)
        return
    import faery

    with faery.evt.Decoder(path, _FALLBACK_SIZE, "evt3") as raw:
        for packet in raw:
            if "events" in packet:
                events = packet["events"]
                yield Block(events["t"], events["x"], events["y"], events["on"])


def _scan_evt3(path: Path, start_byte: int, warnings: list[str]) -> _Evt3Irregularities:
    """Check the time words of the EVT3 file `path`, and append to `warnings`."""
    high_count, last_high = 0, np.empty(0, np.int64)
    first_words = np.empty(0, np.uint16)
    for words in iter_records(path, start_byte, np.dtype("<u2")):
        first_words = first_words if len(first_words) else words
        values = words[words >> 12 == 8] & 0xFFF
        high_count += len(values)
        highs = np.append(last_high, values)
        last_high, steps = highs[-1:], np.diff(highs)
        # A decrease by over half the 12-bit range is an overflow. One unit is 4,096 us.
        if len(decreases := -steps[(steps < 0) & (steps > -0x800)]):
            if decreases.max() >= 16:
                raise UserError(
                    f"time decreases by {decreases.max() * 4096} us, too far to reorder",
                    "split the file there",
                )
            warnings.append("time decreases by under 66 ms; held it constant until it recovers")

    types = first_words >> 12

    def find_first(word_type: int) -> int:
        is_match = types == word_type
        return int(is_match.argmax()) if is_match.any() else len(types)

    first_vector = min(find_first(4), find_first(5))
    starts_mid_stream = first_vector < find_first(3) or (
        min(find_first(2), first_vector) < max(find_first(0), find_first(8))
    )
    if starts_mid_stream:
        warnings.append(_SKIPPED_WARNING)
    omits_time_high = high_count == 1 and bool(
        (np.diff(first_words[find_first(8) :][types[find_first(8) :] == 6].astype(int)) < -64).any()
        or path.stat().st_size > start_byte + first_words.nbytes
    )
    if omits_time_high:
        warnings.append(
            "it has only one TIME_HIGH word; counted the overflows of TIME_LOW instead, "
            "which shortens every pause of over 4 ms"
        )
    return _Evt3Irregularities(starts_mid_stream, omits_time_high)


def _open_dat(path: Path, header: str) -> Source:
    start_byte = len(header) + 2  # two bytes give the records' type and size
    count = count_records(path, start_byte, _DAT_RECORD.itemsize)
    event_type, record_bytes = np.fromfile(path, np.uint8, 2, offset=len(header))
    if event_type not in _DAT_EVENT_TYPES or record_bytes != _DAT_RECORD.itemsize:
        raise UserError(
            f"its records have type {event_type}, such as triggers, and are not camera events",
            "give the _cd.dat file",
        )
    x_bits, y_bits = (14, 14) if re.search(r"^% Version 2", header, re.MULTILINE) else (9, 8)

    def iter_blocks() -> Iterator[Block]:
        for records in iter_records(path, start_byte, _DAT_RECORD):
            address = np.ascontiguousarray(records["address"])
            x = address.astype(np.uint16) & (1 << x_bits) - 1
            y = (address >> x_bits).astype(np.uint16) & (1 << y_bits) - 1
            polarity = (address >> x_bits + y_bits).astype(np.uint8) & 15
            yield _add_start_time(Block(records["t_us"].astype(np.int64), x, y, polarity), header)

    return Source("dat", iter_blocks, event_count=count)


def _add_start_time(block: Block, header: str) -> Block:
    """faery writes times relative to the header's T0."""
    start = re.search(r"^% t0 (\d+)", header, re.MULTILINE | re.IGNORECASE)
    return block._replace(t=block.t + int(start[1])) if start else block


def _parse_sensor_size(header: str) -> tuple[int, int] | None:
    plugin = re.search(rf"plugin_name hal_plugin_({'|'.join(_SIZE_BY_PLUGIN)})1?_", header)
    return parse_stated_size(header) or (_SIZE_BY_PLUGIN[plugin[1]] if plugin else None)
