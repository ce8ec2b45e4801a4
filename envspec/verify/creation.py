"""Creating the probe's container, and asking for its GPUs in the way that each engine understands."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from docker import DockerClient
from docker.models.containers import Container
from docker.types import DeviceRequest, Mount, Ulimit

from envspec.oci.engine import raise_for_status
from envspec.spec.values import Volume
from envspec.verify.launch import ProbeLaunch

# As `--gpus`, `--device nvidia.com/gpu=...` and `--runtime nvidia` ask.
GpuMethod = Literal["gpus", "cdi", "runtime"]

_SHARED_MEMORY = 8 << 30  # a ceiling: only what is used is taken
_UNLIMITED = (1 << 64) - 1
_NO_MEMLOCK = re.compile(r"rlimit", re.I)
_NO_GPUS = re.compile(r"device driver|nvidia|\bCDI\b|\bGPU|device request", re.I)
_METHOD_NOT_OFFERED = re.compile(
    r"could not select device driver|unresolvable CDI devices|failed to discover GPU vendor"
    r"|use the NVIDIA Container Runtime|(unknown|invalid) runtime",
    re.I,
)


@dataclass(frozen=True)
class ContainerRequest:
    is_podman: bool
    gpus: str | None  # `all`, or a list as `docker run` takes it
    gpu_methods: tuple[GpuMethod, ...]  # the first is used, and the others are still to try
    hide_gpus: bool
    env: Mapping[str, str | None]  # None unsets one of the image's
    volumes: Sequence[Volume]
    has_input: bool = True
    unlimited_memlock: bool = True
    refusal: str | None = None  # what the engine said when it gave no GPU

    @classmethod
    def for_engine(cls, client: DockerClient, launch: ProbeLaunch) -> ContainerRequest:
        """Make the first request to try, with every way in which this engine might give the GPUs."""
        components = client.version().get("Components") or ()
        is_podman = any(component["Name"] == "Podman Engine" for component in components)
        # podman accepts `--gpus` from a client, and ignores it.
        methods: tuple[GpuMethod, ...] = ("cdi",) if is_podman else ("gpus", "cdi", "runtime")
        return cls(
            is_podman,
            launch.gpus,
            gpu_methods=methods if launch.gpus else (),
            hide_gpus=not launch.gpus,
            env=launch.env,
            volumes=launch.volumes,
        )

    def after_refusal(self, error: str) -> ContainerRequest | None:
        """Return the request to try after the engine's `error`, or None if no other request would help.

        The next request does without unlimited locked memory, asks for the GPUs in another way, or asks for
        none.
        """
        if self.unlimited_memlock and _NO_MEMLOCK.search(error):
            return replace(self, unlimited_memlock=False)
        if not self.gpu_methods or not _NO_GPUS.search(error):
            return None
        if _METHOD_NOT_OFFERED.search(error):
            return replace(self, gpu_methods=self.gpu_methods[1:], refusal=self.refusal or error)
        # The user's job would be refused too, as for NVIDIA_REQUIRE_CUDA, so try no other method.
        # If NVIDIA's hook refused, it would refuse again unless the GPUs are hidden from it.
        return replace(self, gpu_methods=(), hide_gpus="nvidia-container" in error, refusal=error)

    def create(self, client: DockerClient, image_id: str, entrypoint: list[str]) -> Container:
        name = f"envspec-verify-{os.urandom(6).hex()}"
        if self.is_podman:
            return self._create_with_podman(client, image_id, name, entrypoint)
        settings: dict[str, Any] = {
            "shm_size": _SHARED_MEMORY,
            "healthcheck": {"test": ["NONE"]},
            "stdin_open": self.has_input,
            "mounts": [
                Mount(each.target, each.source, "volume" if each.is_named else "bind", each.mode == "ro")
                for each in self.volumes
            ],
        }
        if self.unlimited_memlock:
            settings["ulimits"] = [Ulimit(name="memlock", soft=-1, hard=-1)]
        ids = str(self.gpus).split(",")
        match self._gpu_method:
            case "gpus" if self.gpus == "all":
                settings["device_requests"] = [DeviceRequest(capabilities=[["gpu"]], count=-1)]
            case "gpus":
                settings["device_requests"] = [DeviceRequest(capabilities=[["gpu"]], device_ids=ids)]
            case "cdi":
                settings["device_requests"] = [DeviceRequest(driver="cdi", device_ids=self._cdi_names)]
            case "runtime":
                settings["runtime"] = "nvidia"
        return client.containers.create(
            image_id, name=name, entrypoint=entrypoint, environment=self._environment, **settings
        )

    def _create_with_podman(
        self, client: DockerClient, image_id: str, name: str, entrypoint: list[str]
    ) -> Container:
        """Create the container with podman's own API, since its Docker API takes no CDI name before 5.4."""
        settings: dict[str, Any] = {
            "image": image_id.removeprefix("sha256:"),
            "name": name,
            "entrypoint": entrypoint,
            "env": {name: value for name, value in self._environment.items() if value is not None},
            "unsetenv": [name for name, value in self._environment.items() if value is None],
            "stdin": self.has_input,
            "volumes": [
                {"Name": each.source, "Dest": each.target, "Options": [each.mode]}
                for each in self.volumes
                if each.is_named
            ],
            "mounts": [
                {
                    "type": "bind",
                    "source": each.source,
                    "destination": each.target,
                    "options": ["rbind", each.mode],
                }
                for each in self.volumes
                if not each.is_named
            ],
            "shm_size": _SHARED_MEMORY,
            "healthconfig": {"Test": ["NONE"]},
        }
        if self.unlimited_memlock:
            settings["r_limits"] = [{"type": "memlock", "soft": _UNLIMITED, "hard": _UNLIMITED}]
        if self._gpu_method:
            settings["devices"] = [{"path": device} for device in self._cdi_names]
        address = f"{client.api.base_url}/v4.0.0/libpod/containers/create"
        answer = client.api.post(address, json=settings, timeout=client.api.timeout)
        raise_for_status(answer)
        return client.containers.get(answer.json()["Id"])

    @property
    def _gpu_method(self) -> GpuMethod | None:
        return self.gpu_methods[0] if self.gpu_methods else None

    @property
    def _cdi_names(self) -> list[str]:
        return [f"nvidia.com/gpu={gpu}" for gpu in str(self.gpus).split(",")]

    @property
    def _environment(self) -> dict[str, Any]:
        variables = dict(self.env)
        if "ENVSPEC_TRACEBACK" in os.environ:
            variables["ENVSPEC_TRACEBACK"] = os.environ["ENVSPEC_TRACEBACK"]
        if self._gpu_method == "runtime":
            variables["NVIDIA_VISIBLE_DEVICES"] = str(self.gpus)
        if self.hide_gpus:
            # Where NVIDIA's runtime is the default, the image's own variable would ask for them again.
            variables["NVIDIA_VISIBLE_DEVICES"] = "void"
        return variables
