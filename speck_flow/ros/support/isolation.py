"""Isolates simulation and replay from real vehicles, even one whose agent runs on this host."""

import atexit
import os
import socket
from contextlib import ExitStack
from pathlib import Path

from speck_flow.errors import UserError

PROFILE = Path(__file__).with_name("loopback.xml")
DOMAINS = range(61, 101)
FIRST_CLAIM_PORT = 22_600
_claims = ExitStack()
atexit.register(_claims.close)


def create_isolated_environment() -> dict[str, str]:
    """Return variables for loopback-only DDS, in a domain reserved until this process exits."""
    return {
        "ROS_DOMAIN_ID": str(_claim_domain()),
        "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
        "FASTRTPS_DEFAULT_PROFILES_FILE": str(PROFILE),
        # These would override the profile.
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
        "ROS_DISCOVERY_SERVER": "",
        "ROS_LOCALHOST_ONLY": "",
        "ROS_STATIC_PEERS": "",
    }


def release_domains() -> None:
    """End this process's reservations. A domain with a running node still counts as in use."""
    _claims.close()


def format_isolation_notice(environment: dict[str, str]) -> str:
    """Return the message that tells the user how to join the domain of `environment`."""
    names = ("ROS_DOMAIN_ID", "FASTRTPS_DEFAULT_PROFILES_FILE")
    variables = " ".join(f"{name}={environment[name]}" for name in names)
    return f"On loopback only, in a separate ROS domain. To join it: export {variables}"


def is_isolated() -> bool:
    """Return whether this process uses the loopback profile and a non-default domain."""
    profile = Path(os.environ.get("FASTRTPS_DEFAULT_PROFILES_FILE", ""))
    return profile.name == PROFILE.name and os.environ.get("ROS_DOMAIN_ID", "") not in ("", "0")


def require_isolation(subject: str) -> None:
    """Raise a `UserError` that names `subject` unless this process is isolated."""
    if not is_isolated():
        raise UserError(f"{subject} could reach a real vehicle here", "start it with a launch file")


def _claim_domain() -> int:
    """Reserve an unused domain by binding a port, which the system frees on any exit."""
    for domain in DOMAINS:
        if str(domain) == os.environ.get("ROS_DOMAIN_ID") or not _is_domain_unused(domain):
            continue
        if claim := _try_bind(FIRST_CLAIM_PORT + domain, socket.SOCK_STREAM):
            _claims.enter_context(claim)
            return domain
    raise UserError(
        f"ROS domains {DOMAINS[0]} to {DOMAINS[-1]} are all in use", "stop a simulation"
    )


def _is_domain_unused(domain: int) -> bool:
    """Return whether the discovery port of the domain's first participant is free (RTPS 9.6.1)."""
    probe = _try_bind(7410 + 250 * domain, socket.SOCK_DGRAM)
    if probe:
        probe.close()
    return probe is not None


def _try_bind(port: int, socket_type: int) -> socket.socket | None:
    bound_socket = socket.socket(socket.AF_INET, socket_type)
    try:
        bound_socket.bind(("127.0.0.1", port))
    except OSError:
        bound_socket.close()
        return None
    return bound_socket
