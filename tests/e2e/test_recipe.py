"""The generated Dockerfile on real builders. The framework is a tiny wheel, so a build takes seconds."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from functools import partial

import pytest

from tests.e2e.small import REPOSITORY, TAG, derive, inside
from tests.support import engine as engines
from tests.support.apt_archive import AptArchive
from tests.support.images import Image, layer
from tests.support.package_index import Index, real_wheels, serve, wheel

TEXT = """a "b" 'c' $(touch /x) `id` ${HOME} \\ # é\\"""


def with_code(small, extra=""):
    (small.folder / "src/bin").mkdir(parents=True)
    (small.folder / "src/train.py").write_text("print('trained')\n")
    (small.folder / "src/bin/run").touch(0o777)
    return small.write(f"copy: {{from: src, to: /app}}\nuser: '1234:99'\n{extra}")


@pytest.mark.parametrize("buildkit", ["0", "1"])
def test_plain_docker_build_keeps_the_specs_text_as_text(small, engine, buildkit):
    (small.folder / "a [1].txt").write_text("copied\n")
    values = {"env": {"T": TEXT, "PATH": "/my bin"}, "name": TEXT, "command": ["printf", "%s", f"{TEXT}\n"]}
    values["workdir"] = f"/{TEXT}x"
    values["copy"] = [{"from": "a [1].txt", "to": f"/{TEXT}"}]
    small.write("".join(f"{key}: {json.dumps(value)}\n" for key, value in values.items())).generate()
    command = ["docker", "build", "-q", "--network=host", "-t", TAG, small.output]
    subprocess.run(command, env={**os.environ, "DOCKER_BUILDKIT": buildkit}, check=True)
    assert inside(engine) == f"{TEXT}\n"
    assert inside(engine, "sh", "-c", 'printenv T; cat "/$T"; ls /x 2>/dev/null; true') == f"{TEXT}\ncopied\n"
    assert inside(engine, "pwd") == f"/{TEXT}x\n"
    assert inside(engine, "printenv", "PATH").startswith("/my bin:/opt/venv/bin:")
    assert engine.images.get(TAG).labels["org.opencontainers.image.title"] == TEXT


def test_the_large_layers_survive_a_change_to_packages_and_code(small, engine):
    small.build()
    before = engine.images.get(TAG).attrs["RootFS"]["Layers"]
    engine.images.get(TAG).tag(REPOSITORY, "before")
    small.index.add(wheel("tqdm", "1.0"))
    with_code(small, "packages: tqdm\n").lock()
    small.build()
    after = engine.images.get(TAG).attrs["RootFS"]["Layers"]
    assert after[: len(before) - 1] == before[:-1]  # All but the probe.
    script = "import getpass, os, tqdm; print(getpass.getuser(), os.getgid(), os.access('/app', os.W_OK))"
    assert inside(engine, "python", "-c", script) == "user1234 99 True\n"
    assert (
        inside(engine, "python", "-c", "import os, tqdm; print(os.path.exists(tqdm.__cached__))") == "True\n"
    )


def test_a_private_index_gets_its_secrets_and_the_image_keeps_none(
    small, files, engine, tmp_path, monkeypatch
):
    certificate = tmp_path / "ca.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=index -addext subjectAltName=IP:127.0.0.1"
    request += " -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*request.split(), "-out", certificate[0], "-keyout", certificate[1]], check=True)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login user password s3cret-word")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(certificate[0]))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    secrets = ["--secret", f"id=ca,src={certificate[0]}", "--secret", f"id=netrc,src={tmp_path}/netrc"]
    with serve(Index(files, password="s3cret-word"), certificate) as small.index:
        refused = small.write().run("build", "-t", TAG, *secrets[:2])
        assert (refused.code, "id=netrc" in refused.out) == (3, True), refused.out
        small.build(*secrets)
    saved = b"".join(engine.images.get(TAG).save())
    assert b"s3cret-word" not in saved
    assert certificate[0].read_bytes()[:200] not in saved


def test_a_file_that_is_not_the_locked_one_fails_its_step(small, engine):
    small.lock()
    small.index.add(wheel("filelock", "3.0", files={"filelock.py": "tampered = True"}))
    outcome = small.run("build", "-t", TAG)
    evidence = {item["label"]: item["text"] for item in outcome.report["findings"][0]["evidence"]}
    assert (outcome.code, outcome.rules("error")) == (1, ["build-failed"])
    assert "user.txt" in evidence["step"]
    assert "DO NOT MATCH THE HASHES" in evidence["log"]
    assert not engine.images.list(TAG)


def test_ctrl_c_leaves_nothing(small, engine, tmp_path):
    small.base = derive(f"{REPOSITORY}:slow", f"FROM {small.base}\nONBUILD RUN echo started && sleep 60")
    small.write().lock()
    (tmp_path / "tmp").mkdir()
    environment = {**os.environ, "DOCKER_BUILDKIT": "0", "TMPDIR": str(tmp_path / "tmp")}
    command = [sys.executable, "-m", "envspec", "build", small.spec, "-t", TAG, "--network", "host"]
    # A shell ignores SIGINT in what it runs in the background, and children inherit that.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal
    ) as process:
        assert "started\n" in process.stderr
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("interrupted\n", 130)
    deadline = time.monotonic() + 30
    while engine.api.containers(all=True, filters={"ancestor": small.base}):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    assert not list((tmp_path / "tmp").iterdir())


