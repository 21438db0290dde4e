"""Broadcast within one server, and from one server to another through Redis."""

import socket
import subprocess
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack

from .. import machine
from ..install import find
from ..loads import Load
from ..progress import wait_until
from ..report import Result
from ..rounds import interleave, spread
from ..server import free_port
from ..tine import Chat

PUBLISHERS = 16


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_redis(stack: ExitStack) -> tuple[str, ...]:
    """Return the flags with which a server joins it."""
    port = free_port()
    command = [find("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    redis = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    stack.callback(redis.kill)
    wait_until("Redis to start", lambda: is_listening(port))
    return "--fleet", f"redis://127.0.0.1:{port}", "--fleet-name", "bench"


def fleet(options: Namespace) -> Result | None:
    """published messages a second, and their delay, with and without --fleet"""
    if "tine" not in options.only:
        return None
    with ExitStack() as stack:
        joining = start_redis(stack)
        alone, first, second = (
            stack.enter_context(Chat(options, *flags, cores=machine.ALL_CORES))
            for flags in ((), joining, joining)
        )
        for server in first, second:
            server.wait_until("to reach Redis", lambda server=server: " is up" in server.log())
        measures = {
            "one server": between(stack, alone, alone),
            "two servers and Redis": between(stack, first, second),
        }
        samples = interleave(options, measures)
    rows = [["", *samples["one server"]]]
    rows += [[name, *map(spread, sample.values())] for name, sample in samples.items()]
    return Result("Broadcast, from a POST to a WebSocket", rows, samples)


def between(stack: ExitStack, publisher: Chat, listener: Chat) -> Callable[[], dict[str, float]]:
    """Open the connections, and return a measure."""
    arguments = PUBLISHERS, publisher.options.seconds, f"ws://{listener.address}/rooms/bench/ws"
    load = stack.enter_context(Load("broadcast", publisher, "/rooms/bench", *arguments))

    def measure() -> dict[str, float]:
        report = load.run()
        delays = {f"delay, {key}, µs": report[key] * 1e6 for key in ("p50", "p99")}
        return {"messages a second": report["rate"], **delays}

    return measure
