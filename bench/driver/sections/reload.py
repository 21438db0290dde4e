"""What clients see of a reload, and of a broken release, under each server that can reload."""

import time
from contextlib import ExitStack

from .. import machine, processes
from ..loads import Load
from ..peers import SERVERS
from ..progress import Failure, progress
from ..report import Result
from ..rounds import number
from ..tine import Demo

NAMES = ["tine", "axum_demo", "nginx", "haproxy", "haproxy-idle-close", "node", "gunicorn"]
CLIENTS, WEBSOCKETS, WORKERS = 64, 100, 2
CALM_SPELL = 1  # second before the first reload, in which nothing may fail
BROKEN_SPELL = 3  # seconds for which a broken release is watched
NOTE = (
    "The clients keep their connections, POST without a pause and never retry. A WebSocket is on "
    "the new code if it still answers, with its count intact, and a process that the last reload "
    "started holds it. nginx and HAProxy pass both to a backend that is not reloaded: for them the "
    "new code is the new configuration. The broken release cannot start, and is watched for "
    f"{BROKEN_SPELL} s."
)


def compare(options, names=NAMES, scheme="http"):
    """failed requests, reconnects and WebSockets over 10 reloads; a broken release"""
    samples = {}
    heading = ["", "requests", "failed", "reconnects", "WebSockets open", "on the new code"]
    rows = [[*heading, "after a broken release"]]
    for name in filter(options.only.__contains__, names):
        sample = samples[name] = observe(SERVERS[name], options, scheme)
        requests = sample["answered"] + sample["failed"]
        counts = [requests, *(sample[key] for key in ("failed", "reconnects", "open", "new"))]
        outcome = f"{fate(sample)}, {sample['broken']['failed']:,} failed"
        rows.append([SERVERS[name].label, *map(number, counts), outcome])
        progress(f"    {sample['failed']:,} failed, {sample['new']} moved; broken: {outcome}")
    title = f"{options.reloads} reloads: {CLIENTS} {scheme} clients, {WEBSOCKETS} WebSockets"
    return Result(title, rows, samples, note=NOTE) if samples else None


def over_tls(options):
    """the same, over TLS"""
    return compare(options, ["tine", "axum_demo", "nginx"], "https")


def over_http2(options):
    """the same, with HTTP/2 over TLS"""
    return compare(options, ["axum_demo", "nginx"], "h2")


def fate(sample):
    return "serves on" if sample["broken"]["serves"] else "goes down"


def observe(kind, options, scheme):
    progress(f"  {kind.label}")
    with ExitStack() as stack:
        # A proxy runs no application, so one stands behind it, and is never reloaded.
        backend = stack.enter_context(Demo(options)) if kind.is_proxy else None
        tls = scheme != "http"
        server = kind(options, workers=WORKERS, cores=machine.ALL_CORES, backend=backend, tls=tls)
        stack.enter_context(server)
        websockets = stack.enter_context(Load("hold", server, "/ws", WEBSOCKETS))
        clients = stack.enter_context(Load("post", server, "/echo", CLIENTS, scheme=scheme))

        time.sleep(CALM_SPELL)
        if (calm := counts(clients))["failed"] or calm["reconnects"] or not calm["answered"]:
            raise Failure(f"{server.label} troubles its clients even without a reload: {calm}")
        for _ in range(options.reloads):
            old = set(server.pids())
            server.reload()
            answers = websockets.run()
        sample = {**counts(clients), "reloads": options.reloads, "websockets": WEBSOCKETS}

        # An answer begins with the count of the connection's messages.
        count = f"{options.reloads + 1} "
        intact = {int(port) for port, answer in answers.items() if answer.startswith(count)}
        # The kernel says which process holds a connection, in the same way for every server.
        moved = intact & processes.clients(set(server.pids()) - old, server.port)
        sample.update(open=len(intact), new=len(moved))
        return {**sample, "broken": broken_release(server, clients)}


def broken_release(server, clients):
    server.break_release()
    server.process.send_signal(server.reload_signal)
    time.sleep(BROKEN_SPELL)
    if server.complaint not in server.log():
        raise Failure(f"{server.label} did not try the broken release:\n{server.log()[-1500:]}")
    return {**counts(clients), "serves": server.get("/") is not None}


def counts(clients):
    report = clients.run()
    return {**report, "failed": sum(report["failures"].values())}
