"""Polls a condition until it holds or a timeout expires."""

import time

POLL_INTERVAL_S = 0.02


def wait_until(condition, timeout_s=30):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"condition is still false after the timeout of {timeout_s} s"
        time.sleep(POLL_INTERVAL_S)
