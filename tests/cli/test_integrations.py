"""The hooks, completion and the examples' commands. tests/e2e/test_pipelines.py runs the rest."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from envspec.cli import hooks
from envspec.cli.subcommands import envspec as group
from tests.support.pipelines import github_commands, gitlab_commands, load

SPEC = "framework: torch==2.5.1\ngpu: {}\ndriver: 570\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("commands", [github_commands, gitlab_commands])
def test_the_examples_commands_parse(commands):
    parsed = {}
    for job, lines in commands("ml/train:1").items():
        for name, *arguments in map(shlex.split, lines):
            command = group.get_command(click.Context(group), name)
            parsed[job, name] = command.make_context(name, arguments).params
    assert [name for job, name in parsed if job == "build"] == ["check", "generate", "build", "audit"]
    assert parsed["build", "generate"]["check"]
    assert parsed["verify", "verify"]["against"]


def test_the_example_names_hooks_that_exist():
    (repository,) = load("examples/pre-commit-config.yaml")["repos"]
    assert [hook["id"] for hook in repository["hooks"]] == [h["id"] for h in load(".pre-commit-hooks.yaml")]


def test_the_check_hook_judges_every_spec_with_its_options(capfd):
    Path("good.yaml").write_text(SPEC.format("H100"))
    Path("bad.yaml").write_text(SPEC.format("B200"))
    assert hooks.check_each(["--fail-on", "warning", "--offline", "bad.yaml", "good.yaml"]) == 1
    verdicts = [line.split(":")[0] for line in capfd.readouterr().out.splitlines() if " check " in line]
    assert verdicts == ["fail check bad.yaml", "pass check good.yaml"]
    assert hooks.check_each(["good.yaml"]) == 0


def test_the_dockerfile_hook_stops_errors_and_lets_other_images_be():
    Path("web.Dockerfile").write_text("FROM python:3.11-slim\nRUN pip install flask==3.0.0\n")
    Path("Dockerfile").write_text("FROM python:3.11-slim\nRUN pip install torch==2.5.1\n")
    assert hooks.audit_each(["web.Dockerfile"]) == 0
    assert hooks.audit_each(["--gpu", "B200", "web.Dockerfile", "Dockerfile"]) == 1


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("envspec ver", ["verify"]),
        ("envspec audit --report out/a.json --fail-on w", ["warning"]),
        ("envspec rules ptx", ["ptx-jit", "ptx-too-new"]),
        ("envspec bogus --he", ["--help"]),
    ],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" ")), "_ENVSPEC_COMPLETE": "bash_complete"}
    answer = subprocess.check_output(
        [sys.executable, "-m", "envspec"], env={**os.environ, **words}, text=True
    )
    assert answer.split() == [f"plain,{word}" for word in offered]
    assert not os.listdir()
