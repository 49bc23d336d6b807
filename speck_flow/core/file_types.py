"""Identifies a file by its content, so that an output replaces only a file of its own type."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PREFIX_BYTES = 65_536
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tum")
IDENTIFYING_COLUMN_COUNT = 4  # later columns can depend on a command's options
FLOW_DATASETS = ("confidence", "flow_px_s", "mean_px_s", "t_us")
# By suffix: the pattern that marks a document as generated, in its first or last `PREFIX_BYTES`.
GENERATOR_PATTERNS = {
    **dict.fromkeys((".png", ".svg", ".pdf"), rb"Matplotlib"),
    **dict.fromkeys((".html", ".htm"), rb'name="speck_flow\.'),
}


@dataclass(frozen=True)
class FileType:
    """A class of interchangeable files.

    Attributes:
        name: A noun for error messages.
        layout: What distinguishes types of one `name`: column names, dataset names or a frame size.
        is_output: Whether a command's output option can produce such a file.
    """

    name: str
    layout: tuple[object, ...] = ()
    is_output: bool = True


FLOW_FILE_TYPE = FileType("flow file", FLOW_DATASETS)


def identify_file(path: Path) -> FileType:
    """Return the type of the regular file at `path`, from a bounded part of its content."""
    with path.open("rb") as file:
        prefix = file.read(PREFIX_BYTES)
        file.seek(max(path.stat().st_size - PREFIX_BYTES, 0))
        tail = file.read()
    suffix = path.suffix.lower()
    try:
        if prefix.startswith(b"\x89HDF"):
            return _identify_hdf5(path)
        if prefix.startswith(b"PK\x03\x04"):
            return _identify_archive(path)
        if prefix.startswith(b"\x93NUMPY"):
            array = np.load(path, mmap_mode="r")
            return _make_data_type("array", array.dtype, array.ndim)
        if prefix[4:8] == b"ftyp":
            return _identify_video(path, is_transcoded=b"Lavf" in prefix + tail)
    except Exception:  # the errors of the four libraries share no narrower base class
        return FileType("unreadable file", is_output=False)
    if pattern := GENERATOR_PATTERNS.get(suffix):
        is_generated = bool(re.search(pattern, prefix + tail))
        return FileType(f"{suffix[1:].upper()} file", (is_generated,), is_generated)
    if b"\0" in prefix:
        return _make_data_type("binary")
    if suffix in TABLE_SUFFIXES:
        return identify_table(prefix.decode("utf-8-sig", "replace"))
    return FileType("text file")


def identify_table(text: str) -> FileType:
    """Return the type of the table that starts with `text`, from its first uncommented row."""
    row = next((line for line in text.splitlines() if line.strip()[:1] not in "#%"), "")
    fields = re.split(r"\s*[,;\t]\s*| +", row.strip())
    if all(re.fullmatch(r"[-+.\deE]*", field) for field in fields):
        return FileType("recording or table", (len(fields),))
    if {"x", "y"} <= {field.lower() for field in fields}:
        return _make_data_type("table", *fields)
    return FileType("table", tuple(fields[:IDENTIFYING_COLUMN_COUNT]))


def _make_data_type(*layout: object) -> FileType:
    return FileType("recording or data file", layout, is_output=False)


def _identify_hdf5(path: Path) -> FileType:
    import h5py

    with h5py.File(path) as file:
        names = tuple(sorted(file))
    return FLOW_FILE_TYPE if names == FLOW_DATASETS else _make_data_type("hdf5", *names)


def _identify_archive(path: Path) -> FileType:
    with zipfile.ZipFile(path) as archive:
        names = sorted(archive.namelist())
    if {"manifest.npy", "head_onnx.npy"} <= set(names):
        return FileType("model")
    if any(name.endswith("/data.pkl") for name in names):
        return FileType("checkpoint")
    return _make_data_type("archive", *names)


def _identify_video(path: Path, is_transcoded: bool) -> FileType:
    import av

    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        layout = codec.name, codec.width, codec.height, len(container.streams)
    return FileType("video", layout, is_output=is_transcoded)
