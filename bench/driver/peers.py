"""How to run each peer. Their sources and settings are in bench/peers."""

import shutil
import signal
import socket
import string

from .install import find
from .paths import BINARIES, CERTIFICATE, KEY, NODE_MODULES, PEERS, VENV
from .server import Server, free_port
from .tine import AxumDemo, Compared, Demo


class RustPeer(Server):
    binary = None

    def install(self):
        return [BINARIES / self.binary, self.address]


class Bare(RustPeer):
    label, binary = "bare epoll loop", "bare"


class May(RustPeer):
    label, binary = "may_minihttp", "may"


class Actix(RustPeer):
    label, binary = "actix-web", "actix"


class Axum(RustPeer):
    label, binary = "axum", "axum"


class PlainCompared(Server):
    label = "`axum::serve`"
    runtime = "plain"

    def install(self):
        return [self.options.examples / "compared", self.runtime, self.address]


class Tungstenite(RustPeer):
    label, binary = "tokio-tungstenite", "tungstenite"

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Tonic(Tungstenite):
    label, binary = "tonic", "tonic"


class Settings(string.Template):
    delimiter = "@"  # nginx has uses for $


class Proxy(Server):
    is_proxy = True
    file = None
    option = ""

    def configure(self, **more):
        lines = (PEERS / self.file).read_text().splitlines(keepends=True)
        settings = Settings("".join(line for line in lines if not line.startswith("#")))
        backend = self.backend.port if self.backend else free_port()
        values = dict(port=self.port, workers=self.workers, backend=backend, option=self.option)
        (self.folder / self.file).write_text(settings.substitute(values, **more))
        return self.folder / self.file

    def break_release(self):
        (self.folder / self.file).write_text("broken;\n")


class Nginx(Proxy):
    label, file = "nginx", "nginx.conf"
    access_log = "off"

    def install(self):
        tls = f'ssl_certificate "{CERTIFICATE}"; ssl_certificate_key "{KEY}";'
        ssl, certificate = ("ssl http2", tls) if self.tls else ("", "")
        file = self.configure(ssl=ssl, certificate=certificate, access_log=self.access_log)
        return [find("nginx"), "-p", self.folder, "-e", "stderr", "-c", file]


class LoggingNginx(Nginx):
    access_log = "access.log"


class Haproxy(Proxy):
    label, file = "HAProxy", "haproxy.cfg"
    reload_signal = signal.SIGUSR2

    def install(self):
        return [find("haproxy"), "-W", "-db", "-f", self.configure()]


class HaproxyIdleClose(Haproxy):
    label = "HAProxy, idle-close-on-response"
    option = "option idle-close-on-response"


class Node(Server):
    label = "Node cluster"

    def install(self):
        shutil.copy(PEERS / "app.js", self.folder)
        cluster = shutil.copy(PEERS / "cluster.js", self.folder)
        return [find("node"), cluster, self.port, self.workers]

    def environment(self):
        return {**super().environment(), "NODE_ENV": "production", "NODE_PATH": str(NODE_MODULES)}

    def break_release(self):
        (self.folder / "app.js").write_text('throw new Error("broken");\n')


class Gunicorn(Server):
    label = "gunicorn with uvicorn"

    def install(self):
        shutil.copy(PEERS / "app.py", self.folder)
        flags = f"--bind {self.address} --workers {self.workers} -k uvicorn_worker.UvicornWorker"
        return [VENV / "bin/gunicorn", *flags.split(), "app:app"]

    def break_release(self):
        (self.folder / "app.py").write_text('raise RuntimeError("broken")\n')


# By the names that --only takes.
SERVERS = {
    "tine": Demo,
    "axum_demo": AxumDemo,
    "compared": Compared,
    "compared-plain": PlainCompared,
    "bare": Bare,
    "may": May,
    "actix": Actix,
    "axum": Axum,
    "tungstenite": Tungstenite,
    "tonic": Tonic,
    "nginx": Nginx,
    "haproxy": Haproxy,
    "haproxy-idle-close": HaproxyIdleClose,
    "node": Node,
    "gunicorn": Gunicorn,
}
