"""`envspec verify` in place. tests/e2e has it with real frameworks and images."""

import json
import subprocess
import sys
import venv

import pytest

from envspec.verify import launch
from envspec.verify.bundle import probe_bytes
from tests.support.probe import stand_in_environment, stand_in_probe

SPEC = """\
framework: torch==2.5.1
verify:
  workloads:
    - {name: train, command: [cat, rate.txt], metric: 'samples/s: ([\\d.]+)', min: 50}
"""


@pytest.fixture
def verify(envspec, tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "probe_bytes", stand_in_probe)
    for name, value in stand_in_environment(tmp_path).items():
        monkeypatch.setenv(name, value)

    def run(*arguments, spec=SPEC, rate=100):
        (tmp_path / "spec.yaml").write_text(spec)
        (tmp_path / "rate.txt").write_text(f"samples/s: {rate}\n")
        return envspec(
            "verify",
            tmp_path / "spec.yaml",
            "--device",
            "cpu",
            "--only",
            "train",
            "--format",
            "json",
            *arguments,
        )

    return run


def test_a_baseline_changes_only_when_a_sound_run_is_asked_to_save_it(verify, tmp_path):
    path = tmp_path / "baseline.json"
    assert verify("--save-baseline", path).code == 0
    saved = path.read_text()
    samples = json.loads(saved)["measurements"][0]["samples"]
    assert (set(samples), len(samples) >= 5) == ({100}, True)

    same = verify("--baseline", path, rate=95)
    assert (same.code, same.report["measurements"][0]["baseline"], same.report["device"]) == (0, 100, "cpu")
    slower = verify("--baseline", path, "--save-baseline", path, rate=70)
    assert (slower.code, slower.rules("error")) == (1, ["throughput-regression"])
    assert len(slower.report["measurements"][0]["samples"]) >= 15
    assert path.read_text() == saved


