"""What a verify run saw. observe/ and worker/ fill these records in, and judge/ reads them."""

import math
from statistics import median
from typing import TYPE_CHECKING, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from ..core.architectures import Architecture
from ..core.binaries import Binary, architectures_of, binaries_that_serve
from ..core.wording import FRAMEWORK_TITLES
from .catalogue import TESTS
from .packages import InstalledPackage, LoadOutcome

if TYPE_CHECKING:
    from typing import Literal

    # skipped: the framework or the device lacks the feature, which is no fault
    # failed: it raised an error, or printed no usable metric
    # crashed: its process ended with an error
    # untried: an earlier failure kept it from starting
    # abandoned: it was waiting for another process that failed
    Status = Literal["ok", "skipped", "failed", "crashed", "timeout", "untried", "abandoned"]
else:
    Status = str

# Opening a device is recorded as a run of this name.
OPEN = "open"


class CurvePoint(NamedTuple):
    """A collective test at one scale: the bytes of a message for all-reduce, or else a count of devices."""

    scale: int
    samples: Sequence[float]

    @property
    def value(self) -> float:
        return median(self.samples)


class Run(NamedTuple):
    """One attempt at a built-in test or a workload, or at a step that leads up to them."""

    test: str = ""
    gpu: Optional[int] = None  # the device's ordinal, or None if it used them all
    status: Status = "ok"
    why: str = ""  # why it is not "ok", in words that follow its name: "exited with code 3"
    output: str = ""
    exit_code: Optional[int] = None  # of a process that crashed
    samples: Sequence[float] = ()
    # Of a built-in test.
    size: Optional[str] = None
    precision: Optional[str] = None  # for OPEN, the one that the device would train in
    deviation: float = 0  # the largest error over the largest right value; infinite for a NaN
    places: Sequence[str] = ()  # where the work ran: "cuda" or "cpu"
    throttled: Sequence[str] = ()  # NVML's reasons for holding the clocks down
    # Of a collective test.
    curve: Sequence[CurvePoint] = ()
    backend: Optional[str] = None
    nccl_paths: Sequence[str] = ()
    lacks_nccl: bool = False  # it was skipped because the framework was built without NCCL
    # Of a workload.
    workload: bool = False
    seconds: float = 0  # all that it cost, with the clearing up
    # Of a workload, and of a built-in test on the CPU.
    busy: float = 0  # how many CPUs it wanted
    control: Optional[float] = None  # the seconds of one pass of the control loop, just after it
    # Filled in by Observation.runs.
    rank: int = 0
    where: str = ""  # as a person would say it: "rank 1 (node1) GPU 0"

    @property
    def is_broken(self) -> bool:
        return self.status in ("failed", "crashed", "timeout")

    @property
    def is_wrong(self) -> bool:
        """Whether a built-in test's result is further from the right answer than that test tolerates."""
        return self.test in TESTS and self.deviation > TESTS[self.test].tolerance

    def ran_outside(self, device: str) -> bool:
        """Whether any of the work ran elsewhere than on `device`, which is "cuda" or "cpu"."""
        return any(place != device for place in self.places)


ABANDONED = Run(status="abandoned", why="was left waiting")


class VisibleGpu(NamedTuple):
    """A GPU or a MIG instance that the driver shows."""

    ordinal: int
    selector: str  # the value of CUDA_VISIBLE_DEVICES that shows a process this one alone
    name: str
    capability: Tuple[int, ...]
    multiprocessors: Optional[int]
    memory: int
    pci: Optional[str]
    mig: bool = False
    busy: Optional[int] = None  # its utilisation before the tests, in percent


class GpuLink(NamedTuple):
    """How two GPUs are joined. None is unknown."""

    gpus: Tuple[int, ...]  # their ordinals
    nvlinks: Optional[int] = None
    path: Optional[str] = None  # over PCIe, as `nvidia-smi topo -m` names it


class NvmlFailure(NamedTuple):
    code: int
    why: str


class DriverSurvey(NamedTuple):
    """The GPUs as the driver sees them. It is empty with --device cpu."""

    # From libcuda.
    library: Optional[str] = None
    cuda: Optional[str] = None  # the newest release that it supports
    init: Optional[int] = None  # cuInit's result, or None if libcuda does not load
    gpus: Sequence[VisibleGpu] = ()
    device_files: int = 0
    # From NVML.
    version: Optional[str] = None
    installed: int = 0  # how many GPUs it lists, whether or not CUDA shows them
    links: Sequence[GpuLink] = ()
    faults: Sequence[str] = ()
    nvml_error: Optional[NvmlFailure] = None
    failure: Optional[Run] = None  # set if the survey itself crashed or hung


