"""Optical-flow flight with a SynSense Speck and PX4. See docs/python-api.md."""

from pkgutil import extend_path, resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speck_flow.events.recording import open_recording
    from speck_flow.flow.estimation import estimate_flow
    from speck_flow.flow.model import load_model
    from speck_flow.stack import FlightStack

__all__ = ["FlightStack", "estimate_flow", "load_model", "open_recording"]

# The generated `speck_flow.msg` is in the ROS install prefix, not beside this file.
__path__ = extend_path(__path__, __name__)

# Imported on first use, so that `speck-flow --help` and the nodes load only what they need.
_MODULE_BY_EXPORT = {
    "FlightStack": "speck_flow.stack",
    "estimate_flow": "speck_flow.flow.estimation",
    "load_model": "speck_flow.flow.model",
    "open_recording": "speck_flow.events.recording",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{_MODULE_BY_EXPORT[name]}:{name}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
