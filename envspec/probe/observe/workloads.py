"""The spec's own commands, each run to its end or its time limit, leaving no process behind."""

import os
import resource
import select
import shutil
import time
from typing import Dict, Iterator, Sequence

from ..observation import Run
from ..plan import PlannedWorkload
from ..report import progress
from ..watch.processes import ProcessTree, last_cpu, queued_seconds
from ..watch.strays import adopting_orphans, stop_strays
from .bench import CPU_ONLY_SETTINGS
from .child import Child, crashed_run, overdue_run
from .control import time_control_loop
from .metric import Metric
from .team import Team

_POLL_SECONDS = 0.05
# A neighbour's burst can outlast five runs of a short workload, and would then look like its true speed.
_LEAST_SECONDS, _MOST_RUNS = 2.0, 40
_KEPT_OF_A_REPEAT = 2000


def workload_environment(python: str, device: str) -> Dict[str, str]:
    """Build an environment in which `python` is the Python under test."""
    env = dict(os.environ)
    folder = os.path.dirname(python)
    python_on_path = shutil.which("python") or shutil.which("python3") or ""
    if folder != os.path.dirname(python_on_path):
        env["PATH"] = os.pathsep.join([folder, env.get("PATH", os.defpath)])
    if device == "cpu":
        env.update(CPU_ONLY_SETTINGS)
    return env


def run_workloads(
    workloads: Sequence[PlannedWorkload],
    times: int,
    env: Dict[str, str],
    team: Team,
    first_round: bool = True,
) -> Iterator[Run]:
    """Run each workload at least `times` times, and yield every run. Under a launcher, every rank does so."""
    for workload in workloads:
        if first_round:
            progress(f"running {workload.name}" + (f", at least {times} times" if times > 1 else ""))
        for runs_done, run in enumerate(_repeat(workload, times, env, team)):
            if (runs_done or not first_round) and run.status == "ok":
                # Keep little of a repeat's output, since hundreds of runs may have to reach rank 0.
                run = run._replace(output=run.output[-_KEPT_OF_A_REPEAT:])
            yield run._replace(test=workload.name, workload=True)


def _repeat(workload: PlannedWorkload, times: int, env: Dict[str, str], team: Team) -> Iterator[Run]:
    """Run the workload repeatedly and yield each run, stopping when a run fails on any rank.

    If `times` is 1, run once. Otherwise run at least `times` times, and go on until the runs have lasted
    _LEAST_SECONDS or number _MOST_RUNS.
    """
    most_runs = _MOST_RUNS if times > 1 else 1
    seconds = 0.0
    for runs_done in range(most_runs):
        if runs_done >= times and not team.all(seconds < _LEAST_SECONDS):
            return
        run = _run_once(workload, _with_rendezvous(env, team), measured=team.rank == 0)
        yield run
        if not team.all(run.status == "ok"):
            return
        seconds += run.seconds


def _with_rendezvous(env: Dict[str, str], team: Team) -> Dict[str, str]:
    """Add torchrun's variables for a job of several ranks, with a new port for this one run.

    The launcher's own key-value store would still hold the keys of the last run.
    """
    if team.size == 1:
        return env
    return {
        **env,
        "MASTER_ADDR": team.host,
        "MASTER_PORT": str(team.fresh_port()),
        "RANK": str(team.rank),
        "WORLD_SIZE": str(team.size),
        "LOCAL_RANK": str(team.local_rank),
        "TORCHELASTIC_USE_AGENT_STORE": "False",
    }


def _run_once(workload: PlannedWorkload, env: Dict[str, str], measured: bool) -> Run:
    """Run the workload's command once, and end every process that it started.

    The run's sample is the metric that the command printed, or else the command's seconds. Only rank 0 is
    `measured`; on the other ranks the command only has to succeed.
    """
    metric = Metric(workload.metric) if workload.metric else None
    with adopting_orphans():
        tree = ProcessTree()
        started, cpu_seconds_before = time.monotonic(), _childrens_cpu_seconds()
        listener = metric.feed if metric else None
        try:
            child = Child(workload.command, {**env, **workload.env}, cwd=workload.folder, listener=listener)
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            return Run(status="failed", why=f"could not start {workload.command[0]}: {reason}")
        try:
            _wait(child, deadline=started + workload.timeout)
            seconds = time.monotonic() - started
            cpu, seconds_queued_for_cpu = last_cpu(child.process.pid), queued_seconds(child.process.pid)
            code = child.process.poll()
            if code is not None:
                stop_strays(tree)  # gently, since a `tee` may still be writing the result
        finally:
            child.kill()
            stop_strays(tree)
    output = child.take_output()
    cpus_wanted = (_childrens_cpu_seconds() - cpu_seconds_before + seconds_queued_for_cpu) / seconds
    control_loop_seconds = time_control_loop(cpu) if measured else None

    if code is None:
        run = overdue_run(workload.timeout)
    elif code != 0:
        run = crashed_run(code)
    elif not measured:
        run = Run()
    elif metric:
        run = _read_metric(metric)
    else:
        run = Run(samples=[seconds])
    return run._replace(
        output=output, busy=cpus_wanted, control=control_loop_seconds, seconds=time.monotonic() - started
    )


def _childrens_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _wait(child: Child, deadline: float) -> None:
    """Read the child's output until it ends or the deadline passes."""
    while not child.has_ended() and time.monotonic() < deadline:
        if child.output_closed:
            time.sleep(0.001)
        else:
            select.select([child], [], [], _POLL_SECONDS)
            child.drain()


def _read_metric(metric: Metric) -> Run:
    reading = metric.last()
    if reading is None:
        return Run(status="failed", why=f"printed nothing that matches its metric, {metric.pattern.pattern}")
    if reading.value is None:
        why = f"printed {reading.printed[:80]!r} as its metric, which {reading.problem}"
        return Run(status="failed", why=why)
    return Run(samples=[reading.value])
