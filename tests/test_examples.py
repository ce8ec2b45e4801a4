"""The five slow jobs of docs/examples.md, from the command line.

Each test makes the page's images and machines out of stand-ins, and runs the page's own commands. Their
output must be what the page shows, and their reports must hold the diagnosis.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from envspec.verify import launch
from tests.support import manual, stacks
from tests.support.elves import library
from tests.support.fake_driver import GIB, FakeDriver, FakeGpu
from tests.support.images import Image, Link, layer
from tests.support.observations import nccl_log
from tests.support.probe import stand_in_environment, stand_in_probe
from tests.support.stacks import SEVEN, SITE, SYSTEM

PAGE = (manual.ROOT / "docs" / "examples.md").read_text()
V100 = FakeGpu("Tesla V100-SXM2-16GB", (7, 0), 16 * GIB, multiprocessors=80, nvlinks=6)
K80 = FakeGpu("Tesla K80", (3, 7), 12 * GIB, multiprocessors=13)
RTX_3080_TI = FakeGpu("NVIDIA GeForce RTX 3080 Ti", (8, 6), 12 * GIB, multiprocessors=80)


class Report(dict):
    def said(self, rule):
        """The messages, evidence and fixes of one rule."""
        found = [each for each in self["findings"] if each["rule"] == rule]
        rows = [(f["message"], *(row["text"] for row in f["evidence"]), f["fix"] or "") for f in found]
        return "\n".join(text for row in rows for text in row)

    def rules(self, severity):
        return [each["rule"] for each in self["findings"] if each["severity"] == severity]

    def measured(self, name):
        return next(each for each in self["measurements"] if each["name"] == name)

    def detail(self, label):
        return next(row["text"] for row in self["details"] if row["label"] == label)


class Example:
    """One section of the page. `run` takes its commands in order."""

    def __init__(self, envspec, monkeypatch):
        self.envspec, self.monkeypatch, self.waiting = envspec, monkeypatch, []

    def open(self, heading):
        section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        manual.write_files(section, Path.cwd())
        self.waiting = manual.sessions(section)

    def run(self, start):
        command, shown = self.waiting.pop(0)
        assert command.startswith(f"envspec {start}")
        name, *words = manual.arguments(command)
        words = [name, "--report", "report.json", *words]
        if name == "watch":  # only a new process loads the stand-in driver
            printed = subprocess.run(
                [sys.executable, "-m", "envspec", *words], capture_output=True, text=True, timeout=120
            ).stdout
        else:
            printed = self.envspec(*words).out
        manual.assert_shown(command, shown, printed)
        return Report(json.loads(Path("report.json").read_text()))

    def machine(self, gpus, **driver):
        self._set(FakeDriver(Path.cwd(), gpus, **driver).env)

    def framework(self, name, script):
        self._set(stand_in_environment(Path.cwd(), script, name))

    def job(self, gpu, loads, spins, seconds=4.5):
        """train.py holds 11 GiB of each GPU. `loads` is an expression in `seconds`."""
        Path("train.py").write_text(
            f"import sys; sys.path.insert(0, {str(manual.ROOT)!r})\n"
            "from tests.support.fake_driver import FakeGpu, job\n"
            f"job.FakeGpu = lambda **load: FakeGpu({gpu.name!r}, {gpu.capability}, {gpu.memory}, **load)\n"
            f"job.PLAYS['own'] = (lambda seconds: {loads}, {spins})\n"
            f"job.main('own', {seconds})\n"
        )

    def _set(self, variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, value)


@pytest.fixture
def example(envspec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("CUDA_", "NCCL_", "OMP_"))]:
        monkeypatch.delenv(name)
    manual.cut_off(monkeypatch, tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setattr(launch, "probe_bytes", stand_in_probe)
    example = Example(envspec, monkeypatch)
    yield example
    assert not example.waiting


@pytest.fixture
def few_cpus():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:4])
    yield
    os.sched_setaffinity(0, allowed)


def save_image(name, *layers, env=(), steps=()):
    Image([*map(layer, layers)], list(steps), stacks.ENV | dict(env)).docker_archive(Path(name))


def test_a_silent_fallback_to_the_cpu(example):
    example.open("A silent fallback to the CPU")
    explained = example.run("explain")
    assert explained.rules("error") == ["library-missing"]
    assert all(name in explained["findings"][0]["message"] for name in SEVEN)

    toolkit = stacks.cuda_10_1() | {"/usr/local/cuda": Link("cuda-10.1")}
    upgrade = {"/usr/local/cuda": Link("cuda-10.2"), "/usr/local/cuda-10.2/lib64/README": ""}
    save_image(
        "train.tar",
        stacks.base() | stacks.tensorflow() | toolkit,
        upgrade,
        env={"LD_LIBRARY_PATH": "/usr/local/cuda/lib64"},
        steps=["ADD base /", "RUN apt-get update && apt-get upgrade -y"],
    )
    audited = example.run("audit train.tar")
    assert audited.rules("error") == ["library-missing"] * 7
    assert all(name in each["message"] for name, each in zip(SEVEN, audited["findings"], strict=True))

    read = example.run("audit Dockerfile")
    mistakes = sorted((each["location"]["line"], each["rule"]) for each in read["findings"])
    assert mistakes == [(2, "unpinned"), (3, "setting-lost"), (4, "secret-in-image")]
    assert "not-a-real-token" not in json.dumps(read)

    # tests/e2e builds this stack, and test_old_tensorflow_loads_all_seven_libraries loads them in it.
    (chosen,) = example.run("check")["stack"]["frameworks"]
    assert (chosen["version"], chosen["cuda"], chosen["cudnn"]) == ("2.3.1", "10.1", "7.6.5")


def torch_files(version, cuda, nccl, tqdm):
    """With CUDA 11 and NCCL in the system's folder."""
    runtime = stacks.cudart(11000 + 10 * int(cuda.split(".")[1]), "libcudart.so.11.0")
    needs = ("libcudart.so.11.0", "libnccl.so.2")
    libraries = {
        f"{SYSTEM}/libcudart.so.11.0": runtime,
        f"{SYSTEM}/libnccl.so.2": stacks.nccl(nccl),
        f"{SITE}/torch/lib/libtorch_global_deps.so": library(needs=needs),
        f"{SITE}/torch/lib/libtorch_cuda.so": library("libtorch_cuda.so", needs=needs),
    }
    return stacks.torch(version, cuda) | libraries | stacks.wheel("tqdm", tqdm)


