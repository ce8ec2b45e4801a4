"""`verify --against`, volumes and a killed `verify`, in real containers of each engine."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

import docker
import pytest

from tests.support import engine as engines

RATE = "echo rate $(($(cat /models/rate) * $FACTOR * $MINE / ${OMP_NUM_THREADS:-1})); ! touch /models/new"
OTHER_ENGINES = [pytest.param(kind, marks=pytest.mark.long) for kind in ("system", "containerd", "podman")]


@pytest.fixture(scope="module", params=["shared", *OTHER_ENGINES])
def client(request, base_image, tmp_path_factory):
    with ExitStack() as stack:
        if request.param == "podman":
            request.getfixturevalue("buildah_storage")
            address = stack.enter_context(engines.podman_service(tmp_path_factory.mktemp("cdi")))
            stack.enter_context(pytest.MonkeyPatch.context()).setenv("DOCKER_HOST", address)
        elif request.param != "shared":
            stack.enter_context(engines.using_engine(request.param))
            engines.import_base()
        yield docker.from_env()


def write_spec(folder, **workload):
    spec = {"framework": "torch", "verify": {"workloads": [{"name": "job", **workload}]}}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


def probes(client, mark):
    listed = client.containers.list(all=True, filters={"name": "envspec-verify-"}, ignore_removed=True)
    return [each for each in listed if str(mark) in str(each.attrs["Mounts"])]


def test_a_slower_image_fails_against_the_old_one(envspec, client, base_image, tmp_path, monkeypatch):
    (tmp_path / "my: models").mkdir()
    (tmp_path / "my: models" / "rate").write_text("100")
    monkeypatch.setenv("MINE", "5")
    spec = write_spec(
        tmp_path / "my: models",
        command=["sh", "-c", RATE],
        metric=r"rate (\d+)",
        env={"FACTOR": 2, "MINE": None},
        volumes=["./:/models:ro"],
    )
    container = client.containers.create(base_image, ["true"])
    slower = container.commit(changes=["ENV OMP_NUM_THREADS=2"]).id
    container.remove()
    try:
        outcome = envspec(
            "verify", spec, "--image", slower, "--against", base_image, "--device=cpu", "--format=json"
        )
    finally:
        client.images.remove(slower)
    assert (outcome.code, outcome.rules("error")) == (1, ["throughput-regression"]), outcome.out
    assert outcome.report["measurements"][0]["pairs"] == [{"before": 1000, "after": 500}] * 4
    evidence = {row["label"]: row["text"] for row in outcome.report["findings"][0]["evidence"]}
    assert "OMP_NUM_THREADS: none -> 2" in evidence["suspect 1"]
    assert outcome.report["findings"][0]["fix"].endswith("spec.yaml' --only job --device cpu`")
    assert not probes(client, tmp_path)


def test_the_container_stops_when_verify_is_killed(client, base_image, tmp_path):
    spec = write_spec(tmp_path, command=["sleep", "600"], volumes=["./:/work"])
    command = [sys.executable, "-m", "envspec", "verify", spec, "--image", base_image, "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "running job\n"
        process.kill()
    [container] = probes(client, tmp_path)
    try:
        deadline = time.monotonic() + 60
        while container.status == "running" and time.monotonic() < deadline:
            time.sleep(0.2)
            container.reload()
        assert container.status != "running"
    finally:
        container.remove(force=True)
