"""Reads a flow sensor's samples from PX4's flight log."""

from pathlib import Path

from speck_flow.analysis.comparison.alignment import FlowSeries
from speck_flow.analysis.comparison.flow_comparison import build_flow_series
from speck_flow.errors import UserError
from speck_flow.interfaces import px4
from speck_flow.interfaces.body_flow import convert_integrated_flow
from speck_flow.interfaces.px4_files import open_ulog


def read_ulog_flow(path: Path) -> FlowSeries:
    """Read body-frame flow on PX4's clock from the ULog at `path`."""
    datasets = open_ulog(path, px4.LOGGED_SENSOR_FLOW).data_list
    if not datasets:
        raise UserError(
            f"{path} has no {px4.LOGGED_SENSOR_FLOW}",
            "pass a log of PX4 1.14 or later, from a flight with the sensor connected",
        )
    return build_flow_series(
        [convert_integrated_flow(angles) for angles in px4.decode_logged_flow(datasets[0].data)]
    )
