"""Runs the probe in a container of any image, and always removes the container."""

import io
import posixpath
import re
import signal
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from docker import DockerClient
from docker.errors import APIError, ImageNotFound, NotFound
from docker.models.containers import Container
from docker.models.images import Image

from envspec.core.errors import InvalidInput, Unavailable
from envspec.oci.engine import connect
from envspec.verify.bundle import TOO_OLD
from envspec.verify.creation import ContainerRequest
from envspec.verify.launch import ProbeLaunch, Progress, RunningProbe, image_name
from envspec.verify.results import ProbeEnded

_FOLDER = "/.envspec-verify"
_PYTHONS = ("python3", "python", "/opt/venv/bin/python", "/opt/conda/bin/python", "/usr/bin/python3")
_NO_PROGRAM = re.compile(
    r"exec.*(executable file not found|no such file|permission denied|is a directory)", re.I
)
_NOT_FOUND = 127  # from a shim, such as pyenv's
_STDERR_TAIL = 1 << 16


@contextmanager
def start_in_image(name: str, launch: ProbeLaunch, progress: Progress) -> Iterator[RunningProbe]:
    """Run the probe in the image, with the launch's Python or else the first of the usual ones that works."""
    python = launch.python
    with connect() as client:
        runner = _Runner(client, name, launch, progress)
        for candidate in (python, f"{python}/bin/python") if python else _PYTHONS:
            with ExitStack() as running:
                if probe := runner.start(candidate, running):
                    yield probe
                    return
    if python:
        raise InvalidInput(f"--python: {name} has no Python 3.6 or newer at {python}")
    why = f"the framework: {name} has no Python 3.6 or newer; name one with --python"
    raise Unavailable("framework", why)


def get_or_pull(client: DockerClient, name: str, progress: Progress) -> Image:
    name = image_name(name)
    if not re.fullmatch(r"\w[\w.:/@-]*", name, re.ASCII) or name.startswith(("oci:", "docker-archive:")):
        fix = "load it into the engine, and give its tag"
        raise InvalidInput(f"{name!r} is not the name of an image", fix)
    try:
        with suppress(ImageNotFound):
            return client.images.get(name)
        progress(f"pulling {name}")
        return client.images.pull(name)
    except APIError as error:
        reason = str(error.explanation)
        if error.is_client_error() or re.search("invalid reference|not found|manifest unknown", reason):
            raise InvalidInput(f"there is no image {name}: {reason}", "build it, or check its name") from None
        why = f"{name} is not in the engine, and cannot be pulled: {reason}"
        raise Unavailable("registry", why) from None


def _start_script(config: dict[str, Any]) -> list[str]:
    """Return the words to put before the probe's command, so that the probe gets a real job's environment.

    NVIDIA's images turn forward compatibility on in the file that BASH_ENV names. So use NVIDIA's entry point
    if the image has it, or else plain bash if the image's own command would read that file. No other entry
    point is used, since it may start a job.
    """
    entry_point, command = config.get("Entrypoint") or [], config.get("Cmd") or []
    words = " ".join(entry_point + command).split()
    for word in words:
        if posixpath.basename(word) == "nvidia_entrypoint.sh":
            return [word]
    has_bash_env = any(variable.startswith("BASH_ENV=") for variable in config.get("Env") or ())
    starts_bash = any(posixpath.basename(word) == "bash" or word.endswith(".sh") for word in words)
    if has_bash_env and (starts_bash or not words):
        return ["bash", "-c", 'exec "$@"', "bash"]
    return []


