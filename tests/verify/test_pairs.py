"""`verify --against`, and what workloads take from the machine, in place. tests/e2e has them in images."""

import json
import os
import signal
import subprocess
import sys
import time
import venv

import pytest

from envspec.commands.verify import plan_launch
from envspec.core.secrets import MASK
from envspec.spec.load import load_spec
from envspec.verify import launch
from tests.support.probe import is_running, stand_in_environment, stand_in_probe

# Each side's Python has its own rates in a file, and takes them in turn.
BENCH = """
import pathlib, sys
log = pathlib.Path("order")
home = pathlib.Path(sys.executable).parents[1]
side = home.name
with log.open("a") as stream: stream.write(side + " ")
rates = (home / "rates").read_text().split()
print("rate:", rates[(log.read_text().split().count(side) - 1) % len(rates)])
"""
SPEC = """\
framework: torch==2.5.1
verify:
  workloads:
    - {name: serve, command: [python, -IS, bench.py], metric: 'rate: (\\S+)', unit: tokens/s}
"""


@pytest.fixture
def pair(envspec, tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "probe_bytes", stand_in_probe)
    for name, value in stand_in_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "bench.py").write_text(BENCH)
    for side in ("old", "new"):
        venv.create(tmp_path / side, symlinks=True)

    def run(old, new, *flags, spec=SPEC):
        (tmp_path / "spec.yaml").write_text(spec)
        (tmp_path / "old" / "rates").write_text(old)
        (tmp_path / "new" / "rates").write_text(new)
        sides = ("--python", tmp_path / "new", "--against", tmp_path / "old", "--only=serve")
        return envspec("verify", tmp_path / "spec.yaml", *sides, "--device=cpu", "--format=json", *flags)

    return run


def test_equal_sides_pass_after_four_pairs_in_alternating_order(pair, tmp_path):
    outcome = pair("100 50 80 120", "99 50 81 119")
    [serve] = outcome.report["measurements"]
    assert (outcome.code, serve["unit"], serve["loss"]["outcome"]) == (0, "tokens/s", "passed")
    assert outcome.report["against"]["subject"] == str(tmp_path / "old")
    assert serve["pairs"][2] == {"before": 80, "after": 81}
    assert (tmp_path / "order").read_text() == "old new new old old new new old "


def test_a_slower_side_fails_with_its_picture_and_the_suspects(pair, tmp_path):
    [packages] = (tmp_path / "new").glob("lib/*/site-packages")
    (packages / "numpy-2.1.0.dist-info").mkdir()
    (packages / "numpy-2.1.0.dist-info" / "METADATA").write_text("Name: numpy\nVersion: 2.1.0\n")
    outcome = pair("100 50 80 120", "80 40 64 96", "--report", tmp_path / "page.html")
    [finding] = outcome.report["findings"]
    assert (outcome.code, finding["message"]) == (1, "serve is 20% worse than the old side")
    assert [row["label"] for row in finding["evidence"]] == ["serve", "packages"]
    assert "numpy: none -> 2.1.0" in finding["evidence"][1]["text"]
    [picture] = [row["text"] for row in outcome.report["details"] if row["label"] == "pairs"]
    assert picture.startswith("10% better " + "." * 14 + "|" + "." * 14 + ":" + "." * 12 + "4 20% worse")
    assert (tmp_path / "page.html").read_text().count("<circle") == 8


def test_it_goes_on_until_the_interval_is_clear(pair):
    outcome = pair("100", "40" + " 100" * 20)
    assert (outcome.code, len(outcome.report["measurements"][0]["pairs"])) == (0, 6)


def test_noise_that_outlasts_the_time_is_undecided(pair):
    outcome = pair("100", "60 140", "--max-time", "0.01")
    [why] = [each["why"] for each in outcome.report["not_checked"] if each["required"]]
    assert (outcome.code, "too noisy to tell after 4 pairs" in why) == (3, True)


@pytest.mark.parametrize("rates", ["nan", "100 100 nan"])
def test_a_failure_is_the_new_sides_fault_only_if_it_happened_there(pair, tmp_path, rates):
    outcome = pair(rates, "100")
    assert (outcome.code, outcome.rules("error")) == (3, [])
    gaps = {each["id"]: each["why"] for each in outcome.report["not_checked"]}
    assert ("rate: nan" in gaps["against"], "baseline" in gaps) == (True, False)
    (tmp_path / "order").unlink()
    assert pair("100", rates).rules("error") == ["job-failed"]


def test_built_in_tests_are_paired_too(pair):
    outcome = pair("100", "100", "--only=convolution")
    assert [(each["name"], len(each["pairs"])) for each in outcome.report["measurements"]] == [
        ("convolution", 4),
        ("serve", 4),
    ]


