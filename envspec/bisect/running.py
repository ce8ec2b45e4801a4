"""Running a command in a mixture, on this machine or in a container, and leaving nothing of it behind."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from docker.errors import APIError
from docker.models.containers import Container

from envspec.oci.engine import connect
from envspec.probe.observe.reaper import reaping
from envspec.verify.container import removing
from envspec.verify.creation import ContainerRequest
from envspec.verify.launch import ProbeLaunch

_MAX_OUTPUT = 1 << 16  # bytes; far more than is shown, so that a secret is whole when it is redacted
CANNOT_START = 127  # as a shell has it


class Ran(NamedTuple):
    exit_code: int
    output: str  # its end


def run_command(command: Sequence[str], where: ProbeLaunch) -> Ran:
    """Run a command where this launch would run the probe."""
    if where.image is None:
        return _run_here(command, where)
    with connect() as client:
        request = replace(ContainerRequest.for_engine(client, where), has_input=False)
        while True:
            try:
                with removing(partial(request.create, client, where.image, list(command))) as container:
                    return run_to_end(container)
            except APIError as error:
                lesser = request.after_refusal(str(error.explanation))
                if lesser is None:
                    return Ran(CANNOT_START, str(error.explanation))
                request = lesser


def run_to_end(container: Container) -> Ran:
    output = b""
    stream = container.attach(stream=True)
    try:
        container.start()
        for chunk in stream:
            output = (output + chunk)[-_MAX_OUTPUT:]
    finally:
        with suppress(OSError):
            stream.close()
    return Ran(container.wait()["StatusCode"], output.decode(errors="replace"))


def _run_here(command: Sequence[str], where: ProbeLaunch) -> Ran:
    # The output goes to a file, since a process that the command leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as output, reaping() as mark:
        try:
            process = subprocess.Popen(
                command,
                env=where.local_environment() | mark,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return Ran(CANNOT_START, f"cannot start {command[0]}: {error.strerror}")
        try:
            process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_OUTPUT))
        return Ran(process.returncode, output.read().decode(errors="replace"))
