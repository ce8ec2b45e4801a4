"""One verify run from start to end, on one rank."""

import itertools
from statistics import median
from typing import Callable, Dict, List, Sequence, Set

from ...core.wording import FRAMEWORK_TITLES
from ..catalogue import GROUP_TESTS, TESTS
from ..observation import OPEN, DriverSurvey, LoadedStack, MissingRank, Observation, RankObservation, Run
from ..options import Options
from ..plan import Plan
from ..protocol import DescribeFramework, SurveyDriver
from ..records import from_json, to_json
from ..report import progress
from ..worker.loaded import installed_packages
from .bench import IMPORT_SECONDS, Bench, BenchDevice
from .builtin import run_collectives, run_device_tests, run_side_by_side
from .interpreter import choose_interpreter
from .machine import describe_machine
from .packages import PackageRunner
from .reaper import reaping
from .team import Team
from .use import watching_use
from .workloads import run_workloads, workload_environment

_OUTPUT_KEPT = 1 << 18  # of each end of a run's output


def select_tests(options: Options, plan: Plan) -> List[str]:
    """List the built-in tests and the workloads to run. A test that has a floor runs even with --quick."""
    if options.only:
        return [name for name in (*TESTS, *plan.workload_names) if name in options.only]
    if options.quick:
        return [name for name in TESTS if TESTS[name].quick or name in plan.floors] + plan.workload_names
    return [*TESTS, *plan.workload_names]


