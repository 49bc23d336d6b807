"""Corrupt input to the project's own decoders ends in events or in a one-line error."""

import os
import time
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from speck_flow.errors import UserError
from speck_flow.events.formats.event_messages import PacketDecoder
from speck_flow.events.recording import open_recording
from support.event_files import WRITERS, make_events

CASE_COUNT = int(os.environ.get("SPECK_FLOW_FUZZ_CASES", "30"))
MAX_CPU_S = 2.0
MAX_MEMORY_BYTES = 300e6  # an AEDAT 4 packet may declare 256 MiB
NAMES = [
    *("davis.aedat", "v2e.aedat", "caer.aedat", "dv.aedat4", "zstd.aedat4", "pose.aedat4"),
    *("evt2.raw", "evt21.raw", "evt3.raw", "cd.dat", "nmnist.bin", "speck.csv", "uzh.txt"),
    *("tonic.npy", "matrix.npy", "own.npz", "events.csv.gz", "dataset.zip", "dvs_msgs.bag"),
]


def mutate_bytes(data, rng):
    """Overwrite, saturate, delete, repeat or truncate a span, in half the cases near the header."""
    start = int(rng.integers(len(data) if rng.random() < 0.5 else min(len(data), 200)))
    length = int(rng.choice([1, 4, 8, 64, 1024]))
    head, span, tail = data[:start], data[start : start + length], data[start + length :]
    noise, saturated = rng.bytes(len(span)), b"\xff" * len(span)
    replacements = [noise + tail, saturated + tail, bytes(len(span)) + tail, tail, span * 9 + tail]
    return head + [*replacements, b""][rng.integers(len(replacements) + 1)]


@contextmanager
def limit_resources():
    start_s = time.process_time()
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MAX_MEMORY_BYTES
    finally:
        tracemalloc.stop()
    assert time.process_time() - start_s < MAX_CPU_S


@pytest.fixture(scope="module", autouse=True)
def compile_decoders():
    """Keep numba's import and compilation out of the time limit."""
    for encoding in ("evt3", "libcaer_cmp"):
        PacketDecoder().decode(SimpleNamespace(encoding=encoding, events=bytes(8), time_base=0))


@pytest.mark.parametrize("name", NAMES)
def test_corrupt_file_gives_valid_events_or_one_line_error(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, make_events(300))
    assert open_recording(path).describe()["events"] == 300
    data, rng = path.read_bytes(), np.random.default_rng(0)
    for _ in range(CASE_COUNT):
        path.write_bytes(mutate_bytes(data, rng))
        with limit_resources():
            try:
                recording = open_recording(path)
                metadata = recording.describe()
                chunks = list(recording.chunks())
            except UserError as error:
                assert len(str(error).splitlines()) == 1 and error.remedy
                assert not isinstance(error.__cause__, MemoryError)
                continue
            assert (np.diff(np.concatenate([chunk.t_us for chunk in chunks])) >= 0).all()
            assert max(chunk.x.max() for chunk in chunks) < metadata["width"]
            assert max(chunk.y.max() for chunk in chunks) < metadata["height"]


@pytest.mark.parametrize("encoding", ["evt3", "libcaer_cmp", "libcaer", "mono"])
def test_random_packet_decodes_to_bounded_columns(encoding):
    decoder, rng = PacketDecoder(), np.random.default_rng(0)
    for _ in range(CASE_COUNT):
        payload = rng.bytes(8 * int(rng.integers(500)))
        with limit_resources():
            block = decoder.decode(SimpleNamespace(encoding=encoding, events=payload, time_base=0))
        assert len(block.t) == len(block.x) == len(block.y) == len(block.p) <= 6 * len(payload)
        assert np.isin(block.p, (0, 1)).all()