def test_terraforms_variables_are_neither_stored_nor_suspected(verify, tmp_path, monkeypatch):
    path = tmp_path / "baseline.json"
    for name in ("TF_VAR_database", "TF_TOKEN_registry_test", "TF_CLI_ARGS_init", "TF_ENCRYPTION"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("TF_GPU_THREAD_COUNT", "1")
    verify("--save-baseline", path, "--quick")
    assert "hunter2" not in path.read_text()

    saved = json.loads(path.read_text())
    saved["stack"]["$TF_VAR_database"] = "hunter2"
    path.write_text(json.dumps(saved))
    monkeypatch.delenv("TF_GPU_THREAD_COUNT")
    findings = str(verify("--baseline", path, "--quick", rate=70).report["findings"])
    assert ("hunter2" in findings, "$TF_GPU_THREAD_COUNT: 1 -> none" in findings) == (False, True)


def test_an_undecided_comparison_does_not_renew_the_baseline(verify, tmp_path):
    path = tmp_path / "baseline.json"
    verify("--save-baseline", path, "--quick")
    saved = path.read_text()
    by_turns = "if rm odd; then echo samples/s: 135; else touch odd; echo samples/s: 60; fi"
    wild = SPEC.replace("[cat, rate.txt]", f"[sh, -c, '{by_turns}']")
    outcome = verify("--baseline", path, "--save-baseline", path, "--quick", "--max-time=0.1", spec=wild)
    assert (outcome.code, path.read_text()) == (3, saved)
    assert "not saved" in str(outcome.report["details"])


@pytest.mark.parametrize("flag", ["--baseline", "--save-baseline"])
def test_a_damaged_baseline_is_exit_2_and_is_left_alone(verify, tmp_path, flag):
    path = tmp_path / "baseline.json"
    path.write_text('{"schema": 1, "measurem')
    outcome = verify(flag, path)
    assert (outcome.code, outcome.report["findings"][0]["location"]["path"]) == (2, str(path))
    assert path.read_text() == '{"schema": 1, "measurem'


@pytest.mark.parametrize("name", ["spec.yaml", "missing/../spec.yaml"])
@pytest.mark.parametrize("where", [[], ["--image", "anything"]])
def test_the_spec_is_not_replaced_by_a_baseline(verify, tmp_path, monkeypatch, name, where):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    outcome = verify("--save-baseline", tmp_path / name, *where)
    assert (outcome.code, (tmp_path / "spec.yaml").read_text()) == (2, SPEC)


def test_nor_is_a_file_that_a_workload_wrote_meanwhile(verify, tmp_path):
    spec = SPEC.replace("[cat, rate.txt]", "[sh, -c, 'cat rate.txt | tee job.log']")
    outcome = verify("--save-baseline", tmp_path / "job.log", spec=spec)
    assert (outcome.code, (tmp_path / "job.log").read_text()) == (2, "samples/s: 100\n")


def test_a_partial_save_keeps_the_other_measurements_but_no_private_variable(verify, tmp_path):
    path = tmp_path / "baseline.json"
    verify("--only", "attention", "--save-baseline", path)
    first = json.loads(path.read_text())
    path.write_text(json.dumps(first | {"stack": first["stack"] | {"$TF_VAR_database": "hunter2"}}))
    assert "keeps its earlier attention" in verify("--save-baseline", path, rate=200).out
    train, attention = json.loads(path.read_text())["measurements"]
    assert (train["samples"][0], "conditions" in train) == (200, False)
    assert attention["samples"] == first["measurements"][0]["samples"]
    assert attention["conditions"]["created"] == first["created"]
    assert "hunter2" not in path.read_text()


def test_a_failed_workload_keeps_the_other_results(verify):
    broken = SPEC + "    - {name: lost, command: [no-such-program]}\n"
    outcome = verify("--only", "lost", spec=broken, rate=40)
    assert (outcome.code, sorted(outcome.rules("error"))) == (1, ["job-failed", "throughput-low"])
    assert [each["name"] for each in outcome.report["measurements"]] == ["train"]


def test_the_python_under_test_is_chosen_and_named(verify, tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    site = next((tmp_path / "env").glob("lib/*/site-packages"))
    (site / "torch.py").touch()
    monkeypatch.delenv("PYTHONPATH")
    spec = SPEC.replace("[cat, rate.txt]", "[python, -c, \"import torch; print('samples/s: 60')\"]")
    outcome = verify("--python", tmp_path / "env", spec=spec)
    assert outcome.code == 0
    assert str(tmp_path / "env/bin/python") in str(outcome.report["details"])

    (site / "torch.py").unlink()
    empty = verify("--python", tmp_path / "env")
    assert (empty.code, empty.report["not_checked"][0]["id"]) == (3, "framework")


@pytest.mark.parametrize(
    ("arguments", "spec", "said"),
    [
        (["--gpus", "0"], SPEC, "--image"),
        (["--save-baseline", "/no/such/folder/b.json"], SPEC, "folder"),
        (["--python", "/no/such/python"], SPEC, "--python"),
        ([], "framework: torch\nverify: {tests: {matmull: {min: 1}}}", "did you mean matmul"),
        ([], SPEC.replace("train", "matmul"), "built-in"),
        ([], SPEC + "    - {name: train, command: [x]}", "two workloads"),
        ([], SPEC.replace("min: 50", "min: 50, max: 5"), "above `max`"),
        ([], SPEC.replace("([\\d.]+)", "\\d+"), "one group"),
    ],
)
def test_bad_input(verify, arguments, spec, said):
    outcome = verify(*arguments, spec=spec)
    assert (outcome.code, said in outcome.out) == (2, True)


def test_a_module_that_only_has_the_frameworks_name_is_shown(verify, tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "probe_bytes", probe_bytes)
    [failure] = verify().report["findings"]
    assert f"gave {tmp_path}/site/torch.py, which lacks what envspec's tests use" in failure["message"]


def test_no_engine_is_undecided(verify, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    outcome = verify("--image", "anything")
    assert (outcome.code, outcome.report["not_checked"][0]["id"]) == (3, "engine")


def test_the_zipapp_has_the_same_bytes_each_time_and_needs_nothing_installed(tmp_path):
    (tmp_path / "probe.pyz").write_bytes(probe_bytes())
    assert probe_bytes() == (tmp_path / "probe.pyz").read_bytes()
    done = subprocess.run(
        [sys.executable, "-IS", tmp_path / "probe.pyz", "--help"], capture_output=True, check=True
    )
    assert b"--save-baseline" in done.stdout


def test_a_workloads_variables_reach_neither_report_nor_baseline(verify, tmp_path, monkeypatch):
    secret = "k$Zq7<x!Lp2"
    for name in ("TF_API_TOKEN_PROD", "NCCL_LICENCE", "LICENCE"):
        monkeypatch.setenv(name, secret)
    path = tmp_path / "baseline.json"
    verify("--save-baseline", path, "--quick")
    assert "$NCCL_LICENCE" in path.read_text() and "Zq7" not in path.read_text()

    (tmp_path / "fail.sh").write_text('echo "RuntimeError: CUDA error: out of memory for $LICENCE"; exit 1')
    failed = verify("--quick", spec=SPEC.replace("[cat, rate.txt]", "[sh, fail.sh]"))
    assert "out of memory for ****" in failed.out and "Zq7" not in failed.out + failed.err


def test_a_baseline_records_the_variables_that_diff_suspects(verify, tmp_path, monkeypatch):
    listed = {"TORCHINDUCTOR_MAX_AUTOTUNE": "1", "GLIBC_TUNABLES": "glibc.malloc.arena_max=2"}
    unlisted = {"NVSHMEM_NEW": "private", "OMPI_MCA_new": "private"}
    for name, value in (listed | unlisted).items():
        monkeypatch.setenv(name, value)
    verify("--quick", "--save-baseline", tmp_path / "base.json")
    stack = json.loads((tmp_path / "base.json").read_text())["stack"]
    assert {name: stack[f"${name}"] for name in listed} == listed
    assert [stack[f"${name}"] for name in unlisted] == ["****", "****"]
