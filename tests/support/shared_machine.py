"""A simulated virtual machine: its clock drifts, and it drops to about half speed for seconds at a time.

The probe's own code decides how often to run and judges the runs. Only the running is simulated.
"""

import bisect
import itertools
import math
import random
from unittest import mock

from envspec.probe.judge.repeats import choose_repeats
from envspec.probe.observation import Run
from envspec.probe.observe import workloads
from envspec.probe.observe.team import Team
from envspec.probe.plan import NO_PLAN, PlannedWorkload
from tests.support.observations import Judged, as_record, baseline_of, observation, rank

WORKLOAD = PlannedWorkload("job", ["job"], metric="(.*)", better="higher", min=None, max=None, timeout=600)
PLAN = NO_PLAN._replace(workloads=[WORKLOAD])
SLOW = 1.8


class SharedMachine:
    def __init__(self, slow_share, spell_seconds=3.0, seed=0):
        self._random, self._clock, self._flips = random.Random(seed), 0.0, [0.0]
        self._means = (spell_seconds * (1 - slow_share) / slow_share, spell_seconds)
        self.python = "3.11.9"
        self.pace = None  # set, it holds the CPU at so many times slower

    def _pace_at(self, moment):
        while self._flips[-1] <= moment:
            mean = self._means[(len(self._flips) - 1) % 2]
            self._flips.append(self._flips[-1] + self._random.expovariate(1 / mean))
        clock = 1 + 0.07 * math.sin(moment / 20)
        return self.pace or clock * (1 if bisect.bisect(self._flips, moment) % 2 else SLOW)

    def _run(self, seconds):
        started = self._clock
        for _ in range(10):
            self._clock += seconds / 10 * self._pace_at(self._clock)
        took = (self._clock - started) * self._random.gauss(1, 0.025)
        control = 3e-4 * self._pace_at(self._clock) * self._random.gauss(1, 0.04)
        return Run(samples=[1 / took], seconds=took, control=control, busy=1)

    def _observe(self, seconds, baseline):
        self._clock += 10
        one = rank(count=0, probe_python=self.python) | {"driver": {}}
        seen, runs = as_record(observation(one, tests=["job"]) | {"device": "cpu"}), []
        with (
            mock.patch.object(workloads, "_run_once", lambda *_, **__: self._run(seconds)),
            mock.patch.object(workloads, "progress"),
        ):
            for rounds in itertools.count(1):
                runs += workloads.run_workloads([WORKLOAD], 5, {}, Team())
                seen = seen._replace(ranks=[seen.first._replace(runs=runs)], rounds=rounds)
                if not choose_repeats(seen, PLAN, baseline, saving=baseline is None, patience=60):
                    break
        self.spent = sum(run.seconds for run in runs)
        return seen

    def baseline(self, seconds):
        return baseline_of(self._observe(seconds, None), PLAN)

    def verify(self, seconds, baseline):
        return Judged(self._observe(seconds, baseline), PLAN, baseline)
