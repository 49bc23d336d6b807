"""Detect a file's format from its first bytes, and open it with that format's module."""

import importlib
from pathlib import Path

from speck_flow.errors import UserError
from speck_flow.events.options import ReadOptions
from speck_flow.events.source import Source

MODULE_BY_SIGNATURE = {
    b"\x93NUMPY": "arrays",
    b"PK\x03\x04": "arrays",
    b"\x89HDF\r\n\x1a\n": "hdf5",
    b"#!AER-DAT4": "aedat4",
    b"#!AER-DAT3.1": "aedat3",
    b"#!AER-DAT": "aedat2",
    b"Event Stream\x02": "event_stream",
    b"#ROSBAG": "bags",
    b"SQLite format 3": "bags",
    b"\x89MCAP": "bags",
    b"\x1f\x8b\x08": "archives",
    b"BZh": "archives",
    b"\xfd7zXZ": "archives",
}
MODULES_BY_SUFFIX = {
    ".npy": {"arrays"},
    ".npz": {"arrays"},
    ".h5": {"hdf5"},
    ".hdf5": {"hdf5"},
    ".aedat": {"aedat2", "aedat3", "aedat4"},
    ".aedat2": {"aedat2"},
    ".aedat4": {"aedat4"},
    ".es": {"event_stream"},
    ".bag": {"bags"},
    ".db3": {"bags"},
    ".mcap": {"bags"},
    ".raw": {"prophesee"},
    ".csv": {"table"},
    ".tsv": {"table"},
    ".txt": {"table"},
}


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open the file or ROS 2 bag directory `path`, importing only its format module."""
    module = importlib.import_module(f"speck_flow.events.formats.{detect_format_module(path)}")
    return module.open_source(path, options)


def detect_format_module(path: Path) -> str:
    """Return the name of the module in `formats` that reads `path`."""
    if path.is_dir():
        if not (path / "metadata.yaml").is_file():
            raise UserError("it is a directory with no metadata.yaml", "give a file or a ROS 2 bag")
        return "bags"
    if not path.is_file():
        raise UserError("there is no such file", "check the path")
    with path.open("rb") as stream:
        prefix = stream.read(4096)
    if not prefix:
        raise UserError("the file is empty", "copy or record it again")

    suffix = path.suffix.lower()
    matches = (
        name for signature, name in MODULE_BY_SIGNATURE.items() if prefix.startswith(signature)
    )
    name = next(matches, None)
    if suffix == ".zip" and name == "arrays":
        name = "archives"
    if name is None and prefix.startswith(b"% ") and (suffix == ".raw" or b"\0" in prefix):
        name = "prophesee"
    if name is None and suffix == ".bin" and (b"\0" in prefix or not prefix.isascii()):
        name = "nmnist"
    if name is None and b"\0" not in prefix:
        name = "table"
    if name is None or name not in MODULES_BY_SUFFIX.get(suffix, {name}):
        if MODULES_BY_SUFFIX.get(suffix) == {"table"}:
            raise UserError("it is not UTF-8 text", "save it as UTF-8, or correct its extension")
        if suffix in MODULES_BY_SUFFIX:
            raise UserError(f"its content is not in the {suffix} format", "correct its extension")
        raise UserError(
            "its format is unknown", f"give one of {' '.join(MODULES_BY_SUFFIX)} .dat .bin"
        )
    return name
