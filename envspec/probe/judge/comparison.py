"""Each measurement of a run beside its like in a baseline, which was stored or was measured in turns."""

from typing import Dict, List, NamedTuple, Optional, Sequence

from ..baseline import Baseline, StoredMeasurement
from ..catalogue import GROUP_TESTS, TESTS
from ..intervals import FEWEST_PAIRS, NOISY, Loss, paired_loss, unpaired_loss
from ..observation import Observation
from ..plan import Plan
from . import pace
from .conditions import hardware_of
from .measurements import Measured

# On the CPU the built-in tests last milliseconds, and a busy neighbour alone moves them by more than a tenth.
_CPU_LIMIT = 0.5
_HOST_BOUND_LIMIT = 0.2


class Compared(NamedTuple):
    now: Measured
    before: StoredMeasurement
    limit: float
    loss: Loss
    outcome: str
    slowdown: float = 1  # how many times longer the control loop took than for the baseline


class Comparison:
    def __init__(
        self, observation: Observation, plan: Plan, measurements: Sequence[Measured], baseline: Baseline
    ) -> None:
        """Match each measurement with the baseline's, and judge them. Other hardware gives no matches."""
        self.observation = observation
        self.plan = plan
        self.measurements = measurements
        self.baseline = baseline
        # By name, the baseline's measurements that were taken in the same way as this run's.
        self.counterparts: Dict[str, StoredMeasurement] = {}
        self.judged: List[Compared] = []
        if hardware_of(observation) != baseline.hardware:
            return
        stored = {before.name: before for before in baseline.measurements}
        compare = _compare_pairs if observation.paired else self._compare_with_stored
        for now in measurements:
            before = stored.get(now.name)
            if before is None or not _are_alike(now, before):
                continue
            self.counterparts[now.name] = before
            limit = _choose_limit(now, observation.device, plan.max_regression)
            if limit is not None:
                self.judged.append(compare(now, before, limit))

    def _compare_with_stored(self, now: Measured, before: StoredMeasurement, limit: float) -> Compared:
        """Compare the samples, and widen the interval by what the machine's own speed may have done.

        A job may follow the CPU's speed or not, so the interval covers both cases.
        """
        loss = unpaired_loss(before.samples, now.samples, now.better)
        slowdown = self._slowdown(now, before)
        # A neighbour may hurt a job more than it hurts the loop.
        allowance = slowdown**2 if slowdown > pace.SLOWER else slowdown
        at_old_speed = unpaired_loss(
            before.samples, _speed_up(now.samples, allowance, now.better), now.better
        )
        if slowdown > 1 and not pace.is_steady(now.samples):
            loss = loss._replace(low=min(loss.low, at_old_speed.low))
        # A faster CPU may hide a regression. On a GPU this is skipped, since the CPU seldom matters.
        if slowdown < 1 and self.observation.device == "cpu" and not pace.is_steady(before.samples):
            loss = loss._replace(high=max(loss.high, at_old_speed.high))
        return Compared(now, before, limit, loss, loss.outcome(limit), slowdown)

    def _slowdown(self, now: Measured, before: StoredMeasurement) -> float:
        """Say how many times longer the loop took than for the baseline, or 1 if that is unknown."""
        timed_by = self.baseline.conditions_of(before).control_conditions
        if now.control and before.control and timed_by == pace.control_conditions(self.observation):
            return now.control / before.control
        return 1


def _compare_pairs(now: Measured, before: StoredMeasurement, limit: float) -> Compared:
    loss = paired_loss(before.samples, now.samples, now.better)
    # A run that failed on one side leaves the later samples without their partners.
    has_enough_pairs = len(before.samples) == len(now.samples) >= FEWEST_PAIRS
    return Compared(now, before, limit, loss, loss.outcome(limit) if has_enough_pairs else NOISY)


def _are_alike(now: Measured, before: StoredMeasurement) -> bool:
    # A metric's unit is only a label. It tells just whether a workload may have been timed instead.
    same_unit = now.unit == before.unit or (now.workload and "s" not in (now.unit, before.unit))
    return same_unit and (now.better, now.size) == (before.better, before.size)


def _choose_limit(measured: Measured, device: str, max_regression: float) -> Optional[float]:
    """Give the largest loss that passes, as a share. None for what is only shown beside its baseline."""
    if measured.same_as:
        return None  # it repeats another test's samples, which are judged there
    if measured.workload:
        return max_regression
    if device == "cpu":
        # Tests of several devices share the same cores here, so their speed says little.
        return None if measured.name in GROUP_TESTS else max(max_regression, _CPU_LIMIT)
    if TESTS[measured.name].host_bound:
        return max(max_regression, _HOST_BOUND_LIMIT)
    return max_regression


def _speed_up(samples: Sequence[float], factor: float, better: str) -> List[float]:
    """Improve each sample by the factor. A negative one improves by moving the other way."""
    grows = better == "higher"
    return [sample * factor if grows == (sample > 0) else sample / factor for sample in samples]
