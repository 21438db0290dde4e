"""What it costs that the application survives: a restart's pause, saving sessions, and the store."""

import socket
import subprocess
import threading
import time
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

from .. import machine
from ..loads import Load
from ..progress import PATIENCE, Failure
from ..report import Result
from ..rounds import interleave, ratios, spread
from ..tine import Chat, Compared, Demo
from .fleet import start_redis

SESSIONS = 10_000
UPGRADE = (
    "GET /rooms/bench/ws?tine-resume={} HTTP/1.1\r\nHost: bench\r\nConnection: Upgrade\r\n"
    "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
)


def longest_wait(server: Any, command: str) -> float:
    """Run a command of ctl. Return the longest that a request on one connection took meanwhile."""
    ctl = [server.binary, "ctl", command, "--control", server.folder / "control"]
    longest = 0.0
    with server.connect() as client, subprocess.Popen(ctl, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            start = time.monotonic()
            client.request("GET", "/")
            client.getresponse().read()
            longest = max(longest, time.monotonic() - start)
            time.sleep(0.002)
    if process.returncode != 0:
        raise Failure(f"ctl {command} failed:\n{server.log()[-1500:]}")
    return longest


def restart(options: Namespace) -> Result | None:
    """the pause of `ctl restart` with 10,000 WebSockets, and beside a slow request"""
    if "tine" not in options.only:
        return None
    flags = "--control", "control", "--ping-interval", "1h"
    with (
        Demo(options, *flags, workers=2, cores=machine.ALL_CORES) as server,
        Load("hold", server, "/ws", SESSIONS, patience=4 * PATIENCE) as load,
    ):

        def measure(slow_request: int) -> dict[str, float]:
            slow = threading.Thread(target=server.get, args=[f"/sleep?ms={slow_request}"])
            slow.start()
            pause = longest_wait(server, "restart")
            slow.join()
            if len(load.run()) != SESSIONS:
                raise Failure("a restart has closed WebSockets")
            return {"ms": pause * 1000}

        measures = {"alone": partial(measure, 0), "beside a request of 3 s": partial(measure, 3000)}
        samples = interleave(options, measures)
    rows = [["", "the longest wait of a client, ms"]]
    rows += [[name, spread(sample["ms"])] for name, sample in samples.items()]
    times = max((sample["ms"] for sample in samples.values()), key=median)
    title = f"A restart with {SESSIONS:,} WebSockets"
    return Result(title, rows, samples, spread(times, "ms"), median(times) <= 500)


def join(server: Any, token: str, last_words: bytes) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    client.sendall(UPGRADE.format(token).encode())
    answer = b""
    while not answer.endswith(last_words):
        if not (part := client.recv(4096)) or part.endswith(b"lost"):
            raise Failure(f"a session did not open or resume: {answer + part!r}")
        answer += part
    return client


def token_of(client: socket.socket) -> str:
    with client:
        _, found, token = client.recv(4096).partition(b"resume=")
    if not found:
        raise Failure("a session was not saved")
    return token.decode()


def resume(options: Namespace) -> Result | None:
    """the time to save 10,000 sessions at a stop, and to resume one"""
    if "tine" not in options.only:
        return None

    def measure() -> dict[str, float]:
        with ExitStack() as stack:
            flags = *start_redis(stack), "--ping-interval", "1h"
            first, second = (
                stack.enter_context(Chat(options, *flags, workers=2, cores=machine.ALL_CORES))
                for _ in range(2)
            )
            for server in first, second:
                server.wait_until("to reach Redis", lambda server=server: " is up" in server.log())
            clients = [join(first, "new", b"\r\n\r\n") for _ in range(SESSIONS)]
            start = time.monotonic()
            first.process.terminate()
            tokens = [token_of(client) for client in clients]
            saved = time.monotonic()
            for token in tokens[:1000]:
                join(second, token, b"resumed 0").close()
            return {"saving all, ms": (saved - start) * 1000, "resuming one, ms": time.monotonic() - saved}

    samples = interleave(options, {"tine": measure})["tine"]
    rows = [list(samples), [spread(values) for values in samples.values()]]
    times = samples["saving all, ms"]
    title = f"A stop with {SESSIONS:,} sessions, until each client has its token"
    return Result(title, rows, samples, spread(times, "ms"), median(times) < 2000)


def store(options: Namespace) -> Result | None:
    """a read and an update of the store, on one host and on a local Redis"""
    if "compared" not in options.only:
        return None

    def measure(server: Any, entries: int) -> dict[str, float]:
        answer = server.get(f"/store/{entries}")
        if not answer:
            raise Failure(f"the store failed:\n{server.log()[-1500:]}")
        return dict(zip(["read, µs", "update, µs"], map(float, answer.split()), strict=True))

    with ExitStack() as stack:
        cases = {
            "100,000 entries": ((), 100_000),
            "1,000,000 entries": ((), 1_000_000),
            "Redis, 10,000 entries": (start_redis(stack), 10_000),
        }
        measures = {}
        for name, (flags, entries) in cases.items():
            server = Compared(options, "--store-size=256MiB", *flags, cores=machine.ALL_CORES)
            measures[name] = partial(measure, stack.enter_context(server), entries)
        samples = interleave(options, measures)
    local, _, redis = samples.values()
    read, update = (ratios(local[key], redis[key]) for key in local)
    rows = [["", *local], *([name, *map(spread, own.values())] for name, own in samples.items())]
    measured = f"a read {spread(read)} ×, an update {spread(update)} ×"
    return Result("The store", rows, samples, measured, median(read) <= 0.1 and median(update) <= 0.5)
