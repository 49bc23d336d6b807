"""Checks on PX4's ports, range fusion, logging and flow fusion, from its parameters.

Unlike `interfaces.px4_safety_checks`, these gate no launch. A check that the user did not ask for
is omitted if its parameters are not in the file, because the set depends on board and release.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from speck_flow.core.checks import CheckResult

Values = Mapping[str, float]

# Published, in PX4's parameter reference. A port's tag names its baud rate: SER_<tag>_BAUD.
PORT_TAG_BY_INDEX = {
    6: "URT6",
    **{100 + number: f"TEL{number}" for number in range(1, 5)},
    **{200 + number: f"GPS{number}" for number in range(1, 4)},
    300: "RC",
    301: "WIFI",
    401: "EXT2",
}
PORT_PARAMETER_PATTERN = re.compile(r"\w+_CONFIG|SENS_\w+_CFG")
DDS_PORT_PARAMETER = "UXRCE_DDS_CFG"
RANGE_CONDITIONAL, HEIGHT_REFERENCE_RANGE = 1, 2
LOG_DEFAULT_SET, LOG_ESTIMATOR_REPLAY, LOG_DISABLED = 0b01, 0b10, -1
MTF01P_BAUD = 115_200
# Computed from the sizes and rates of the stock topics, as a fraction of `REFERENCE_BAUD`.
STOCK_LOAD_BY_VERSION = {(1, 14): 0.66, (1, 15): 0.87, (1, 16): 0.87, (1, 17): 0.45}
REFERENCE_BAUD = 921_600
EXTRA_TOPIC_LOAD = 0.05  # assumed: a small message at 100 Hz
MAX_LINK_LOAD = 0.95  # assumed
# By parameter: whether a value suits the flow-sensor mode, and the remedy.
FLOW_SENSOR_RULES: dict[str, tuple[Callable[[float], bool], str]] = {
    "EKF2_OF_CTRL": (lambda value: value == 1, "set it to 1, which turns flow fusion on"),
    "EKF2_OF_QMIN": (lambda value: value <= 1, "set it to 1, so that a still scene counts"),
    "EKF2_OF_DELAY": (lambda delay_ms: 10 <= delay_ms <= 50, "set it to 20, or 10 to 50"),
    "EKF2_RNG_CTRL": (lambda value: value > 0, "set it to 1, because flow needs a range"),
    "SENS_FLOW_ROT": (lambda value: value == 0, "set it to 0, as the flow is in the body's frame"),
    "SENS_FLOW_SCALE": (
        lambda scale: math.isclose(scale, 1, abs_tol=0.005),
        "set it to 1, because PX4 applies it to the Speck's calibrated flow too",
    ),
}
OPTIONAL_FLOW_PARAMETERS = ("SENS_FLOW_SCALE",)  # from PX4 1.16


@dataclass(frozen=True)
class VehicleSetup:
    """What the checks need beyond PX4's parameters.

    Attributes:
        version: PX4's major and minor version, or None if unknown.
        expects_mtf01p: The user states that an MTF-01P is wired to the autopilot.
        flow_sensor_mode: The Speck is to be PX4's flow sensor.
        needs_dist_bottom: The controller has neither an exported range nor `start_height_m`.
        extra_topic_count: How many exported topics stock firmware lacks.
    """

    version: tuple[int, int] | None = None
    expects_mtf01p: bool = False
    flow_sensor_mode: bool = False
    needs_dist_bottom: bool = True
    extra_topic_count: int = 0


def check_px4_setup(values: Values, setup: VehicleSetup) -> list[CheckResult]:
    """Check PX4's parameter `values`, by name, for a vehicle with `setup`."""
    values = {name: value for name, value in values.items() if math.isfinite(value)}
    results = [_check_dds_port(values), _check_link_load(values, setup)]
    if setup.flow_sensor_mode:
        results += [_check_flow_parameter(name, values) for name in FLOW_SENSOR_RULES]
    else:
        results += [_check_mtf01p_port(values, setup), _check_range_fusion(values, setup)]
    results.append(_check_logging(values, setup))
    return [result for result in results if result]


def _check_dds_port(values: Values) -> CheckResult | None:
    name, index = "dds_port", values.get(DDS_PORT_PARAMETER)
    if index is None:
        return None
    if index == 0:
        remedy = "set it to the port that is wired to this computer, and reboot PX4"
        return CheckResult.from_failure(name, f"{DDS_PORT_PARAMETER} is 0 (disabled)", remedy)
    if not (tag := PORT_TAG_BY_INDEX.get(int(index))):
        return CheckResult.from_success(name, f"{DDS_PORT_PARAMETER} is {index:g}, no serial port")
    others = [
        other
        for other, value in values.items()
        if value == index and PORT_PARAMETER_PATTERN.fullmatch(other)
    ]
    return CheckResult.from_condition(
        name,
        not others,
        f"{tag} is assigned to {' and '.join([DDS_PORT_PARAMETER, *others])}",
        "give each device its own port; disabling an MTF-01P's MAV_n_CONFIG switches it off",
    )