def upgraded_images():
    """The files and the variables of each image, without their base."""
    plugin = {f"{SYSTEM}/libnccl-net.so": library("libnccl-net.so")}
    return {
        "old": (torch_files("1.9.1", "11.1", "2.7.8", "4.62.3") | plugin, {"NCCL_MIN_NRINGS": "4"}),
        "new": (torch_files("1.13.1", "11.7", "2.14.3", "4.65.0"), {}),
    }


def test_seven_times_slower_after_an_upgrade(example):
    example.open("Seven times slower after an upgrade")
    for name, (files, variables) in upgraded_images().items():
        save_image(f"{name}.tar", stacks.base() | files, env=variables)
    # tests/e2e/test_diff.py does this with two real releases.
    changes = [each["name"] for each in example.run("diff")["changes"]]
    assert changes == ["torch", "cuda", "nccl", "libnccl-net", "NCCL_MIN_NRINGS", "tqdm"]

    example.machine([V100] * 8)
    fast_log = nccl_log("P2P/direct pointer", "2.7.8+cuda11.1")
    old = {"version": "1.9.1", "built_cuda": "11.1", "cuda": "11.1", "nccl": "2.7.8"}
    script = {"stack": old, "all-reduce": {1 << 28: 120}, "data-parallel": {1: 1e6, 8: 2.34e6}}
    example.framework("torch", script | {"data-parallel log": fast_log})
    before = example.run("verify")
    assert (before["verdict"], before.measured("all-reduce")["value"]) == ("pass", 120)
    assert "P2P/direct pointer" in before.detail("NCCL in data-parallel")

    new = {"version": "1.13.1", "built_cuda": "11.7", "cuda": "11.7", "nccl": "2.14.3"}
    slow = {"stack": new, "data-parallel": {1: 1e6, 8: 0.33e6}, "data-parallel log": ""}
    example.framework("torch", script | slow)
    after = example.run("verify")
    assert after.rules("error") == ["throughput-regression"]
    assert after.measured("data-parallel")["baseline"] == 2.34e6
    assert after.detail("NCCL in data-parallel") == "not used"

    # This needs an engine, so tests/e2e/test_bisect.py runs it.
    assert example.waiting.pop(0)[0].startswith("envspec bisect")

    healthy = example.run("explain")
    assert (healthy["verdict"], healthy.rules("warning")) == ("pass", [])
    assert "NET/IB : No device found" in healthy.said("harmless")
    assert "EFA" in healthy.said("harmless")
    assert healthy["nccl"]["transports"] == ["P2P/direct pointer"]


