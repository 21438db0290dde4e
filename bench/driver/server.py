"""A server under test, from its start in a folder of its own to the end of its last process."""

import contextlib
import http.client
import itertools
import os
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

from . import machine, processes
from .paths import CERTIFICATE
from .progress import PATIENCE, Failure, wait_until

GREETING = b"Hello, World!"
RELOAD_TAIL = 1  # second, for the other workers to follow the first
# Below the ephemeral ports, which the load uses up.
PORTS = itertools.cycle(range(20_000, 30_000))


def free_port():
    for port in itertools.islice(PORTS, 10_000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise Failure("no port from 20000 to 29999 is free")


class Server:
    """A context manager. A subclass says how to run one kind of server."""

    label = None
    is_proxy = False
    # What runs the command, if anything does.
    wrapper = ""
    # What its environment has, beside PATH and HOME.
    variables = {}
    reload_signal = signal.SIGHUP
    # What the log says once the broken release has been tried.
    complaint = "broken"

    def __init__(
        self, options, *flags, workers=1, cores=machine.SERVER_CORE, backend=None, tls=False
    ):
        self.options, self.flags, self.workers, self.cores = options, flags, workers, cores
        self.backend, self.tls = backend, tls

    def install(self):
        """Put a release in the folder, and return the command that runs it."""
        raise NotImplementedError

    def break_release(self):
        """Replace the release with one that cannot start."""
        raise NotImplementedError

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
            self.port = free_port()
            self.address = f"127.0.0.1:{self.port}"
            command = [*self.wrapper.split(), *map(str, self.install()), *self.flags]
            self.started = time.time()
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context((self.folder / "log").open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: os.sched_setaffinity(0, self.cores),
            )
            stack.callback(self.kill)
            self.wait_until("to start", self.is_ready)
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def environment(self):
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder), **self.variables}

    def kill(self):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def pids(self):
        return processes.tree(self.process.pid) if self.process.poll() is None else []

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def wait_until(self, what, condition):
        def check():
            if self.process.poll() is not None:
                raise Failure(f"{self.label} exited with status {self.process.returncode}")
            return condition()

        try:
            return wait_until(f"{self.label} {what}", check)
        except Failure as failure:
            raise Failure(f"{failure}. Its log ends:\n{self.log()[-1500:]}") from None

    def connect(self):
        if self.tls:
            context = ssl.create_default_context(cafile=CERTIFICATE)
            client = http.client.HTTPSConnection(self.address, timeout=PATIENCE, context=context)
            return contextlib.closing(client)
        return contextlib.closing(http.client.HTTPConnection(self.address, timeout=PATIENCE))

    def get(self, path):
        """Return the body of a 200 on a new connection, or None."""
        with self.connect() as client, contextlib.suppress(OSError, http.client.HTTPException):
            client.request("GET", path)
            response = client.getresponse()
            return response.read() if response.status == 200 else None

    def is_ready(self):
        return self.get("/") == GREETING

    def reload(self):
        """Reload, and make sure that a new process takes connections."""
        old = set(self.pids())
        self.process.send_signal(self.reload_signal)

        def is_served_by_new_process():
            with self.connect() as client, contextlib.suppress(OSError, http.client.HTTPException):
                client.request("GET", "/")
                port = client.sock.getsockname()[1]
                client.getresponse().read()
                return port in processes.clients(set(self.pids()) - old, self.port)

        self.wait_until("to reload", is_served_by_new_process)
        time.sleep(RELOAD_TAIL)

    def cost(self, work):
        """Return the report of `work()`, with the CPU time that the server spent meanwhile."""
        pids = self.pids()
        before = processes.cpu_seconds(pids)
        report = work()
        if not pids or set(self.pids()) != set(pids):
            raise Failure(f"a process of {self.label} came or went:\n{self.log()[-1500:]}")
        return {**report, "cpu": processes.cpu_seconds(pids) - before}
