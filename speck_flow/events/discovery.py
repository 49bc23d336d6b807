"""Find the recordings in files and directories."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from speck_flow.errors import UserError
from speck_flow.events.detect import MODULES_BY_SUFFIX

SUFFIXES = (*MODULES_BY_SUFFIX, ".dat")


def find_recordings(paths: Iterable[str | Path]) -> list[Path]:
    """Return the recordings in `paths`, recursively, deduplicated, in deterministic order."""
    by_resolved_path: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise UserError(f"there is no recording {path}", "check the path")
        if not (recordings := list(_iter_recordings(path)) if path.is_dir() else [path]):
            raise UserError(f"{path} holds no recording", f"give one of {' '.join(SUFFIXES)}")
        by_resolved_path.update((recording.resolve(), recording) for recording in recordings)
    return list(by_resolved_path.values())


def _iter_recordings(directory: Path) -> Iterator[Path]:
    if (directory / "metadata.yaml").is_file():
        yield directory  # a ROS 2 bag
    elif (directory / "events.txt").is_file():
        yield directory / "events.txt"  # UZH-FPV's layout, whose other tables are not events
    else:
        for path in sorted(directory.glob("[!.]*")):
            if path.is_dir():
                yield from _iter_recordings(path)
            elif path.suffix.lower() in SUFFIXES:
                yield path
