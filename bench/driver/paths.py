"""Where the benchmark's sources are, and where it puts what it makes."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BENCH = ROOT / "bench"
PEERS = BENCH / "peers"

TARGET = ROOT / "target"
EXAMPLES = TARGET / "release/examples"
OUTPUT = TARGET / "bench"
CARGO_TARGET = OUTPUT / "cargo"
BINARIES = CARGO_TARGET / "release"
CERTIFICATE = OUTPUT / "tls/certificate.pem"
KEY = OUTPUT / "tls/key.pem"
VENV = OUTPUT / "venv"
NODE_MODULES = Path("/usr/share/nodejs")  # Debian's
