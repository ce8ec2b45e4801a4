"""Which of NVIDIA's libraries each Python environment of an image can load."""

import re
from collections.abc import Iterator

from envspec.core.versions import may_satisfy, shorten
from envspec.knowledge.cuda import cuda_release, newest_of_major
from envspec.knowledge.nvidia import find_library_package, libraries_with
from envspec.knowledge.packages import known_package
from envspec.model import Fact, GpuPackage
from envspec.subjects.dockerfile.facts.gpu_packages import (
    is_often_run_on_cpu,
    packages_using_image_cuda,
)
from envspec.subjects.dockerfile.facts.kernels import kernel_builds
from envspec.subjects.dockerfile.stages import PredictedBuild
from envspec.subjects.dockerfile.state import (
    PredictedEnvironment,
    PredictedFramework,
    PredictedPackage,
    Step,
)
from envspec.subjects.dockerfile.system import ProvidedLibrary, system_libraries

RUN_ON_THE_CPU = "the job runs it on the CPU"
# A build that bundles its libraries has these as files, and the other maths libraries linked in.
_BUNDLED = ("cudart", "cublas", "nvrtc")
_EXTRAS_WITH_TOOLKIT = {"ctk", "cuda"}


class InstalledSoftware:
    """One Python environment of the built image, with its packages and the libraries that it can load."""

    def __init__(
        self, build: PredictedBuild, environment: PredictedEnvironment, is_main: bool = True
    ) -> None:
        self.dockerfile_text = build.text
        self.image, self.environment = build.image, environment
        self.packages, self.frameworks = environment.packages, environment.frameworks
        self.is_main_environment = is_main  # the one in which the job most likely runs
        self.libraries = list(_provided_libraries(self))
        self.using_image_cuda = {package.name: package for package in packages_using_image_cuda(environment)}
        self.kernel_builds = list(kernel_builds(environment, self.image.platform))
        self.other_gpu_packages = [
            package for package in self.using_image_cuda.values() if package.name not in self.frameworks
        ]

    @property
    def all_libraries_known(self) -> bool:
        return self.image.system_fully_known and not self.environment.unseen_steps

    def copies_of(self, library: str) -> list[ProvidedLibrary]:
        """Every copy of a library, such as "cudart", that the environment can load."""
        return [copy for copy in self.libraries if copy.library_name == library]

    @property
    def runtime_cuda(self) -> str | None:
        """The release of the first CUDA runtime whose release is known."""
        return next((copy.cuda for copy in self.copies_of("cudart") if copy.cuda), None)

    def has_runtime(self, cuda: str) -> bool:
        """Whether some copy of the CUDA runtime has the same major version as `cuda`."""
        return any(shorten(copy.cuda or "", 1) == shorten(cuda, 1) for copy in self.copies_of("cudart"))

    def loaded_copy(self, package: GpuPackage, key: str) -> ProvidedLibrary | None:
        """The copy of "cuda" or "cudnn" that a package is taken to load. None if the image has no copy.

        Prefer a copy that the package can use. If there is none, return an unusable one to be reported.
        """
        # The first library that the package loads, such as cudart, stands for the toolkit.
        copies = self.copies_of(package.loads[0] if key == "cuda" else key)
        for copy in copies:
            if can_use(package, key, copy):
                return copy
        return copies[0] if copies else None

    def library_doubt(self, package: str) -> str | None:
        """Why a package may work although its libraries look wrong, worded to follow "unless", or None."""
        if doubt := doubt_from_steps([*self.image.unseen_steps, *self.environment.unseen_steps]):
            return doubt
        if not self.image.system_fully_known:
            return "the base holds another copy as well"
        return RUN_ON_THE_CPU if is_often_run_on_cpu(package) else None


def doubt_from_steps(steps: list[Step]) -> str | None:
    """A doubt, worded to follow "unless", that the first of these steps mends a fault. None for no steps."""
    return f"line {steps[0].line} mends it: envspec cannot see {steps[0].what}" if steps else None


def can_use(package: GpuPackage, key: str, copy: ProvidedLibrary) -> bool:
    """Whether the package may accept this copy of "cuda" or "cudnn". True if its release is unknown."""
    release = release_of(copy).value
    return not release or may_satisfy(release, package.accepts.get(key, ""))


def release_of(copy: ProvidedLibrary | None) -> Fact[str]:
    """A copy's release as a Fact, which is unknown if there is no copy.

    cuDNN and NCCL have versions of their own. For any other library, the release is that of its CUDA toolkit.
    """
    if copy is None:
        return Fact()
    release = copy.version if copy.library_name in ("cudnn", "nccl") else copy.cuda
    return Fact(release, source=describe_copy(copy))


