import json

import pytest

from speck_flow.interfaces.px4_files import read_px4_version
from speck_flow.preflight.px4_setup_checks import VehicleSetup, check_px4_setup
from support.preflight_data import SAFE_PX4_PARAMETERS, write_export, write_log

GUIDE_PARAMETERS = {
    "UXRCE_DDS_CFG": 101,
    "SER_TEL1_BAUD": 921_600,
    "MAV_0_CONFIG": 0,
    "MAV_1_CONFIG": 102,
    "SER_TEL2_BAUD": 115_200,
    "EKF2_RNG_CTRL": 1,
    "EKF2_HGT_REF": 0,
    "SDLOG_PROFILE": 3,
    "EKF2_OF_CTRL": 1,
    "EKF2_OF_QMIN": 1,
    "EKF2_OF_DELAY": 20.0,
    "SENS_FLOW_ROT": 0,
}
MAKER_EKF_PARAMETERS = {"EKF2_RNG_CTRL": 2, "EKF2_HGT_REF": 2}


@pytest.mark.parametrize(
    ("changes", "setup", "failed"),
    [
        ({}, {"expects_mtf01p": True}, []),
        ({}, {"flow_sensor_mode": True}, []),
        ({"UXRCE_DDS_CFG": 0}, {}, ["dds_port"]),
        ({"UXRCE_DDS_CFG": 1000}, {}, []),
        ({"MAV_0_CONFIG": 101}, {}, ["dds_port"]),
        ({"MAV_1_CONFIG": 0}, {"expects_mtf01p": True}, ["mtf01p_port"]),
        ({"SER_TEL2_BAUD": 57_600}, {"expects_mtf01p": True}, ["mtf01p_port"]),
        ({"MAV_1_CONFIG": 0, "SDLOG_PROFILE": 1}, {}, []),
        ({"SDLOG_PROFILE": 1}, {}, ["logging"]),
        ({"SDLOG_PROFILE": 2}, {}, ["logging"]),
        ({"SDLOG_MODE": -1}, {}, ["logging"]),
        (MAKER_EKF_PARAMETERS, {}, ["range_fusion"]),
        (MAKER_EKF_PARAMETERS, {"version": (1, 16)}, ["range_fusion"]),
        (MAKER_EKF_PARAMETERS, {"version": (1, 15)}, []),
        (MAKER_EKF_PARAMETERS, {"needs_dist_bottom": False}, []),
        ({"EKF2_RNG_CTRL": 0}, {"version": (1, 14)}, ["range_fusion"]),
        ({"SER_TEL1_BAUD": 0}, {}, ["link_load"]),
        ({"SER_TEL1_BAUD": 460_800}, {"version": (1, 16)}, ["link_load"]),
        ({"SER_TEL1_BAUD": 460_800}, {"version": (1, 18)}, []),
        ({}, {"version": (1, 16), "extra_topic_count": 2}, ["link_load"]),
        ({"UXRCE_DDS_CFG": float("nan"), "SDLOG_PROFILE": float("inf")}, {}, []),
        *(
            ({name: value}, {"flow_sensor_mode": True}, [name])
            for name, value in (
                ("EKF2_OF_CTRL", 0),
                ("EKF2_OF_QMIN", 30),
                ("EKF2_OF_DELAY", 150.0),
                ("EKF2_RNG_CTRL", 0),
                ("SENS_FLOW_ROT", 4),
                ("SENS_FLOW_SCALE", 1.2),
            )
        ),
    ],
)
def test_check_px4_setup_fails_once_for_each_cause(changes, setup, failed):
    results = check_px4_setup(GUIDE_PARAMETERS | changes, VehicleSetup(**setup))
    assert [result.name for result in results if not result.ok] == failed


def test_read_px4_version_from_export_and_log(tmp_path):
    export = write_export(tmp_path / "px4.params", {})
    assert read_px4_version(export) is read_px4_version(write_log(tmp_path / "a.ulg")) is None
    export.write_text("# Stack: PX4 Pro\n# Version: 1.15.4 dev\n")
    log = write_log(tmp_path / "b.ulg", release=0x010F04FF)
    assert read_px4_version(export) == read_px4_version(log) == (1, 15)


@pytest.mark.parametrize(
    ("option", "present", "absent"),
    [
        ("--mtf-01p", {"COM_OF_LOSS_T", "mtf01p_port", "range_fusion"}, {"SENS_FLOW_ROT"}),
        ("--flow-sensor", {"SENS_FLOW_ROT", "link_load"}, {"COM_OF_LOSS_T", "hover_thrust"}),
    ],
)
def test_doctor_selects_checks_by_option(run_command, tmp_path, option, present, absent):
    export = write_export(tmp_path / "px4.params", SAFE_PX4_PARAMETERS | GUIDE_PARAMETERS)
    checks = json.loads(run_command("doctor", "--json", "--px4", export, option)[1])["checks"]
    assert present <= {check["name"] for check in checks if check["verdict"] == "go"}
    assert not absent & {check["name"] for check in checks}


def test_doctor_prints_each_cause_once(run_command):
    stdout = run_command("doctor")[1]
    for cause in ("it needs ROS", "no --px4 export", "there are no events"):
        assert stdout.count(cause) == 1
    assert all(name in stdout for name in SAFE_PX4_PARAMETERS)
