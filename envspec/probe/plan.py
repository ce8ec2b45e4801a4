"""The plan, schema 1: every expectation that the probe judges by. envspec/verify/plan.py builds it.

Images keep their plan for good, so these fields are a stored format.
"""

import json
import os
import re
import sys
from contextlib import suppress
from datetime import date
from typing import List, Mapping, NamedTuple, Optional, Sequence

from ..core.errors import InvalidInput
from ..core.findings import Direction, Finding
from ..core.report import PlainReport
from ..core.waivers import Waiver, waive
from .records import from_json, to_json

SCHEMA = 1
EMBEDDED = "/opt/envspec/plan.json"
_FROM_THE_SPEC = (
    "name",
    "expect",
    "targets",
    "floors",
    "max_regression",
    "workloads",
    "waivers",
    "named_packages",
)


class PlannedSheet(NamedTuple):
    """A GPU's data sheet. Rates are dense TFLOP/s, and a link's bandwidth counts both directions."""

    memory_gb: Optional[float] = None
    bandwidth_gbs: Optional[float] = None
    fp32_tflops: Optional[float] = None
    tf32_tflops: Optional[float] = None
    fp16_tflops: Optional[float] = None
    bf16_tflops: Optional[float] = None
    sm_count: Optional[int] = None
    nvlink_gbs: Optional[float] = None
    pcie_gbs: Optional[float] = None
    matmul_floors: Mapping[str, float] = {}  # by precision, the least share that a healthy GPU gives

    def tflops(self, precision: Optional[str]) -> Optional[float]:
        return getattr(self, f"{precision}_tflops", None)


class PlannedFramework(NamedTuple):
    name: str  # empty if neither the spec nor its lock has one
    versions: str  # a specifier, such as `>=2.4,<2.6`
    variant: Optional[str]  # such as `cu124`


class PlannedLock(NamedTuple):
    """The versions that the lock pins."""

    framework: str
    python: str
    cuda: Optional[str]
    cudnn: Optional[str]
    nccl: Optional[str]
    packages: Mapping[str, str]

    @property
    def versions(self) -> Mapping[str, Optional[str]]:
        return {"python": self.python, "cuda": self.cuda, "cudnn": self.cudnn, "nccl": self.nccl}


class ExpectedStack(NamedTuple):
    framework: PlannedFramework
    ranges: Mapping[str, str]  # the spec's specifiers for `python`, `cuda`, `cudnn` and `nccl`
    lock: Optional[PlannedLock]


class PlannedTarget(NamedTuple):
    name: str
    gpu: Optional[str]
    capability: Optional[str]
    count: int  # type: ignore[assignment]  # the stored name hides tuple.count
    driver: Optional[str]
    instance: Optional[str]


class PlannedWorkload(NamedTuple):
    name: str
    command: Sequence[str]
    metric: Optional[str]  # a regular expression; with none, the workload is timed
    better: Direction
    min: Optional[float]
    max: Optional[float]
    timeout: float
    folder: Optional[str] = None
    env: Mapping[str, str] = {}
    unit: str = ""

    @property
    def command_with_variables(self) -> List[str]:
        """The command as `env` would run it, to show and to search for private values."""
        assignments = [f"{name}={value}" for name, value in sorted(self.env.items())]
        return ["env", *assignments, *self.command] if assignments else list(self.command)


class PlannedPackage(NamedTuple):
    """A row of packages.csv, whose columns envspec/knowledge/packages.py describes."""

    pattern: str
    traits: Sequence[str] = ()
    loads: Sequence[str] = ()
    may_load: Sequence[str] = ()
    cuda_variable: str = ""
    any_minor_from: str = ""
    fallback: str = ""


# With no table, the frameworks and NVIDIA's own wheels are still told from the packages that use them.
_FRAMEWORKS_AND_LIBRARIES = PlannedPackage(
    r"torch|(intel-)?tensorflow(-[cg]pu)?|tf-nightly.*|jax(lib|-cuda.*)?|(pytorch-)?triton|(nvidia|cuda)-.*"
    r"|tensorrt.*",
    traits=("not_extension",),
)


