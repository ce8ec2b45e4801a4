"""The last step of action.yml: one envspec command, with its reports, job summary and outputs."""

import os
import shlex
import signal
import sys
from pathlib import Path

from envspec.cli.main import main
from envspec.core.findings import EXIT_CODES


def run() -> int:
    try:
        command, *arguments = shlex.split(os.environ["INPUT_COMMAND"])
    except ValueError:
        print("error: the `command` input is blank, or has an unclosed quote", file=sys.stderr)
        return EXIT_CODES["invalid"]
    # Outside the checkout, where a spec that copies all of it would take them into the image.
    folder = Path(os.environ["RUNNER_TEMP"], "envspec-reports")
    name = os.environ["INPUT_NAME"] or command
    files = [f"{folder / name}.{ending}" for ending in ("json", "xml", "sarif", "html")]
    files.append(f"markdown={os.environ['GITHUB_STEP_SUMMARY']}")
    flags = [f"--report={file}" for file in files]
    if against := os.environ.get("INPUT_AGAINST"):
        flags.append(f"--against={against}")
    # Before the arguments, since whatever follows `--` belongs to a watched job.
    code = main([command, *flags, *arguments])
    verdict = next((verdict for verdict in EXIT_CODES if EXIT_CODES[verdict] == code), "")
    with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
        outputs.write(f"verdict={verdict}\nreports={folder}\n")
    return code


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run())
