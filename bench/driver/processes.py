"""What the kernel knows of a process: its descendants, CPU time, memory and connections."""

import contextlib
import os
import re
import time
from pathlib import Path

GONE = (FileNotFoundError, ProcessLookupError)


def tree(root):
    """Return the pids of a process and of its living descendants, parents first."""
    children = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(*GONE):
            state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(pid))
    pids = [root]
    for pid in pids:
        pids.extend(children.get(pid, []))
    return pids


def cpu_seconds(pids):
    """Return the time on a CPU of all their threads, past and present, to the nanosecond."""
    # The clock's id is what clock_getcpuclockid(3) computes, which Python does not offer.
    return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in pids) / 1e9


def memory(pids, *fields, file="smaps_rollup"):
    """Return the sum of these fields of a file in /proc/PID, in bytes."""
    text = "".join(Path(f"/proc/{pid}/{file}").read_text() for pid in pids)
    sizes = re.findall(rf"^(?:{'|'.join(fields)}):\s+(\d+) kB", text, re.MULTILINE)
    return 1024 * sum(map(int, sizes))


def clients(pids, port):
    """Return the client's port of each connection to `port` that one of these processes holds."""
    held = set()
    for pid in pids:
        with contextlib.suppress(*GONE):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(*GONE):
                    held.add(os.readlink(descriptor))
    sockets = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
    return {
        int(remote[-4:], 16)
        for _, local, remote, _, _, _, _, _, _, inode, *_ in sockets
        if int(local[-4:], 16) == port and f"socket:[{inode}]" in held
    }
