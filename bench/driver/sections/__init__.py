"""The sections, by name. Each takes the options, and returns a Result if it has a server to run."""

from . import cpu, fleet, footprint, growth, reload, replacement, work

SECTIONS = {
    "reload": reload.compare,
    "reload-tls": reload.over_tls,
    "reload-http2": reload.over_http2,
    "get": cpu.get,
    "pipelined": cpu.pipelined,
    "connect": cpu.connect,
    "pooled": cpu.pooled,
    "axum": cpu.axum,
    "axum-pipelined": cpu.axum_pipelined,
    "axum-memory": footprint.axum_memory,
    "http2": cpu.http2,
    "grpc": cpu.grpc,
    "http2-memory": footprint.http2_memory,
    "https": cpu.https,
    "tls-memory": footprint.tls_memory,
    "tls-download": growth.tls_download,
    "websocket": cpu.websocket,
    "access-log": cpu.access_log,
    "work": work.work,
    "fleet": fleet.fleet,
    "memory": footprint.memory,
    "pss": footprint.pss,
    "idle": footprint.idle,
    "hand-off": replacement.hand_off,
    "hand-off-tls": replacement.hand_off_tls,
    "latency": replacement.latency,
    "recovery": replacement.recovery,
    "growth": growth.growth,
}