def describe_copy(copy: ProvidedLibrary) -> str:
    """Say where a copy comes from, as in "libcudnn8, in the base"."""
    place = "in the base" if copy.in_base else f"line {copy.line}"
    return f"{copy.provider}, {place}"


def cudnn_major(package: GpuPackage) -> str:
    """The major of cuDNN that a package needs. Empty where it is not known."""
    major = re.search(r"\d+", package.accepts.get("cudnn", ""))
    return major[0] if major else ""


def soname(package: GpuPackage, library: str) -> str:
    """The file name by which a package opens a library: libcudnn.so.9, or libcudnn.so if 9 is unknown."""
    unnumbered = f"lib{library}.so"
    if library == "cudnn":
        return f"{unnumbered}.{cudnn_major(package)}".rstrip(".")
    cuda = package.built_cuda.value or ""
    release = cuda_release(cuda) or newest_of_major(cuda)
    return release.sonames.get(library, unnumbered) if release else unnumbered


def _provided_libraries(installed: InstalledSoftware) -> Iterator[ProvidedLibrary]:
    """Every library that the environment gets from conda, its own wheels, the system and its frameworks."""
    # Every conda environment's libraries count, since the text seldom shows which one is active.
    for environment in installed.image.environments.values():
        for name, package in environment.packages.items():
            if package.installer == "conda":
                yield from _conda_libraries(name, package)
            elif environment is installed.environment:
                yield from _wheel_libraries(name, package)
    yield from system_libraries(installed.image)
    for framework in installed.frameworks.values():
        if framework.brings_cuda and framework.variant != "cpu":
            yield from _framework_libraries(framework)


def _runtime_library_names() -> list[str]:
    """The toolkit's libraries that NVIDIA's `runtime` images hold, such as cudart and cublas."""
    return [library.name for library in libraries_with("runtime")]


def _framework_libraries(framework: PredictedFramework) -> Iterator[ProvidedLibrary]:
    """The libraries that a framework brings, in its own wheel or in NVIDIA's."""
    build, cuda_major = framework.build, shorten(framework.cuda or "", 1) or None
    names, cudnn = _runtime_library_names(), None
    if build and build.libraries == "bundled" and framework.installer == "pip":
        names = list(_BUNDLED)
    if build and "cudnn" not in build.floats:  # Otherwise pip chooses its release from a range.
        cudnn = build.cudnn.value
    for name in names:
        yield ProvidedLibrary(name, cuda_major, None, framework.line, provider=framework.title)
    yield ProvidedLibrary("cudnn", cuda_major, cudnn, framework.line, provider=framework.title)


def _wheel_libraries(name: str, package: PredictedPackage) -> Iterator[ProvidedLibrary]:
    """The libraries that a pip package holds, or that its extras bring."""
    contents = find_library_package(name, "wheel")  # None unless it is one of NVIDIA's wheels
    has_toolkit_extra = package.extras & _EXTRAS_WITH_TOOLKIT and known_package(name).has("toolkit_extra")
    if contents and (library := contents.library):  # The wheel holds a single library.
        version = shorten(package.sure_version, 3) or None
        cuda = contents.cuda
        if version and library.has("toolkit_version"):  # The wheel is numbered as its toolkit is.
            cuda = shorten(version, 2)
        yield ProvidedLibrary(library.name, cuda, version, package.line, provider=name)
    elif contents or has_toolkit_extra:  # It brings all the runtime libraries, in unknown releases.
        for library_name in _runtime_library_names():
            yield ProvidedLibrary(library_name, None, None, package.line, provider=name)
    if "cudnn" in package.extras:
        yield ProvidedLibrary("cudnn", None, None, package.line, provider=name)


def _conda_libraries(name: str, package: PredictedPackage) -> Iterator[ProvidedLibrary]:
    """NVIDIA's libraries that a conda package holds, going by its name and version."""
    contents = find_library_package(name, "conda")
    if contents is None:
        return
    for library in contents.libraries:
        cuda, own_version = contents.cuda, None
        if library.part_of != "cuda":  # cuDNN and NCCL have versions of their own
            own_version = shorten(package.version, 3) or contents.major
        elif len(contents.libraries) > 1:  # A bundle's version is its CUDA release.
            cuda = shorten(package.version, 2) or cuda
        yield ProvidedLibrary(library.name, cuda, own_version, package.line, provider=name)
