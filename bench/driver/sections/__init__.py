"""The sections, by name. Each takes the options and returns a Result, or None if it has no server."""

from . import cpu

SECTIONS = {
    "get": cpu.get,
    "pipelined": cpu.pipelined,
    "connect": cpu.connect,
    "pooled": cpu.pooled,
    "axum": cpu.axum,
    "websocket": cpu.websocket,
}
