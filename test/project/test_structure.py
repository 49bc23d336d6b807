"""The manual is consistent with the code."""

import dataclasses
import re
from pathlib import Path

from speck_flow.control.settings import ControlSettings
from speck_flow.core.faults import Fault
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.flow.reduction import ReducerSettings
from speck_flow.ros.simulation.settings import SIMULATOR_SETTINGS_CLASSES
from speck_flow.ros.support.settings import READER_SETTINGS_CLASSES

ROOT = Path(__file__).parents[2]


def test_manual_lists_every_parameter_and_fault():
    manual = "".join(path.read_text() for path in ROOT.glob("docs/*.md"))
    settings_classes = (
        *READER_SETTINGS_CLASSES,
        *SIMULATOR_SETTINGS_CLASSES,
        ReducerSettings,
        ControlSettings,
        CameraCalibration,
    )
    names = [
        field.name
        for settings_class in settings_classes
        for field in dataclasses.fields(settings_class)
    ]
    names += [fault.name.lower() for fault in Fault]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_manual_relative_links_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
