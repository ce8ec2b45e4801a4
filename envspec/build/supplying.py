"""Adding what the packages need and do not declare: NVIDIA's libraries, a C compiler, a system library."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from envspec.build.resolving import ResolvedImage
from envspec.build.wheels import LockJob
from envspec.core.findings import Evidence
from envspec.core.versions import may_satisfy, numbers, shorten
from envspec.core.wording import join_present
from envspec.index.resolve import NoSolution, Resolution, exactly
from envspec.knowledge.bases import cuda_base
from envspec.knowledge.cuda import cuda_release, library_releases
from envspec.knowledge.nvidia import (
    FIRST_CUDA_IN_WHEELS,
    NvidiaLibrary,
    libraries_with,
    library_of_soname,
    library_of_wheel,
    nvidia_libraries,
    sonames_of,
)
from envspec.knowledge.packages import SYSTEM_PACKAGES, known_package, packages_sharing_files
from envspec.model import Fact, GpuPackage, Stack
from envspec.rules import judge
from envspec.rules.limits import check_dropped_gpus
from envspec.subjects.lock import other_frameworks
from envspec.subjects.pinned.survey import PinnedWheels, WheelSurvey, survey_wheels

# The second round finds what the first one's libraries had hidden, such as the parts that cuDNN opens.
_ROUNDS = 2


class Supplied(NamedTuple):
    """The wheels as they would be installed, and what reading them showed."""

    pinned: PinnedWheels
    survey: WheelSurvey
    reasons: tuple[Evidence, ...] = ()


def survey_and_supply(job: LockJob, image: ResolvedImage, from_source: Sequence[GpuPackage]) -> Supplied:
    """Read the wheels, add NVIDIA's wheels for the libraries that they miss, and read them again."""
    versions = {name: package.version for name, package in image.packages.items()}
    main = (image.choice.framework,) if image.choice else ()
    pinned = PinnedWheels(
        python=image.python,
        platform=job.request.platform,
        packages=image.packages,
        frameworks=(*main, *other_frameworks(main, versions, job.request.platform)),
        brought_by_framework=image.brought_by_framework,
        system_libraries=(*_cuda_from_elsewhere(image), *SYSTEM_PACKAGES),
        env=job.spec_file.spec.env,
    )
    reasons = []
    for package in from_source if image.nvcc else ():
        wanted = _wheels_for_source(job, package, image.nvcc, pinned)
        added = _resolve_libraries(job, image, wanted, pinned) if wanted else {}
        if added:
            pinned = _with_libraries(pinned, added, package)
            reasons.append(_added(added, package))
    survey = survey_wheels(pinned, job.reader)
    for _ in range(_ROUNDS):
        before = pinned
        for package in survey.gpu_packages:
            wanted = _missing_wheels(job, package, survey, pinned.frameworks)
            added = _resolve_libraries(job, image, wanted, pinned) if wanted else {}
            if added:
                pinned = _with_libraries(pinned, added, package)
                reasons.append(_added(added, package))
        if pinned is before:
            break
        survey = survey_wheels(pinned, job.reader)
    return Supplied(pinned, survey, tuple(reasons))


def _added(wheels: Resolution, package: GpuPackage) -> Evidence:
    names = ", ".join(f"{each.name} {each.version}" for each in wheels.values())
    return Evidence("added", f"{names}, which {package.name} loads and does not declare")


def _wheels_for_source(job: LockJob, package: GpuPackage, nvcc: str, pinned: PinnedWheels) -> list[str]:
    """The requirements for the libraries that a package will be linked against, and that the image lacks."""
    release, major = cuda_release(nvcc), numbers(nvcc)[0]
    wanted = []
    for library in [nvidia_libraries()[name] for name in package.loads]:
        is_in_base = release is not None and release.sonames.get(library.name) in pinned.system_libraries
        if not is_in_base and library.wheel_name(major) not in pinned.packages:
            wanted.append(library.wheel_name(major) + _range_for(job, library, package, major))
    return wanted


def with_system_needs(
    job: LockJob, image: ResolvedImage, survey: WheelSurvey
) -> tuple[LockJob, list[Evidence]]:
    """The job with the compiler and the system libraries that the packages need, and a line on each."""
    spec, changes, reasons = job.spec_file.spec, dict[str, object](), []
    if compiled := [source.package.name for source in image.sources if source.files.compiles]:
        job = job.compiling(cuda=job.request.compiles_cuda)
        compilers = f"gcc and nvcc {image.nvcc}" if image.nvcc else "gcc"
        reasons.append(Evidence("compiles", f"{', '.join(compiled)}, in a stage of its own with {compilers}"))
    if not image.base.distribution.has_apt:
        return job, reasons
    callers = [name for name in image.packages if known_package(name).has("runs_triton")]
    callers += [
        line.name for line in image.requirements.wanted if line.name == "triton" and not line.is_indirect
    ]
    if callers and not spec.nvcc and "jit" not in spec.model_fields_set:  # `jit: false` keeps it out.
        changes["jit"] = True
        reasons.append(Evidence("added", f"a C compiler, which {callers[0]} needs for its Triton kernels"))
    listed = {package.partition("=")[0] for package in spec.apt}
    for soname, package in SYSTEM_PACKAGES.items():
        users = [name for name in package.needed_by if name in image.packages]
        if soname in survey.foreign_libraries:
            users.append("a GPU package")
        if users and package.absent_from_slim and package.apt not in listed:
            spec = spec.model_copy(update={"apt": (*spec.apt, package.apt)})
            changes["apt"] = spec.apt
            reasons.append(Evidence("added", f"{package.apt}, for the {soname} that {users[0]} needs"))
    return job.with_spec(**changes), reasons


