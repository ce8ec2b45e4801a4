import pytest

from envspec.probe.judge.repeats import choose_repeats
from envspec.probe.records import to_json
from tests.support.observations import Judged, as_record, baseline_of, observation, rank, run
from tests.support.shared_machine import PLAN

FAST, SLOW = 3e-4, 5.5e-4


def seen(values, controls, rounds=1, seconds=0.1, busy=1):
    one = rank()
    one["runs"] += [
        run("job", None, workload=True, samples=[value], control=control, seconds=seconds, busy=busy)
        for value, control in zip(values, controls, strict=True)
    ]
    return as_record(observation(one) | {"rounds": rounds})


def about(value, count):
    return [value * (1 + (n % 3 - 1) / 50) for n in range(count)]


def stored(before):
    return baseline_of(before, PLAN)


def test_runs_beside_a_slow_loop_are_left_out_and_counted():
    controls = [FAST] * 4 + [SLOW] * 3 + [FAST] * 4
    job = Judged(seen(about(100, 4) + about(55, 4) + about(100, 3), controls), PLAN).measured("job")
    assert (job["samples"], job["disturbed"], job["control"]) == (about(100, 4) + about(100, 3), 4, FAST)
    assert "4 of 11 runs" in job["remark"]


@pytest.mark.parametrize(
    ("values", "controls"),
    [
        (about(100, 6) + about(55, 6), [FAST] * 12),  # slow by itself
        ([100] * 12, [FAST] * 6 + [SLOW] * 6),  # the CPU does not matter to it
        (about(100, 3) + about(55, 2), [FAST] * 3 + [SLOW] * 2),  # too few would be left
    ],
)
def test_other_runs_are_all_kept(values, controls):
    assert Judged(seen(values, controls), PLAN).measured("job")["samples"] == values


def test_a_steady_loss_is_a_regression_whatever_the_cpu_does():
    before = stored(seen([100] * 5, [FAST] * 5))
    assert Judged(seen([70] * 15, [SLOW] * 15), PLAN, before)["verdict"] == "fail"


def test_a_job_on_a_gpu_passes_a_baseline_from_a_slower_cpu():
    before = stored(seen(about(100, 5), [SLOW] * 5))
    assert Judged(seen(about(100, 5), [FAST] * 5), PLAN, before)["verdict"] == "pass"


def test_noise_is_measured_again_until_the_time_is_spent():
    before, spell = stored(seen(about(100, 5), [FAST] * 5)), seen(about(55, 150), [SLOW] * 150, rounds=7)
    assert [choose_repeats(spell, PLAN, before, False, patience) for patience in (60, 10)] == [["job"], []]


@pytest.mark.parametrize(
    ("values", "again"), [([100, 101, 99, 100, 101], False), ([100, 70, 99, 80, 101], True)]
)
def test_a_long_workload_is_repeated_for_a_baseline_only_if_uneven(values, again):
    assert ("job" in choose_repeats(seen(values, [FAST] * 5, seconds=300), PLAN, None, True, 60)) == again


def test_a_metric_below_zero_is_excused_in_the_same_way():
    before = stored(seen(about(-100, 5), [FAST] * 5))
    assert Judged(seen(about(-160, 15), [SLOW] * 15), PLAN, before)["verdict"] == "undecided"


def test_the_loop_is_ignored_for_a_job_that_mostly_waits():
    job = Judged(seen(about(100, 12), [FAST] * 6 + [SLOW] * 6, busy=0.1), PLAN).measured("job")
    assert (job["disturbed"], job["control"]) == (0, None)


def test_runs_that_stalled_are_not_favoured():
    now = to_json(seen([100, 100, 10] * 8, [FAST] * 12 + [SLOW] * 12))
    for each in now["ranks"][0]["runs"][-22::3]:
        each["busy"] = 0.1
    assert Judged(now, PLAN).measured("job")["samples"] == [100, 100, 10] * 4


@pytest.mark.parametrize("count", [1, 8])
def test_a_job_that_has_begun_to_stall_does_not_pass(count):
    before = stored(seen(about(100, 5 * count), [FAST] * 5 * count))
    report = Judged(seen([100, 10, 101, 99, 10] * count, [FAST] * 5 * count), PLAN, before)
    assert report["verdict"] != "pass"
