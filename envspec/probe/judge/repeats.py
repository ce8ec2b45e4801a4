"""What to measure once more, for a baseline or against one."""

from typing import List, Optional

from ..baseline import Baseline
from ..intervals import NOISY, PASSED, unpaired_loss
from ..observation import Observation
from ..plan import Plan
from . import pace
from .comparison import Compared, Comparison
from .measurements import Measured, summarise_runs

_USUAL_ROUNDS, _MOST_ROUNDS = 3, 40


def choose_repeats(
    observation: Observation, plan: Plan, baseline: Optional[Baseline], saving: bool, patience: float
) -> List[str]:
    """Name the tests and workloads to measure in another round. Empty when the run is complete.

    After the usual rounds, a workload is repeated until it has spent `patience` seconds.
    """
    if observation.rounds >= _MOST_ROUNDS:
        return []
    measurements = summarise_runs(observation, plan)
    names = []
    if saving:
        names = [now.name for now in measurements if _is_too_rough_to_save(now, observation, plan, patience)]
    if baseline:
        judged = Comparison(observation, plan, measurements, baseline).judged
        names += [compared.now.name for compared in judged if _is_in_doubt(compared, observation, patience)]
    return list(dict.fromkeys(names))


def _is_too_rough_to_save(now: Measured, observation: Observation, plan: Plan, patience: float) -> bool:
    early = observation.rounds < _USUAL_ROUNDS
    if not now.workload:
        # The spread within one process understates that between two.
        return early and observation.device == "cuda"
    spent = _seconds_spent(now, observation)
    # A baseline that lay wholly within one slow spell of the machine would spoil every later comparison.
    if now.control and not pace.is_steady(now.samples) and spent < patience / 3:
        return True
    # Its own noise may take up half the limit, which leaves the other half to the runs that follow.
    against_itself = unpaired_loss(now.samples, now.samples, now.better)
    return against_itself.outcome(plan.max_regression / 2) != PASSED and (early or spent < patience)


def _is_in_doubt(compared: Compared, observation: Observation, patience: float) -> bool:
    """Whether to measure it again: a regression to confirm it in new processes, and noise to settle it."""
    if observation.rounds < _USUAL_ROUNDS:
        return compared.outcome != PASSED
    has_time = compared.now.workload and _seconds_spent(compared.now, observation) < patience
    return compared.outcome == NOISY and has_time


def _seconds_spent(workload: Measured, observation: Observation) -> float:
    return sum(run.seconds for run in observation.runs(workload.name) if run.rank == 0)
