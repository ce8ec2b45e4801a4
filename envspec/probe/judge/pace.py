"""How fast the machine itself was. A stored baseline needs this, and paired runs do not.

After each run, observe/control.py times a fixed loop, and `control` is the seconds of one pass.
"""

from statistics import median, pstdev
from typing import List, Optional, Sequence

from ..observation import Observation, Run

# The clock moves the loop by about a tenth either way. A neighbour on the core adds 60% or more.
SLOWER = 1.25
_FEWEST_RUNS = 5
# A job that wants less of a CPU than this, or whose runs agree this closely, does not follow the CPU's speed.
_MOSTLY_WAITING_CPUS, _STEADY_SHARE = 0.25, 0.005


def runs_to_count(runs: List[Run]) -> List[Run]:
    """Keep the runs that had a fast loop before and after them, if enough would remain.

    No run is dropped for its own result, so that a job that is slow at times keeps its slow runs.
    """
    times = _control_times(runs)
    if not times or is_steady([run.samples[0] for run in runs]):
        return runs
    full_speed = sorted(times)[len(times) // 50]  # the very best time may be a moment of turbo
    fast_after = [seconds <= full_speed * SLOWER for seconds in times]
    fast_before = [True, *fast_after]  # the loop after one run is also the loop before the next
    kept = [run for run, before, after in zip(runs, fast_before, fast_after) if before and after]
    return kept if len(kept) >= _FEWEST_RUNS else runs


def median_control(runs: Sequence[Run]) -> Optional[float]:
    times = _control_times(runs)
    return median(times) if times else None


def _control_times(runs: Sequence[Run]) -> List[float]:
    """List the loop's seconds after each run. Empty if any run lacks them, or the job mostly waits."""
    times = [run.control for run in runs if run.control]
    if len(times) < len(runs) or median(run.busy for run in runs) <= _MOSTLY_WAITING_CPUS:
        return []
    return times


def is_steady(samples: Sequence[float]) -> bool:
    """Whether the samples agree so closely that they cannot have depended on a CPU that others were using."""
    return pstdev(samples) <= _STEADY_SHARE * abs(median(samples))


def control_conditions(observation: Observation) -> str:
    """Name the CPU and the build of Python, since another of either gives the loop another speed."""
    machine = observation.first.machine
    return f"{machine.cpu}; Python {machine.probe_python}"
