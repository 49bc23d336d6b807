"""The processes of a launch, as plain data. This module imports only the standard library."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from speck_flow.errors import UserError

# The stages are too small to gain from threads, whose busy-waiting would take CPU time from other
# nodes.
NODE_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Graph:
    """The node processes of one run.

    Attributes:
        nodes: ROS parameters by node name, which is also the executable's and the module's name.
        namespace: Absolute ROS namespace of all nodes.
        environment: Environment variables to add for every process.
        notes: Warnings to show at start, such as the reason for shadow mode.
        remappings: Topic names to replace in all nodes.
    """

    nodes: dict[str, dict[str, Any]]
    namespace: str
    environment: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    remappings: dict[str, str] = field(default_factory=dict)

    @property
    def required_node(self) -> str:
        """The name of the node whose exit ends the run normally."""
        priority_order = ("simulator", "sitl_pilot", "controller", "flow_sensor", "speck_reader")
        return next(name for name in (*priority_order, "replayer") if name in self.nodes)


@dataclass(frozen=True)
class ExternalProcess:
    """A process that is not one of our nodes.

    Attributes:
        name: Its name in the launch's output.
        command: Its command line.
        environment: Environment variables to add to the graph's.
        delay_s: How long after the nodes it starts.
        is_required: Whether its exit fails the launch.
    """

    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    delay_s: float = 0.0
    is_required: bool = False


@dataclass(frozen=True)
class LaunchPlan:
    """Everything that one launch file starts.

    Attributes:
        graph: The nodes.
        record_command: The recorder's command line, or `None`.
        processes: The other processes.
        messages: Lines to log at start.
    """

    graph: Graph
    record_command: list[str] | None = None
    processes: Sequence[ExternalProcess] = ()
    messages: Sequence[str] = ()

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "LaunchPlan":
        """Return the plan that `dataclasses.asdict` converted to `content`."""
        processes = [ExternalProcess(**process) for process in content["processes"]]
        return cls(
            Graph(**content["graph"]), content["record_command"], processes, content["messages"]
        )


def join_simulation(graph: Graph, other_graphs: Sequence[Graph]) -> Graph:
    """Return `graph` adapted to run in one launch with `other_graphs`.

    Simulated vehicles share the first one's ROS domain. Each advances its own simulated time, so
    all but the first publish it on `sim/clock` in their namespace.
    """
    simulations = [other for other in other_graphs if "simulator" in other.nodes]
    if "simulator" not in graph.nodes or not simulations:
        return graph
    if any(other.namespace == graph.namespace for other in simulations):
        raise UserError(
            f"two simulated vehicles use the namespace {graph.namespace}",
            "give each its own namespace",
        )
    clock_topic = f"{graph.namespace.rstrip('/')}/sim/clock"
    return replace(
        graph, environment=simulations[0].environment, remappings={"/clock": clock_topic}
    )
