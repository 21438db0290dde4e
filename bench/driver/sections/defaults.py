"""One axum binary under tine and under axum::serve, each with its defaults, on all cores."""

import threading
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

from .. import machine
from ..loads import check_answer, wrk
from ..peers import PlainCompared
from ..progress import progress
from ..report import Result
from ..rounds import interleave, ratios, spread
from ..tine import Compared
from .cpu import with_load
from .fleet import start_redis

# The path, the connections, and the most that it may cost.
LOADS: dict[str, tuple[str, int, float | None]] = {
    "a handler that is ready": ("/", 128, 1.0),
    "a handler that is ready, one client": ("/", 1, None),
    "a handler that waits for Redis": ("/redis", 128, 1.1),
    "a handler that waits for Redis, one client": ("/redis", 1, None),
}
BYSTANDERS = 8  # connections


def beside_a_slow_handler(server: Any) -> dict[str, float]:
    """Return the p99 of `GET /`, while one more client keeps a handler holding its thread."""
    is_over = threading.Event()

    def hold() -> None:
        with server.connect() as client:
            while not is_over.is_set():
                client.request("GET", "/hold")
                client.getresponse().read()

    check_answer(server, "/hold")
    holder = threading.Thread(target=hold)
    holder.start()
    try:
        return {"µs": wrk(server, server.options.seconds, connections=BYSTANDERS)["p99"] * 1e6}
    finally:
        is_over.set()
        holder.join()


def defaults(options: Namespace) -> Result | None:
    """the same binary with each server's defaults: ready, waiting for Redis, beside a slow one"""
    if not options.only.issuperset(["compared-plain", "compared"]):
        return None
    rows, samples, misses = [["", "× `axum::serve`", "µs", "its µs", "target"]], {}, []

    def add(name: str, measures: dict[str, Any], most: float | None) -> None:
        progress(f"  {name}")
        sample = samples[name] = interleave(options, measures)
        own, theirs = sample["tine"]["µs"], sample["axum"]["µs"]
        values = ratios(own, theirs)
        rows.append([name, spread(values), spread(own), spread(theirs), str(most or "")])
        if most and median(values) > most:
            misses.append(name)

    with ExitStack() as stack:
        _, url, *_ = start_redis(stack)
        plain = PlainCompared(options, cores=machine.ALL_CORES)
        plain.runtime = "default"
        servers = {"axum": plain, "tine": Compared(options, cores=machine.ALL_CORES)}
        for server in servers.values():
            server.variables = {"REDIS_URL": url}
            stack.enter_context(server)
        for name, (path, connections, most) in LOADS.items():
            load = partial(with_load, path=path, connections=connections)
            add(f"CPU for {name}", {key: load(server) for key, server in servers.items()}, most)
        beside = {key: partial(beside_a_slow_handler, server) for key, server in servers.items()}
        add("p99 beside a handler of 20 ms", beside, 1.0)
    measured = f"over it: {'; '.join(misses)}" if misses else "all within it"
    return Result("Both servers with their defaults", rows, samples, measured, not misses)
