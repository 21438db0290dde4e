"""How a run says where it is, waits, and gives up."""

import sys
import time

PATIENCE = 30  # seconds, for any one step


class Failure(Exception):
    """Something is missing or went wrong, so that a figure would prove nothing."""


def progress(message):
    print(message, file=sys.stderr, flush=True)


def wait_until(what, condition):
    """Return the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Failure(f"waited {PATIENCE} s for {what}")
        time.sleep(0.02)
    return value
