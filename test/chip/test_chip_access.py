import importlib.util
import sys

import pytest

from speck_flow.chip import access
from speck_flow.errors import UserError
from support.chip_harness import ReaderHarness


def get_access_error(fake_samna):
    """Return the reader's error message, and assert that `check_access` reports the same."""
    with pytest.raises(UserError) as caught:
        ReaderHarness(fake_samna)
    failed = next(result for result in access.check_access() if not result.ok)
    assert str(caught.value) == f"{failed.cause}; {failed.remedy}"
    assert fake_samna.last_kit is None
    return str(caught.value)


@pytest.fixture
def add_usb_device(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "USB_DEVICES", tmp_path / "sys")
    monkeypatch.setattr(access, "USB_NODES", tmp_path / "dev")
    (tmp_path / "sys/1-0:1.0").mkdir(parents=True)
    (tmp_path / "dev/002").mkdir(parents=True)

    def add_usb_device(usb_id, speed, device_number=7, accessible=True):
        directory = tmp_path / f"sys/2-{device_number}"
        directory.mkdir()
        names = ("idVendor", "idProduct", "speed", "busnum", "devnum")
        for name, value in zip(names, (*usb_id.split(":"), speed, 2, device_number), strict=True):
            (directory / name).write_text(f"{value}\n")
        if accessible:
            (tmp_path / f"dev/002/{device_number:03}").touch()

    return add_usb_device


@pytest.fixture
def install_samna_package(fake_samna, tmp_path, monkeypatch):
    """Put a package called samna ahead of any installed one."""

    def install_samna_package(source):
        (tmp_path / "samna").mkdir()
        (tmp_path / "samna/__init__.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "samna")

    return install_samna_package


def test_check_access_passes_without_opening_chip(fake_samna, add_usb_device):
    add_usb_device(
        "04b4:00f1", 480, device_number=3
    )  # another vendor's board may share this fallback ID
    add_usb_device("337d:5bca", 5000)
    assert [(f.name, f.ok) for f in access.check_access()] == [("samna", True), ("usb", True)]
    assert fake_samna.last_kit is None


def test_check_access_detects_stub_without_importing_it(fake_samna, install_samna_package):
    install_samna_package("PYPI_SAMNA = True\nraise SystemExit('the stub ran')\n")
    assert "stub" in get_access_error(fake_samna) and '-c "import samna"' in get_access_error(
        fake_samna
    )


def test_check_access_checks_usb_without_samna(fake_samna, add_usb_device, monkeypatch):
    monkeypatch.delitem(sys.modules, "samna")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "'.[chip]'" in get_access_error(fake_samna) and not access.check_access()[1].ok
    add_usb_device("337d:5bc9", 5000)
    assert access.check_access()[1].ok


def test_check_access_names_missing_system_library(fake_samna, install_samna_package):
    install_samna_package("raise ImportError('libGL.so.1: cannot open shared object file')\n")
    assert "libGL" in get_access_error(fake_samna)


@pytest.mark.parametrize("version", ["0.48.2", "0.7.1.0", "0.46.0"])
def test_check_access_rejects_old_samna(fake_samna, version):
    sys.modules["samna"].__version__ = version
    assert "0.48.3" in get_access_error(fake_samna)


def test_check_access_reports_missing_chip(fake_samna):
    fake_samna.unplug()
    assert "no Speck2f" in get_access_error(fake_samna)


def test_check_access_reports_chip_in_use(fake_samna):
    fake_samna.busy = True
    assert "in use" in get_access_error(fake_samna)


@pytest.mark.parametrize("usb_id", ["04b4:00f1", "337d:5bca"])
def test_check_access_reports_usb_2(fake_samna, add_usb_device, usb_id):
    add_usb_device(usb_id, 480)
    assert "USB 2" in get_access_error(fake_samna)


def test_check_access_checks_permissions_before_listing_devices(fake_samna, add_usb_device):
    add_usb_device("337d:5bca", 5000, accessible=False)
    sys.modules["samna"].device.get_unopened_devices = lambda: pytest.fail("samna would segfault")
    assert "install-synsense-rules" in get_access_error(fake_samna)


def test_reader_reports_incompatible_firmware_in_one_line(fake_samna):
    fake_samna.open_error = "Incompatible\nfirmware 0.9"
    with pytest.raises(UserError, match=r"Incompatible firmware 0\.9.*update"):
        ReaderHarness(fake_samna)
