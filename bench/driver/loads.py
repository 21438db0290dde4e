"""Runs wrk, h2load, and the program in bench/load."""

import json
import os
import re
import select
import subprocess

from .paths import BENCH, BINARIES, CERTIFICATE
from .progress import PATIENCE, Failure
from .server import GREETING

CONNECTIONS = 128
# A gRPC message whose first field is the greeting.
CALL = bytes([0, 0, 0, 0, 2 + len(GREETING), 10, len(GREETING)]) + GREETING


def check_answer(server, path):
    """wrk and h2load check the status only."""
    if server.get(path) != GREETING:
        raise Failure(f"{server.label} gives a wrong answer at {path}")


def wrk(server, seconds, path="/", pipelined=1, headers=(), connections=CONNECTIONS):
    """Return the number of requests and the seconds that they took. An error voids the round."""
    check_answer(server, path)
    url = f"{'https' if server.tls else 'http'}://{server.address}{path}"
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", f"--timeout={PATIENCE}"]
    command += [f"--header={header}" for header in headers]
    command += ["-s", BENCH / "load/wrk.lua", url, str(pipelined)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    report = json.loads(output.splitlines()[-1])
    if report.pop("errors") or not report["requests"]:
        raise Failure(f"wrk saw errors or no answer from {server.label}:\n{output}")
    return report


def h2load(server, seconds, streams=1, is_grpc=False):
    """The same over plain-text HTTP/2. More streams on a connection make for fewer connections."""
    command = ["h2load", "-t1", f"-c{CONNECTIONS // streams}", f"-m{streams}", f"-D{seconds}"]
    if is_grpc:
        (server.folder / "call").write_bytes(CALL)
        command += ["-d", server.folder / "call", "-H", "content-type: application/grpc"]
        command += ["-H", "te: trailers", f"http://{server.address}/echo.Echo/Say"]
    else:
        check_answer(server, "/")
        command += [f"http://{server.address}/"]
    output = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=seconds + PATIENCE
    ).stdout
    counts = re.search(r"([1-9]\d*) succeeded, 0 failed, 0 errored, 0 timeout", output)
    # A call that fails has the status 200 too, but no body.
    data = re.search(r"\((\d+)\) data", output)
    if not counts or int(data[1]) < int(counts[1]) * len(GREETING):
        raise Failure(f"h2load saw errors or no answer from {server.label}:\n{output}")
    return {"requests": int(counts[1]), "seconds": seconds}


class Load:
    """A context manager, which has opened its connections on entry. See bench/load/src/main.rs."""

    def __init__(self, command, server, path, *numbers, scheme=None, patience=PATIENCE):
        scheme = scheme or ("ws" if path.startswith("/ws") else "http") + "s" * server.tls
        self.command = [BINARIES / "load", command, f"{scheme}://{server.address}{path}"]
        self.command += map(str, numbers)
        self.name = f"`load {command}` on {server.label}"
        self.patience = patience + 2 * server.options.seconds

    def __enter__(self):
        pipe = subprocess.PIPE
        environment = {**os.environ, "SSL_CERT_FILE": str(CERTIFICATE)}
        self.process = subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, bufsize=1, text=True, env=environment
        )
        try:
            self.report()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def cue(self):
        print(file=self.process.stdin, flush=True)

    def report(self):
        if not select.select([self.process.stdout], [], [], self.patience)[0]:
            raise Failure(f"{self.name} was silent for {self.patience} s")
        if not (line := self.process.stdout.readline()):
            raise Failure(f"{self.name} failed")
        return json.loads(line)

    def run(self):
        self.cue()
        return self.report()
