"""Instructions and system calls per request, which unlike times hardly change between runs.

Few virtual machines have a counter for instructions, so valgrind counts those of user space. strace
counts the calls. A server runs under a short load and a longer one, so that its start cancels out.
"""

import re
import shutil
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..loads import h2load, wrk
from ..peers import SERVERS
from ..progress import PATIENCE, progress, wait_until
from ..report import Result
from ..rounds import number

Program = Callable[[Any, int], dict[str, float]]

VALGRIND = "valgrind --quiet --tool=callgrind --trace-children=yes --collect-systime=yes"
STRACE = "strace -D --follow-forks --summary-only --output=calls"
SHORT, LONG = 1, 2  # seconds
# By the name of the section that times it.
LOADS: dict[str, tuple[Program, list[str]]] = {
    "get": (wrk, ["tine", "bare", "may", "nginx"]),
    "pipelined": (partial(wrk, pipelined=16), ["tine", "may"]),
    "connect": (partial(wrk, headers=["Connection: close"]), ["tine", "nginx"]),
    "axum": (wrk, ["axum_demo", "axum"]),
    "axum-pipelined": (partial(wrk, pipelined=16), ["axum_demo", "axum"]),
    # Few, so that under valgrind even the short load outlasts their handshakes.
    "https": (partial(wrk, connections=8), ["tine", "nginx"]),
    "http2": (h2load, ["axum_demo", "axum"]),
    "grpc": (partial(h2load, is_grpc=True), ["axum_demo", "tonic"]),
}


def work(options: Namespace) -> Result | None:
    """instructions and system calls per request, counted by valgrind and strace"""
    rows, samples = [["load", "server", "instructions", "system calls"]], {}
    for load, (_, names) in LOADS.items():
        for name in filter(options.only.__contains__, names):
            counts = [per_request(options, load, name, tool) for tool in (VALGRIND, STRACE)]
            sample = samples[f"{load}, {name}"] = [round(counts[0]), counts[1]]
            rows.append([load, str(SERVERS[name].label), *map(number, sample)])
            progress("  " + ", ".join(rows[-1]))
    return Result("Work per request", rows, samples) if samples else None


def per_request(options: Namespace, load: str, name: str, tool: str) -> float:
    requests, counts = [], []
    for seconds in SHORT, LONG:
        server = SERVERS[name](options, tls=load == "https")
        server.wrapper = tool
        with server:
            server.folder.chmod(0o777)  # nginx's worker is another user
            requests.append(LOADS[load][0](server, seconds)["requests"])
            server.process.terminate()
            server.process.wait(PATIENCE)
            profile = options.output / f"{load}.{name}.profile"
            folder = server.folder
            counts.append(instructions(folder, profile) if tool == VALGRIND else calls(folder))
    return (counts[1] - counts[0]) / (requests[1] - requests[0])


def instructions(folder: Path, profile: Path) -> int:
    """Return those of the worker, which makes the most calls. Keeps its profile."""
    totals = []
    for file in folder.glob("callgrind.out.*"):
        if found := re.search(r"^summary: (\d+) (\d+)", file.read_text(), re.MULTILINE):
            totals.append((int(found[2]), int(found[1]), file))
    _, count, file = max(totals)
    shutil.copy(file, profile)
    return count


def calls(folder: Path) -> int:
    def total() -> re.Match[str] | None:
        return re.search(
            r"^(?:\S+ +){3}(\d+) .*total$", (folder / "calls").read_text(), re.MULTILINE
        )

    return int(wait_until("strace to finish", total)[1])
