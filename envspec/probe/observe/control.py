"""The control loop. It reveals a virtual CPU that another tenant slows down, which no counter shows."""

import os
import time
from contextlib import suppress
from statistics import median
from typing import Optional

_CONTROL_BYTES = bytes(range(256)) * 80
# A block of the loop outlasts a time slice, so it meets any process that shares the CPU. One may also meet
# the pause that a cgroup's quota owes the workload itself, hence the median.
_BLOCKS, _BLOCK_SECONDS = 3, 0.008


def time_control_loop(cpu: Optional[int] = None) -> float:
    """Measure how fast `cpu` is now, as the seconds that one pass of a fixed loop takes on it.

    Call it after a run, and not beside one, since the run's own threads would slow it in the same way.
    """
    allowed = os.sched_getaffinity(0)
    if cpu is not None and cpu in allowed:
        with suppress(OSError):
            os.sched_setaffinity(0, {cpu})
    try:
        return median(_time_block() for _ in range(_BLOCKS))
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, allowed)


def _time_block() -> float:
    """Repeat the loop for _BLOCK_SECONDS, and return the mean seconds of one pass."""
    started, passes, seconds = time.perf_counter(), 0, 0.0
    while seconds < _BLOCK_SECONDS:
        max(_CONTROL_BYTES)  # no bytecode and no allocation, so an image's tracer or malloc cannot slow it
        passes, seconds = passes + 1, time.perf_counter() - started
    return seconds / passes
