"""CUDA toolkit releases: the drivers that they need, the GPUs that they compile for, and their sonames."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from envspec.core.versions import agree, shorten
from envspec.knowledge.rows import LibraryRelease
from envspec.knowledge.tables import read_records, read_table
from envspec.model import Capability


class CudaRelease(NamedTuple):
    version: str  # major.minor
    min_driver: str  # the toolkit's own minimum, which also compiles its PTX
    floor: str  # the lowest driver that runs it at all: from CUDA 11, the major's first
    ptx_isa: str
    oldest_capability: Capability
    newest_capability: Capability
    sonames: Mapping[str, str]  # cublas to libcublas.so.12; no key where the release lacks the library


@cache
def toolkit_libraries() -> tuple[str, ...]:
    """The libraries whose soname is known for each release, such as cudart and cublasLt."""
    # Each has a column, which holds the suffix of its soname.
    return tuple(column for column in read_table("cuda")[0] if column not in (*CudaRelease._fields, "source"))


@cache
def cuda_releases() -> tuple[CudaRelease, ...]:
    """Every toolkit release that the matrix lists, oldest first."""
    return tuple(
        CudaRelease(
            version=row["version"],
            min_driver=row["min_driver"],
            floor=row["floor"],
            ptx_isa=row["ptx_isa"],
            oldest_capability=Capability.parse(row["oldest_capability"]),
            newest_capability=Capability.parse(row["newest_capability"]),
            sonames={name: f"lib{name}.so.{row[name]}" for name in toolkit_libraries() if row[name]},
        )
        for row in read_table("cuda")
    )


@cache
def cuda_release(version: str) -> CudaRelease | None:
    """The release that `12.4` or `12.4.1` belongs to."""
    minor = shorten(version, 2)
    return next((release for release in cuda_releases() if release.version == minor), None)


def toolkits_of(version: str | None) -> list[CudaRelease]:
    """The one release for `12.4`, or every release for `12`, oldest first. Empty for None."""
    return [release for release in cuda_releases() if version and agree(release.version, version)]


def newest_of_major(version: str) -> CudaRelease | None:
    releases = toolkits_of(shorten(version, 1))
    return releases[-1] if releases else None


def cudas_with_soname(soname: str) -> tuple[str, ...]:
    """The releases that ship a library of this name, oldest first. One name often spans majors."""
    return tuple(release.version for release in cuda_releases() if soname in release.sonames.values())


@cache
def compiler_targets(version: str) -> tuple[Capability, ...] | None:
    """The capabilities that a CUDA release's NVRTC and ptxas compile for. None for an unlisted release.

    The list has gaps: 12.8 knows 10.0 and 12.0, and not 10.3.
    """
    for row in read_table("nvrtc"):
        if row["cuda"] == shorten(version, 2):
            return tuple(map(Capability.parse, row["capabilities"].split()))
    return None


def compiles_for(release: CudaRelease, capability: Capability) -> bool:
    """Whether a release's compiler knows this capability."""
    if known := compiler_targets(release.version):
        return capability in known
    return release.oldest_capability <= capability <= release.newest_capability


@cache
def library_releases() -> tuple[LibraryRelease, ...]:
    """The CUDA, cuDNN and NCCL releases that an installer can choose among, newest first for each."""
    return read_records(LibraryRelease, "libraries")


def conda_names() -> dict[str, str]:
    """conda-forge's package for each of cuda, cudnn and nccl."""
    return {release.library: release.package for release in library_releases() if release.channel == "conda"}
