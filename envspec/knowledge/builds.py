"""The published builds of each framework. docs/matrix.md describes the columns."""

import re
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import Any

from envspec.core.versions import is_version, may_satisfy, numbers, satisfies
from envspec.core.wording import LIBRARY_TITLES
from envspec.knowledge.frameworks import FRAMEWORKS
from envspec.knowledge.rows import Build
from envspec.knowledge.tables import read_table
from envspec.model import Architecture, Fact, GpuPackage, other_vendor

ABSENT = "-"  # an empty cell is unknown
SOURCE = "matrix"
DEFAULT_PYTHON = "3.11"
ANY_CUDA = "cuda"  # as a variant: whichever CUDA build the matrix lists first


@cache
def builds(framework: str) -> tuple[Build, ...]:
    """A framework's builds, newest release first. Within a release, the default index's build leads."""
    return tuple(parse_build(framework, row) for row in read_table(framework))


def find_build(
    framework: str,
    version: str,
    platform: str,
    variant: str | None,
    *,
    cuda: Fact[str] | None = None,
    nearest: bool = False,
) -> Build | None:
    """The matrix's row for a build.

    A row is taken if it has this variant, or was built with this `cuda`. With `nearest`, a pre-release stands
    for its release, and so does a patch release for its minor where the framework builds those alike.
    """
    if other_vendor(variant) or not numbers(version):
        return None
    rows = [
        row
        for row in builds(framework)
        if row.platform == platform and _has_variant_or_cuda(row, variant, cuda)
    ]
    if not nearest:
        if not is_version(version):
            return None
        return next((row for row in rows if satisfies(version, f"=={row.version}")), None)
    part_counts = (3, 2) if FRAMEWORKS[framework].patches_share_build else (3,)
    for parts in part_counts:
        for row in rows:
            if _padded(row.version)[:parts] == _padded(version)[:parts]:
                return row
    return None


def pythons_in(allowed: str) -> list[str]:
    """The Pythons in a range, best first: the default, newer ones, and then older ones."""
    default = numbers(DEFAULT_PYTHON)[1]
    default_and_newer, older = range(default, default + 7), range(default - 1, 5, -1)
    pythons = [f"3.{minor}" for minor in (*default_and_newer, *older)]
    return [python for python in pythons if may_satisfy(python, allowed)]


def _has_variant_or_cuda(row: Build, variant: str | None, cuda: Fact[str] | None) -> bool:
    if variant == ANY_CUDA:
        return not row.cuda.absent
    if cuda is not None and (row.cuda.value, row.cuda.absent) == (cuda.value, cuda.absent):
        return True
    return row.variant == variant


def _padded(version: str) -> tuple[int, ...]:
    """A version's numbers with zeros after them, so that 2.5 compares as 2.5.0."""
    return (*numbers(version), 0, 0)


def parse_build(framework: str, row: Mapping[str, Any]) -> Build:
    return Build(
        framework=framework,
        version=row["version"],
        variant=row["variant"],
        platform=f"linux/{row['platform']}",
        host=row["host"],
        requirement=row["requirement"],
        pythons=_pythons(row["pythons"]),
        libraries=row["libraries"],
        cuda=_fact(row["cuda"]),
        cudnn=_fact(row["cudnn"]),
        nccl=_fact(row["nccl"]),
        accepts=_ranges(row["accepts"]),
        floats=_ranges(row["floats"]),
        architectures=_architectures(row["cubins"], row["ptx"]),
        companions=_companions(row["companions"]),
        yanked=bool(row["yanked"]),
        known=row["known"],
        source=row["source"],
        generated_isa=row.get("generated_isa") or None,
    )


@cache
def _pythons(cell: str) -> tuple[str, ...]:
    """`3.6 3.9-3.11` is 3.6, 3.9, 3.10 and 3.11."""
    pythons: list[str] = []
    for span in cell.split():
        minors = [int(end.split(".")[1]) for end in span.split("-")]
        pythons += (f"3.{minor}" for minor in range(minors[0], minors[-1] + 1))
    return tuple(pythons)


@cache
def _fact(cell: str) -> Fact[str]:
    """A cell as a Fact: `-` is absent, and an empty one is unknown."""
    return Fact(absent=True, source=SOURCE) if cell == ABSENT else Fact(cell or None, source=SOURCE)


@cache
def _ranges(cell: str) -> Mapping[str, str]:
    """Parse `cuda==12.* cudnn>=9.1,<10` into a range for each library."""
    return MappingProxyType(dict(re.findall(r"([a-z]+)(\S+)", cell)))


@cache
def _companions(cell: str) -> Mapping[str, str]:
    """Parse `vision=0.20.1 audio=2.5.1` into the versions of torchvision and torchaudio."""
    pairs = (pair.split("=") for pair in cell.split())
    return MappingProxyType({f"torch{name}": version for name, version in pairs})


@cache
def _architectures(cubins: str, ptx: str) -> Fact[tuple[Architecture, ...]]:
    """Parse two cells of numbers such as `80 90`. A CPU build has `-`, and empty cells are unknown."""
    if cubins == ABSENT:
        return Fact(absent=True, source=SOURCE)
    names = [*(f"sm_{sm}" for sm in cubins.split()), *(f"compute_{sm}" for sm in ptx.split())]
    return Fact(tuple(map(Architecture.parse, names)) or None, source=SOURCE)


def outside_matrix(name: str, version: str, variant: str | None, cpu_reason: str = "") -> GpuPackage:
    """Describe a build that the matrix lacks by its variant alone: cpu has no CUDA, and cu124 has 12.4."""
    if variant == "cpu" or other_vendor(variant):
        absent: Fact[str] = Fact(absent=True, source=cpu_reason or f"the {variant} build")
        libraries = dict.fromkeys(LIBRARY_TITLES, absent)
        return GpuPackage(name, version, variant, absent, libraries, architectures=Fact(absent=True))
    match = re.fullmatch(r"cu(1\d|[89])(\d)", variant or "")
    if match is None:
        return GpuPackage(name, version, None if variant == ANY_CUDA else variant)
    cuda = Fact(f"{match[1]}.{match[2]}", source="its name")
    return GpuPackage(name, version, variant, built_cuda=cuda, libraries={"cuda": cuda})