def test_the_old_side_is_not_held_to_the_specs_floor(pair):
    outcome = pair("10", "100", spec=SPEC.replace("unit: tokens/s", "min: 50"))
    assert (outcome.code, "against" in [each["id"] for each in outcome.report["not_checked"]]) == (0, False)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--against", "ranker:1.4"], "name the new one with --image"),
        (["--against", sys.executable, "--save-baseline", "b.json"], "no stored baseline"),
        (["--against", sys.executable, "--only", "matmull"], "matmul"),
        (["--against", sys.executable, "--max-time", "0"], "--max-time"),
        (["--against", __file__], "test_pairs.py is not"),
    ],
)
def test_bad_usage(envspec, flags, said):
    outcome = envspec("verify", "--device=cpu", "--python", sys.executable, *flags)
    assert (outcome.code, said in outcome.err) == (2, True), outcome.err


def test_a_python_that_both_sides_would_run_is_refused(pair, envspec, tmp_path):
    script = tmp_path / "new" / "bin" / "launcher"
    script.write_text(f"#!{tmp_path}/new/bin/python\n")
    script.chmod(0o755)
    for program in (sys.executable, "./new/bin/launcher"):
        outcome = pair("1", "1", spec=SPEC.replace("[python,", f"[{program},"))
        assert (outcome.code, "whatever the side" in outcome.out) == (2, True)
    outcome = envspec("verify", "--python", tmp_path / "new", "--against", tmp_path / "new/bin/python3")
    assert (outcome.code, "both Pythons are in" in outcome.err) == (2, True)


def write_spec(folder, **workload):
    spec = {"packages": ["six"], "verify": {"workloads": [{"name": "job", **workload}]}}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


def test_in_place_a_volumes_target_stands_for_its_source(envspec, tmp_path):
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models" / "rate").write_text("7")
    spec = write_spec(
        tmp_path,
        command=["sh", "-c", 'cat "$HOME_OF/rate" "$0"; echo "$OTHER"', "/models/rate"],
        metric=r"^(\d+) /models2 /a/models$",
        env={"HOME_OF": "/models", "OTHER": " /models2 /a/models"},
        volumes=["./my models:/models:ro"],
    )
    assert envspec("verify", spec, "--device=cpu", "--format=json").report["measurements"][0]["value"] == 77


@pytest.mark.parametrize(
    ("workload", "said"),
    [
        ({"volumes": ["./missing:/models"]}, "./missing does not exist"),
        ({"volumes": ["./models"]}, "not a volume"),
        ({"volumes": ["./a:models"]}, "not a volume"),
        ({"volumes": ["a:/models", "b:/models/"]}, "two volumes differ at /models"),
        ({"unit": "tokens/s"}, "add a metric"),
    ],
)
def test_a_bad_workload_is_refused(envspec, tmp_path, workload, said):
    outcome = envspec("verify", write_spec(tmp_path, command="true", **workload), "--device=cpu")
    assert (outcome.code, said in outcome.err) == (2, True), outcome.err


def test_a_workloads_own_variables_stay_private(envspec, tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "from-the-caller")
    env = {"MINE": None, "TEAM": "from-the-spec", "OMP_NUM_THREADS": "3"}
    spec = write_spec(tmp_path, command=["sh", "-c", "echo saw $MINE $TEAM; test -e ready"], env=env)
    failed = envspec("verify", spec, "--device=cpu")
    assert (f"saw {MASK} {MASK}" in failed.out, "from-the" in failed.out) == (True, False)
    (tmp_path / "ready").touch()
    envspec("verify", spec, "--device=cpu", "--quick", "--max-time=0.1", "--save-baseline", tmp_path / "b")
    stored = (tmp_path / "b").read_text()
    assert ("OMP_NUM_THREADS=3" in stored, "from-the" in stored) == (True, False)


@pytest.mark.parametrize(("written", "length"), [("", 4), ("null", 4), ("''", 0), ("ab", 2)])
def test_a_variable_with_no_value_is_the_callers(tmp_path, monkeypatch, written, length):
    monkeypatch.setenv("MINE", "mine")
    (tmp_path / "spec.yaml").write_text(SPEC.replace("unit: tokens/s", f"env: {{MINE: {written}}}"))
    launched = plan_launch(load_spec(tmp_path / "spec.yaml"), "image")
    assert len({**launched.env, **launched.plan.workloads[0].env}["MINE"]) == length
    assert b'"mine"' not in launched.files()["plan.json"]


def test_a_credential_in_a_workloads_variable_is_kept_out_of_the_image(envspec, tmp_path):
    spec = write_spec(
        tmp_path, command="true", env={"HF_TOKEN": "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"}
    )
    assert "secret-in-image" in envspec("check", spec, "--format=json").rules("error")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("killed", ["envspec", "probe"])
def test_a_workloads_children_end_when_verify_is_killed(tmp_path, killed):
    script = "setsid sleep 600 & echo $PPID $$ $! > new; mv new pids; wait"
    spec = write_spec(tmp_path, command=["sh", "-c", script])
    command = [sys.executable, "-m", "envspec", "verify", spec, "--device=cpu"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as host:
        wait_until((tmp_path / "pids").exists)
        pids = (tmp_path / "pids").read_text().split()
        os.kill(host.pid if killed == "envspec" else int(pids[0]), signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)))
