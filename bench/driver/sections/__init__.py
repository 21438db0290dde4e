"""The sections, by name. Each takes the options, and returns a Result if it has a server to run."""

from . import cpu, footprint, growth, reload, replacement

SECTIONS = {
    "reload": reload.compare,
    "get": cpu.get,
    "pipelined": cpu.pipelined,
    "connect": cpu.connect,
    "pooled": cpu.pooled,
    "axum": cpu.axum,
    "axum-pipelined": cpu.axum_pipelined,
    "axum-memory": footprint.axum_memory,
    "http2": cpu.http2,
    "http2-memory": footprint.http2_memory,
    "https": cpu.https,
    "tls-memory": footprint.tls_memory,
    "tls-download": growth.tls_download,
    "websocket": cpu.websocket,
    "memory": footprint.memory,
    "pss": footprint.pss,
    "idle": footprint.idle,
    "hand-off": replacement.hand_off,
    "latency": replacement.latency,
    "recovery": replacement.recovery,
    "growth": growth.growth,
}
