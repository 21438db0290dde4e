"""CPU for the loads in which a request is not small: large bodies, connections and handshakes."""

import re
import socket
import ssl
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from ..loads import h2load, wrk
from ..paths import CERTIFICATE
from ..progress import PATIENCE, Failure, progress
from ..report import Result
from ..rounds import spread
from ..server import GREETING
from .cpu import compare, judge, relative

Program = Callable[[Any, int], dict[str, float]]

PAGE, DOWNLOAD, UPLOAD = 100_000, 256 * 65_536, 1_000_000  # bytes


def transfer(server: Any, _: int, path: str, count: int, is_http_1: bool) -> dict[str, float]:
    """Make so many requests with h2load, on 8 connections, and check the size of each answer."""
    command = ["h2load", "-t1", "-c8", f"-n{count}", *["--h1"] * is_http_1]
    if path == "/upload":
        (server.folder / "upload").write_bytes(bytes(UPLOAD))
        command += ["-d", server.folder / "upload"]
    size = {"/page": PAGE, "/download": DOWNLOAD}.get(path, len(GREETING) + len(f" {UPLOAD}"))
    start = time.monotonic()
    output = subprocess.check_output(
        [*command, f"http://{server.address}{path}"], text=True, timeout=PATIENCE
    )
    seconds, data = time.monotonic() - start, re.search(r"\((\d+)\) data", output)
    if f"{count} 2xx" not in output or not data or int(data[1]) != count * size:
        raise Failure(f"h2load saw errors or short answers from {server.label}:\n{output}")
    return {"requests": count, "seconds": seconds}


def of(path: str, count: int, is_http_1: bool) -> Program:
    return partial(transfer, path=path, count=count, is_http_1=is_http_1)


# Each with the most that it may cost.
LOADS: dict[str, tuple[Program, float]] = {
    "`GET /`": (wrk, 0.90),
    "100 kB": (of("/page", 10_000, True), 1),
    "a download of 16 MiB": (of("/download", 64, True), 1),
    "an upload of 1 MB": (of("/upload", 800, True), 1),
    "a connection each": (partial(wrk, headers=["Connection: close"]), 1),
    "HTTP/2, 16 streams a connection": (partial(h2load, streams=16), 1.10),
    "HTTP/2, a download": (of("/download", 48, False), 1.10),
    "HTTP/2, an upload": (of("/upload", 600, False), 1.10),
}


def bodies(options: Namespace) -> Result | None:
    """one axum binary under tine and under axum::serve: small and large bodies, HTTP/1.1 and 2"""
    names = ["compared-plain", "compared"]
    if not options.only.issuperset(names):
        return None
    rows, samples, misses = [["load", "CPU, × `axum::serve`", "µs", "target"]], {}, []
    for name, (program, most) in LOADS.items():
        progress(f"  {name}")
        sample = samples[name] = compare(options, names, program=program)
        values = relative(sample, "compared", "compared-plain")
        rows.append([name, spread(values), spread(sample["compared"]["µs"]), f"{most:.2f}"])
        if median(values) > most:
            misses.append(name)
    measured = f"over it: {'; '.join(misses)}" if misses else "all within it"
    return Result("One axum binary under both servers", rows, samples, measured, not misses)


def shake_hands(server: Any, seconds: int) -> dict[str, float]:
    """Make full handshakes with X25519, each with one request."""
    context = ssl.create_default_context(cafile=CERTIFICATE)
    context.set_ecdh_curve("X25519")
    count, start = 0, time.monotonic()
    while time.monotonic() < start + seconds:
        plain = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with context.wrap_socket(plain, server_hostname="127.0.0.1") as client:
            client.sendall(b"GET / HTTP/1.1\r\nHost: bench\r\nConnection: close\r\n\r\n")
            if not client.recv(4096).endswith(GREETING):
                raise Failure(f"{server.label} gives a wrong answer over TLS")
        count += 1
    return {"requests": count, "seconds": time.monotonic() - start}


def handshake(options: Namespace) -> Result | None:
    """CPU per full TLS handshake, with X25519 and ECDSA P-256"""
    samples = compare(options, ["nginx", "tine"], tls=True, program=shake_hands)
    title = "A full TLS 1.3 handshake and one request"
    return judge(title, samples, "tine", "nginx", lambda ratio: ratio <= 1)
