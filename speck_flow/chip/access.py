"""Locates samna and a Speck, or reports why they are unavailable."""

import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from speck_flow.core.checks import CheckResult
from speck_flow.errors import UserError

# Published, in samna's manual and changelog.
MIN_SAMNA_VERSION = (0, 48, 3)  # older versions route only a monitored sensor to the cores
BOARD_TYPES = ("Speck2fDevKit", "Speck2fModuleDevKit")
BOARD_USB_IDS = ("337d:5bca", "337d:5bc9")
USB2_FALLBACK_ID = "04b4:00f1"
USB3_MBIT_S = 5000

USB_DEVICES = Path("/sys/bus/usb/devices")
USB_NODES = Path("/dev/bus/usb")


class AccessError(UserError):
    """samna or the Speck is unavailable."""


def check_access() -> list[CheckResult]:
    """Return the results of the "samna" and "usb" checks. Opens no device and installs nothing."""
    results = []
    samna = None
    try:
        samna = load_samna()
        results.append(CheckResult.from_success("samna", f"samna {samna.__version__} is installed"))
    except AccessError as error:
        results.append(CheckResult.from_error("samna", error))
    try:
        if samna:
            name = find_board(samna).device_type_name
        elif _check_usb():
            name = "Speck"
        else:
            raise _make_no_board_error()
        results.append(CheckResult.from_success("usb", f"a {name} is plugged in"))
    except AccessError as error:
        results.append(CheckResult.from_error("usb", error))
    return results


def load_samna() -> ModuleType:
    """Import samna, without running PyPI's self-installing stub. Raises `AccessError`."""
    download_remedy = f'run once, while online: {sys.executable} -c "import samna"'
    install_remedy = (
        f"in the speck_flow directory run: {sys.executable} -m pip install '.[chip]', then"
    )
    if sys.modules.get("samna") is None:
        spec = importlib.util.find_spec("samna")
        if spec is None or spec.origin is None:
            raise AccessError("samna is not installed", f"{install_remedy} {download_remedy}")
        if _is_stub(Path(spec.origin)):
            raise AccessError(
                "the installed samna is only a stub, which downloads the real package on import",
                download_remedy,
            )
    try:
        samna = importlib.import_module("samna")
    except ImportError as error:
        raise AccessError(
            f"samna does not load ({error})",
            "install the system packages listed on the Install page of samna's manual",
        ) from None
    version = getattr(samna, "__version__", "of unknown version")
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < MIN_SAMNA_VERSION:
        required_version = ".".join(map(str, MIN_SAMNA_VERSION))
        raise AccessError(
            f"samna {version} is older than {required_version}",
            f"{install_remedy} {download_remedy}",
        )
    return samna


def find_board(samna: ModuleType) -> Any:
    """Return samna's `DeviceInfo` of the first unopened Speck2f. Raises `AccessError`."""
    _check_usb()  # first, because samna can segfault on a device without permissions
    try:
        unopened_devices, all_devices = (
            samna.device.get_unopened_devices(),
            samna.device.get_all_devices(),
        )
    except RuntimeError as error:
        raise AccessError(f"samna cannot list devices ({error})", "replug the Speck") from None
    for device in unopened_devices:
        if device.device_type_name in BOARD_TYPES:
            return device
    if any(device.device_type_name in BOARD_TYPES for device in all_devices):
        raise AccessError("the Speck is in use", "stop the other program that has it open")
    raise _make_no_board_error()


def _make_no_board_error() -> AccessError:
    return AccessError("no Speck2f dev kit was found", "plug one into a USB 3 port")


def _is_stub(origin: Path) -> bool:
    return origin.suffix == ".py" and b"PYPI_SAMNA = True" in origin.read_bytes()


def _check_usb() -> bool:
    """Return whether sysfs lists a usable Speck. Raises `AccessError` if all are unusable."""
    usb2_error = None
    for directory in sorted(USB_DEVICES.glob("*")):
        try:
            vendor, product, speed, bus, device_number = (
                (directory / name).read_text().strip()
                for name in ("idVendor", "idProduct", "speed", "busnum", "devnum")
            )
            is_usb2 = float(speed) < USB3_MBIT_S
        except (OSError, ValueError):  # an interface, or a device that was just unplugged
            continue
        usb_id = f"{vendor}:{product}"
        if usb_id not in (*BOARD_USB_IDS, USB2_FALLBACK_ID):
            continue
        node = USB_NODES / bus.zfill(3) / device_number.zfill(3)
        if is_usb2 or usb_id == USB2_FALLBACK_ID:
            usb2_error = AccessError("the Speck is on USB 2", "use a USB 3 port and a USB 3 cable")
        elif not os.access(node, os.R_OK | os.W_OK):
            raise AccessError(
                f"this user has no permission to open the Speck at {node}",
                f"run samna's install-synsense-rules and replug it (a container needs {USB_NODES})",
            )
        else:
            return True
    if usb2_error:
        raise usb2_error
    return False
