from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from envspec.spec.document import read_document
from envspec.spec.lock import read_lock
from envspec.spec.starter import spec_text

MANIFEST = """
[project]
name = "ranker"
version = "1"
dependencies = ["torch==2.5.1"]
[project.optional-dependencies]
serve = ["uvicorn"]
[project.scripts]
ranker = "ranker:main"
"""
SPEC = Path("envspec.yaml")


@pytest.fixture
def init(envspec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(MANIFEST)
    return lambda *flags: envspec("init", "--gpu", "H100", "--driver", "535", "--format", "json", *flags)


def written():
    return read_document(SPEC).data


def test_a_project_decides_the_versions(init):
    outcome = init()
    assert written() == {"project": ".", "gpu": "H100", "driver": "535", "command": ["ranker"]}
    assert (outcome.code, outcome.report["read"]) == (0, ["pyproject.toml"])
    assert outcome.report["stack"]["frameworks"][0]["version"] == "2.5.1"
    assert "# Its extras: serve." in SPEC.read_text()
    assert len([line for line in SPEC.read_text().splitlines() if not line.startswith("#")]) == 4


def test_extras_and_packages_are_taken_when_asked_for(init):
    init("--extra", "serve", "--package", "numpy>=1.26,<2", "--package", "tqdm")
    assert written()["project"] == {"path": ".", "extras": ["serve"]}
    assert written()["packages"] == ["numpy>=1.26,<2", "tqdm"]


def test_several_scripts_leave_the_command_open(init):
    Path("pyproject.toml").write_text(MANIFEST + 'tune = "ranker:tune"\n')
    init()
    assert "command" not in written()
    assert "ranker, tune" in SPEC.read_text()


def test_the_project_is_that_of_the_specs_folder(init):
    Path("job").mkdir()
    init("-o", "job/a.yaml")
    assert read_document(Path("job/a.yaml")).data["framework"].startswith("torch==")
    Path("job/requirements.txt").write_text("torch==2.4.0\n")
    assert init("-o", "job/b.yaml").report["read"] == ["job/requirements.txt"]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("[project", ()),
        (MANIFEST, ("--extra", "srve")),
        (MANIFEST, ("--package", "a b")),
        (MANIFEST, ("--gpu", "H0")),
    ],
)
def test_bad_input_leaves_the_old_spec_alone(init, text, flags):
    Path("pyproject.toml").write_text(text)
    SPEC.write_text("mine")
    assert (init("--force", *flags).code, SPEC.read_text()) == (2, "mine")


def test_the_project_can_be_left_out(init):
    Path("pyproject.toml").write_text("[project")
    assert init("--no-project", "--package", "faster-whisper").code == 0
    assert written() == {"gpu": "H100", "driver": "535", "packages": ["faster-whisper"]}


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(
        st.text(st.sampled_from(list("ab-.:,#[]{}'\"\\ @*!&\n\xa0é😀")), min_size=1, max_size=70),
        min_size=1,
        max_size=3,
    )
)
@example(texts=[":\xa0"])
def test_any_text_is_read_back_as_it_was_written(tmp_path_factory, texts):
    values = {"run": texts, "labels": {"a": texts[0]}, "name": texts[0]}
    path = tmp_path_factory.getbasetemp() / "texts.yaml"
    path.write_text(spec_text(values, texts), encoding="utf-8")
    assert read_document(path).data == values


def test_from_a_projects_file(init):
    assert init("--from", "pyproject.toml", "--extra", "serve", "--offline").code == 0
    assert written()["project"] == {"path": "pyproject.toml", "extras": ["serve"]}
    Path("Dockerfile").write_text("FROM python:3.11\n")
    assert init("--from", "Dockerfile", "--extra", "serve", "--offline", "--force").code == 2


def test_from_a_lock(init):
    path = Path(__file__).parents[1] / "data/schema-1/whole.lock"
    lock = read_lock(path)
    outcome = init("--from", path)
    assert (outcome.code, written()["python"]) == (0, lock.python)
    assert written()["framework"] == f"torch=={lock.framework.version}+{lock.framework.variant}"
    assert f"numpy=={lock.packages['numpy']}" in written()["packages"]


def test_a_project_that_needs_an_extra_to_choose_its_build_is_told_which_there_are(init):
    Path("pyproject.toml").write_text(
        '[project]\nname = "app"\n[project.optional-dependencies]\ncpu = []\ncuda = []'
    )
    pin = '[[packages]]\nname = "torch"\nversion = "2.5.1+{0}"\nindex = "http://127.0.0.1:1/{0}"\n'
    Path("pylock.toml").write_text('lock-version = "1.0"\n' + pin.format("cpu") + pin.format("cu124"))
    outcome = init()
    assert outcome.code == 2 and "two builds of torch" in outcome.out + outcome.err
    assert "--extra takes one of its extras: cpu, cuda" in outcome.out + outcome.err