class Plan(NamedTuple):
    schema: int
    # These hold for any image.
    envspec_version: Optional[str]
    matrix_version: Optional[str]
    data_sheets: Mapping[str, PlannedSheet]  # by the GPU's name
    sonames: Mapping[str, Mapping[str, str]]  # by CUDA release and library
    published: Mapping[str, Mapping[str, Sequence[str]]]  # CUDA releases, by framework and version
    # These come from a spec.
    name: Optional[str]
    expect: Optional[ExpectedStack]  # None when there is no spec
    targets: Sequence[PlannedTarget]
    floors: Mapping[str, float]  # by built-in test
    max_regression: float
    workloads: Sequence[PlannedWorkload]
    waivers: Sequence[Waiver]
    # These are known only when the probe is launched.
    findings: Sequence[Finding] = ()  # the host's own, such as a stale lock
    subject: Optional[str] = None
    digest: Optional[str] = None
    engine_refusal: Optional[str] = None  # why the container engine gave no GPU
    embedded: bool = False  # the spec's part is the image's own
    # A stored plan may lack these. The first comes from a spec, and the others hold for any image.
    named_packages: Sequence[str] = ()
    packages: Sequence[PlannedPackage] = (_FRAMEWORKS_AND_LIBRARIES,)
    ptx_isas: Mapping[str, str] = {}  # by the CUDA release that writes it

    def look_up(self, package: str) -> PlannedPackage:
        """Merge the rows that match a package: all their traits, and the first value of other columns."""
        merged = PlannedPackage(package)
        for row in self.packages:
            if re.fullmatch(row.pattern, package):
                merged = merged._replace(
                    traits=(*merged.traits, *row.traits),
                    loads=merged.loads or row.loads,
                    may_load=merged.may_load or row.may_load,
                    cuda_variable=merged.cuda_variable or row.cuda_variable,
                    any_minor_from=merged.any_minor_from or row.any_minor_from,
                    fallback=merged.fallback or row.fallback,
                )
        return merged

    @property
    def framework(self) -> str:
        """The name of the framework that the spec or its lock has, or an empty text."""
        return self.expect.framework.name if self.expect else ""

    @property
    def workload_names(self) -> List[str]:
        return [workload.name for workload in self.workloads]

    def apply_to(self, report: PlainReport, here: Optional[Sequence[PlannedTarget]] = None) -> PlainReport:
        """Add the versions and targets to a report, and apply the waivers.

        `here` are the targets that this machine could be, which by default is any of them.
        """
        labels = [target.name for target in (self.targets if here is None else here)]
        return report._replace(
            targets=tuple(to_json(self.targets)),
            findings=waive(report.findings, self.waivers, labels, date.today()),
            envspec_version=self.envspec_version,
            matrix_version=self.matrix_version,
        )


NO_PLAN = Plan(
    schema=SCHEMA,
    envspec_version=None,
    matrix_version=None,
    data_sheets={},
    sonames={},
    published={},
    name=None,
    expect=None,
    targets=(),
    floors={},
    max_regression=0.1,
    workloads=(),
    waivers=(),
)


def load(path: Optional[str]) -> Plan:
    """Read the given plan, or else the one beside the zipapp.

    If that has no spec, take the spec's part from the plan that was built into the image, if there is one.
    """
    path = path or _path_beside_zipapp()
    plan = _read(path) if path else NO_PLAN
    has_spec = plan.expect is not None
    if has_spec or not os.path.exists(EMBEDDED):
        return plan
    embedded = _read(EMBEDDED)
    if not path:
        return embedded._replace(embedded=True)
    return plan._replace(embedded=True, **{field: getattr(embedded, field) for field in _FROM_THE_SPEC})


def _path_beside_zipapp() -> Optional[str]:
    zipapp = os.path.abspath(sys.argv[0])
    path = os.path.join(os.path.dirname(zipapp), "plan.json")
    return path if os.path.isfile(zipapp) and os.path.exists(path) else None


def _read(path: str) -> Plan:
    fix = "build the image again, or give `envspec verify` its spec"
    try:
        with open(path, encoding="utf-8") as stream:
            fields = json.load(stream)
    except OSError as error:
        raise InvalidInput(f"cannot read the plan: {error.strerror}", fix, path) from None
    except ValueError:
        raise InvalidInput("cannot read the plan: it is not JSON", fix, path) from None
    with suppress(KeyError, TypeError, ValueError):
        if fields["schema"] == SCHEMA:
            return from_json(Plan, {**to_json(NO_PLAN), **fields})  # with no spec, it may lack those fields
    raise InvalidInput(f"this is not a plan of schema {SCHEMA}", "upgrade envspec, or " + fix, path)
