"""The build of each framework among a set of pins, and the NVIDIA libraries that it gets."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from envspec.core.errors import EnvspecError
from envspec.core.versions import numbers, shorten
from envspec.core.wording import LIBRARY_TITLES
from envspec.knowledge.builds import ANY_CUDA, builds, find_build, outside_matrix
from envspec.knowledge.frameworks import FRAMEWORKS
from envspec.knowledge.nvidia import main_library
from envspec.knowledge.packages import known_package
from envspec.knowledge.rows import Build
from envspec.model import Fact, GpuPackage, other_vendor
from envspec.subjects.pinned.pins import CONDA, Pin
from envspec.subjects.pinned.torch_builds import variant_of_index
from envspec.subjects.wheels import read_build


def identify_frameworks(pins: Mapping[str, Pin], platform: str) -> Iterator[tuple[GpuPackage, Build | None]]:
    """Each framework, with its row if the matrix has one or its wheels give one."""
    for name in FRAMEWORKS:
        parts = [pin for pin in pins.values() if known_package(pin.name).framework == name]
        parts = [pin for pin in parts if not known_package(pin.name).is_empty(pin.version)]
        if not parts:
            continue
        main, variant = _VARIANTS[name](parts, pins, platform)
        if main.index_url == CONDA:  # conda's own builds are in no table.
            variant = None
        build = None
        if variant and not known_package(main.name).has("unlisted"):
            build = find_build(name, main.release, platform, variant)
        if build is None and variant != "cpu" and not other_vendor(variant):
            build = _read_from_wheels(name, main, pins, platform)
        if build is None and variant and FRAMEWORKS[name].patches_share_build:
            build = find_build(name, main.release, platform, variant, nearest=True)
        if build:
            yield replace(build.to_gpu_package(_libraries(build, pins)), version=main.release), build
        else:
            yield outside_matrix(name, main.release, variant), None


def _torch_variant(parts: list[Pin], pins: Mapping[str, Pin], platform: str) -> tuple[Pin, str | None]:
    """PyTorch's pin and its variant, such as cu128, or None for a variant that cannot be told.

    The local version decides, or else the index's address, or else the default index's build of that release.
    """
    torch = parts[0]
    if local := torch.version.partition("+")[2]:
        match = re.match(r"cpu|cu\d{2,3}|xpu|rocm[\d.]*\d", local)
        return torch, match[0] if match else None
    if variant := variant_of_index(torch.index_url):
        return torch, variant
    rows = [row for row in builds("torch") if (row.platform, row.host) == (platform, "default")]
    release = (*numbers(torch.version), 0)[:3]  # 2.5 means 2.5.0.
    default = next((row for row in rows if numbers(row.version) == release), None)
    if default is None or torch.is_source:
        return torch, None
    # Another index may be a mirror. It is taken for one if its build pins the same CUDA.
    if torch.index_url and _wheel_version("cuda", default, pins) != default.cuda.value:
        return torch, None
    return torch, default.variant


def _tensorflow_variant(parts: list[Pin], pins: Mapping[str, Pin], platform: str) -> tuple[Pin, str | None]:
    """TensorFlow's main pin and its variant, such as cpu, or None for a build that no table describes."""
    main = min(parts, key=lambda pin: (pin.name != "tensorflow-gpu", pin.name != "tensorflow"))
    if main.name.endswith(("-cpu", "-rocm")):
        return main, main.name.rpartition("-")[2]
    if "+" in main.version or main.is_source or known_package(main.name).has("unlisted"):
        return main, None
    # The row's requirement says which build goes by this name: `tensorflow` was once the CPU one.
    for build in builds("tensorflow"):
        is_of_series = build.platform == platform and shorten(build.version) == shorten(main.release)
        if is_of_series and re.split(r"[\[=]", build.requirement)[0] == main.name:
            return main, build.variant
    return main, ANY_CUDA


def _jax_variant(parts: list[Pin], pins: Mapping[str, Pin], platform: str) -> tuple[Pin, str | None]:
    """The pin that holds JAX's GPU code (the plugin, or else jaxlib), and its variant, such as cu12."""
    known = [pin for pin in parts if pin.version] or parts
    main = min(known, key=lambda pin: ("plugin" not in pin.name, pin.name != "jaxlib"))
    names = " ".join(f"{pin.name} {pin.version}" for pin in parts)
    if cuda := re.search(r"cuda(1\d)", names):
        return main, f"cu{cuda[1]}"
    if "rocm" in names:
        return main, "rocm"
    if any(pin.is_source for pin in parts):
        return main, None
    return main, "cpu"


_VARIANTS = {"torch": _torch_variant, "tensorflow": _tensorflow_variant, "jax": _jax_variant}


def _read_from_wheels(name: str, main: Pin, pins: Mapping[str, Pin], platform: str) -> Build | None:
    """Work out a matrix row from the framework's wheels. None if there is no wheel, or it cannot be read."""
    if main.file is None or main.is_source:
        return None
    urls = {pin.name: pin.file.url for pin in pins.values() if pin.file}
    with suppress(EnvspecError):  # The rules then say what could not be checked.
        return read_build(name, main.release, platform, urls)._replace(pythons=())
    return None


def _libraries(build: Build, pins: Mapping[str, Pin]) -> dict[str, Fact[str]]:
    """The CUDA, cuDNN and NCCL that a build loads: NVIDIA's pinned wheels, or else those that built it."""
    libraries = build.libraries_built_with
    if build.libraries in ("bundled", "none"):
        return libraries
    for key in LIBRARY_TITLES:
        is_linked_in = key == "nccl" and FRAMEWORKS[build.framework].links_own_nccl
        if is_linked_in and key not in build.accepts:
            continue
        if version := _wheel_version(key, build, pins):
            libraries[key] = Fact(version, source="its wheel")
    return libraries


def _wheel_version(key: str, build: Build, pins: Mapping[str, Pin]) -> str | None:
    """The release of NVIDIA's pinned wheel of `key` (cuda, cudnn or nccl) for this build's CUDA major."""
    pin = pins.get(main_library(key).wheel_name(numbers(build.cuda.value or "0")[0]))
    return shorten(pin.version, 2 if key == "cuda" else 3) if pin else None
