"""Running a builder on a context, and reading from its output which step failed and why."""

import os
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from envspec.build.builders import Builder
from envspec.build.context import BuildContext, context_digest, write_context
from envspec.build.secrets import IndexAccess
from envspec.core.errors import EnvspecError, Failed, Unavailable
from envspec.core.findings import Finding
from envspec.core.secrets import mask
from envspec.knowledge.tables import read_table
from envspec.oci.cache import Cache
from envspec.oci.engine import proxy_variables
from envspec.spec.lock import Lock

_SECONDS_TO_STOP = 30
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TAIL_LINES = 20
# BuildKit runs steps side by side, and numbers them. Docker's legacy builder and buildah run them in turn.
_BUILDKIT_STEP = re.compile(r"#(?P<number>\d+) \[[\w -]*\d+/\d+\] (?P<instruction>.*)")
_BUILDKIT_ERROR = re.compile(r"#(?P<number>\d+) ERROR")
_SERIAL_STEP = re.compile(r"(?:\[\d+/\d+\] )?(?:Step|STEP) \d+/\d+ ?: (?P<instruction>.*)")
_INTERMEDIATE_IMAGE = re.compile(r" ?-+> ([0-9a-f]{11,64})")


class BuildLog:
    """Follows a builder's output, keeping the step that is running and the last lines before a failure."""

    def __init__(self) -> None:
        self.images: list[str] = []  # the short IDs of the images that the builder made on the way
        self._buildkit_steps: dict[str, str] = {}  # by number
        self._step = ""
        self._tail: deque[str] = deque(maxlen=200)
        self._has_failed = False

    def add(self, line: str) -> None:
        if image := _INTERMEDIATE_IMAGE.fullmatch(line):
            self.images.append(image[1])
        if self._has_failed:
            return  # BuildKit now repeats the log and the Dockerfile, which would push the cause out.
        if step := _BUILDKIT_STEP.match(line):
            self._step = step["instruction"]
            self._buildkit_steps[step["number"]] = self._step
        elif step := _SERIAL_STEP.match(line):
            self._step = step["instruction"]
        elif error := _BUILDKIT_ERROR.match(line):
            self._step = self._buildkit_steps.get(error["number"], "")
            self._has_failed = True
        if line.strip():
            self._tail.append(line)

    def failure(self, builder: str) -> EnvspecError:
        """The error to raise, by the first row of build_failures.csv whose pattern is in the log."""
        text = "\n".join(self._tail)
        fix = None
        for row in read_table("build_failures"):
            if line := re.search(f".*(?:{row['pattern']}).*", text):
                if row["unreachable"]:  # It names the service that failed, so the spec is not at fault.
                    return Unavailable(row["unreachable"], f"{row['advice']} ({line[0].strip()[-200:]})")
                fix = row["advice"]
                break
        finding = Finding("build-failed", "error", f"{builder} could not build the image", fix)
        if step := re.sub(r"\s+", " ", re.sub(r"--mount=\S+", "", self._step)):
            finding = finding.with_evidence("step", _abridge(step))
        last_lines = list(self._tail)[-_TAIL_LINES:]
        return Failed(finding.with_evidence("log", "\n".join(map(_abridge, last_lines))))


def _abridge(line: str) -> str:
    """Keep both ends of a long line, since a builder repeats the whole step before it gives the cause."""
    if len(line) <= 400:
        return line
    return f"{line[:150]} ... {line[-245:]}"


