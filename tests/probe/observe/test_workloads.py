import os
import subprocess
import sys
import time
import timeit

import pytest

from envspec.probe.observe import control
from envspec.probe.observe.team import Team
from envspec.probe.observe.workloads import run_workloads
from tests.support.probe import is_running
from tests.support.shared_machine import WORKLOAD


def shell(script, times=1, metric=r"rate: (\S+)", timeout=30):
    workload = WORKLOAD._replace(command=["sh", "-c", script], metric=metric, timeout=timeout)
    return list(run_workloads([workload], times, dict(os.environ), Team()))


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("echo rate: 1; echo rate: 2 >&2", 2),
        (r"printf 'rate: 1\rrate: 3\r\377'", 3),
        ("echo rate: 4; head -c 5000000 /dev/zero | tr '\\0' x", 4),
        ("cat; echo rate: 5", 5),
    ],
)
def test_the_last_match_counts(script, value):
    assert [run.samples for run in shell(script, times=2)[:2]] == [[value]] * 2


def test_with_no_metric_it_is_timed():
    assert shell("sleep 0.1", metric=None)[0].samples[0] >= 0.1


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("echo rate: 9; exit 3", "code 3"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("echo done", "printed nothing"),
        ("echo rate: nan", "finite"),
        ("echo rate: 2,5", "printed '2,5' as its metric, which is not clearly one number"),
    ],
)
def test_a_failure_is_not_repeated_and_gives_no_sample(script, why):
    [run] = shell(script, times=3)
    assert why in run.why
    assert not run.samples


def test_a_hang_is_ended_with_all_that_it_started(tmp_path):
    script = (
        f"echo epoch 1; setsid sh -c 'echo $$ > {tmp_path}/pid; exec sleep 600' & trap '' TERM; sleep 600"
    )
    [run] = shell(script, timeout=1)
    assert (run.status, run.output) == ("timeout", "epoch 1\n")
    assert not is_running((tmp_path / "pid").read_text())


def test_the_control_loop_runs_where_the_workload_ended_and_frees_the_next_one(monkeypatch):
    allowed = os.sched_getaffinity(0)
    monkeypatch.setattr(control, "_time_block", lambda: sum(1 << cpu for cpu in os.sched_getaffinity(0)))
    for cpu in (min(allowed), max(allowed)):
        [run] = shell(f"exec {sys.executable} -c 'import os; os.sched_setaffinity(0, [{cpu}])'", metric=None)
        assert (run.control, os.sched_getaffinity(0)) == (1 << cpu, allowed)


def test_a_run_that_sleeps_is_not_busy():
    assert shell("sleep 0.5", metric=None)[0].busy < 0.25


@pytest.fixture
def one_cpu_shared_with_four():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    others = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(4)]
    yield
    os.sched_setaffinity(0, allowed)
    for other in others:
        other.kill()
        other.wait()


@pytest.mark.usefixtures("one_cpu_shared_with_four")
def test_processes_that_share_the_allowed_cpu_are_noticed():
    [run] = shell(f"exec {sys.executable} -c 'sum(range(3_000_000))'", metric=None)
    assert run.busy > 0.25
    # Against its own CPU time, so that the speed of this machine does not matter.
    alone = min(
        timeit.repeat(lambda: max(control._CONTROL_BYTES), timer=time.thread_time, number=1, repeat=20)
    )
    assert run.control > 1.5 * alone


def test_the_wait_for_a_helper_that_was_left_behind_counts_as_time_spent():
    assert len(shell("sleep 30 & echo rate: 1", times=2)) == 2


def test_only_the_first_of_many_outputs_is_kept_whole():
    first, *rest = shell("seq 20000; echo rate: 1", times=3)
    assert first.output.startswith("1\n2\n")
    assert all(len(run.output) <= 2000 and run.output.endswith("rate: 1\n") for run in rest)
