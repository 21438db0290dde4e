"""How to run tine's examples, and to follow them in their log."""

import re
import shutil
from datetime import datetime, timezone

from .paths import CERTIFICATE, KEY
from .progress import Failure
from .server import Server


class Demo(Server):
    label = "tine"
    example, tls_example = "demo", "demo-tls"
    complaint = "reload failed"
    generation = 1

    def install(self):
        binary = self.options.examples / (self.tls_example if self.tls else self.example)
        if not binary.exists():
            raise Failure(f"cannot find {binary}: build it, or give --examples")
        # A copy shares no pages with another server, and no build replaces it during a run.
        self.binary = shutil.copy(binary, self.folder / self.example)
        tls = ["--tls-cert", CERTIFICATE, "--tls-key", KEY] if self.tls else []
        return [self.binary, "--bind", self.address, "--workers", self.workers, *tls]

    def break_release(self):
        (self.folder / self.example).unlink()
        shutil.copy(shutil.which("false"), self.binary)

    def is_ready(self):
        return self.events(1, "is ready") and super().is_ready()

    def events(self, generation, event):
        """Return when each of the generation's workers did this, by pid, once all have."""
        pattern = rf"^(\S+)Z .* worker\[(\d+)\] gen {generation} #\d+ {event}"

        def logged():
            lines = re.findall(pattern, self.log(), re.MULTILINE)
            return len(lines) >= self.workers and lines

        return {
            int(pid): datetime.fromisoformat(stamp).replace(tzinfo=timezone.utc).timestamp()
            for stamp, pid in self.wait_until(f"to log '{event}' for gen {generation}", logged)
        }

    def worker_pids(self):
        return set(self.events(self.generation, "is ready"))

    def begin_reload(self):
        self.generation += 1
        self.process.send_signal(self.reload_signal)

    def finish_reload(self):
        line = f"reload complete: gen {self.generation} "
        self.wait_until("to reload", lambda: line in self.log())

    def reload(self):
        self.begin_reload()
        self.finish_reload()


class AxumDemo(Demo):
    label = "tine with axum"
    example = tls_example = "axum_demo"


class Compared(Demo):
    label = "tine with axum"
    example = "compared"


class Chat(Demo):
    example = "chat"

    def is_ready(self):
        return self.events(1, "is ready")
