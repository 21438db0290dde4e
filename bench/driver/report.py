"""What a section returns, the targets that it is judged by, and their Markdown."""

from dataclasses import dataclass

# By the name of the section that measures it.
TARGETS = {
    "get": (
        "CPU per request, `GET /`, 128 connections",
        "at most 1.10 × the bare loop, and below every peer",
    ),
    "pipelined": ("the same, 16 pipelined", "at or below may_minihttp"),
    "connect": ("a new connection per request", "at most nginx"),
    "handshake": ("a full TLS handshake", "at most nginx"),
    "bodies": (
        "one axum binary under both servers",
        "`GET /` at most 0.90 ×, other HTTP/1.1 1.0 ×, and HTTP/2 1.10 × `axum::serve`",
    ),
    "defaults": (
        "the same, each with its defaults",
        "a ready handler at most 1.0 ×, one that waits 1.1 ×, and p99 beside a slow one 1.0 ×",
    ),
    "pooled": ("`GET /pooled`", "at most 1.5 × `GET /`"),
    "axum": ("`axum_demo`", "at most 0.90 × `axum::serve`"),
    "axum-pipelined": ("the same, 16 pipelined", "at most 0.35 × `axum::serve`"),
    "axum-memory": ("the same, memory per idle connection", "at most 600 bytes"),
    "http2": ("`axum_demo` over HTTP/2, 128 connections", "at most 1.10 × `axum::serve`"),
    "http2-memory": ("the same, memory per idle connection", "at most 2,000 bytes"),
    "grpc": ("a unary gRPC call", "at most 1.10 × tonic's server"),
    "https": ("CPU per request, `GET /` over TLS", "at most 0.6 × nginx"),
    "tls-memory": ("the same, memory per idle connection", "at most 2,000 bytes"),
    "websocket": ("WebSocket echo, per message", "below tokio-tungstenite"),
    "memory": ("memory per idle keep-alive connection, at 10,000", "at most 400 bytes"),
    "pss": ("PSS of master, template and 2 idle workers", "at most 7 MB"),
    "idle": ("an idle server", "under 0.1% of a core"),
    "hand-off": ("moving 10,000 WebSockets", "at most 250 ms"),
    "hand-off-tls": ("the same, over TLS", "at most 400 ms"),
    "restart": ("the pause of a restart, with 10,000 WebSockets", "at most 500 ms"),
    "resume": ("saving 10,000 sessions at a stop", "under 2 s"),
    "store": ("the store, against a local Redis", "a read at most 0.1 ×, an update 0.5 ×"),
    "latency": ("p99 latency while reloading every 2 s", "at most 1.5 × steady state"),
    "recovery": ("a killed worker's replacement serves", "within 10 ms"),
}


@dataclass
class Result:
    title: str
    rows: list  # the first is the heading
    samples: dict
    # For a section with a target. `is_met` stays None if --only left out what it takes to judge.
    measured: str = ""
    is_met: bool | None = None
    note: str = ""

    def markdown(self):
        return f"## {self.title}\n\n{table(self.rows)}\n\n{self.note}".rstrip() + "\n"


def table(rows):
    heading, *body = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
    return "\n".join([heading, "|" + "---|" * len(rows[0]), *body])


def summary(results, failures):
    rows = [["measure", "target", "measured", "verdict"]]
    for name, (measure, target) in TARGETS.items():
        if result := results.get(name):
            verdict = {True: "met", False: "**MISSED**", None: "not judged"}[result.is_met]
            rows.append([measure, target, result.measured, verdict])
        else:
            rows.append([measure, target, "", "**FAILED**" if name in failures else "not run"])
    return Result("Targets", rows, {}).markdown()
