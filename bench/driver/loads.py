"""Runs wrk, and the program in bench/load."""

import json
import select
import subprocess

from .paths import BENCH, BINARIES
from .progress import PATIENCE, Failure
from .server import GREETING

CONNECTIONS = 128


def wrk(server, seconds, path="/", pipelined=1, headers=()):
    """Return the number of requests and the seconds that they took. An error voids the round."""
    # wrk checks the status only.
    if server.get(path) != GREETING:
        raise Failure(f"{server.label} gives a wrong answer at {path}")
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}", f"--timeout={PATIENCE}"]
    command += [f"--header={header}" for header in headers]
    command += ["-s", BENCH / "load/wrk.lua", f"http://{server.address}{path}", str(pipelined)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    report = json.loads(output.splitlines()[-1])
    if report.pop("errors") or not report["requests"]:
        raise Failure(f"wrk saw errors or no answer from {server.label}:\n{output}")
    return report


class Load:
    """A context manager, which has opened its connections on entry. See bench/load/src/main.rs."""

    def __init__(self, command, server, path, *numbers):
        scheme = "ws" if path.startswith("/ws") else "http"
        self.command = [BINARIES / "load", command, f"{scheme}://{server.address}{path}"]
        self.command += map(str, numbers)
        self.name = f"`load {command}` on {server.label}"
        self.patience = PATIENCE + 2 * server.options.seconds

    def __enter__(self):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, bufsize=1, text=True)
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