def _check_link_load(values: Values, setup: VehicleSetup) -> CheckResult | None:
    baud_name = _get_baud_parameter(values, DDS_PORT_PARAMETER)
    if (baud := values.get(baud_name)) is None:
        return None
    if baud <= 0:
        remedy = f"set it to {REFERENCE_BAUD}, as the agent's"
        return CheckResult.from_failure("link_load", f"{baud_name} is {baud:.0f} (auto)", remedy)
    if setup.version:
        nearest = min(max(setup.version, min(STOCK_LOAD_BY_VERSION)), max(STOCK_LOAD_BY_VERSION))
        stock_load = STOCK_LOAD_BY_VERSION[nearest]
    else:
        stock_load = max(STOCK_LOAD_BY_VERSION.values())
    load = (stock_load + EXTRA_TOPIC_LOAD * setup.extra_topic_count) * REFERENCE_BAUD / baud
    return CheckResult.from_condition(
        "link_load",
        load <= MAX_LINK_LOAD,
        f"PX4's topics fill up to {load:.0%} of {baud_name} {baud:.0f}",
        f"raise {baud_name} and the agent's -b, or export fewer topics",
    )


def _check_mtf01p_port(values: Values, setup: VehicleSetup) -> CheckResult | None:
    if port_names := _find_mtf01p_ports(values):
        cause = f"{' and '.join(port_names)} can receive it at {MTF01P_BAUD} baud"
        return CheckResult.from_success("mtf01p_port", cause)
    if not setup.expects_mtf01p:
        return None
    return CheckResult.from_failure(
        "mtf01p_port",
        f"no MAV_n_CONFIG has a port of its own at {MTF01P_BAUD} baud",
        f"set MAV_1_CONFIG to the sensor's port, reboot, and set its baud rate to {MTF01P_BAUD}",
    )


def _check_range_fusion(values: Values, setup: VehicleSetup) -> CheckResult | None:
    control, reference = values.get("EKF2_RNG_CTRL"), values.get("EKF2_HGT_REF")
    if control is None or reference is None:
        return None
    cause = f"EKF2_RNG_CTRL is {control:g} and EKF2_HGT_REF is {reference:g}"
    is_conditional = control == RANGE_CONDITIONAL and reference != HEIGHT_REFERENCE_RANGE
    is_before_1_16 = setup.version is not None and setup.version < (1, 16)
    if is_conditional or (control > 0 and is_before_1_16) or not setup.needs_dist_bottom:
        return CheckResult.from_success("range_fusion", cause)
    return CheckResult.from_failure(
        "range_fusion",
        f"{cause}, which can keep dist_bottom invalid",
        "set EKF2_RNG_CTRL to 1 and EKF2_HGT_REF to 0 (barometer)",
    )


def _check_logging(values: Values, setup: VehicleSetup) -> CheckResult | None:
    if "SDLOG_PROFILE" not in values:
        return None
    if values.get("SDLOG_MODE") == LOG_DISABLED:
        return CheckResult.from_failure("logging", "SDLOG_MODE is -1 (disabled)", "set it to 0")
    profile = int(values["SDLOG_PROFILE"])
    has_mtf01p = setup.expects_mtf01p or bool(_find_mtf01p_ports(values))
    required_bits = LOG_DEFAULT_SET | (LOG_ESTIMATOR_REPLAY if has_mtf01p else 0)
    return CheckResult.from_condition(
        "logging",
        profile & required_bits == required_bits,
        f"SDLOG_PROFILE is {profile}",
        f"set it to {profile | required_bits}: bit 0 logs the thrust, and bit 1 all flow readings",
    )


def _check_flow_parameter(name: str, values: Values) -> CheckResult | None:
    is_suitable, remedy = FLOW_SENSOR_RULES[name]
    if name in values:
        cause = f"{name} is {values[name]:g}"
        return CheckResult.from_condition(name, is_suitable(values[name]), cause, remedy)
    if name in OPTIONAL_FLOW_PARAMETERS:
        return None
    return CheckResult.from_skip(name, "it is not in the --px4 file", remedy)


def _find_mtf01p_ports(values: Values) -> list[str]:
    """Return the `MAV_n_CONFIG` parameters whose port runs at the sensor's baud rate."""
    return [
        name
        for name in (f"MAV_{instance}_CONFIG" for instance in range(3))
        if values.get(_get_baud_parameter(values, name)) == MTF01P_BAUD
        and values[name] != values.get(DDS_PORT_PARAMETER)
    ]


def _get_baud_parameter(values: Values, port_parameter: str) -> str:
    """Return the name of the baud rate of the port that `port_parameter` selects, or ""."""
    tag = PORT_TAG_BY_INDEX.get(int(values.get(port_parameter, 0)))
    return f"SER_{tag}_BAUD" if tag else ""
