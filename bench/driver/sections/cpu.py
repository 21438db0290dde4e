"""The server's CPU time per request, with one worker on one core and the load on another."""

from contextlib import ExitStack
from functools import partial
from statistics import median

from ..loads import CONNECTIONS, Load, h2load, wrk
from ..peers import SERVERS, LoggingNginx
from ..report import Result
from ..rounds import interleave, number, ratios, spread

WARM_UP = 1  # second, for caches, pools and compilers
STREAMS = 16  # on each connection, where HTTP/2 is multiplexed


def get(options):
    """CPU per request: GET / on 128 connections"""
    peers = ["may", "actix", "axum", "nginx", "haproxy", "node", "gunicorn"]
    samples = compare(options, ["bare", "tine", *peers])
    result = judge("`GET /`, 128 connections", samples, "tine", "bare", lambda ratio: ratio <= 1.10)
    if result and result.measured:
        against = {peer: relative(samples, "tine", peer) for peer in peers if peer in samples}
        if against:
            best = max(against, key=lambda peer: median(against[peer]))
            result.measured += f"; {spread(against[best])} × {label(best)}, the best peer"
            result.is_met &= median(against[best]) < 1
        if result.is_met and len(against) < len(peers):
            result.is_met = None
    return result


def pipelined(options):
    """the same, 16 requests at a time"""
    names = ["bare", "tine", "may", "actix", "axum", "nginx", "node"]
    samples = compare(options, names, pipelined=16)
    return judge("`GET /`, 16 pipelined", samples, "tine", "may", lambda ratio: ratio <= 1)


def connect(options):
    """the same, with a new connection for each request"""
    # may_minihttp is absent, since it ignores the header.
    names = ["bare", "tine", "actix", "axum", "nginx"]
    samples = compare(options, names, {"bare": ["--close"]}, headers=["Connection: close"])
    return judge("A new connection per request", samples, "tine", "nginx", lambda ratio: ratio < 1)


def pooled(options):
    """a handler on the pool against an inline one"""
    if "tine" not in options.only:
        return None
    with SERVERS["tine"](options) as server:
        paths = {f"`GET {path}`": path for path in ("/", "/pooled")}
        measures = {name: with_load(server, path=path) for name, path in paths.items()}
        samples = interleave(options, measures)
    return judge("The pool", samples, "`GET /pooled`", "`GET /`", lambda ratio: ratio <= 1.5)


def axum(options):
    """axum under tine against plain axum"""
    samples = compare(options, ["axum", "axum_demo"])
    return judge("axum, `GET /`", samples, "axum_demo", "axum", lambda ratio: ratio <= 0.90)


def axum_pipelined(options):
    """the same, 16 requests at a time"""
    samples = compare(options, ["axum", "axum_demo"], pipelined=16)
    return judge("axum, 16 pipelined", samples, "axum_demo", "axum", lambda ratio: ratio <= 0.35)


def http2(options):
    """CPU per request over plain-text HTTP/2: axum under tine against plain axum"""

    def with_streams(streams):
        samples = compare(options, ["axum", "axum_demo"], program=h2load, streams=streams)
        title = f"axum over HTTP/2, `GET /`, {CONNECTIONS} connections of one stream"
        return judge(title, samples, "axum_demo", "axum", lambda ratio: ratio <= 1.10)

    result, multiplexed = with_streams(1), with_streams(STREAMS)
    if result:
        shape = f"{CONNECTIONS // STREAMS} connections of {STREAMS} streams"
        for row, (_, ratio, cpu, *_) in zip(result.rows, multiplexed.rows, strict=True):
            row += [f"{shape}: {ratio}", f"{shape}: µs"] if row is result.rows[0] else [ratio, cpu]
        result.samples = {1: result.samples, STREAMS: multiplexed.samples}
    return result