class LoadedStack(NamedTuple):
    """The framework under test, and what importing it loaded. With none, `name` is empty."""

    name: str = ""
    version: str = ""
    gpu_build: bool = False
    built_cuda: Optional[str] = None
    architectures: Sequence[str] = ()
    python: str = ""
    cuda: Optional[str] = None
    cudnn: Optional[str] = None
    nccl: Optional[str] = None
    cudnn_refused: Optional[str] = None  # PyTorch's own words
    # For each library that the framework opens by name, why that fails, or None if it works.
    # It is empty if the framework opens some and their names are not known.
    opened: Optional[Mapping[str, Optional[str]]] = None
    libraries: Mapping[str, Sequence[str]] = {}  # the paths of the loaded copies, by a name like `cudart`
    packages: Mapping[str, str] = {}
    threads: int = 0
    threads_variable: str = "OMP_NUM_THREADS"
    failure: Optional[Run] = None  # set if the import failed; only `name` is then known

    @property
    def imported(self) -> bool:
        return bool(self.name) and self.failure is None

    @property
    def title(self) -> str:
        return f"{FRAMEWORK_TITLES[self.name]} {self.version}".rstrip()

    @property
    def library_versions(self) -> Dict[str, Optional[str]]:
        return {"cuda": self.cuda, "cudnn": self.cudnn, "nccl": self.nccl}

    def paths_of(self, library: str) -> str:
        """Join the paths of the loaded copies of `cuda`, `cudnn` or `nccl`. Empty if there are none."""
        file_name = "cudart" if library == "cuda" else library
        return ", ".join(self.libraries.get(file_name, ()))


class LoadedPackage(NamedTuple):
    """A package that is no framework, and how loading it went."""

    package: InstalledPackage
    run: Run = Run()  # of the worker, which may have crashed or hung
    outcome: LoadOutcome = LoadOutcome()
    after: Optional[str] = None  # the framework that was imported first

    @property
    def imported(self) -> bool:
        return self.run.status == "ok" and not self.outcome.import_error

    @property
    def main(self) -> Binary:
        """The build of the main binary that the package loaded, or else the build that it prefers."""
        builds = self.package.main_builds
        return next((binary for binary in builds if binary.path == self.outcome.main), builds[0])

    @property
    def cuda(self) -> Optional[str]:
        return self.main.cuda or self.package.cuda

    @property
    def architectures(self) -> List[Architecture]:
        return architectures_of(binaries_that_serve(self.package.groups, self.main))


class Machine(NamedTuple):
    """What the probe's process is allowed, and the settings that it runs under."""

    host: str
    cpu: str
    cpus: float
    probe_python: str
    rdma: Sequence[str]  # the adapters that have an active port
    settings: Mapping[str, str]
    shm: float = math.inf  # in bytes, like `memlock`
    memlock: float = math.inf


class Interpreter(NamedTuple):
    path: str
    frameworks: Sequence[str]
    tried: Sequence[str] = ()  # every Python that was searched for a framework
    version: str = ""
    folders: Sequence[str] = ()  # its sys.path


class RankObservation(NamedTuple):
    """What one process of a launcher's job saw. A lone probe is rank 0."""

    rank: int
    machine: Machine
    python: Interpreter
    driver: DriverSurvey = DriverSurvey()
    stack: LoadedStack = LoadedStack()
    left_to_others: Sequence[int] = ()  # the ordinals of visible GPUs that other ranks test
    runs: Sequence[Run] = ()
    packages: Sequence[LoadedPackage] = ()
    used_by_workloads: Sequence[int] = ()  # the ordinals of the GPUs, where no built-in test can run

    @property
    def label(self) -> str:
        return f"rank {self.rank} ({self.machine.host})"

    @property
    def gpus(self) -> List[VisibleGpu]:
        """The GPUs that this rank tests."""
        return [gpu for gpu in self.driver.gpus if gpu.ordinal not in self.left_to_others]

    @property
    def gpu_packages(self) -> List[LoadedPackage]:
        return [loaded for loaded in self.packages if loaded.package.for_gpu]

    @property
    def opened_a_device(self) -> bool:
        return any(run.test == OPEN and run.status == "ok" for run in self.runs)


class MissingRank(NamedTuple):
    rank: int
    why: str


class Observation(NamedTuple):
    device: str  # "cuda" or "cpu"
    size: int  # how many ranks the job has
    ranks: Sequence[RankObservation]
    tests: Sequence[str]  # the tests and workloads that were to run
    only: Sequence[str] = ()  # as given to --only
    rounds: int = 1
    missing: Sequence[MissingRank] = ()
    paired: bool = False  # each run has one sample, and a partner on the other side

    @property
    def first(self) -> RankObservation:
        return self.ranks[0]

    @property
    def gpus(self) -> List[VisibleGpu]:
        return [gpu for rank in self.ranks for gpu in rank.gpus]

    @property
    def machines(self) -> int:
        return len({rank.machine.host for rank in self.ranks})

    def runs(self, test: Optional[str] = None) -> List[Run]:
        """List the runs of every rank, or only those of one test, with `rank` and `where` filled in."""
        runs = []
        for rank in self.ranks:
            for run in (run for run in rank.runs if test in (None, run.test)):
                where = rank.label if self.size > 1 else ""  # a lone probe has no rank worth naming
                if run.gpu is not None and self.device == "cuda":
                    where = f"{where} GPU {run.gpu}".lstrip()
                elif run.gpu is not None and not where and run.test in ("all-reduce", "ddp"):
                    where = f"rank {run.gpu}"  # on the CPU, a lone probe starts ranks of its own
                runs.append(run._replace(rank=rank.rank, where=where))
        return runs

    def measured_runs(self, test: str) -> List[Run]:
        return [run for run in self.runs(test) if run.samples]
