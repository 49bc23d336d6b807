"""A bag's metadata: each node's parameters, the model, and the message definitions.

Each node publishes its part as JSON in a std_msgs/String, because Humble's bags store no message
definitions and later releases must still read the bag. See docs/logs.md.
"""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from speck_flow.errors import UserError
from speck_flow.flight_log.wire_format import FORMAT_NAME, FORMAT_VERSION, MANIFEST_KEYS


def encode_manifest_part(node: str, model_file: bytes | None = None, **metadata: Any) -> str:
    """Encode one node's part of the manifest as JSON.

    Args:
        node: The node's name.
        model_file: The contents of the model file, stored with their SHA-256.
        **metadata: Other fields of `Manifest`. `parameters` holds only this node's.
    """
    part = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "node": node, **metadata}
    if model_file is not None:
        part["model_sha256"] = hashlib.sha256(model_file).hexdigest()
        part["model_file"] = base64.b64encode(model_file).decode()
    return json.dumps({MANIFEST_KEYS[name]: value for name, value in part.items()})


@dataclass
class Manifest:
    """The merged manifest parts of all nodes."""

    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)  # by node
    definitions: dict[str, str] = field(default_factory=dict)  # the text of each .msg, by type
    version: int = FORMAT_VERSION  # of the log format
    sim_time: bool = False
    model_sha256: str = ""
    model_file: bytes = b""
    summary: dict[str, Any] | None = None  # only for a simulated flight

    def merge_part(self, text: str) -> None:
        """Merge `text`, one node's JSON manifest part. Unknown keys are ignored."""
        stored = json.loads(text)
        part = {name: stored[key] for name, key in MANIFEST_KEYS.items() if key in stored}
        if part["format"] != FORMAT_NAME or part["version"] > FORMAT_VERSION:
            raise UserError(
                f"the bag is {part['format']} version {part['version']}, and this release reads "
                f"{FORMAT_NAME} up to version {FORMAT_VERSION}",
                "upgrade speck_flow",
            )
        self.version = min(self.version, part["version"])
        if "parameters" in part:
            self.parameters[part["node"]] = part["parameters"]
        if "model_sha256" in part:
            self.model_sha256 = part["model_sha256"]
            self.model_file = base64.b64decode(part["model_file"])
        self.definitions |= part.get("definitions", {})
        self.sim_time |= part.get("sim_time", False)
        self.summary = part.get("summary", self.summary)

    @property
    def flat_parameters(self) -> dict[str, Any]:
        """All nodes' parameters by name. The controller's camera calibration takes precedence."""
        nodes = sorted(self.parameters, key=lambda n: (n == "controller", n.startswith("flow_")))
        return {name: value for node in nodes for name, value in self.parameters[node].items()}