def grpc(options):
    """CPU per unary gRPC call: tonic under tine against its own server"""
    samples = compare(options, ["tonic", "axum_demo"], program=h2load, is_grpc=True)
    title = f"A unary gRPC call, {CONNECTIONS} connections"
    return judge(title, samples, "axum_demo", "tonic", lambda ratio: ratio <= 1.10)


def access_log(options):
    """CPU per request with a line for each in a file"""
    servers = {
        "tine": SERVERS["tine"](options),
        "tine, logging": SERVERS["tine"](options, "--access-log"),
        "nginx": SERVERS["nginx"](options),
        "nginx, logging": LoggingNginx(options),
    }
    with ExitStack() as stack:
        chosen = (name for name in servers if name.split(",")[0] in options.only)
        measures = {name: with_load(stack.enter_context(servers[name])) for name in chosen}
        samples = interleave(options, measures)
    return judge("The access log", samples, "tine, logging", "nginx, logging", lambda _: None)


def https(options):
    """CPU per request over TLS: GET / on 128 connections"""
    # Not with wrk, whose handshakes would count in each round.
    samples = compare_saturated(options, ["nginx", "tine"], "/", tls=True)
    title = "`GET /` over TLS 1.3 with AES-256-GCM, 128 connections"
    return judge(title, samples, "tine", "nginx", lambda ratio: ratio <= 0.6)


def websocket(options):
    """CPU per message: WebSocket echo on 128 connections"""
    samples = compare_saturated(options, ["tungstenite", "tine", "axum_demo"], "/ws/echo")
    title = "WebSocket echo, 128 connections (a request is a message of 13 bytes)"
    return judge(title, samples, "tine", "tungstenite", lambda ratio: ratio < 1)


def compare(options, names, flags=None, tls=False, **load):
    with ExitStack() as stack:
        measures = {}
        for name in names:
            if name in options.only:
                own = (flags or {}).get(name, [])
                server = stack.enter_context(SERVERS[name](options, *own, tls=tls))
                measures[name] = with_load(server, **load)
        return interleave(options, measures)


def compare_saturated(options, names, path, tls=False):
    with ExitStack() as stack:
        measures = {}
        for name in names:
            if name in options.only:
                server = stack.enter_context(SERVERS[name](options, tls=tls))
                measures[name] = saturated(stack, server, path, CONNECTIONS)
        return interleave(options, measures)


def with_load(server, program=wrk, **load):
    """Warm the server up, and return a measure of it."""
    program(server, WARM_UP, **load)
    return partial(per_request, server, partial(program, server, server.options.seconds, **load))


def saturated(stack, server, path, connections):
    """The same, on connections that stay open for as long as the stack does."""
    load = stack.enter_context(Load("saturate", server, path, connections, server.options.seconds))
    load.run()
    return partial(per_request, server, load.run)


def per_request(server, work):
    cost = server.cost(work)
    return {
        "µs": cost["cpu"] / cost["requests"] * 1e6,
        "requests/s": round(cost["requests"] / cost["seconds"]),
        "% busy": cost["cpu"] / cost["seconds"] * 100,
    }


def label(name):
    return SERVERS[name].label if name in SERVERS else name


def relative(samples, name, reference):
    return ratios(samples[name]["µs"], samples[reference]["µs"])


def judge(title, samples, subject, reference, is_good):
    """Tabulate against the first server, and judge the subject's ratio to the reference."""
    if not samples:
        return None
    first = next(iter(samples))
    rows = [["", f"CPU, × {label(first)}", "CPU per request, µs", "requests/s", "core busy"]]
    for name, sample in samples.items():
        ratio = "1" if name == first else spread(relative(samples, name, first))
        rate, busy = median(sample["requests/s"]), median(sample["% busy"])
        rows.append([label(name), ratio, spread(sample["µs"]), number(rate), f"{busy:.0f}%"])
    result = Result(title, rows, samples)
    if subject in samples and reference in samples:
        values = relative(samples, subject, reference)
        result.measured = f"{spread(values)} × {label(reference)}"
        result.is_met = is_good(median(values))
    return result
