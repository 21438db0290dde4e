"""Reads the command line, runs the sections, and writes the tables, the samples and the chart."""

import argparse
import http.client
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

from . import chart, install, machine, report
from .paths import EXAMPLES, OUTPUT
from .peers import SERVERS
from .progress import Failure, progress
from .sections import SECTIONS

ERRORS = (Failure, OSError, http.client.HTTPException, subprocess.SubprocessError)
DESCRIPTION = """\
Run tine beside its peers, on loopback, and judge it against its targets.

Installs missing Debian packages, and builds the rest under target/. Progress goes to standard
error and Markdown to standard output. The exit status is 1 if something could not be measured;
a missed target is only reported."""


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse():
    sections = (f"  {name:14} {run.__doc__.splitlines()[0]}" for name, run in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=DESCRIPTION,
        epilog="\n".join(["sections:", *sections, "", "servers:", "  " + " ".join(SERVERS)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", metavar="SECTION", nargs="*", help="what to measure (default: all)")
    add("--rounds", metavar="N", type=positive, default=9, help="of each measure (default: 9)")
    add("--seconds", metavar="N", type=positive, default=1, help="of load per round (default: 1)")
    add("--reloads", metavar="N", type=positive, default=10, help="in `reload` (default: 10)")
    add("--only", metavar="SERVER,...", default=",".join(SERVERS), help="leave out other servers")
    add("--no-build", dest="build", action="store_false", help="install and build nothing")
    add("--examples", metavar="DIR", type=Path, help="has the examples, as built")
    add("--output", metavar="DIR", type=Path, default=OUTPUT, help="(default: target/bench)")
    options = parser.parse_intermixed_args()

    options.sections = list(dict.fromkeys(options.sections or SECTIONS))
    options.only = set(options.only.split(","))
    options.builds_examples = options.examples is None
    options.examples = (options.examples or EXAMPLES).resolve()
    for given, known in (options.sections, SECTIONS), (options.only, SERVERS):
        if unknown := set(given) - set(known):
            parser.error(f"unknown: {', '.join(sorted(unknown))} (choose from {', '.join(known)})")
    return options


def measure(options):
    """Return the results and the failures, by section. One that fails does not stop the others."""
    results, failures = {}, {}
    for index, name in enumerate(options.sections, 1):
        progress(f"[{index}/{len(options.sections)}] {name}")
        start = time.monotonic()
        try:
            result = SECTIONS[name](options)
        except ERRORS as error:
            failures[name] = str(error)
            progress(f"error: {name}: {error}")
            continue
        if result:
            results[name] = result
            progress(f"  took {time.monotonic() - start:.0f} s")
            print(result.markdown(), flush=True)
        else:
            progress("  --only leaves it no server")
    return results, failures


def save(options, setting, results, failures):
    samples = {name: result.samples for name, result in results.items()}
    record = {"setting": setting, "sections": samples, "failures": failures}
    stem = options.output / time.strftime("%Y%m%d-%H%M%S")
    for suffix, text in (".json", json.dumps(record, indent=1)), (".svg", chart.draw(samples)):
        if text:
            stem.with_suffix(suffix).write_text(text + "\n")
            progress(f"wrote {stem}{suffix}")


def run(options):
    install.prepare(options)
    machine.claim()
    options.output.mkdir(parents=True, exist_ok=True)
    setting = f"{machine.describe()}. Rounds: {options.rounds}, of {options.seconds} s"
    print(f"{setting}. A figure is a median, with its range in brackets.\n", flush=True)
    results, failures = measure(options)
    print(report.summary(results, failures), flush=True)
    save(options, setting, results, failures)
    if failures:
        raise Failure(f"could not measure: {', '.join(failures)}")


def main():
    # Leave by an exception, which ends the servers on its way.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        run(parse())
    except ERRORS as error:
        return f"error: {error}"