def test_apt_pins_still_build_after_the_mirror_has_moved_on(small, engine, tmp_path):
    with AptArchive(tmp_path / "apt") as archive:
        archive.publish("live", {"tool": "1", "libtool1": "1"})
        sources = (
            f"rm /etc/apt/sources.list.d/* && printf '{archive.sources}' > /etc/apt/sources.list.d/a.sources"
        )
        small.base = derive(f"{REPOSITORY}:apt", f"FROM {small.base}\nRUN {sources}")
        assert small.write("apt: tool\n").lock().rules("warning") == ["unpinned"]  # the base alone
        assert small.locked["apt"] == [{"name": "libtool1", "version": "1"}, {"name": "tool", "version": "1"}]
        archive.publish(f"past/{small.locked['apt_snapshot']}", {"tool": "1", "libtool1": "1"})
        archive.publish("live", {"tool": "2", "libtool1": "2"})
        small.build()
        assert small.write("apt: [tool, toool]\n").lock().code == 2
    assert inside(engine, "dpkg-query", "-W", "libtool1", "tool") == "libtool1\t1\ntool\t1\n"


@pytest.mark.parametrize(("builder", "level"), [("docker", "content"), ("buildah", "digest")])
@pytest.mark.long
def test_another_folder_umask_and_day_give_the_same_image(
    small, engine, buildah_storage, tmp_path, builder, level
):
    with_code(small, "apt: [jq, less]\n").build("--builder", builder)
    published = f"docker-daemon:{TAG}"
    if builder == "buildah":
        published = f"oci:{tmp_path}/published"
        subprocess.run(["buildah", "push", "--disable-compression", TAG, published], check=True)
    listing = [builder, "images", "--all", "--quiet"]
    kept = subprocess.run(listing, capture_output=True, check=True).stdout
    before = os.umask(0o077)
    try:
        subprocess.run(["cp", "-r", small.folder, tmp_path / "elsewhere"], check=True)
        os.utime(tmp_path / "elsewhere/src/train.py", (86400, 86400))
        small.spec = tmp_path / "elsewhere/app.yaml"
        outcome = small.run("reproduce", "--builder", builder, "--against", published)
    finally:
        os.umask(before)
    assert (outcome.code, outcome.report["level"]) in ((0, level), (0, "digest")), outcome.out
    built = outcome.report["digest"]
    assert builder == "buildah" or built not in engine.api.images(quiet=True, all=True)
    assert builder == "docker" or subprocess.run(listing, capture_output=True, check=True).stdout == kept


def test_podman_gives_one_digest_twice(small, buildah_storage):
    outcome = small.run("reproduce", "--builder", "podman", "--exact")
    assert (outcome.code, outcome.report.get("level")) == (0, "digest"), outcome.out


def test_a_planted_source_of_drift_is_named(small):
    setup = b"import os, setuptools\nopen('stamp.py', 'w').write(f'BUILD = {os.urandom(8)!r}')\n"
    setup += b"setuptools.setup(name='stamp', version='1.0', py_modules=['stamp'])\n"
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        member = tarfile.TarInfo("stamp-1.0/setup.py")
        member.size = len(setup)
        archive.addfile(member, io.BytesIO(setup))
    small.index.add(("stamp-1.0.tar.gz", buffer.getvalue()), *real_wheels("wheel"))
    outcome = small.write("packages: stamp\n").run("reproduce")
    assert (outcome.code, outcome.report.get("level")) == (1, "different"), outcome.out
    first = outcome.report["differences"][0]
    assert (first["cause"], first["files"]) == (
        "content",
        ["/opt/venv/lib/python3.11/site-packages/stamp.py"],
    )
    assert "COPY /out/opt/venv" in first["step"]


def test_a_tampered_image_is_named(small):
    with_code(small).build()
    change = "RUN sed -i s/trained/drained/ /app/train.py\nENV NCCL_P2P_DISABLE=1"
    outcome = small.run("reproduce", "--against", derive(f"{REPOSITORY}:tampered", f"FROM {TAG}\n{change}"))
    assert (outcome.code, outcome.report["level"]) == (1, "different")
    (group,) = outcome.report["differences"]
    assert (group["files"], "sed -i" in group["step"]) == (["/app/train.py"], True)
    assert "NCCL_P2P_DISABLE" in outcome.report["findings"][0]["message"]


def test_what_cannot_be_proved_is_refused_before_any_build(small, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")
    too_old = small.run("reproduce", "--exact")
    assert (too_old.code, "--exact needs" in too_old.out) == (3, True)
    foreign = small.run(
        "reproduce", "--against", Image([layer({"/a": b""})], platform="linux/arm64").oci(tmp_path / "arm")
    )
    assert (foreign.code, "linux/arm64" in foreign.out) == (2, True)


@pytest.mark.long
def test_a_base_with_no_python_gets_conda_forges(small, engine):
    bare = "RUN apt-get purge -y --autoremove 'python3*' 'libpython3*' ca-certificates"
    small.base = derive(f"{REPOSITORY}:bare", f"FROM {small.base}\n{bare}")
    small.write().build(*engines.build_options()[2:])
    script = "import ssl, sys, torch; print(sys.base_prefix, sys.version_info[:2])"
    assert inside(engine, "python", "-c", script) == "/opt/python (3, 11)\n"
