"""Instructions and system calls per request, which unlike times are the same in every run.

Few virtual machines have a counter for instructions, so valgrind counts both, in user space. A
server runs twice, under a short load and a longer one, so that its start and its stop cancel out.
"""

import re
import shutil
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

from ..loads import h2load, wrk
from ..peers import SERVERS
from ..progress import PATIENCE, progress
from ..report import Result
from ..rounds import number

Program = Callable[[Any, int], dict[str, float]]

VALGRIND = "valgrind --quiet --tool=callgrind --trace-children=yes --collect-systime=yes".split()
SHORT, LONG = 1, 4  # seconds
# By the name of the section that times it.
LOADS: dict[str, tuple[Program, list[str]]] = {
    "get": (wrk, ["tine", "bare", "may", "nginx"]),
    "pipelined": (partial(wrk, pipelined=16), ["tine", "may"]),
    "connect": (partial(wrk, headers=["Connection: close"]), ["tine", "nginx"]),
    "axum": (wrk, ["axum_demo", "axum"]),
    "axum-pipelined": (partial(wrk, pipelined=16), ["axum_demo", "axum"]),
    "https": (wrk, ["tine", "nginx"]),
    "http2": (h2load, ["axum_demo", "axum"]),
    "grpc": (partial(h2load, is_grpc=True), ["axum_demo", "tonic"]),
}


def work(options: Namespace) -> Result | None:
    """instructions and system calls per request, counted by valgrind"""
    rows, samples = [["load", "server", "instructions", "system calls"]], {}
    for load, (_, names) in LOADS.items():
        for name in filter(options.only.__contains__, names):
            short, long = (count(options, load, name, seconds) for seconds in (SHORT, LONG))
            requests, instructions, calls = (b - a for a, b in zip(short, long, strict=True))
            sample = samples[f"{load}, {name}"] = [round(instructions / requests), calls / requests]
            rows.append([load, SERVERS[name].label, *map(number, sample)])
            progress("  " + ", ".join(rows[-1]))
    return Result("Work per request", rows, samples) if samples else None


def count(options: Namespace, load: str, name: str, seconds: int) -> list[float]:
    """Return the requests, instructions and system calls of one whole run."""
    server = SERVERS[name](options, tls=load == "https")
    server.wrapper = VALGRIND
    with server:
        server.folder.chmod(0o777)  # nginx's worker is another user
        requests = LOADS[load][0](server, seconds)["requests"]
        server.process.terminate()
        server.process.wait(PATIENCE)
        totals = {}
        for file in server.folder.glob("callgrind.out.*"):
            if found := re.search(r"^summary: (\d+) (\d+)", file.read_text(), re.MULTILINE):
                totals[file] = int(found[1]), int(found[2])
        # For callgrind_annotate.
        shutil.copy(max(totals, key=totals.__getitem__), options.output / f"{load}.{name}.profile")
    return [requests, *map(sum, zip(*totals.values(), strict=True))]
