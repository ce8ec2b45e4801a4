"""Each limit applies where it was observed, and not one release further."""

import json

import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envspec.core.versions import satisfies
from envspec.knowledge.builds import builds
from envspec.knowledge.gpus import find_gpu
from envspec.knowledge.limits import gpu_limits, known_issues, package_caps

RANGES = ("versions", "limit", "cuda", "cublas", "cudnn", "nccl", "python", "capabilities", "drivers")


def test_each_limit_has_sound_ranges_and_a_source():
    for limit in (*package_caps(), *gpu_limits(), *known_issues()):
        for name in RANGES:
            SpecifierSet(getattr(limit, name, ""))
        assert limit.source


def test_each_cap_and_issue_concerns_a_listed_release():
    for limit in (*package_caps(), *known_issues()):
        listed = builds(limit.framework or "torch")
        assert any(satisfies(build.version, limit.versions) for build in listed), limit
    assert all(find_gpu(issue.gpu).family == issue.gpu for issue in known_issues() if issue.gpu)
    assert all(cap.package == canonicalize_name(cap.package) for cap in package_caps())
    assert {issue.severity for issue in known_issues()} <= {"error", "warning", "note"}


@pytest.mark.parametrize(
    ("framework", "version", "expected"),
    [
        ("torch", "2.2.2", "diffusers<0.36 numpy<2"),
        ("torch", "2.3.0", ""),
        ("tensorflow", "1.15.5", "protobuf<3.21"),
        ("tensorflow", "2.6.0", "keras<2.7 numpy<1.24 protobuf<3.21 tensorflow-estimator<2.7"),
        ("tensorflow", "2.7.0", "numpy<2 protobuf<3.21"),
        ("tensorflow", "2.17.1", "numpy<2"),
        ("tensorflow", "2.18.0", ""),
        ("jax", "0.4.23", "numpy<2 scipy<1.13"),
        ("jax", "0.4.25", "numpy<2"),
        ("jax", "0.4.26", ""),
        ("jax", "0.4.35", "nvidia-cuda-nvcc-cu12<12.9"),
        ("jax", "0.4.36", ""),
    ],
)
def test_caps(framework, version, expected):
    caps = (cap for cap in package_caps() if cap.framework == framework and satisfies(version, cap.versions))
    assert " ".join(sorted(cap.package + cap.limit for cap in caps)) == expected


@pytest.fixture
def check(envspec, tmp_path):
    def run(framework, gpu, count=1, **libraries):
        spec = tmp_path / "spec.yaml"
        spec.write_text(
            json.dumps({"framework": framework, "targets": [{"gpu": gpu, "count": count}], **libraries})
        )
        return envspec("check", spec, "--format", "json")

    return run


@pytest.mark.parametrize(
    ("gpu", "count", "library", "capped"),
    [("V100", 1, "cudnn", "9.10.2"), ("M60", 2, "nccl", "2.27.7")],
)
def test_a_floating_library_is_held_back_for_a_gpu_that_it_dropped(check, gpu, count, library, capped):
    assert check("jax==0.6.2", gpu, count).report["stack"]["frameworks"][0][library] == capped
    assert check("jax==0.6.2", "A100", count).report["stack"]["frameworks"][0][library] != capped


@pytest.mark.parametrize(
    ("cuda", "cudnn", "issues"), [("11.2", "8.1", 2), ("11.8", "8.1", 1), ("11.8", "8.9", 0)]
)
def test_libraries_without_code_for_hopper_are_named(check, cuda, cudnn, issues):
    warnings = check("tensorflow==2.11.1", "H100", cuda=cuda, cudnn=cudnn).rules("warning")
    assert warnings.count("known-issue") == issues


def test_cuda_10_fails_on_ampere_although_it_has_ptx(check):
    assert "gpu-unsupported" in check("tensorflow==2.3.1", "A100").rules("error")
    assert check("tensorflow==2.3.1", "T4").code == 0


@pytest.mark.parametrize(
    ("affected", "spared"),
    [
        (("torch==1.8.0+cu102", "T4"), ("torch==1.8.1+cu102", "T4")),
        (("torch==2.0.1+cu117", "L4"), ("torch==2.0.1+cu118", "L4")),
        (("torch==2.7.1+cu128", "RTX 5090", 2), ("torch==2.7.1+cu128", "RTX 5090", 1)),
        (("torch==1.12.1+cu116", "RTX 4090"), ("torch==1.12.1+cu116", "RTX 3090")),
        (("torch==1.7.0+cu110", "RTX 3090"), ("torch==1.7.1+cu110", "RTX 3090")),
        (("torch==2.3.1+cu121", "H20"), ("torch==2.3.1+cu121", "H200")),
        (("torch==2.4.1+cu121", "NVIDIA H20-3e"), ("torch==2.4.1+cu124", "NVIDIA H20-3e")),
        (("torch==2.2.1", "H20"), ("torch==2.2.1+cu118", "H20")),
        (("tensorflow==2.15.1", "H20"), ("tensorflow==2.16.2", "H20")),
        (("jax==0.4.31", "B200"), ("jax==0.4.33", "B200")),
        (("jax==0.4.26", "RTX 5090"), ("jax==0.4.26", "H100")),
    ],
)
def test_a_known_issue_is_narrow(check, affected, spared):
    assert "known-issue" in check(*affected).rules("error", "warning")
    assert "known-issue" not in check(*spared).rules("error", "warning")


def test_a_jax_that_emits_hoppers_code_fails_on_blackwell(check):
    assert [check(f"jax=={version}", "B200").code for version in ("0.4.29", "0.4.38")] == [1, 0]


@pytest.mark.parametrize("framework", ["torch==2.9.1+cu128", "jax[cuda12]==0.5.3", "jax[cuda12]==0.12.1"])
def test_a_jetson_thor_needs_cuda_13(check, framework):
    assert "gpu-unsupported" in check(framework, "Jetson Thor").rules("error")


@pytest.mark.parametrize("framework", ["torch", "tensorflow", "jax"])
@pytest.mark.parametrize("gpu", ["Jetson Nano", "Jetson TX2", "Jetson Xavier NX", "Jetson AGX Orin"])
def test_no_server_build_passes_on_an_older_jetson(check, framework, gpu):
    assert check(framework, gpu).code == 1
