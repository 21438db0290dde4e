"""How fast tine replaces a worker, and how much a client notices."""

import json
import os
import signal
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from .. import machine
from ..loads import Load
from ..progress import PATIENCE, Failure
from ..report import Result
from ..rounds import interleave, ratios, spread
from ..tine import Demo

MOVED = 10_000
RATE, PACED_CONNECTIONS = 10_000, 64
RELOAD_PERIOD = 2  # seconds
RELOADS = 3  # in a round
# A worker that dies younger than a second is replaced only after a pause.
WORKER_AGE = 1.2


def hand_off(options, tls=False, target=250):
    """the time to move 10,000 connections to new workers"""
    if "tine" not in options.only:
        return None
    with ExitStack() as stack:
        paths = {"WebSockets": "/ws", "idle HTTP connections": "/whoami"}
        measures = {name: moving(stack, options, paths[name], MOVED, tls) for name in paths}
        samples = interleave(options, measures)
    rows = [["", "from the first retirement to the last exit, ms"]]
    rows += [[f"{MOVED:,} {name}", spread(sample["ms"])] for name, sample in samples.items()]
    times = samples["WebSockets"]["ms"]
    title = "Hand-off, with 4 workers" + ", over TLS" * tls
    return Result(title, rows, samples, spread(times, "ms"), median(times) <= target)


def hand_off_tls(options):
    """the same, over TLS"""
    return hand_off(options, tls=True, target=400)


def moving(stack, options, path, count, tls=False):
    """Open the connections, and return a measure that reloads and checks every one of them."""
    # No idle connection may time out, however many rounds there are.
    flags = "--keep-alive 1h --ping-interval 1h".split()
    server = stack.enter_context(Demo(options, *flags, workers=4, cores=machine.ALL_CORES, tls=tls))
    load = stack.enter_context(Load("hold", server, path, count, patience=4 * PATIENCE))

    def is_from_new_code(answer, pids):
        if path == "/whoami":
            return json.loads(answer)["pid"] in pids
        messages, pid, _ = answer.split(maxsplit=2)
        # A WebSocket has had one message for each generation.
        return int(messages) == server.generation and int(pid) in pids

    def measure():
        old = server.generation
        server.reload()
        first = min(server.events(old, "retires").values())
        last = max(server.events(old, "exited").values())
        pids = server.worker_pids()
        moved = sum(is_from_new_code(answer, pids) for answer in load.run().values())
        if moved != count:
            raise Failure(f"only {moved} of {count} connections to {path} moved intact")
        return {"ms": round((last - first) * 1000)}

    return measure


def latency(options):
    """latency at a fixed rate, with a reload every 2 s and without"""
    if "tine" not in options.only:
        return None
    reloads = RELOADS * options.seconds
    arguments = PACED_CONNECTIONS, reloads * RELOAD_PERIOD, RATE
    with Demo(options) as server, Load("paced", server, "/", *arguments) as load:
        load.patience += reloads * RELOAD_PERIOD

        def measure(is_reloading):
            load.cue()
            for _ in range(reloads):
                if is_reloading:
                    server.begin_reload()
                time.sleep(RELOAD_PERIOD)
            report = load.report()
            if is_reloading:
                server.finish_reload()
            return {key: report[key] * 1e6 for key in ("p50", "p99", "p99.9", "max")}

        measures = {"steady": partial(measure, False), "reloading": partial(measure, True)}
        samples = interleave(options, measures)
    rows = [["", *(f"{key}, µs" for key in samples["steady"])]]
    rows += [[name, *map(spread, sample.values())] for name, sample in samples.items()]
    values = ratios(samples["reloading"]["p99"], samples["steady"]["p99"])
    title = f"Latency of `GET /` at {RATE:,} requests/s, on {PACED_CONNECTIONS} connections"
    return Result(title, rows, samples, f"{spread(values)} × steady state", median(values) <= 1.5)


def recovery(options):
    """the time from SIGKILL of the only worker until another answers"""
    if "tine" not in options.only:
        return None
    with Demo(options) as server:

        def worker():
            answer = server.get("/whoami")
            return answer and json.loads(answer)["pid"]

        def measure():
            time.sleep(WORKER_AGE)
            if (victim := worker()) not in server.pids():
                raise Failure("no worker answers")
            start = time.monotonic()
            os.kill(victim, signal.SIGKILL)
            # The request waits in the backlog, so this loop turns again only after a reset.
            while worker() in (None, victim):
                if time.monotonic() > start + PATIENCE:
                    raise Failure("the killed worker was not replaced")
            return {"ms": (time.monotonic() - start) * 1000}

        samples = interleave(options, {"tine": measure})
    times = samples["tine"]["ms"]
    rows = [["", "from SIGKILL to the replacement's answer, ms"], ["tine", spread(times)]]
    return Result("A killed worker", rows, samples, spread(times, "ms"), median(times) <= 10)