class _Runner:
    """Runs the probe in containers of one image, retrying without whatever the engine refuses to give."""

    def __init__(self, client: DockerClient, name: str, launch: ProbeLaunch, progress: Progress) -> None:
        image = get_or_pull(client, name, progress)
        self._client, self._launch, self._progress = client, launch, progress
        self._name, self._image_id = name, str(image.id)
        references = image.attrs.get("RepoDigests")  # only an image that has been in a registry has any
        digest = references[0].partition("@")[2] if references else image.id
        self._plan = launch.plan._replace(subject=name, digest=digest)
        self._request = ContainerRequest.for_engine(client, launch)
        self._start_script = _start_script(image.attrs.get("Config") or {})

    def start(self, python: str, running: ExitStack) -> RunningProbe | None:
        """Start the probe with this Python, until `running` closes. None if the image has no such Python.

        If the engine finds no start script, or refuses part of the request, try again without that.
        """
        while True:
            try:
                with ExitStack() as attempt:
                    probe = self._attempt(python, attempt)
                    running.push(attempt.pop_all())
                    return probe
            except ProbeEnded as ended:
                if "exec format error" in ended.stderr_tail:
                    why = f"the engine cannot run {self._name}, which is for another platform"
                    raise Unavailable("engine", why) from None
                if ended.exit_code in (TOO_OLD, _NOT_FOUND):
                    return None
                raise
            except APIError as error:
                reason = str(error.explanation)
                if self._start_script and _is_missing(self._start_script[0], reason):
                    self._start_script = []
                elif _is_missing(python, reason):
                    return None
                elif request := self._request.after_refusal(reason):
                    self._request = request
                else:
                    raise

    def _attempt(self, python: str, running: ExitStack) -> RunningProbe:
        """Create a container, copy the probe into it, start it, and wait for its first report."""
        plan = self._plan
        # Every way to ask for GPUs was refused. The probe runs without them, and reports the reason.
        if self._request.refusal and not self._request.gpu_methods:
            plan = plan._replace(engine_refusal=self._request.refusal)
        launch = self._launch._replace(plan=plan)
        command = [*self._start_script, python, *launch.arguments(_FOLDER)]
        create = partial(self._request.create, self._client, self._image_id, command)
        container = running.enter_context(removing(create))
        container.put_archive("/", _archive(launch.files()))
        stream = container.attach(stream=True, demux=True)
        running.callback(_close, stream)
        # If envspec is killed, the engine closes the probe's input, and the probe ends.
        attached = container.attach_socket(params={"stdin": 1, "stream": 1})
        stdin: Any = getattr(attached, "_sock", attached)  # The client may wrap it, for reading only.
        running.callback(_close, stdin)
        running.callback(_close, attached)
        container.start()
        output = _Output(stream, self._progress)
        return RunningProbe(
            output.lines(), stdin.sendall, wait=lambda: (container.wait()["StatusCode"], output.stderr_tail)
        )


@contextmanager
def removing(create: Callable[[], Container]) -> Iterator[Container]:
    """Create a container for the block, and remove the container afterwards, even after Ctrl-C."""
    container = None
    try:
        with uninterrupted():
            container = create()
        yield container
    finally:
        with uninterrupted(), suppress(NotFound):
            if container:
                container.remove(force=True, v=True)


class _Output:
    """Splits what a container prints: standard output into lines, and standard error into progress."""

    def __init__(self, stream: Iterable[tuple[bytes | None, bytes | None]], progress: Progress) -> None:
        self._stream, self._progress = stream, progress
        self.stderr_tail = ""

    def lines(self) -> Iterator[bytes]:
        stdout, stderr = b"", b""  # The lines that are not yet whole.
        for out_chunk, error_chunk in self._stream:
            if error_chunk:
                self.stderr_tail = (self.stderr_tail + error_chunk.decode(errors="replace"))[-_STDERR_TAIL:]
                *messages, stderr = (stderr + error_chunk).split(b"\n")
                for message in messages:
                    self._progress(message.decode(errors="replace"))
            if out_chunk:
                *lines, stdout = (stdout + out_chunk).split(b"\n")
                yield from lines


def _close(connection: Any) -> None:
    with suppress(OSError):
        connection.close()


def _is_missing(program: str, engine_error: str) -> bool:
    """Whether the engine's error says that this program is not in the image, or cannot be run."""
    return program in engine_error and bool(_NO_PROGRAM.search(engine_error))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C and SIGTERM until the block ends, so that an interrupt cannot leave a container behind."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _archive(files: dict[str, bytes]) -> bytes:
    """Pack the files as a tar, readable by whichever user the image runs as."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        folder = tarfile.TarInfo(_FOLDER.lstrip("/"))
        folder.type, folder.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(folder)
        for name, content in files.items():
            member = tarfile.TarInfo(f"{folder.name}/{name}")
            member.size, member.mode = len(content), 0o644
            archive.addfile(member, io.BytesIO(content))
        end = buffer.tell() + 2 * tarfile.BLOCKSIZE
    # podman stops reading at the two empty blocks that end an archive, and may fail on padding after them.
    return buffer.getvalue()[:end]
