"""Runs `planner` under the nodes' Python. This module imports only the standard library."""

import json
import subprocess
from typing import Any

from speck_flow.errors import UserError

# The interpreter that the nodes' executables find, in resource/program.in.
PLANNER_COMMAND = ("/usr/bin/env", "python3", "-m", "speck_flow.ros.launch.planner")


def call_planner(launch_name: str, **request: Any) -> Any:
    """Return the planner's result for `launch_name`, or raise its `UserError`.

    Args:
        launch_name: A key of `planner.LAUNCHES`.
        **request: The other arguments of `planner.build_plan`. Without them, the result is the
            (default, description) of each launch argument.
    """
    process = subprocess.run(
        [*PLANNER_COMMAND, launch_name], input=json.dumps(request), capture_output=True, text=True
    )
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        raise UserError(
            f"python3 cannot run speck_flow ({last_line})",
            "activate the virtual environment that has speck_flow's dependencies",
        )
    response = json.loads(process.stdout)
    if "error" in response:
        raise UserError(*response["error"])
    return response["result"]