class Session:
    """Runs the tests on one rank, which is one probe process of a job. Rank 0 collects all results.

    The bench starts the worker processes that run the tests, and the team connects the ranks.
    """

    def __init__(self, options: Options, plan: Plan, team: Team) -> None:
        self._options, self._plan, self._team = options, plan, team
        self._python = choose_interpreter(options.python, plan)
        self._bench = Bench(options, self._python.path, one_machine=team.size == 1)
        self._packages = PackageRunner(self._bench, self._python, plan)
        self._used_by_workloads: Set[int] = set()
        self._runs: List[Run] = []
        # The latest observation that each rank sent. Only rank 0 gets those of the other ranks. If a rank
        # dies in a later round, its earlier observation stays here, so its results are still reported.
        self._latest_by_rank: Dict[int, RankObservation] = {}

    def observe(self, choose_repeats: Callable[[Observation], Sequence[str]]) -> Observation:
        """Run the selected tests, and then repeat those that `choose_repeats` names, until it names none.

        One pass over the tests is a round. Each round starts new worker processes, as a later `verify` would.
        """
        names = select_tests(self._options, self._plan)
        try:
            rank = self._survey()
            rank = rank._replace(packages=self._packages.load_all(rank.stack, has_gpu=bool(rank.driver.gpus)))
            with reaping() as mark:
                env = {**workload_environment(self._python.path, self._options.device), **mark}
                for rounds in itertools.count(1):
                    self._measure(rank, names, env, first_round=rounds == 1)
                    rank = rank._replace(used_by_workloads=sorted(self._used_by_workloads))
                    observation = self._gather(rank, rounds)
                    # Rank 0 has all the results, so it chooses the repeats and tells the other ranks.
                    names = self._team.share(choose_repeats(observation) if self._team.rank == 0 else None)
                    if not names:
                        break
            return observation
        finally:
            self._bench.clear()

    def _gather(self, rank: RankObservation, rounds: int) -> Observation:
        """Send this rank's runs to rank 0, and return the observation so far. Rank 0's covers every rank."""
        self._runs = [_shorten_output(run) for run in self._runs]
        if self._options.paired:
            self._runs = [_as_half_of_a_pair(run) for run in self._runs]
        for number, fields in self._team.gather(to_json(rank._replace(runs=self._runs))).items():
            self._latest_by_rank[number] = from_json(RankObservation, fields)
        return Observation(
            device=self._options.device,
            size=self._team.size,
            ranks=[self._latest_by_rank[number] for number in sorted(self._latest_by_rank)],
            tests=select_tests(self._options, self._plan),
            only=self._options.only,
            rounds=rounds,
            missing=[MissingRank(number, why) for number, why in self._team.missing.items()],
            paired=self._options.paired,
        )

    def _survey(self) -> RankObservation:
        """Describe the machine, the driver and the framework, before any test runs."""
        rank = RankObservation(self._team.rank, describe_machine(), self._python)
        if self._bench.on_cpu:
            return rank._replace(stack=self._choose_stack(gpu_count=0))
        worker = self._bench.start_worker(self._bench.environment())
        answer = worker.ask(SurveyDriver(), self._options.timeout)
        worker.close()
        driver = answer.driver if answer.run.status == "ok" else DriverSurvey(failure=answer.run)
        rank = rank._replace(driver=driver, stack=self._choose_stack(len(driver.gpus)))
        return rank._replace(left_to_others=self._gpus_left_to_other_ranks(rank))

    def _choose_stack(self, gpu_count: int) -> LoadedStack:
        """Choose the framework to test, import it, and describe what it loaded.

        The spec's framework is chosen if it is installed. Otherwise take the first that is a GPU build or
        fails to import, since a CPU build beside it may only load data. If all are CPU builds, take the
        first. The result has no name if no framework is installed.
        """
        candidates = self._python.frameworks
        if self._plan.framework in candidates:
            candidates = [self._plan.framework]
        cpu_builds = []
        for name in candidates:
            self._bench.clear()
            stack = self._inspect_framework(name, gpu_count)
            if stack.gpu_build or stack.failure:
                return stack
            cpu_builds.append(stack)
        if not cpu_builds:
            return LoadedStack(python=self._python.version, packages=installed_packages(self._python.folders))
        if len(cpu_builds) > 1:  # the last one tried is still loaded, so go back to the first
            self._bench.clear()
            self._bench.framework = cpu_builds[0].name
        return cpu_builds[0]

    def _inspect_framework(self, name: str, gpu_count: int) -> LoadedStack:
        """Import the framework in a new worker, and describe what that loaded or how it failed."""
        progress(f"importing {FRAMEWORK_TITLES[name]} with {self._python.path}")
        self._bench.framework = name
        worker = self._bench.start_worker(self._bench.environment())
        [imported] = self._bench.import_framework([worker])
        if not worker.alive:
            return LoadedStack(name, failure=imported)
        answer = worker.ask(DescribeFramework(self._plan.sonames), IMPORT_SECONDS)
        if not worker.alive:
            return LoadedStack(name, failure=answer.run)
        # A worker for device tests must see only one GPU. With at most one GPU, this worker qualifies, so
        # keep it and save a second import.
        if gpu_count <= 1:
            self._bench.spare = worker
        else:
            worker.close()
        return answer.stack._replace(name=name)

    def _gpus_left_to_other_ranks(self, rank: RankObservation) -> List[int]:
        """List the ordinals of the GPUs that other ranks test. Ranks with the same GPUs divide them up."""
        gpus = rank.driver.gpus
        view = [rank.machine.host, [[gpu.pci, gpu.selector] for gpu in gpus]]
        # Rank 0 gathers what each rank sees, and sends the whole list back to all.
        views = self._team.share(sorted(self._team.gather(view).items()))
        sharing = [number for number, other_view in views if other_view == view]
        tested_here = gpus[sharing.index(rank.rank) :: len(sharing)]
        return [gpu.ordinal for gpu in gpus if gpu not in tested_here]

    def _measure(
        self, rank: RankObservation, names: Sequence[str], env: Dict[str, str], first_round: bool
    ) -> None:
        """Run one round of the named tests: on each device, on all devices, and then the workloads.

        `env` holds the workloads' variables.
        """
        if self._bench.on_cpu:
            devices = [BenchDevice(0)]
            usable = rank.stack.imported
        else:
            devices = [BenchDevice(gpu.ordinal, gpu) for gpu in rank.gpus]
            usable = bool(devices) and rank.stack.gpu_build
        if usable:
            self._runs += run_device_tests(self._bench, devices, names)
        all_healthy = self._team.all(usable and not any(map(_rules_out_group_tests, self._runs)))
        if all_healthy and any(name in GROUP_TESTS for name in names):
            self._measure_together(devices, names)
        self._bench.clear()
        self._runs += self._packages.run_tests(rank.packages, devices, names)

        workloads = [workload for workload in self._plan.workloads if workload.name in names]
        if workloads and self._team.all(bool(devices)):
            times = self._options.workload_runs
            # With no framework, no built-in test proves that a GPU works, so watch if the workloads use one.
            with watching_use(() if rank.stack.name else rank.gpus) as used:
                self._runs += run_workloads(workloads, times, env, self._team, first_round)
            self._used_by_workloads |= used

    def _measure_together(self, devices: List[BenchDevice], names: Sequence[str]) -> None:
        """Run the tests that need several devices. On the CPU, two processes stand in for them."""
        if self._team.size == 1:
            if self._bench.on_cpu:
                devices = [BenchDevice(0), BenchDevice(1)]
            if len(devices) < 2:
                return
        if len(devices) > 1 and "side-by-side" in names:
            self._runs += run_side_by_side(self._bench, devices)
        # MIG instances cannot exchange data with one another.
        has_mig = any(device.gpu.mig for device in devices if device.gpu)
        if self._team.all(not has_mig):
            self._runs += run_collectives(self._bench, self._team, devices, names)


def _rules_out_group_tests(run: Run) -> bool:
    """Whether this run rules out the multi-device tests: a device failed to open, or a built-in test hung."""
    if run.test == OPEN:
        return run.is_broken
    return run.status == "timeout" and not run.workload


def _as_half_of_a_pair(run: Run) -> Run:
    """Reduce the run to one sample. Its partner gauges the machine's speed, so the control loop does not."""
    return run._replace(samples=[median(run.samples)] if run.samples else (), control=None)


def _shorten_output(run: Run) -> Run:
    """Keep only the start and the end of a long output."""
    if len(run.output) <= 2 * _OUTPUT_KEPT:
        return run
    return run._replace(output=run.output[:_OUTPUT_KEPT] + "\n" + run.output[1 - _OUTPUT_KEPT :])
