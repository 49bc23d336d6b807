"""Handlers for the signals that ask a process to terminate."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def capture_signals(on_signal: Callable[[], None] | None = None) -> Iterator[list[int]]:
    """Yield a list that collects the numbers of the termination signals received in the block.

    A signal that is ignored, as under nohup, stays ignored. Outside the main thread, where Python
    runs no handlers, the list stays empty.

    Args:
        on_signal: Called by the handler. It may raise.
    """
    received: list[int] = []
    process_id = os.getpid()

    def handle_signal(signal_number: int, _frame: object) -> None:
        if os.getpid() != process_id:  # a forked worker inherits the handler
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)
        received.append(signal_number)
        if on_signal:
            on_signal()

    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for signal_number in TERMINATION_SIGNALS if is_main_thread else ():
            previous = signal.getsignal(signal_number)
            if previous is not signal.SIG_IGN:
                signal.signal(signal_number, handle_signal)
                stack.callback(signal.signal, signal_number, previous or signal.SIG_DFL)
        yield received


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver the first termination signal that arrives in the block only after the block."""
    received: list[int] = []
    try:
        with capture_signals() as received:
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
