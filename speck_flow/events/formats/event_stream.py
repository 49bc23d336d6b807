"""Event Stream (.es) version 2, through faery. Its y counts from the bottom."""

import struct
from collections.abc import Iterator
from pathlib import Path

import faery

from speck_flow.errors import UserError
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Block, Source, TruncatedFileError

_IDLE_BYTES = b"\xfc\xfd\xfe\xff"  # resets and time overflows, which may follow the last event


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the Event Stream file at `path`, reading only its metadata."""
    with faery.es.Decoder(path, 0) as decoder:
        event_type, size = decoder.event_type, decoder.dimensions
    if size is None or event_type not in ("dvs", "atis"):
        raise UserError(f"it contains {event_type} events", "give a DVS or ATIS recording")

    def iter_blocks() -> Iterator[Block]:
        last_address = b""
        with faery.es.Decoder(path, 0) as decoder:
            for packet in filter(len, decoder):
                last_address = struct.pack("<HH", packet["x"][-1], packet["y"][-1])
                events = packet[~packet["exposure"]] if event_type == "atis" else packet
                polarity = events["polarity" if event_type == "atis" else "on"]
                yield Block(events["t"], events["x"], size[1] - 1 - events["y"], polarity)
        # faery ignores a partial event. A complete file ends with its last event's address.
        with path.open("rb") as stream:
            stream.seek(max(0, path.stat().st_size - (1 << 20)))
            tail = stream.read().rstrip(_IDLE_BYTES)
        if len(tail) >= len(last_address) and not tail.endswith(last_address):
            raise TruncatedFileError()

    return Source("es", iter_blocks, size)