@dataclass(frozen=True)
class BuildJob:
    builder: Builder
    lock: Lock
    context: BuildContext
    access: IndexAccess
    network: str | None
    progress: Callable[[str], None]
    has_healthcheck: bool = False

    def build_or_reuse(self, tag: str) -> str:
        """Build the image, unless the engine still has the one that the same inputs gave. Return its ID.

        Only BuildKit's export needs this: its own cache does not cover the fixing of file times.
        """
        key = self._inputs_key() if self.builder.times == "export" else None
        if key is None:
            return self.build(tag)
        earlier_id = (Cache().get(key) or b"").decode()
        if earlier_id and self.builder.run("tag", earlier_id, tag) is not None:
            self.progress("nothing has changed since the last build")
            return earlier_id
        self.progress("fixing file times compresses every layer again; --no-exact is faster")
        image_id = self.build(tag)
        if self._inputs_key() == key:  # A file may have been edited meanwhile.
            Cache().put(key, image_id.encode())
        return image_id

    def _inputs_key(self) -> str | None:
        """A cache key for all that decides the image. None if only the builder can tell what its base is."""
        base = self.lock.base.digest
        if base is None and not self.builder.must_load:
            base = self._image_id(self.lock.base.image)
        try:
            context = context_digest(self.context)
        except OSError:
            return None  # The build will name the file.
        settings = (self.builder, self.lock.platform, self.lock.epoch, self.access.arguments)
        return f"image of {context} on {base} with {settings}" if base else None

    def _image_id(self, name: str) -> str | None:
        return (self.builder.run("image", "inspect", "--format={{.Id}}", name) or "").strip() or None

    def build(self, tag: str, *, cache: bool = True, log: BuildLog | None = None) -> str:
        """Build the image and return its ID, which is a digest that covers every layer."""
        if self.access.secrets and not self.builder.mounts_secrets:
            raise Unavailable("builder", "a build secret needs BuildKit: install Docker's buildx plugin")
        with tempfile.TemporaryDirectory(prefix="envspec-", dir=self.builder.scratch_parent()) as scratch:
            folder = Path(scratch)
            id_file, archive = folder / "id", folder / "image.tar"
            write_context(self.context, folder / "context")
            command = [self.builder.name, "build", f"--tag={tag}", f"--iidfile={id_file}"]
            command += self.builder.build_options(self.lock.epoch, archive, self.has_healthcheck)
            command.append(f"--platform={self.lock.platform}")
            command += self._access_options(folder)
            if not cache:
                command.append("--no-cache")
            self._run([*command, str(folder / "context")], log or BuildLog())
            if self.builder.times == "export":  # The image went to the archive, not to the engine.
                self._run([self.builder.name, "load", f"--input={archive}"], BuildLog())
            if self.builder.name != "docker":
                return id_file.read_text().strip()
        # BuildKit reports the config's digest, but the containerd store knows an image by its manifest's.
        image_id = self._image_id(tag)
        if image_id is None:
            raise Unavailable("engine", f"the build ended, and the Docker engine does not have {tag}")
        return image_id

    def _access_options(self, folder: Path) -> list[str]:
        """The options by which the build reaches its indexes. Its secrets are written to `folder`."""
        options = [f"--network={self.network}"] if self.network else []
        options += [f"--build-arg={name}={value}" for name, value in self.access.arguments.items()]
        if self.builder.name == "docker":
            # Given no value, Docker reads the variable, so a proxy's password is on no command line.
            # podman and buildah pass these variables on by default.
            options += [f"--build-arg={name}" for name in proxy_variables(self.network)]
        for name, content in self.access.secrets.items():
            (folder / name).write_bytes(content)
            options.append(f"--secret=id={name},src={folder / name}")
        return options

    def _run(self, command: list[str], log: BuildLog) -> None:
        """Run a builder, passing each line to `log` and `progress` with secrets masked. Raise if it fails."""
        with subprocess.Popen(
            command,
            env=self.builder.environment | proxy_variables(self.network),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            # Keep the terminal's Ctrl-C from the builder: a second signal would cut its clean-up short.
            start_new_session=True,
        ) as process:
            try:
                for raw_line in process.stdout or ():
                    line = mask(_COLOUR.sub("", raw_line).rstrip())
                    log.add(line)
                    self.progress(line)
            except BaseException:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=_SECONDS_TO_STOP)
                process.kill()
                raise
        if process.returncode:
            raise log.failure(self.builder.title)


class BuiltImage(NamedTuple):
    builder: Builder
    tag: str
    image_id: str
    folder: Path

    def export(self) -> str:
        """Make the image readable, and return its name for `open_filesystem`."""
        if self.builder.name == "docker":
            return f"docker-daemon:{self.tag}"
        # podman and buildah have no engine to read it from.
        layout = self.folder / "image"
        if self.builder.name == "podman":
            arguments = ["save", "--format=oci-dir", "--uncompressed", f"--output={layout}", self.tag]
        else:
            arguments = ["push", "--disable-compression", self.tag, f"oci:{layout}"]
        if self.builder.run(*arguments) is None:
            raise Unavailable("builder", f"{self.builder.title} could not export the image to {self.folder}")
        return f"oci:{layout}"


@contextmanager
def trial_build(job: BuildJob) -> Iterator[BuiltImage]:
    """Build with no cache, and remove the image afterwards."""
    tag = f"localhost/envspec-reproduce:{os.urandom(6).hex()}"
    log = BuildLog()
    try:
        with tempfile.TemporaryDirectory(prefix="envspec-") as folder:
            image_id = job.build(tag, cache=False, log=log)
            yield BuiltImage(job.builder, tag, image_id, Path(folder))
    finally:
        job.builder.run("rmi", tag)
        if log.images:
            # Of the images made on the way, one that has a tag is also an image that the user keeps.
            untagged = job.builder.run("images", "--quiet", "--no-trunc", "--filter=dangling=true") or ""
            if leftovers := re.findall(rf"(?m)^(?:sha256:)?(?:{'|'.join(log.images)})\S*", untagged):
                job.builder.run("rmi", *leftovers)
