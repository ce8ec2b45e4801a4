"""One measurement for each test. With several GPUs it is the slowest one's, which sets a job's pace."""

from statistics import median
from typing import Dict, List, NamedTuple, Optional, Sequence

from ...core.findings import Direction, Json, Measurement
from ...core.wording import figure, join_present
from ..catalogue import COLLECTIVE_TESTS, MATMUL, TESTS
from ..observation import OPEN, CurvePoint, Observation, Run
from ..plan import Plan, PlannedWorkload
from ..records import to_json
from . import pace, sheets
from .results import group_by


class DeviceSpeed(NamedTuple):
    """One device's result in one test. The report's JSON has these fields."""

    where: str
    rank: int
    gpu: Optional[int]  # None on the CPU, like `model`
    model: Optional[str]
    value: float
    data_sheet: Optional[float]
    throttled: Sequence[str]


class Measured(NamedTuple):
    """The samples of one test or workload from every round, and what the checks need to know of them."""

    name: str
    unit: str
    samples: Sequence[float]
    better: Direction = "higher"
    size: Optional[str] = None
    data_sheet: Optional[float] = None
    remark: str = ""
    control: Optional[float] = None  # the median seconds of the control loop, which gauges the CPU's speed
    # Of a test that runs on each device.
    devices: Sequence[DeviceSpeed] = ()
    gpu: Optional[int] = None  # the slowest
    precision: Optional[str] = None
    same_as: Optional[str] = None  # for `matmul`, the test that gave its samples
    # Of a collective test.
    curve: Sequence[CurvePoint] = ()
    # Of a workload.
    workload: bool = False
    disturbed: int = 0  # how many runs were left out

    @property
    def value(self) -> float:
        return median(self.samples)

    def with_unit(self, value: float) -> str:
        return f"{figure(value)} {self.unit}".rstrip()

    def as_reported(self) -> Measurement:
        """Convert it for the report, with the extra fields of a workload, a collective or a device test."""
        extra: Json = {"size": self.size, "data_sheet": self.data_sheet}
        if self.workload:
            extra = {"workload": True, "control": self.control, "disturbed": self.disturbed}
        elif self.curve:
            axis = "bytes" if self.name == "all-reduce" else "devices"
            extra["curve"] = [{axis: point.scale, "value": point.value} for point in self.curve]
        else:
            extra.update(precision=self.precision, gpu=self.gpu, devices=to_json(self.devices))
        if self.same_as:
            extra["same_as"] = self.same_as
        extra["remark"] = self.remark
        samples = tuple(self.samples)
        return Measurement(self.name, self.value, self.unit, self.better, samples=samples, extra=extra)


def summarise_runs(observation: Observation, plan: Plan) -> List[Measured]:
    """Make one measurement of each test and workload that has usable runs, with `matmul` first."""
    usable = _usable_runs_by_test(observation)
    measurements = []
    # Plain `matmul` repeats, for each GPU, the test of the precision that the GPU trains in, such as
    # `matmul-bf16`. The OPEN run recorded that precision. So one floor holds for unlike GPUs too.
    wanted = {(run.rank, run.gpu, f"{MATMUL}-{run.precision}") for run in observation.runs(OPEN)}
    matmul_runs = [run for runs in usable.values() for run in runs if (run.rank, run.gpu, run.test) in wanted]
    if matmul_runs:
        matmul = _summarise_slowest(MATMUL, matmul_runs, observation, plan)
        test = f"{MATMUL}-{matmul.precision}"
        measurements.append(matmul._replace(same_as=test, remark=f"as {test}"))
    for name in TESTS:
        if name in usable:
            summarise = _summarise_collective if name in COLLECTIVE_TESTS else _summarise_slowest
            measurements.append(summarise(name, usable[name], observation, plan))
    for workload in plan.workloads:
        if workload.name in usable:
            measurements.append(_summarise_workload(workload, usable[workload.name]))
    return measurements


def _usable_runs_by_test(observation: Observation) -> Dict[str, List[Run]]:
    """Group the runs whose speed means something by test.

    That leaves out a wrong or misplaced result, and every run of a workload that sometimes fails.
    """
    runs = observation.runs()
    failing = {run.test for run in runs if run.workload and run.status != "ok"}
    sampled = [run for run in runs if run.samples and run.test not in failing]
    sound = [run for run in sampled if not (run.is_wrong or run.ran_outside(observation.device))]
    return group_by(sound, lambda run: run.test)


