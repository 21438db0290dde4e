"""How tine's cost grows with connections, with the size of a body, and with workers."""

import json
import os
import select
import time
import zlib
from contextlib import ExitStack
from functools import partial

from .. import machine, processes
from ..loads import CONNECTIONS
from ..progress import PATIENCE, Failure, progress
from ..report import Result
from ..rounds import interleave, ratios, spread
from ..tine import Demo
from .cpu import saturated
from .replacement import moving

MEGABYTE = b"x" * 1_000_000
VOLUME = 100  # megabytes in a round, whatever the size of a body


def growth(options):
    """1,000 against 10,000 connections, 1 against 100 MB, 2 against 64 workers"""
    if "tine" not in options.only:
        return None
    # What grows, its two sizes, what prepares a measure of one size, and the figures to show.
    # A figure has its key, its name, and whether it may grow with the size.
    body = [("ns", "time per byte, ns", False), ("CPU ns", "CPU per byte, ns", False)]
    body += [("MB", "the worker's peak memory, MB", False)]
    cpu = [("µs", "CPU per request, µs", False)]
    phases = [(phase, f"{phase}, ms", True) for phase in ("start", "reload", "stop")]
    studies = [
        ("connections", 1000, 10_000, busy_connections, cpu),
        ("WebSockets", 1000, 10_000, moving_websockets, [("ms", "hand-off, ms", True)]),
        ("MB up", 1, 100, partial(bodies, upload), body),
        ("MB down", 1, 100, partial(bodies, download), body),
        ("workers", 2, 64, lifetimes, phases),
        ("busy workers", 2, 64, busy_workers, cpu),
    ]
    rows, samples = [["sizes", "measure", "small", "large", "ratio", "ratio of the work"]], {}
    for what, small, large, prepare, figures in studies:
        sizes = f"{small:,} and {large:,} {what}"
        progress(f"  {sizes}")
        with ExitStack() as stack:
            measures = {size: prepare(stack, options, size) for size in (small, large)}
            samples[what] = interleave(options, measures)
        for key, name, may_grow in figures:
            few, many = (samples[what][size][key] for size in (small, large))
            work = large // small if may_grow else 1
            rows.append([sizes, name, spread(few), spread(many), spread(ratios(many, few)), work])
    return Result("Growth", rows, samples)


def tls_download(options):
    """time and CPU per byte of a 100 MB download over TLS"""
    if "tine" not in options.only:
        return None
    samples = interleave(options, {"tine": bodies(download, None, options, VOLUME, tls=True)})
    figures = (spread(samples["tine"][key]) for key in ("ns", "CPU ns"))
    rows = [["", "time per byte, ns", "CPU per byte, ns"], [Demo.label, *figures]]
    return Result(f"A download of {VOLUME} MB over TLS", rows, samples)


def busy_connections(stack, options, count):
    return saturated(stack, stack.enter_context(Demo(options)), "/", count)


def busy_workers(stack, options, count):
    return saturated(stack, stack.enter_context(Demo(options, workers=count)), "/", CONNECTIONS)


def moving_websockets(stack, options, count):
    return moving(stack, options, "/ws", count)


def bodies(transfer, _stack, options, megabytes, tls=False):
    def measure():
        # A new server each time, since a peak never falls.
        with Demo(options, tls=tls) as server, server.connect() as client:
            cost = server.cost(partial(transfer, client, megabytes))
            peak = processes.memory(server.worker_pids(), "VmHWM", file="status")
        scale = 1e9 / (VOLUME * len(MEGABYTE))
        return {"ns": cost["seconds"] * scale, "CPU ns": cost["cpu"] * scale, "MB": peak / 1e6}

    return measure


def upload(client, megabytes):
    expected = {"bytes": megabytes * len(MEGABYTE), "crc32": zlib.crc32(MEGABYTE * megabytes)}
    start = time.monotonic()
    for _ in range(VOLUME // megabytes):
        headers = {"Content-Length": expected["bytes"]}
        client.request("POST", "/upload", [MEGABYTE] * megabytes, headers)
        response = client.getresponse()
        if response.status != 200 or json.load(response) != expected:
            raise Failure("an upload did not arrive intact")
    return {"seconds": time.monotonic() - start}


def download(client, megabytes):
    buffer, start = bytearray(len(MEGABYTE)), time.monotonic()
    for _ in range(VOLUME // megabytes):
        client.request("GET", f"/bytes?n={megabytes * len(MEGABYTE)}")
        response = client.getresponse()
        received = sum(iter(partial(response.readinto, buffer), 0))
        if response.status != 200 or received != megabytes * len(MEGABYTE) or buffer != MEGABYTE:
            raise Failure("a download did not arrive intact")
    return {"seconds": time.monotonic() - start}


def lifetimes(_stack, options, workers):
    def measure():
        # Probation is a fixed wait, which would hide the work.
        with Demo(options, "--probation=0s", workers=workers, cores=machine.ALL_CORES) as server:
            start = max(server.events(1, "is ready").values()) - server.started
            signalled = time.time()
            server.reload()
            reload = max(server.events(1, "exited").values()) - signalled
            return {"start": start * 1000, "reload": reload * 1000, "stop": stop(server) * 1000}

    return measure


def stop(server):
    """Return the seconds from SIGTERM to the master's exit."""
    # Popen.wait with a timeout polls, too coarsely for this.
    with open(os.pidfd_open(server.process.pid)) as master:
        start = time.monotonic()
        server.process.terminate()
        select.select([master], [], [], PATIENCE)
        seconds = time.monotonic() - start
    if server.process.poll() != 0:
        raise Failure(f"tine did not stop cleanly:\n{server.log()[-1500:]}")
    return seconds
