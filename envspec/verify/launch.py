"""What the probe is given, here or in a container, and running it here."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from envspec.core.errors import Unavailable
from envspec.core.findings import Json
from envspec.probe.main import BUG
from envspec.probe.plan import Plan
from envspec.probe.records import to_json
from envspec.probe.turns import Turn
from envspec.spec.values import Volume
from envspec.verify.bundle import PLAN, PROBE, plan_bytes, probe_bytes
from envspec.verify.results import ProbeEnded, report_in

Progress = Callable[[str], None]
_BASELINE = "baseline.json"


class ProbeLaunch(NamedTuple):
    """One run of the probe: where, and with what."""

    plan: Plan
    flags: tuple[str, ...] = ()
    image: str | None = None  # None is this machine
    python: str | None = None  # or a virtual environment
    gpus: str | None = None  # for a container: `all`, a list as `docker run` takes it, or None for the CPU
    env: Mapping[str, str | None] = {}  # changes to the variables; None unsets one
    volumes: Sequence[Volume] = ()
    baseline: Path | None = None

    def files(self) -> dict[str, bytes]:
        files = {PROBE: probe_bytes(), PLAN: plan_bytes(self.plan)}
        if self.baseline:
            files[_BASELINE] = self.baseline.read_bytes()
        return files

    def local_environment(self) -> dict[str, str]:
        """This process's variables with the launch's changes, for a run on this machine."""
        return {name: value for name, value in {**os.environ, **self.env}.items() if value is not None}

    def arguments(self, folder: str) -> list[str]:
        """Return Python's arguments, for when the files are in `folder`."""
        words = [f"{folder}/{PROBE}", f"--plan={folder}/{PLAN}", "--format=json", "--attached", *self.flags]
        if self.baseline:
            words.append(f"--baseline={folder}/{_BASELINE}")
        if self.python:
            words.append(f"--python={self.python}")
        return words


def image_name(subject: str) -> str:
    """Give an image's name as the engine knows it."""
    return subject.removeprefix("docker://").removeprefix("docker-daemon:")


class RunningProbe:
    """A probe that has printed its first report."""

    def __init__(
        self, lines: Iterator[bytes], send: Callable[[bytes], object], wait: Callable[[], tuple[int, str]]
    ) -> None:
        """`lines` is its standard output, and `wait` gives its exit code and the end of its errors."""
        self._lines, self._send, self._wait = lines, send, wait
        self.report = self._read_report()

    def take(self, turn: Turn) -> None:
        """Send a request to one side of a paired run, and put its answer in `report`."""
        with suppress(OSError):  # If it has died, reading says how.
            self._send(json.dumps(to_json(turn)).encode() + b"\n")
        self.report = self._read_report()

    def finish(self) -> None:
        """Let it end by itself, since under a launcher it still owes the other ranks its verdict."""
        for _ in self._lines:
            pass

    def _read_report(self) -> Json:
        for line in self._lines:
            if report := report_in(line):
                return report
        exit_code, stderr_tail = self._wait()
        if exit_code == BUG:
            raise RuntimeError("the probe failed")
        raise ProbeEnded(exit_code, stderr_tail)


@contextmanager
def start_here(launch: ProbeLaunch) -> Iterator[RunningProbe]:
    """Run the probe with no container. It starts in envspec's Python, and finds the framework's."""
    if sys.platform != "linux":
        raise Unavailable("platform", "verify runs in place only on Linux; give it an --image")
    env = launch.local_environment()
    with tempfile.TemporaryDirectory(prefix="envspec-") as folder:
        for name, content in launch.files().items():
            Path(folder, name).write_bytes(content)
        command = [sys.executable, *launch.arguments(folder)]
        # The probe gets its own session, so Ctrl-C reaches it only as the end of its input.
        pipe = subprocess.PIPE
        probe = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, start_new_session=True)
        requests, replies = probe.stdin, probe.stdout
        assert requests and replies

        def send(line: bytes) -> None:
            requests.write(line)
            requests.flush()

        try:
            yield RunningProbe(iter(replies), send, wait=lambda: (probe.wait(), ""))
        finally:
            probe.communicate()
