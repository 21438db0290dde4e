"""The machine: its two cores for server and load, its limits, and a description of it."""

import os
import platform
import re
import resource
from pathlib import Path

from .progress import Failure

DESCRIPTORS = 11_000
ALL_CORES = os.sched_getaffinity(0)
LOAD_CORE, SERVER_CORE = {min(ALL_CORES)}, {max(ALL_CORES)}


def claim():
    """Move to the load's core and raise the descriptor limit. Children inherit both."""
    if len(ALL_CORES) < 2:
        raise Failure("two cores are needed: one for the server and one for the load")
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < DESCRIPTORS:
        raise Failure(f"{DESCRIPTORS} descriptors are needed, {hard} allowed: raise `ulimit -Hn`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.sched_setaffinity(0, LOAD_CORE)


def describe():
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{len(ALL_CORES)} cores of {model[1] if model else platform.machine()}, "
        f"Linux {platform.release()}, load average {os.getloadavg()[0]:.2f} at the start"
    )
