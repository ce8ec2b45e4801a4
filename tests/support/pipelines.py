"""Enough of GitHub's and GitLab's runners to play the shell steps of the action and the examples."""

import os
import re
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent.parent
ACTION = "YOUR-ORG/envspec@main"


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def expanded(text, context):
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: context[match[1]], text)


def run_step(step, context, variables, folder):
    """As `shell: bash` runs it."""
    own = {name: expanded(value, context) for name, value in step.get("env", {}).items()}
    return subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
        cwd=Path(folder, expanded(step.get("working-directory", "."), context)),
        env={**os.environ, **variables, **own},
        capture_output=True,
        text=True,
        check=False,
    )


def command_of(inputs):
    return inputs["command"] + (f" --against {inputs['against']}" if "against" in inputs else "")


def github_commands(image):
    """Each job's envspec commands, without the program's name."""
    jobs = load("examples/github-actions.yml")["jobs"]
    return {
        name: [
            expanded(command_of(s["with"]), {"env.IMAGE": image, "env.RELEASED": image})
            for s in job["steps"]
            if s.get("uses") == ACTION
        ]
        for name, job in jobs.items()
    }


def gitlab_commands(image):
    pipeline = load("examples/gitlab-ci.yml")
    return {
        name: [
            line.removeprefix("envspec ").replace("$IMAGE", image).replace("$RELEASED", image)
            for line in pipeline[name]["script"]
            if line.startswith("envspec ")
        ]
        for name in pipeline["stages"]
    }
