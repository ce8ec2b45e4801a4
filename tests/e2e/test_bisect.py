"""`bisect` on real releases from the index, and on images in a real engine."""

import io
import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from envspec.bisect.images import LABEL
from tests.support import manual, stacks
from tests.support.images import File, layer
from tests.support.package_index import Index, serve, wheel
from tests.support.stacks import SITE
from tests.test_examples import PAGE, upgraded_images

VENV = {path: content for path, content in stacks.base().items() if path.startswith("/opt/venv")}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, private_cache):
    # The tests share a cache, so that the base's layer is read once.
    monkeypatch.setenv("ENVSPEC_CACHE_DIR", str(tmp_path.parent / "bisect-cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def image(engine, base_image):
    """image(tag, files, variables) adds a layer to the base. Nothing of a search may be left at the end."""
    tags = []

    def make(tag, files, variables, **config):
        container = engine.containers.create(base_image, ["true"], environment=stacks.ENV | variables)
        container.put_archive("/", layer(VENV | files))
        container.commit(*tag.split(":"), conf=config)
        container.remove()
        tags.append(tag)
        return tag

    yield make
    left = left_behind(engine)
    for tag in tags:
        engine.images.remove(tag, force=True)
    assert not left


def left_behind(engine):
    labelled = {"filters": {"label": LABEL}, "all": True}
    return [*engine.containers.list(**labelled), *engine.images.list(**labelled)]


def culprits(outcome):
    assert outcome.code == 0, outcome.out
    return [tuple(each.values()) for each in outcome.report["culprits"]]


def test_werkzeug_3_broke_flask_2_1(envspec, base_image):
    """Flask 2.1 imports `url_quote`, which Werkzeug 3.0.0 removed."""
    pins = {
        "good": "werkzeug==2.3.6, click==8.1.3, itsdangerous==2.1.2, jinja2==3.1.2",
        "bad": "werkzeug==3.0.3, click==8.1.7, itsdangerous==2.2.0, jinja2==3.1.4",
    }
    for side, packages in pins.items():
        Path(f"{side}.yaml").write_text(f"packages: [flask==2.1.3, {packages}]\nbase: {base_image}\n")
        envspec("lock", f"{side}.yaml")
    outcome = envspec(
        "bisect", "good.lock", "bad.lock", "--format", "json", "--", "python", "-c", "import flask"
    )
    assert culprits(outcome) == [("werkzeug", "2.3.8", "3.0.0")]
    assert outcome.report["pins"] == ["put `werkzeug==2.3.8` in `packages`"]


def test_the_example_goes_from_two_images_to_one_cause(envspec, image):
    bench = {"/bench.py": "import os, sys; sys.exit('NCCL_MIN_NRINGS' not in os.environ)"}
    for name, (files, variables) in upgraded_images().items():
        image(f"word2vec:{name}", files | bench, variables)
    ((command, shown),) = [each for each in manual.sessions(PAGE) if each[0].startswith("envspec bisect")]
    manual.assert_shown(command, shown, envspec(*manual.arguments(command)).out)


def tool_wheel(version):
    """It has a module that only this release has."""
    return wheel(
        "tool", version, files={"tool/__init__.py": f"v = {version!r}", f"tool/only{version}/a.py": ""}
    )


def tool(version):
    """That wheel as it is installed, with a script."""
    archive = zipfile.ZipFile(io.BytesIO(tool_wheel(version)[1]))
    files = {f"{SITE}/{name}": archive.read(name) for name in archive.namelist()}
    files[f"{SITE}/tool-{version}.dist-info/RECORD"] += b"../../../bin/tool,,\n"
    return files | {"/opt/venv/bin/tool": File("#!/opt/venv/bin/python\nimport tool; print(tool.v)\n", 0o755)}


def test_a_package_is_swapped_whole_and_narrowed_and_a_killed_search_resumes(
    envspec, engine, image, monkeypatch
):
    good = image("envspec-test/bisect:good", tool("1"), {"GONE": "1"}, User="1000")
    bad = image("envspec-test/bisect:bad", tool("4"), {}, User="1000")
    script = """
import glob, os, subprocess, sys, tool
assert os.getuid() == 1000 and not sys.stdin.read()
if tool.v in "14":
    assert subprocess.check_output("tool", text=True) == tool.v + "\\n"
assert [folder[-1] for folder in glob.glob(tool.__path__[0] + "/only*")] == [tool.v]
sys.exit(tool.v >= "3")
"""
    arguments = ["bisect", good, bad, "--format", "json", "--", "python", "-c", script]
    with serve(Index(map(tool_wheel, "234"))) as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        with subprocess.Popen([sys.executable, "-m", "envspec", *arguments], stderr=subprocess.PIPE) as first:
            assert any(line.startswith(b"step 2") for line in first.stderr)
            while not left_behind(engine):
                assert first.poll() is None
            first.send_signal(signal.SIGKILL)
        outcome = envspec(*arguments)
    assert culprits(outcome) == [("tool", "2", "3")]
    assert [step["seconds"] for step in outcome.report["steps"][:2]] == [None, None]


@pytest.mark.long
def test_a_namesake_on_the_index_is_never_run(envspec, image, monkeypatch):
    good, bad = (image(f"envspec-test/bisect:{version}", tool(version), {}) for version in "13")
    with serve(Index([wheel("tool", "2"), wheel("tool", "3")])) as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        script = "import tool; assert tool.v == '1'"
        outcome = envspec("bisect", good, bad, "--format", "json", "--", "python", "-c", script)
    assert culprits(outcome) == [("tool", "1", "3")]
    assert f"tool 2: skip (the tool in {bad} is not the index's" in outcome.out


@pytest.mark.long
def test_verify_finds_the_cause_in_the_base(envspec, image):
    good = image("envspec-test/bisect:good", tool("1") | {"/speed": "speed: 100"}, {})
    bad = image("envspec-test/bisect:bad", tool("2") | {"/speed": "speed: 50"}, {})
    workload = {"name": "job", "command": ["cat", "/speed"], "metric": r"speed: (\d+)"}
    Path("app.yaml").write_text(json.dumps({"packages": ["tool"], "verify": {"workloads": [workload]}}))
    outcome = envspec("bisect", good, bad, "--spec", "app.yaml", "--device", "cpu", "--format", "json")
    assert culprits(outcome) == [("base", good, bad)]
    assert outcome.report["steps"][-1]["outcome"] == "good"
