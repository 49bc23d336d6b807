"""The `mean_flow` node: a flow field in, the global image motion out."""

import sys
from typing import Any

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.flow.reduction import FlowReducer, ReducerSettings
from speck_flow.interfaces import topics
from speck_flow.ros.support import messages
from speck_flow.ros.support.stage_node import PIPELINE_QOS, Health, StageNode, run_node


class MeanFlowNode(StageNode):
    """Reduces each flow field to translation, divergence, roll rate and confidence."""

    def __init__(self) -> None:
        super().__init__("mean_flow")
        self._reducer = FlowReducer(*self.declare_settings(ReducerSettings))
        self._confidence = 0.0
        self._mean_publisher = self.create_publisher(msg.MeanFlow, topics.MEAN_FLOW, PIPELINE_QOS)
        self.create_subscription(msg.FlowField, topics.FLOW, self._on_flow, PIPELINE_QOS)

    def check_health(self) -> Health:
        return "", {"confidence": round(self._confidence, 2)}

    def _on_flow(self, message: Any) -> None:
        flow = self._reducer.step(messages.to_flow_field(message))
        self._mean_publisher.publish(messages.from_mean(flow, message.header.stamp))
        self._confidence = flow.confidence
        self.window_count += 1


def main() -> int:
    return run_node(MeanFlowNode)


if __name__ == "__main__":
    sys.exit(main())
