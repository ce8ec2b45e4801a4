"""Runs the built-in tests: on each device, on several side by side, and on all of them together."""

from statistics import median_high
from typing import Iterator, List, Sequence

from ..catalogue import COLLECTIVE_TESTS, DEVICE_TESTS, MATMUL
from ..observation import ABANDONED, OPEN, Run
from ..protocol import MeasureAgain, OpenDevice, Rendezvous, RunCollectiveTest, RunDeviceTest
from ..report import progress
from .bench import Bench, BenchDevice
from .control import time_control_loop
from .team import Team
from .workers import Worker, ask_together

# A device is given up after this many failures in a row. A hang counts twice, since it costs its whole limit.
_MOST_STRIKES = 4
_STRIKES = {"skipped": 0, "failed": 1, "crashed": 1, "timeout": 2}
_TWO_CPU_DEVICES = " --xla_force_host_platform_device_count=2"


def run_device_tests(bench: Bench, devices: Sequence[BenchDevice], names: Sequence[str]) -> Iterator[Run]:
    """Run the named single-device tests on each device in turn, so that no device slows another."""
    if not any(name in DEVICE_TESTS or name == MATMUL for name in names):
        return
    bench.prepare(devices)
    for device in devices:
        progress(f"testing GPU {device.ordinal}: {device.gpu.name}" if device.gpu else "testing on the CPU")
        for run in _test_device(bench, device, names):
            if bench.on_cpu:
                run = run._replace(busy=1, control=time_control_loop())
            yield run._replace(gpu=device.ordinal)


def _test_device(bench: Bench, device: BenchDevice, names: Sequence[str]) -> Iterator[Run]:
    """Run the named tests on one device. Yield the run that opened the device, and then each test's run."""
    opened = bench.opened[device]
    yield opened._replace(test=OPEN)
    if opened.status != "ok":
        return
    # Plain `matmul` stands for the test of the precision that this device trains in.
    wanted = {f"{MATMUL}-{opened.precision}" if name == MATMUL else name for name in names}
    strikes = 0
    for name in DEVICE_TESTS:
        if name not in wanted:
            continue
        # A failure ends the worker. It is replaced, until too many tests in a row have failed.
        if strikes < _MOST_STRIKES:
            bench.prepare([device])
        if not bench.is_ready(device):
            yield Run(name, status="untried", why="the tests before it kept failing")
            continue
        run = bench.ask(bench.workers[device], RunDeviceTest(name, bench.pace))
        strikes = 0 if run.status == "ok" else strikes + _STRIKES[run.status]
        yield run._replace(test=name)


def run_side_by_side(bench: Bench, devices: Sequence[BenchDevice]) -> List[Run]:
    """Time the training step on each device alone, then on all at once.

    Each sample is a percentage of that device's speed alone.
    """
    progress(f"running {len(devices)} jobs side by side")
    bench.prepare(devices)
    if not all(map(bench.is_ready, devices)):
        return [Run("side-by-side", status="untried", why="a device did not open")]
    workers = [bench.workers[device] for device in devices]
    alone = [bench.ask(worker, RunDeviceTest("train-step", bench.pace)) for worker in workers]
    if any(run.status != "ok" for run in alone):
        return _label_runs("side-by-side", devices, _abandon_successes(alone))
    together = ask_together(workers, [MeasureAgain(bench.pace)] * len(workers), bench.options.timeout)
    runs = []
    for answer, run_alone in zip(together, alone):
        percentages = [100 * sample / median_high(run_alone.samples) for sample in answer.run.samples]
        runs.append(answer.run._replace(samples=percentages, size=f"{len(workers)} jobs"))
    return _label_runs("side-by-side", devices, runs)


def run_collectives(
    bench: Bench, team: Team, devices: Sequence[BenchDevice], names: Sequence[str]
) -> List[Run]:
    """Run the named tests in which devices exchange data, such as all-reduce.

    Each test runs either with one process for each device, or in one process that drives all the devices.
    """
    is_torch = bench.framework == "torch"
    wanted = [name for name in COLLECTIVE_TESTS if name in names]
    if not is_torch:
        wanted = [name for name in wanted if not COLLECTIVE_TESTS[name].torch_only]
    multi_process = [name for name in wanted if not COLLECTIVE_TESTS[name].one_process]
    if team.size > 1:  # under a launcher, each probe brings one device
        return _run_as_ranks(bench, team, devices[:1], multi_process)
    # On one machine, JAX and TensorFlow drive all the devices from one process.
    if not is_torch:
        multi_process = []
    runs = _run_as_ranks(bench, team, devices, multi_process)
    return runs + [
        _run_in_one_process(bench, devices[0], name) for name in wanted if name not in multi_process
    ]