def test_an_old_framework_on_a_new_gpu(example, envspec):
    example.open("An old framework on a new GPU")
    refused = example.run("check")
    assert refused.rules("error") == ["gpu-unsupported"]
    offered = re.search(r"set `framework: (\S+)`", refused.said("gpu-unsupported"))[1]
    assert offered.startswith("tensorflow==2.4.")
    assert envspec("check", "--framework", offered, "--gpu", "RTX 3080 Ti", "--driver", "530").code == 0

    names = ("cublas.so.11", "cufft.so.10", "curand.so.10", "cusolver.so.11", "cusparse.so.11", "cudnn.so.8")
    toolkit = {f"{SYSTEM}/lib{name}": library(f"lib{name}") for name in names}
    toolkit[f"{SYSTEM}/libcudart.so.11.0"] = stacks.cudart(11040, "libcudart.so.11.0")
    save_image("custom.tar", stacks.base() | stacks.tensorflow("1.15.5", "11.4", "8", ("sm_86",)) | toolkit)
    custom = example.run("audit")
    assert (custom["verdict"], custom.rules("note")) == ("pass", ["not-in-matrix"])
    assert envspec("audit", "custom.tar", "--gpu", "V100", "--format", "json").rules("error") == [
        "gpu-unsupported"
    ]

    assert "VariableV2" in example.run("explain")["findings"][0]["message"]

    example.machine([RTX_3080_TI])
    example.job(RTX_3080_TI, "[95 if seconds % 1.5 < 0.6 else 0]", spins=False, seconds=6)
    watched = example.run("watch")
    assert (watched["pattern"], watched["findings"]) == ("bursts", [])


def test_more_gpus_and_no_faster(example, few_cpus):
    example.open("More GPUs, and no faster")
    example.machine([V100] * 2)
    stack = {"version": "1.2.0", "built_cuda": "10.0", "cuda": "10.0", "threads": 40}
    example.framework("torch", {"stack": stack, "ddp": {1: 1e5, 2: 1.02e5}, "train-step": [100_000, 51_000]})
    verified = example.run("verify")
    assert [point["devices"] for point in verified.measured("ddp")["curve"]] == [1, 2]
    assert verified.measured("side-by-side")["value"] == 51
    assert verified.rules("warning").count("scaling-poor") == 2
    assert "40 threads" in verified.said("thread-oversubscription")

    example.job(V100, "[25, 22]", spins=True)
    assert example.run("watch").rules("warning") == ["input-bound"]


def test_eight_gpus_and_one_working(example):
    example.open("Eight GPUs, and one working")
    assert "needs CUDA 8.0" in example.run("check").said("cuda-mismatch")
    assert "last driver branch is 470" in example.run("check").said("driver-unsupported")

    example.machine([K80] * 8, version="470.82.01", cuda="11.4")
    script = {"stack": {"version": "1.4.0", "built_cuda": "8.0", "cuda": "8.0"}, "precision": "fp32"}
    example.framework("tensorflow", script | {"matmul-fp32": 3})
    verified = example.run("verify")
    assert verified["verdict"] == "pass"
    assert [each["gpu"] for each in verified.measured("matmul")["devices"]] == list(range(8))
    example.framework("tensorflow", script | {"matmul-fp32": 3, "matmul-fp32@5": "wrong"})
    assert "on GPU 5" in example.envspec("verify", "--only", "matmul").out

    example.job(K80, "[30] + [0] * 7", spins=True)
    watched = example.run("watch")
    assert "7 of 8 GPUs hold memory and do nothing" in watched.said("gpu-idle")
    assert watched["summary"].endswith("GPU 0 waits on one saturated core")
