"""The fake samna's sources, filters, sinks and graphs. Events pass only while a graph runs."""

from itertools import pairwise

from support.fake_samna_types import DvsEvent, Spike

WAIT_STEP_US = 5000


class Node:
    __slots__ = ("_targets",)

    def __init__(self):
        self._targets = []

    def _push(self, events):
        for graph, target in self._targets:
            if graph is None or graph._running:
                target._push(events)


class Source(Node):
    __slots__ = ()

    def write(self, events):
        self._push(list(events))


class TypeFilter(Node):
    __slots__ = ("_type",)

    def set_desired_type(self, name):
        self._type = {"speck2f::event::Spike": Spike, "speck2f::event::DvsEvent": DvsEvent}[name]

    def _push(self, events):
        super()._push([event for event in events if type(event) is self._type])


class MemberSelect(Node):
    __slots__ = ("_member", "_values")

    def set_white_list(self, values, member):
        self._values, self._member = values, member

    def _push(self, events):
        super()._push([event for event in events if getattr(event, self._member) in self._values])


class Sink:
    __slots__ = ("_events", "_fake_samna")

    def __init__(self, fake_samna):
        self._fake_samna, self._events = fake_samna, []

    def _push(self, events):
        self._events += events

    def clear_events(self):
        self._events = []

    def get_events(self):
        events, self._events = self._events, []
        self._fake_samna.read_event_count += len(events)
        return events

    def get_events_blocking(self, timeout):
        end_us = self._fake_samna.now_us + 1000 * timeout
        while not self._events and self._fake_samna.now_us < end_us:
            self._fake_samna.advance(WAIT_STEP_US)
        return self.get_events()


class Graph:
    __slots__ = ("_running",)

    def __init__(self):
        self._running = False

    def sequential(self, nodes):
        filter_classes = {"Speck2fOutputEventTypeFilter": TypeFilter}
        filter_classes["Speck2fOutputMemberSelect"] = MemberSelect
        nodes = [filter_classes[node]() if isinstance(node, str) else node for node in nodes]
        for source, target in pairwise(nodes):
            source._targets.append((self, target))
        return nodes

    def start(self):
        self._running = True

    def stop(self):
        self._running = False
