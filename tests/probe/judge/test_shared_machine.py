"""Baselines on a machine whose own speed changes."""

from collections import Counter
from pathlib import Path

import pytest

from envspec.probe import baseline as baselines
from tests.support.shared_machine import SLOW, SharedMachine

SHORT = 0.06


def verdicts(seconds, slow_share, cost):
    counts = Counter()
    for seed in range(10):
        machine = SharedMachine(slow_share, seed=seed)
        baseline = machine.baseline(seconds)
        counts.update(machine.verify(seconds * cost, baseline)["verdict"] for _ in range(5))
    return counts


@pytest.mark.parametrize(("seconds", "slow_share"), [(SHORT, 0.1), (SHORT, 0.75), (0.3, 0.4), (1, 0.1)])
def test_runs_shorter_than_the_calm_spells_are_decided(seconds, slow_share):
    unchanged, slower = verdicts(seconds, slow_share, 1), verdicts(seconds, slow_share, 1.3)
    assert (unchanged["fail"], slower["pass"]) == (0, 0)
    assert min(unchanged["pass"], slower["fail"]) >= 48


@pytest.mark.parametrize("seconds", [1, 3, 10])
def test_runs_that_are_never_left_alone_are_no_regression_unless_far_slower(seconds):
    assert verdicts(seconds, 0.75, 1)["fail"] == 0
    assert verdicts(seconds, 0.75, 7) == {"fail": 50}


def held_at(before, after, cost, python="3.11.9"):
    machine = SharedMachine(0.5)
    machine.pace = before
    baseline = machine.baseline(SHORT)
    machine.pace, machine.python = after, python
    return machine.verify(SHORT * cost, baseline), machine.spent


@pytest.mark.parametrize("pace", [1.18, SLOW])
def test_a_slower_cpu_is_waited_for_and_then_named(pace):
    report, seconds = held_at(1, pace, cost=1)
    assert (report["verdict"], 60 <= seconds < 65) == ("undecided", True)
    assert f"the CPU itself was {pace:.1f} times slower" in report.required[0]


def test_a_slower_cpu_does_not_excuse_what_it_cannot_explain():
    report, _ = held_at(1, SLOW, cost=7)
    assert "the CPU itself was 1.8 times slower" in report.said("throughput-regression")


def test_a_baseline_from_a_slow_spell_passes_no_slower_job():
    report, _ = held_at(SLOW, 1, cost=1.3)
    assert report["verdict"] == "undecided"
    assert "the CPU itself was 1.8 times faster" in report.required[0]


@pytest.mark.parametrize(("before", "after", "cost"), [(SLOW, 1, 2), (1, SLOW, 1.5), (1, 1, 1.5)])
def test_a_slower_run_is_never_advised_to_replace_its_baseline(before, after, cost):
    report, _ = held_at(before, after, cost)
    assert report["verdict"] != "pass"
    assert "save" not in str([report["findings"], report["not_checked"]])


def test_a_slower_python_is_not_taken_for_a_slower_cpu():
    report, _ = held_at(1, SLOW, cost=1, python="3.8.20")
    assert report["verdict"] == "fail"
    assert "CPU itself" not in report.said("throughput-regression")


def test_a_stored_baseline_keeps_its_control_loop():
    machine = SharedMachine(0.5)
    machine.pace = SLOW
    stored = baselines.load(str(Path(__file__).parents[1] / "data" / "baseline-1-control.json"))
    assert "the CPU itself was" in machine.verify(2, stored).required[0]
