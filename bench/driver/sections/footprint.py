"""What a server costs while it does nothing."""

import time
from functools import partial
from statistics import median

from .. import machine, processes
from ..loads import Load
from ..peers import SERVERS
from ..progress import PATIENCE, Failure
from ..report import Result
from ..rounds import interleave, spread
from ..server import GREETING

IDLE_CONNECTIONS = 10_000
SETTLING = 0.3  # seconds, for a server to finish what it was doing
# An HTTP/2 connection holds more while it is busy, so few are to be busy at once.
HTTP2_RATE = 500  # new connections a second
HTTP2_IDLE = 3  # seconds
# Long enough to take in work that is done only every few seconds.
IDLE_SPELL = 10
SHARE = "% of a core"


def memory(options):
    """memory per idle keep-alive connection, at 10,000"""
    names = ["tine", "nginx"]
    title = "Memory per idle keep-alive connection, at 10,000"
    return survey(options, names, per_connection, title, "bytes", lambda size: size <= 400)


def axum_memory(options):
    """the same, for axum under tine and under its own server"""
    names = ["axum_demo", "axum"]
    title = "axum, memory per idle keep-alive connection, at 10,000"
    return survey(options, names, per_connection, title, "bytes", lambda size: size <= 600)


def http2_memory(options):
    """the same, memory per idle connection"""
    names = ["axum_demo", "axum"]
    title = f"axum, memory per HTTP/2 connection that has been idle for {HTTP2_IDLE} s, at 10,000"
    measure = partial(per_connection, scheme="h2c", rate=HTTP2_RATE, idle_for=HTTP2_IDLE)
    return survey(options, names, measure, title, "bytes", lambda size: size <= 2000)


def tls_memory(options):
    """the same, memory per idle connection"""
    names = ["tine", "nginx"]
    title = "Memory per idle TLS connection, at 10,000"
    measure = partial(per_connection, tls=True)
    return survey(options, names, measure, title, "bytes", lambda size: size <= 2000)


def pss(options):
    """memory of a server with 2 idle workers"""
    names = ["tine", "axum_demo", "nginx", "node", "gunicorn"]
    title = "PSS of all processes, with 2 idle workers"
    return survey(options, names, at_rest, title, "MB", lambda size: size <= 7)


def idle(options):
    """CPU time of a server with 2 idle workers"""
    rows, samples = [["", SHARE]], {}
    for name in ["tine", "axum_demo"]:
        if name in options.only:
            with SERVERS[name](options, workers=2, cores=machine.ALL_CORES) as server:
                time.sleep(SETTLING)
                samples[name] = server.cost(lambda: time.sleep(IDLE_SPELL) or {})
            samples[name][SHARE] = [samples[name]["cpu"] / IDLE_SPELL * 100]
            rows.append([server.label, spread(samples[name][SHARE])])
    title = f"CPU time of all processes, with 2 idle workers, over {IDLE_SPELL} s"
    return judge(Result(title, rows, samples), SHARE, lambda share: share < 0.1)


def per_connection(kind, options, tls=False, scheme=None, rate=None, idle_for=SETTLING):
    """The growth of the processes' own memory. The kernel's, for the sockets, is not in it."""
    numbers = [IDLE_CONNECTIONS, rate] if rate else [IDLE_CONNECTIONS]
    # That many handshakes take nginx most of a minute.
    patience = 4 * PATIENCE
    with kind(options, tls=tls) as server:

        def size(pause):
            time.sleep(pause)
            return processes.memory(server.pids(), "Pss_Anon", "Pss_Shmem")

        before = size(SETTLING)
        with Load("hold", server, "/", *numbers, scheme=scheme, patience=patience) as load:
            after = size(idle_for)
            answers = list(load.run().values())
            if (kept := answers.count(GREETING.decode())) != IDLE_CONNECTIONS:
                raise Failure(f"{server.label} kept only {kept} connections open")
    return {"bytes": (after - before) / IDLE_CONNECTIONS}


def at_rest(kind, options):
    with kind(options, workers=2, cores=machine.ALL_CORES) as server:
        time.sleep(SETTLING)
        return {"MB": processes.memory(server.pids(), "Pss") / 1e6}


def survey(options, names, measure, title, unit, is_good):
    """Measure a new server of each kind in each round."""
    kinds = {name: SERVERS[name] for name in names if name in options.only}
    samples = interleave(options, {name: partial(measure, kinds[name], options) for name in kinds})
    rows = [["", unit], *([kinds[name].label, spread(samples[name][unit])] for name in kinds)]
    return judge(Result(title, rows, samples), unit, is_good, names[0])


def judge(result, unit, is_good, subject="tine"):
    if subject in result.samples:
        values = result.samples[subject][unit]
        result.measured, result.is_met = spread(values, unit), is_good(median(values))
    return result if result.samples else None
