import json
from pathlib import Path

import pytest

from envspec.core.errors import InvalidInput
from envspec.probe import baseline
from envspec.probe.catalogue import UNITS
from envspec.probe.judge.repeats import choose_repeats
from envspec.probe.plan import NO_PLAN
from tests.support.observations import (
    TORCH,
    V100,
    Judged,
    as_record,
    baseline_of,
    change,
    observation,
    plan_of,
    rank,
    run,
    samples,
)

STORED = Path(__file__).parent.parent / "data" / "baseline-1.json"
WORKLOAD = "framework: torch\nverify:\n  workloads: [{name: epoch, command: [train]}]\n"


def with_epochs(*seconds):
    one = rank()
    one["runs"] += [run("epoch", None, workload=True, samples=[each]) for each in seconds]
    return one


def test_a_stored_baseline_still_compares():
    report = Judged(rank(), baseline=baseline.load(str(STORED)))
    assert (report["verdict"], report.measured("matmul")["baseline"]) == ("pass", 798)


def test_a_regression_is_measured_again_and_lists_what_changed():
    before = baseline_of(rank(settings={"NCCL_ALGO": "Tree"}))
    now = change(rank(stack=TORCH | {"cudnn": "9.2.0"}), "convolution", samples=samples(150))
    assert choose_repeats(as_record(now), NO_PLAN, before, saving=False, patience=60) == ["convolution"]
    report = Judged(now, baseline=before)
    assert report.rules == {("throughput-regression", "error")}
    assert report.said("throughput-regression").splitlines()[2:] == [
        "cuDNN: 9.1.0 -> 9.2.0",
        "$NCCL_ALGO: Tree -> none",
    ]


def test_the_limit_is_the_specs(tmp_path):
    now = change(rank(), "matmul-bf16", samples=samples(798 * 0.93))
    assert Judged(now, baseline=baseline_of(rank()))["verdict"] == "pass"
    strict = plan_of(tmp_path, "framework: torch\nverify: {max_regression: 5%}")
    assert Judged(now, strict, baseline_of(rank()))["verdict"] == "fail"


@pytest.mark.parametrize(
    ("seconds", "verdict"),
    [((10, 10.1, 9.9), "pass"), ((5, 5, 5), "pass"), ((13, 13.1, 12.9), "fail"), ((7, 13, 19), "undecided")],
)
def test_a_workload_where_lower_is_better(tmp_path, seconds, verdict):
    plan = plan_of(tmp_path, WORKLOAD)
    assert (
        Judged(with_epochs(*seconds), plan, baseline_of(with_epochs(10, 10.2, 9.8), plan))["verdict"]
        == verdict
    )


@pytest.mark.parametrize("other", [rank(V100), rank(count=2)])
def test_other_hardware_is_not_compared(other):
    report = Judged(other, baseline=baseline_of(rank()))
    assert (report["verdict"], report.rules, report.measured("matmul")["baseline"]) == (
        "undecided",
        set(),
        None,
    )


def test_a_workload_that_the_baseline_lacks_is_undecided(tmp_path):
    assert Judged(with_epochs(10), plan_of(tmp_path, WORKLOAD), baseline_of(rank()))["verdict"] == "undecided"


def test_a_test_of_another_size_is_not_compared():
    now = change(rank(), "attention", samples=samples(1), size="another")
    report = Judged(now, baseline=baseline_of(rank()))
    assert (report["verdict"], report.measured("attention")["baseline"]) == ("undecided", None)


def test_a_built_in_test_of_the_baseline_that_is_now_skipped_is_undecided():
    now = change(rank(), "matmul-tf32", status="skipped", why="it has no such format")
    report = Judged(now, baseline=baseline_of(rank()))
    assert report.required == ["the baseline's matmul-tf32, which this run could not measure"]


