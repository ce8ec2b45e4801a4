"""Ends a workload's processes if the probe is killed, and so cannot end them itself."""

import os
import subprocess
import sys
from contextlib import contextmanager
from typing import Dict, Iterator

_MARK = "ENVSPEC_RUN"
# Its input closes when the probe ends in any way. It then kills whatever has inherited the mark, even a
# process that has left its session, as torchrun's workers do. It goes on until a pass finds none.
_REAPER = """
import contextlib, glob, os, signal, sys
sys.stdin.read()
for attempt in range(100):
    found = False
    for path in glob.glob("/proc/[0-9]*/environ"):
        with contextlib.suppress(OSError), open(path, "rb") as variables:
            if sys.argv[1].encode() in variables.read().split(bytes(1)):
                os.kill(int(path.split("/")[2]), signal.SIGKILL)
                found = True
    if not found:
        break
"""


@contextmanager
def reaping() -> Iterator[Dict[str, str]]:
    """Give a variable for the workloads. No process that inherits it outlives the block, or the probe."""
    mark = os.urandom(8).hex()
    command = [sys.executable, "-IS", "-c", _REAPER, f"{_MARK}={mark}"]
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
    ):
        yield {_MARK: mark}
