"""A recording inside a .zip, .gz, .bz2 or .xz file, extracted to a temporary directory."""

import bz2
import gzip
import lzma
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

from speck_flow.errors import UserError
from speck_flow.events import detect
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Source, select_stream

_OPENER_BY_SIGNATURE: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_MAX_COMPRESSION_RATIO = 200  # assumed: event text compresses about tenfold
_COPY_BYTES = 1 << 20


def open_source(path: Path, options: ReadOptions) -> Source:
    """Extract the recording in `path` and open it. The copy is deleted with the `Source`."""
    directory = Path(tempfile.mkdtemp(prefix="speck_flow_"))
    try:
        with _open_member(path, options.topic) as (name, stream):
            extracted_path = directory / PurePosixPath(name).name
            max_bytes = _MAX_COMPRESSION_RATIO * path.stat().st_size + _COPY_BYTES
            _extract_stream(stream, extracted_path, max_bytes)
        if detect.detect_format_module(extracted_path) == "archives":
            raise UserError("it contains another archive", "extract it first")
        if options.topic == name:
            options = replace(options, topic=None)
        source = detect.open_source(extracted_path, options)
    except BaseException:
        shutil.rmtree(directory)
        raise
    weakref.finalize(source.iter_blocks, shutil.rmtree, directory, ignore_errors=True)
    return source


@contextmanager
def _open_member(path: Path, topic: str | None) -> Iterator[tuple[str, IO[bytes]]]:
    with path.open("rb") as stream:
        prefix = stream.read(8)
    for signature, open_compressed in _OPENER_BY_SIGNATURE.items():
        if prefix.startswith(signature):
            if path.suffix == ".tgz" or path.stem.endswith(".tar"):
                raise UserError("it is a tar archive", "extract it first")
            with open_compressed(path) as stream:
                yield path.stem, stream
            return
    with zipfile.ZipFile(path) as archive:
        names = [
            member.as_posix()
            for member in map(PurePosixPath, archive.namelist())
            if member.suffix.lower() in (*detect.MODULES_BY_SUFFIX, ".dat", ".bin")
            and not member.name.startswith(".")
        ]
        if topic not in names:
            # The Event Camera Dataset and UZH-FPV keep other tables beside events.txt.
            names = [name for name in names if PurePosixPath(name).stem == "events"] or names
        name = names[0] if len(names) == 1 else select_stream(names, topic)
        with archive.open(name) as member_stream:
            yield name, member_stream


def _extract_stream(stream: IO[bytes], output_path: Path, max_bytes: int) -> None:
    free_bytes = shutil.disk_usage(output_path.parent).free
    with output_path.open("wb") as output:
        while data := stream.read(_COPY_BYTES):
            if output.tell() + len(data) > max_bytes:
                raise UserError(
                    f"it expands over {_MAX_COMPRESSION_RATIO} times", "extract it first"
                )
            if output.tell() + len(data) > 0.9 * free_bytes:
                raise UserError(
                    f"{tempfile.gettempdir()} has no space to extract it",
                    "extract it first, or set TMPDIR",
                )
            output.write(data)
