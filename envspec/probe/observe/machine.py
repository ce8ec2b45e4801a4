"""What this process is allowed, and the settings that it runs under."""

import glob
import math
import os
import platform
import re
import resource
import socket
import sys
from contextlib import suppress

from ...core.privacy import shown_value
from ...core.variables import affects_gpu_work
from ..observation import Machine
from ..watch.cpus import allowed_cpus


def describe_machine() -> Machine:
    memlock, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    model = re.search(r"^model name\s*: (.*)", _read_text("/proc/cpuinfo"), re.MULTILINE)
    ports = glob.glob("/sys/class/infiniband/*/ports/*/state")
    return Machine(
        host=socket.gethostname(),
        cpu=model.group(1) if model else platform.machine(),
        cpus=allowed_cpus(),
        probe_python=sys.version,
        shm=_shared_memory(),
        memlock=math.inf if memlock == resource.RLIM_INFINITY else memlock,
        # Each path is /sys/class/infiniband/ADAPTER/ports/N/state.
        rdma=sorted({path.split("/")[4] for path in ports if "ACTIVE" in _read_text(path)}),
        settings={
            name: shown_value(name, value) for name, value in os.environ.items() if affects_gpu_work(name)
        },
    )


def _shared_memory() -> float:
    """Return the size of /dev/shm in bytes: infinity if it has no limit, and 0 if it is missing."""
    with suppress(OSError):
        status = os.statvfs("/dev/shm")
        return status.f_blocks * status.f_frsize or math.inf
    return 0


def _read_text(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as stream:
        return stream.read(1 << 14)
    return ""
