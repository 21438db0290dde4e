"""Installs and builds the programs that a run needs, and makes its certificate."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .paths import (
    BENCH,
    CARGO_TARGET,
    CERTIFICATE,
    EXAMPLES,
    KEY,
    NODE_MODULES,
    PEERS,
    ROOT,
    TARGET,
    VENV,
)
from .progress import Failure, progress

TLS_SECTIONS = set(
    "https handshake tls-memory tls-download reload-tls reload-http2 hand-off-tls work".split()
)
# A program or a file, its Debian package, and the servers or sections that need it (None for all).
DEBIAN = [
    ("wrk", "wrk", None),
    ("h2load", "nghttp2-client", {"http2", "grpc", "work", "bodies"}),
    ("valgrind", "valgrind", {"work"}),
    ("strace", "strace", {"work"}),
    ("redis-server", "redis-server", {"fleet", "store", "resume", "defaults"}),
    ("openssl", "openssl", TLS_SECTIONS),
    ("nginx", "nginx-light", {"nginx"}),
    ("haproxy", "haproxy", {"haproxy", "haproxy-idle-close"}),
    ("node", "nodejs", {"node"}),
    (NODE_MODULES / "ws", "node-ws", {"node"}),
]


def find(program):
    """Return the program's path, or None. Servers live in sbin, which few users have in PATH."""
    if isinstance(program, Path):
        return program if program.exists() else None
    return shutil.which(program) or shutil.which(program, path="/usr/local/sbin:/usr/sbin")


def prepare(options):
    chosen = options.only.union(options.sections)
    if options.build:
        install_debian(missing(chosen).values())
    if absent := missing(chosen):
        raise Failure(
            f"cannot find {', '.join(map(str, absent))} (on Debian: apt-get install "
            f"{' '.join(absent.values())}; or leave servers out with --only)"
        )
    if options.build:
        build(options)
    if TLS_SECTIONS & chosen:
        make_certificate()


def missing(chosen):
    needed = ((name, package) for name, package, users in DEBIAN if not users or users & chosen)
    return {name: package for name, package in needed if not find(name)}


def install_debian(packages):
    if packages and find("apt-get"):
        apt = ["sudo"] * (os.geteuid() != 0) + ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        call(*apt, "update", "-qq")
        call(*apt, "install", "-y", "-qq", "--no-install-recommends", *packages)


def build(options):
    if "gunicorn" in options.only:
        if not (VENV / "bin/pip").exists():
            call(sys.executable, "-m", "venv", VENV)
        call(VENV / "bin/pip", "install", "--quiet", "--requirement", PEERS / "requirements.txt")
    cargo = ["cargo", "build", "--release", "--locked", "--target-dir"]
    call(*cargo, CARGO_TARGET, "--manifest-path", BENCH / "Cargo.toml")
    if options.builds_examples:
        # One at a time, or the demo would get the features of the other.
        demo = [*cargo, TARGET, "--package", "tine", "--example", "demo"]
        if TLS_SECTIONS.intersection(options.sections):
            call(*demo, "--features", "tls")
            # Unlinked first: rename(2) does nothing if both names are links to one file.
            (EXAMPLES / "demo-tls").unlink(missing_ok=True)
            (EXAMPLES / "demo").rename(EXAMPLES / "demo-tls")
        call(*demo)
        if "axum_demo" in options.only:
            axum_demo = "--package tine-axum-demo --example axum_demo -F tower,tine/tls"
            call(*cargo, TARGET, *axum_demo.split())
        if {"compared", "compared-plain"} & options.only:
            call(*cargo, TARGET, *"--package tine-axum-demo --bin compared -F bench".split())
            shutil.copy(TARGET / "release/compared", EXAMPLES)
        if {"fleet", "resume"}.intersection(options.sections):
            call(*cargo, TARGET, *"--package tine --example chat -F redis".split())


def make_certificate():
    CERTIFICATE.parent.mkdir(parents=True, exist_ok=True)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    # rustls refuses an authority's certificate from a server, and openssl makes one by default.
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    call(*request.split(), *extensions.split(), "-keyout", KEY, "-out", CERTIFICATE)


def call(*command):
    line = " ".join(map(str, command))
    progress(f"$ {line}")
    if not find(command[0]):
        raise Failure(f"cannot find {command[0]}: install it")
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode != 0:
        raise Failure(f"`{line}` failed")
