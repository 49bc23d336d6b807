"""The PX4 parameters that the flight rules rely on."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from speck_flow.core.checks import CheckResult

# Published, in PX4's parameter reference.
OVERRIDE_IN_OFFBOARD = 0b10
IGNORE_RC_LOSS_IN_OFFBOARD = 0b100
POSITION_ALTITUDE_LAND = (0, 1, 4)
NO_MANUAL_CONTROL = 4
OFFBOARD_SLOT = 7
FLIGHT_MODE_SLOTS = tuple(f"COM_FLTMODE{slot}" for slot in range(1, 7))
# The upper limit is a flight rule. The lower is assumed: below it a busy computer ends the flight.
OFFBOARD_LOSS_TIMEOUT_RANGE_S = (0.1, 0.3)


@dataclass(frozen=True)
class ParameterRule:
    """Passes if any of `predicates`, by parameter name, holds. The first key names the check."""

    predicates: Mapping[str, Callable[[float], bool]]
    remedy: str


RULES = (
    ParameterRule(
        {
            "COM_OF_LOSS_T": lambda timeout_s: (
                OFFBOARD_LOSS_TIMEOUT_RANGE_S[0]
                <= round(timeout_s, 4)
                <= OFFBOARD_LOSS_TIMEOUT_RANGE_S[1]
            )
        },
        "set it to 0.2, because a dead controller's last tilt lasts this long and 0.1 s more",
    ),
    ParameterRule(
        {
            "COM_RC_OVERRIDE": lambda bits: bool(int(bits) & OVERRIDE_IN_OFFBOARD),
            "MAN_OVERRIDE_SPD": lambda per_s: per_s > 0,
        },
        "set it to 3 (from PX4 1.18, MAN_OVERRIDE_SPD to 1), so that the sticks end Offboard",
    ),
    ParameterRule(
        {"COM_OBL_RC_ACT": lambda action: action in POSITION_ALTITUDE_LAND},
        "set it to 0 (Position), 1 (Altitude) or 4 (Land), for when the controller dies",
    ),
    ParameterRule(
        {"COM_RCL_EXCEPT": lambda bits: not int(bits) & IGNORE_RC_LOSS_IN_OFFBOARD},
        "clear its Offboard bit (4), so that losing the radio is a failsafe",
    ),
    ParameterRule(
        {"COM_RC_IN_MODE": lambda mode: mode != NO_MANUAL_CONTROL},
        "set it to anything but 4, which ignores the pilot",
    ),
    ParameterRule(
        {
            "RC_MAP_OFFB_SW": lambda channel: channel > 0,
            **dict.fromkeys(FLIGHT_MODE_SLOTS, lambda mode: mode == OFFBOARD_SLOT),
        },
        "give Offboard a switch, or a slot of the mode switch",
    ),
    ParameterRule({"RC_MAP_KILL_SW": lambda channel: channel > 0}, "assign a kill switch"),
)


def check_px4_parameters(values: Mapping[str, float] | None) -> list[CheckResult]:
    """Apply `RULES` to PX4's parameter `values` by name; None means that no file was given."""
    return [_check_rule(rule, values) for rule in RULES]


def _check_rule(rule: ParameterRule, values: Mapping[str, float] | None) -> CheckResult:
    check_name = next(iter(rule.predicates))
    if values is None:
        return CheckResult.from_skip(check_name, "no --px4 export or log was given", rule.remedy)
    present = {
        name: values[name] for name in rule.predicates if math.isfinite(values.get(name, math.nan))
    }
    if not present:
        return CheckResult.from_skip(check_name, "it is not in the --px4 file", rule.remedy)
    satisfied = [name for name, value in present.items() if rule.predicates[name](value)]
    reported = (satisfied or list(present))[0]
    return CheckResult.from_condition(
        check_name, bool(satisfied), f"{reported} is {present[reported]:g}", rule.remedy
    )