def test_waiving_a_failed_workload_does_not_waive_its_comparison(tmp_path):
    plan = plan_of(tmp_path, WORKLOAD + "waivers: [{rule: job-failed, reason: known}]")
    now = rank()
    now["runs"].append(run("epoch", None, workload=True, status="crashed", why="exited with code 1"))
    report = Judged(observation(now, tests=[*UNITS, "epoch"]), plan, baseline_of(with_epochs(10), plan))
    assert report.required == ["the baseline's epoch, which this run could not measure"]


def test_a_kept_measurement_is_held_against_the_stack_that_gave_it(tmp_path):
    path = str(tmp_path / "baseline.json")
    baseline.save(path, baseline_of(rank())._replace(digest="sha256:first"))
    for cudnn, test in (("9.2.0", "attention"), ("9.3.0", "train-step")):
        part = rank(stack=TORCH | {"cudnn": cudnn})
        part["runs"] = [each for each in part["runs"] if each["test"] == test]
        baseline.save(path, baseline_of(part))

    def suspects(test):
        now = change(rank(stack=TORCH | {"cudnn": "9.3.0"}), test, samples=samples(100))
        return Judged(now, baseline=baseline.load(path)).said("throughput-regression").splitlines()[2:]

    assert suspects("convolution") == ["cuDNN: 9.1.0 -> 9.3.0", "from the image sha256:first"]
    assert suspects("attention") == ["cuDNN: 9.2.0 -> 9.3.0"]
    assert suspects("train-step")[0].startswith("none in the stack")


def test_a_kept_measurement_gains_only_its_conditions(tmp_path):
    path = tmp_path / "baseline.json"
    path.write_bytes(STORED.read_bytes())
    old = baseline.load(str(path))
    baseline.save(str(path), old._replace(measurements=old.measurements[:1]))
    kept = json.loads(path.read_text())["measurements"][1]
    assert kept.pop("conditions")["created"] == old.created
    assert kept == json.loads(STORED.read_text())["measurements"][1]


def test_a_kept_workload_keeps_the_cpu_that_timed_its_control_loop(tmp_path):
    path = str(tmp_path / "baseline.json")
    old = baseline_of(rank(cpu="EPYC"))
    old.measurements[0] = old.measurements[0]._replace(control=0.001)
    baseline.save(path, old)
    new = baseline_of(rank())
    baseline.save(path, new._replace(measurements=new.measurements[1:]))
    stored = baseline.load(path)
    kept = stored.measurements[-1]
    assert (kept.control, stored.conditions_of(kept).control_conditions) == (0.001, "EPYC; Python 3.11.9")


def test_other_hardware_replaces_a_baseline_only_if_nothing_of_it_is_lost(tmp_path):
    path = tmp_path / "baseline.json"
    baseline.save(str(path), baseline_of(rank(V100)))
    baseline.save(str(path), baseline_of(rank()))
    saved = path.read_text()
    assert "V100" not in saved
    with pytest.raises(baseline.NotSaved, match="would lose its matmul-tf32, matmul-bf16"):
        baseline.save(str(path), baseline_of(rank(V100)))
    assert path.read_text() == saved


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: text.replace('"schema": 1', '"schema": 2'),
        lambda text: text.replace("798", "NaN"),
        lambda text: text.replace("798", '"798"'),
        lambda text: text.replace('"samples"', '"control": 0, "samples"'),
        lambda text: text.replace('"samples"', '"control": "fast", "samples"'),
        lambda text: text.replace('"samples"', '"conditions": {"stack": 1}, "samples"'),
        lambda text: text.replace('"higher"', '"sideways"'),
        lambda text: json.dumps(json.loads(text) | {"measurements": json.loads(text)["measurements"] * 2}),
        lambda text: json.dumps(json.loads(text) | {"digest": {"a": 1}}),
        lambda text: json.dumps(json.loads(text) | {"hardware": None}),
        lambda text: json.dumps(json.loads(text) | {"measurements": []}),
    ],
)
def test_a_damaged_baseline_is_neither_read_nor_overwritten(tmp_path, damage):
    path = tmp_path / "baseline.json"
    path.write_text(damage(STORED.read_text()))
    for use in (baseline.load, baseline.refuse_to_overwrite):
        with pytest.raises(InvalidInput):
            use(str(path))