def _all_samples(runs: Sequence[Run]) -> List[float]:
    return [sample for run in runs for sample in run.samples]


def _by_device(runs: Sequence[Run]) -> List[List[Run]]:
    return list(group_by(runs, lambda run: (run.rank, run.gpu)).values())


def _summarise_slowest(name: str, runs: Sequence[Run], observation: Observation, plan: Plan) -> Measured:
    """Take the slowest device's samples as the test's, and keep every device's speed beside them."""
    runs_by_device = _by_device(runs)
    speeds = [_device_speed(device_runs, observation, plan) for device_runs in runs_by_device]
    slowest = min(speeds, key=lambda speed: speed.value)
    slowest_runs = runs_by_device[speeds.index(slowest)]
    size = slowest_runs[0].size
    if name == "side-by-side":
        remark = f"of its speed alone, with {size} at once"
    else:
        remark = _describe_share(slowest.value, slowest.data_sheet)
    if len(speeds) > 1 and slowest.where:
        fastest = max(speed.value for speed in speeds)
        among = f"{slowest.where} is the slowest; the fastest has {figure(fastest)}"
        if slowest.value >= 0.98 * fastest:
            among = f"all {len(speeds)} are within 2%"
        remark = join_present("; ", remark, among)
    return Measured(
        name=name,
        unit=TESTS[name].unit,
        samples=_all_samples(slowest_runs),
        size=size,
        data_sheet=slowest.data_sheet,
        remark=remark,
        control=pace.median_control(slowest_runs),
        devices=speeds,
        gpu=slowest.gpu,
        precision=slowest_runs[0].precision,
    )


def _device_speed(runs: Sequence[Run], observation: Observation, plan: Plan) -> DeviceSpeed:
    """Take the median of one device's runs of one test, and put its data sheet's figure beside it."""
    run = runs[0]
    gpus = (gpu for rank in observation.ranks if rank.rank == run.rank for gpu in rank.gpus)
    gpu = next((gpu for gpu in gpus if gpu.ordinal == run.gpu), None)
    return DeviceSpeed(
        where=run.where,
        rank=run.rank,
        gpu=gpu.ordinal if gpu else None,
        model=gpu.name if gpu else None,
        value=median(_all_samples(runs)),
        data_sheet=sheets.peak(gpu, plan, run.test, run.precision) if gpu else None,
        throttled=sorted({reason for repeat in runs for reason in repeat.throttled}),
    )


def _describe_share(value: float, peak: Optional[float]) -> str:
    return f"{value / peak:.0%} of the data sheet's {figure(peak)}" if peak else ""


def _summarise_collective(name: str, runs: Sequence[Run], observation: Observation, plan: Plan) -> Measured:
    """Pool the samples of every round at each point of the curve: a message size, or a count of devices.

    Only the first rank's runs are used, since all ranks report the same times and the first takes part
    at every point.
    """
    rounds = _by_device(runs)[0]
    curve = []
    for points in zip(*(run.curve for run in rounds)):
        curve.append(CurvePoint(points[0].scale, [sample for point in points for sample in point.samples]))
    measured = Measured(name, TESTS[name].unit, _all_samples(rounds), size=rounds[0].size, curve=curve)
    if name != "all-reduce":
        speed_ups = [f"{point.value / curve[0].value:.1f}x on {point.scale}" for point in curve[1:]]
        return measured._replace(remark=", ".join(speed_ups))
    peak = sheets.all_reduce_peak(observation, plan)
    remark = f"bus bandwidth, {measured.size}, over {rounds[0].backend}"
    share = _describe_share(curve[-1].value, peak)
    return measured._replace(data_sheet=peak, remark=join_present("; ", remark, share))


def _summarise_workload(workload: PlannedWorkload, runs: List[Run]) -> Measured:
    """Pool the workload's samples, leaving out the runs that a slow CPU disturbed."""
    kept = pace.runs_to_count(runs)
    disturbed = len(runs) - len(kept)
    remark = f"without {disturbed} of {len(runs)} runs, in which the CPU itself was slow"
    return Measured(
        name=workload.name,
        unit=workload.unit if workload.metric else "s",
        samples=_all_samples(kept),
        better=workload.better,
        remark=remark if disturbed else "",
        workload=True,
        control=pace.median_control(kept),
        disturbed=disturbed,
    )