def _cuda_from_elsewhere(image: ResolvedImage) -> Iterator[str]:
    """The sonames of the NVIDIA libraries that the base or conda-forge puts on the loader's path."""
    sources: list[tuple[str | None, str | None, str | None]] = []
    base = cuda_base(image.base.locked.image)
    if base and base.flavour != "base":
        sources.append((base.cuda, base.cudnn, base.nccl))
    if base and base.flavour == "devel":  # It has the links with no version in their names.
        yield from (f"lib{library.name}.so" for library in libraries_with("runtime"))
        yield from ["libcudnn.so"] if base.cudnn else []
    if image.choice and image.choice.source == "conda":
        framework = image.choice.framework
        sources.append((framework.library("cuda").value, framework.library("cudnn").value, None))
    for cuda, cudnn, nccl in sources:
        yield from sonames_of(cuda, cudnn, nccl)


def _missing_wheels(
    job: LockJob, package: GpuPackage, survey: WheelSurvey, frameworks: Sequence[GpuPackage]
) -> list[str]:
    """The requirements for NVIDIA's wheels of the libraries that one package cannot load."""
    faults = [
        fault for fault in survey.load_faults if fault.package == package.name and ".so." in fault.library
    ]
    missing = {library_of_soname(fault.library) for fault in faults if fault.cause == "missing"}
    libraries = [library for library in nvidia_libraries().values() if library in missing and library.wheel]
    framework_majors = [numbers(each.built_cuda.value)[0] for each in frameworks if each.built_cuda.value]
    major = numbers(package.built_cuda.value or str(max(framework_majors, default=0)))[0]
    if not libraries or major < FIRST_CUDA_IN_WHEELS:
        return []
    if framework_majors and major > max(framework_majors) and package.name not in job.with_own_cuda:
        return []  # An older release of it may do with the framework's CUDA, which saves gigabytes.
    if any(library.name == "nvrtc" for library in libraries):
        libraries.append(nvidia_libraries()["cudart"])  # Its wheel has the headers that NVRTC includes.
    return [library.wheel_name(major) + _range_for(job, library, package, major) for library in libraries]


def _range_for(job: LockJob, library: NvidiaLibrary, package: GpuPackage, major: int) -> str:
    """Return the version range in which to ask for an NVIDIA library's wheel on behalf of a package.

    A library numbered like the toolkit is held to the CUDA `major`. cuDNN and NCCL are capped at the newest
    release that the package accepts and that supports the targets. With no framework, the spec's own range
    applies too.
    """
    asked = "" if job.request.framework.name else job.request.range_of(library.part_of)
    if library.part_of == "cuda":
        return join_present(",", f"=={major}.*", asked) if library.has("toolkit_version") else ""
    wanted = join_present(",", package.accepts.get(library.name, ""), asked)
    # The newest releases of cuDNN and NCCL have dropped older GPUs.
    for release in library_releases():
        if release.package != library.wheel_name(major) or not may_satisfy(release.version, wanted):
            continue
        loading_it = replace(package, libraries={library.name: Fact(release.version)})
        stack = Stack(other_gpu_packages=(loading_it,))
        if not judge(stack, job.request.targets, [check_dropped_gpus]).findings:
            first, minor = numbers(release.version)[:2]
            return join_present(",", wanted, f"<{first}.{minor + 1}")
    return wanted


def _resolve_libraries(
    job: LockJob, image: ResolvedImage, wanted: Sequence[str], pinned: PinnedWheels
) -> Resolution:
    """Resolve the wanted NVIDIA wheels, and return those that are new to the image. Empty on failure.

    The first try holds the image's CUDA wheels at their versions, and the second only prefers them.
    """
    present = [*pinned.apart.values(), *pinned.packages.values()]
    kept = [f"{each.name}=={each.version}" for each in present if known_package(each.name).layer == "cuda"]
    earlier = [f"{wheel.name}=={wheel.version}" for wheel in (job.previous.wheels if job.previous else ())]
    constraints = [line.text for line in image.requirements.constraints]
    # They are resolved by themselves, since one of them may be a second release of a wheel that is there.
    for held in (list(map(exactly, kept)), []):
        try:
            resolved = replace(image.resolver, sources={}).resolve(
                wanted, [*constraints, *held], [*kept, *earlier]
            )
        except NoSolution:
            continue
        return {name: each for name, each in resolved.items() if f"{name}=={each.version}" not in kept}
    return {}


def _with_libraries(pinned: PinnedWheels, added: Resolution, needed_by: GpuPackage) -> PinnedWheels:
    """Add each wheel to site-packages, or to the `apart` folder if it would disturb the framework.

    A wheel goes apart if it would overwrite another, or if it is for another CUDA major, since PyTorch
    preloads what it finds in site-packages. Another CUDA's runtime still goes in site-packages, where CuPy
    looks for its headers.
    """
    cudas = {shorten(framework.built_cuda.value or "", 1) for framework in pinned.frameworks} - {""}
    is_for_another_cuda = bool(cudas) and needed_by.built_cuda.value not in (*cudas, None)
    packages, apart = dict(pinned.packages), dict(pinned.apart)
    for name, package in added.items():
        overlaps = packages_sharing_files(dict.fromkeys([*packages, name], ""))
        would_overwrite = name in packages or any(name in names for names in overlaps)
        is_runtime = library_of_wheel(name) == nvidia_libraries()["cudart"]
        if not would_overwrite and (is_runtime or not is_for_another_cuda):
            packages[name] = package
        elif name not in apart and not packages_sharing_files(dict.fromkeys([*apart, name], "")):
            apart[name] = package  # There is only one such place, so a third release stays missing.
    return pinned._replace(packages=packages, apart=apart)
