"""PX4's flight logs (ULog) and QGroundControl's parameter exports."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

from pyulog import ULog, ULogException

from speck_flow.errors import UserError

AUTOPILOT_COMPONENT_ID = "1"  # MAVLink component ID; a camera or gimbal may share the export
EXPORT_VERSION_PATTERN = re.compile(r"^# *Version: *(\d+)\.(\d+)", re.MULTILINE)


def is_ulog(path: Path) -> bool:
    """Return whether the file at `path` starts with the ULog header."""
    with path.open("rb") as file:
        return file.read(len(ULog.HEADER_BYTES)) == ULog.HEADER_BYTES


def read_px4_parameters(path: Path) -> dict[str, float]:
    """Read parameters by name from the export at `path`, or their final values from a ULog."""
    if is_ulog(path):
        log = open_ulog(path)
        return log.initial_parameters | {name: value for _, name, value in log.changed_parameters}
    values = {}
    for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if line.strip()[:1] in ("", "#"):
            continue
        try:
            _, component, name, text, _ = line.split()
            if component == AUTOPILOT_COMPONENT_ID:
                values[name] = float(text)
        except ValueError:
            raise UserError(
                f"line {line_number} of {path} is not `vehicle component name value type`",
                "pass a .ulg log, or QGroundControl's file from Parameters, Tools, Save to file",
            ) from None
    return values


def read_px4_version(path: Path) -> tuple[int, int] | None:
    """Return the firmware's major and minor version from the export or ULog at `path`, if any."""
    if is_ulog(path):
        release = open_ulog(path).msg_info_dict.get("ver_sw_release")  # 0xAABBCCTT
        version = (release >> 24, release >> 16 & 0xFF) if isinstance(release, int) else (0, 0)
    else:
        match = EXPORT_VERSION_PATTERN.search(path.read_text("utf-8-sig", "replace"))
        version = (int(match[1]), int(match[2])) if match else (0, 0)
    return version if version[0] else None  # a build without a tag is 0.0


def open_ulog(path: Path, *topics: str) -> ULog:
    """Parse the parameters and only the `topics` from the ULog at `path`."""
    with path.open("rb") as file, redirect_stdout(sys.stderr):  # pyulog prints its warnings
        try:
            return ULog(file, list(topics))
        except (ULogException, OSError) as error:  # corruption can cause a negative seek
            raise UserError(
                f"{path} is not a valid PX4 log ({error})", "download it again"
            ) from None
