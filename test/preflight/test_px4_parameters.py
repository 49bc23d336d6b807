import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.core.checks import CheckStatus
from speck_flow.errors import UserError
from speck_flow.interfaces.hover_thrust import read_hover_thrust
from speck_flow.interfaces.px4_files import read_px4_parameters
from speck_flow.interfaces.px4_safety_checks import check_px4_parameters
from support.preflight_data import SAFE_PX4_PARAMETERS, write_export, write_log


def find_unpassed_checks(path):
    checks = check_px4_parameters(read_px4_parameters(path))
    assert all(bool(check.remedy) != (check.status is CheckStatus.GO) for check in checks)
    return {check.name: check.status for check in checks if check.status is not CheckStatus.GO}


@pytest.mark.parametrize("write", [write_export, write_log])
@pytest.mark.parametrize(
    ("changes", "failed"),
    [
        ({}, None),
        ({"COM_OF_LOSS_T": 1.0}, "COM_OF_LOSS_T"),
        ({"COM_OF_LOSS_T": 0.0}, "COM_OF_LOSS_T"),
        ({"COM_RC_OVERRIDE": 1}, "COM_RC_OVERRIDE"),
        ({"COM_RC_OVERRIDE": None, "MAN_OVERRIDE_SPD": 1.0}, None),
        ({"COM_RC_OVERRIDE": None, "MAN_OVERRIDE_SPD": -1.0}, "COM_RC_OVERRIDE"),
        ({"COM_OBL_RC_ACT": 7}, "COM_OBL_RC_ACT"),
        ({"COM_RCL_EXCEPT": 6}, "COM_RCL_EXCEPT"),
        ({"COM_RC_IN_MODE": 4}, "COM_RC_IN_MODE"),
        ({"RC_MAP_OFFB_SW": 0, "COM_FLTMODE1": 2}, "RC_MAP_OFFB_SW"),
        ({"RC_MAP_OFFB_SW": 0, "COM_FLTMODE6": 7}, None),
        ({"RC_MAP_KILL_SW": 0}, "RC_MAP_KILL_SW"),
    ],
)
def test_px4_checks_fail_on_each_unsafe_value(tmp_path, write, changes, failed):
    values = {
        name: value for name, value in (SAFE_PX4_PARAMETERS | changes).items() if value is not None
    }
    assert find_unpassed_checks(write(tmp_path / "px4", values)) == (
        {failed: CheckStatus.NO_GO} if failed else {}
    )


def test_px4_checks_skip_missing_parameters(tmp_path):
    file = write_export(tmp_path / "px4", {"COM_OF_LOSS_T": float("nan")})
    file.write_text(file.read_text() + "1\t154\tCOM_RC_OVERRIDE\t3\t6\n")  # a gimbal's
    assert find_unpassed_checks(file) == dict.fromkeys(SAFE_PX4_PARAMETERS, CheckStatus.UNCHECKED)


def test_px4_checks_use_value_changed_during_log(tmp_path):
    file = write_log(tmp_path / "px4", changed={"COM_OF_LOSS_T": 5.0})
    assert find_unpassed_checks(file) == {"COM_OF_LOSS_T": CheckStatus.NO_GO}


@given(st.integers(0, 2000), st.binary(max_size=8), st.booleans())
def test_corrupt_log_is_read_or_raises_user_error(tmp_path_factory, offset, garbage, truncate):
    file = write_log(tmp_path_factory.getbasetemp() / "cut.ulg", estimates=[(0.4, True)] * 100)
    content = file.read_bytes()
    file.write_bytes(
        content[:offset] + garbage + (b"" if truncate else content[offset + len(garbage) :])
    )
    try:
        find_unpassed_checks(file)
        assert read_hover_thrust(file).hover_thrust == 0.4
    except UserError as error:
        assert error.cause and error.remedy
