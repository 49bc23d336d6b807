"""Waiting on a condition, in place of fixed sleeps."""

import time


def wait_until(condition, timeout_s=30.0, description="the condition", poll=None):
    """Return the first truthy result of `condition()`, or fail after `timeout_s`.

    `poll` is called between checks, for example to spin a node. The default sleeps for 10 ms.
    """
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"timed out after {timeout_s} s: {description}"
        poll() if poll else time.sleep(0.01)
    return result