def _run_in_one_process(bench: Bench, first: BenchDevice, name: str) -> Run:
    """Run a collective test in a single worker that sees every device."""
    progress(f"measuring {name}")
    request = RunCollectiveTest(name, bench.pace)
    # On the CPU the existing worker is reused. JAX needs a new worker, with a flag for two CPU devices.
    if bench.on_cpu and bench.framework != "jax":
        bench.prepare([first])
        if bench.is_ready(first):
            return bench.ask(bench.workers[first], request)._replace(test=name)
    bench.clear()
    env = bench.environment()
    if bench.on_cpu:
        env["XLA_FLAGS"] = env.get("XLA_FLAGS", "") + _TWO_CPU_DEVICES
    worker = bench.start_worker(env)
    [run] = bench.import_framework([worker])
    if worker.alive:
        run = bench.ask(worker, OpenDevice(first.gpu))
    if worker.alive:
        run = bench.ask(worker, request)
    return run._replace(test=name)


def _run_as_ranks(
    bench: Bench, team: Team, devices: Sequence[BenchDevice], names: Sequence[str]
) -> List[Run]:
    """Run the named collective tests with one worker process for each device.

    The workers import the framework, join one process group with the workers of the team's other probes, and
    run the tests in turn. A failure on any rank stops the tests on every rank.
    """
    if not names:
        return []
    progress(f"measuring {' and '.join(names)} on {team.size * len(devices)} ranks")
    # On the CPU no device was hidden from the workers of earlier tests, so a lone probe keeps using them.
    reuses_workers = bench.on_cpu and team.size == 1
    if reuses_workers and all(map(bench.is_ready, devices)):
        workers = [bench.workers[device] for device in devices]
    else:
        bench.clear()
        # Each worker sees every GPU, as under torchrun. Otherwise NCCL could not reach its peers directly.
        workers = [bench.start_worker(bench.environment()) for _ in devices]

    joining = bench.import_framework(workers)
    # Wait until every rank has imported, so that a slow or failed import does not make the others time out.
    ready = team.all(all(worker.alive for worker in workers))
    if ready:
        joining = _join(bench, team, devices, workers)
        ready = team.all(all(run.status == "ok" for run in joining))
    if not ready:
        bench.clear()
        return _label_runs(names[0], devices, _abandon_successes(joining))

    runs: List[Run] = []
    for name in names:
        if not ready:
            untried = Run(status="untried", why=f"{runs[-1].test} had failed")
            runs += _label_runs(name, devices, [untried] * len(devices))
            break
        requests = [RunCollectiveTest(name, bench.pace)] * len(workers)
        runs += _label_runs(name, devices, bench.ask_group(workers, requests))
        ready = team.all(all(worker.alive for worker in workers))
    if not (ready and reuses_workers):
        bench.clear()
    # NCCL may log its transports while the ranks join, so the first run keeps that output.
    runs[0] = runs[0]._replace(output="".join(run.output for run in joining) + runs[0].output)
    return runs


def _join(bench: Bench, team: Team, devices: Sequence[BenchDevice], workers: Sequence[Worker]) -> List[Run]:
    """Have each worker open its device and join one process group, which meets on rank 0's machine."""
    host = f"[{team.host}]" if ":" in team.host else team.host
    address, size = f"{host}:{team.fresh_port()}", team.size * len(devices)
    requests = []
    for position, device in enumerate(devices):
        rendezvous = Rendezvous(address, rank=team.rank + position, size=size, gpu=device.ordinal)
        # The rendezvous picks the worker's GPU. The first GPU only supplies the capability and memory.
        requests.append(OpenDevice(devices[0].gpu, rendezvous))
    return bench.ask_group(workers, requests)


def _abandon_successes(runs: Sequence[Run]) -> List[Run]:
    """Keep the failed runs and mark the others as abandoned, since a joint test needs every device."""
    return [ABANDONED if run.status == "ok" else run for run in runs]


def _label_runs(test: str, devices: Sequence[BenchDevice], runs: Sequence[Run]) -> List[Run]:
    """Mark the workers' runs with their test and their devices."""
    return [run._replace(test=test, gpu=device.ordinal) for device, run in zip(devices, runs)]
