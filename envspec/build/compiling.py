"""The packages that have no wheel: what compiles each of them, and what the result will need."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from envspec.build import demands
from envspec.build.source_files import OLD_SETUPTOOLS, SourceFiles, read_local_source, read_remote_source
from envspec.build.sources import line_with_address
from envspec.build.variables import architectures_for
from envspec.build.wheels import LockJob
from envspec.core.errors import Failed, InvalidInput
from envspec.core.findings import Evidence, Finding, NotChecked, Severity
from envspec.core.secrets import mask
from envspec.core.versions import may_satisfy, numbers, satisfies, shorten
from envspec.core.wording import name_some
from envspec.index.resolve import NoSolution, Resolution, ResolvedPackage, Resolver, exactly, with_patch
from envspec.knowledge.cuda import compiles_for, cuda_release, library_releases
from envspec.knowledge.limits import caps_of
from envspec.knowledge.packages import known_package
from envspec.model import MACHINES, Architecture, Capability, Fact, GpuPackage, Target
from envspec.solve import supply
from envspec.solve.declared import switches_on_cuda
from envspec.solve.request import Request
from envspec.spec.requirements import PipRequirement, parse_requirement
from envspec.spec.schema import Spec

_SOURCE = "it is built from source"
_FOR_TORCH_EXTENSIONS = ("ninja", "packaging", "psutil", "setuptools", "wheel")


class Source(NamedTuple):
    package: ResolvedPackage
    files: SourceFiles
    has_cuda: bool  # Its build will compile CUDA code.


def find_sources(job: LockJob, packages: Resolution) -> list[Source]:
    """Read each package that has no wheel. Each is fetched once for all the trials of a lock."""
    sources = []
    for name, package in sorted(packages.items()):
        if not package.sdist:
            continue
        key = (package.url, package.commit, package.subdirectory)
        if key not in job.memory.sources:
            job.progress(f"reading the source of {name}")
            job.memory.sources[key] = _read_source(job, package)
        files = job.memory.sources[key]
        sources.append(Source(package, files, _compiles_cuda(job, package, files)))
    return sources


def _read_source(job: LockJob, package: ResolvedPackage) -> SourceFiles:
    if not package.is_local:
        return read_remote_source(package)
    line = line_with_address(package, job.requirements)
    return read_local_source(job.spec_file.resolve(str(line.url)), job.spec_file.folder)


def _compiles_cuda(job: LockJob, package: ResolvedPackage, files: SourceFiles) -> bool:
    """Whether building this source will compile CUDA code.

    Having CUDA files is not enough, since many packages on an index build theirs only when asked to.
    """
    spec, known = job.spec_file.spec, known_package(package.name)
    if known.has("cpu_or_cuda"):
        return switches_on_cuda(spec, known.cuda_switch)
    if known.has("compiles_at_run_time") and not spec.build_env:
        return False
    is_meant_for_gpu = (
        files.extends_torch or package.direct or known.has("gpu") or switches_on_cuda(spec, "cuda")
    )
    return files.has_cuda_files and is_meant_for_gpu


def choose_nvcc(job: LockJob, framework: GpuPackage | None, others: Sequence[GpuPackage]) -> str:
    """The CUDA release to compile with: one for the framework, or else one that serves the targets."""
    request = job.request
    if framework and framework.built_cuda.value:
        return supply.nvcc_on_offer(framework.built_cuda.value, request.base, for_stage=True).value or ""
    if of_base := supply.base_nvcc(request.base):
        return shorten(of_base, 2)
    releases = [row for row in library_releases() if (row.library, row.channel) == ("cuda", "wheel")]
    versions = [row.version for row in releases if request.platform in row.platforms]
    serving = [cuda for cuda in versions if _can_compile_with(cuda, request)]
    if not serving:
        message = "no CUDA compiler on offer builds for all of the targets"
        fix = "write one spec for each of these targets, or set `base` to an nvidia/cuda devel image"
        raise Failed(Finding("toolchain-missing", "error", message, fix, about="nvcc"))
    majors = {package.built_cuda.value for package in others}

    def rank(cuda: str) -> tuple[bool, bool]:
        """Sort key: prefer the other packages' CUDA major, then a release that no driver is too old for.

        Sharing a major saves gigabytes, and a driver cannot compile the PTX of a newer CUDA.
        """
        release = cuda_release(cuda)
        drivers = [numbers(target.driver) for target in request.targets if target.driver]
        is_too_new = release is None or any(driver < numbers(release.min_driver) for driver in drivers)
        return shorten(cuda, 1) not in majors, is_too_new

    return min(serving, key=rank)  # The releases are listed newest first.


def _can_compile_with(cuda: str, request: Request) -> bool:
    is_on_offer = supply.nvcc_on_offer(cuda, request.base, for_stage=True).value == cuda
    is_allowed = may_satisfy(cuda, request.range_of("cuda"))
    return is_on_offer and is_allowed and all(_can_serve(cuda, target) for target in request.targets)


def _can_serve(cuda: str, target: Target) -> bool:
    """Whether this CUDA release runs on the target's driver and can compile for its GPU."""
    release = cuda_release(cuda)
    if release is None or (target.driver and numbers(target.driver) < numbers(release.floor)):
        return False
    return target.gpu is None or compiles_for(release, target.gpu.capability)


def foreseen_packages(
    job: LockJob, sources: Sequence[Source], nvcc: str, framework: GpuPackage | None
) -> Iterator[GpuPackage]:
    """Predict the GpuPackage that building each source will give: its CUDA, GPU code and libraries."""
    for source in sources:
        name, version = source.package.name, source.package.version
        known = known_package(name)
        if known.has("not_extension"):
            continue
        if source.has_cuda:
            code = _architectures_of_spec(job.spec_file.spec, source.files)
            if code is None:
                frameworks_code = (framework.architectures.value if framework else None) or ()
                code = architectures_for(job.request.targets, nvcc, frameworks_code)
            yield GpuPackage(
                name,
                version,
                built_cuda=Fact(shorten(nvcc, 1), source=_SOURCE),
                architectures=Fact(() if known.has("own_architectures") else code, source=_SOURCE),
                loads=tuple(dict.fromkeys(("cudart", *source.files.cuda_libraries, *known.loads))),
            )
        elif known.has("cpu_or_cuda"):
            why = f"{_SOURCE}, and no variable of `build_env` turns {known.cuda_switch.upper()} on"
            yield GpuPackage(name, version, built_cuda=Fact(absent=True, source=why))


def _architectures_of_spec(spec: Spec, files: SourceFiles) -> tuple[Architecture, ...] | None:
    """Return the GPU architectures that the spec's variables tell this source to compile for.

    None if no variable sets them, so that the targets decide. Empty for a word such as `all`.
    """
    variables = spec.env | spec.build_env
    if files.extends_torch and "TORCH_CUDA_ARCH_LIST" in variables:
        from envspec.subjects.dockerfile.extensions import architectures_in  # slow to import

        return architectures_in(variables["TORCH_CUDA_ARCH_LIST"])
    option = re.search(r"CMAKE_CUDA_ARCHITECTURES(?::\w+)?=(\S+)", " ".join(variables.values()))
    listed = option[1] if option else variables.get("CUDAARCHS")
    if not files.uses_cmake or listed is None:
        return None
    code = []
    # CMake writes 86, 90a, 80-real (machine code only) or 80-virtual (PTX only).
    for major, minor, suffix, kind in re.findall(r"(\d{1,2})(\d)([af]?)(?:-(real|virtual))?", listed):
        capability = Capability(int(major), int(minor))
        if kind != "virtual":
            code.append(Architecture(ptx=False, capability=capability, suffix=suffix))
        if kind != "real":
            code.append(Architecture(ptx=True, capability=capability, suffix=suffix))
    return tuple(code)


def unused_build_env(spec: Spec, sources: Sequence[Source]) -> Iterator[Evidence]:
    """Say so if `build_env` is set and nothing is compiled, since its switches then change nothing."""
    if not spec.build_env or any(source.files.compiles for source in sources):
        return
    built = [source.package.name for source in sources if not source.package.is_wheel]
    seen_by = f"it reaches only {name_some(built)}" if built else "it reaches no package"
    remedy = "To build a package that has a wheel, name it with --no-binary in a requirements file"
    yield Evidence("build_env", f"nothing is compiled, and {seen_by}. {remedy}")


def source_gaps(sources: Sequence[Source], foreseen: Sequence[GpuPackage]) -> Iterator[NotChecked]:
    """Report as not checked the binaries of packages that are built from source.

    GPU packages whose result was not foreseen share one required entry, and the rest an optional one.
    """
    judged = {package.name for package in foreseen}
    titles: dict[bool, list[str]] = {}
    for package, files, _ in sources:
        known = known_package(package.name)
        is_for_gpu = known.has("gpu") and not known.has("passive") and not known.has("not_extension")
        is_local_folder = package.is_local and not package.digest
        # A source that seems to compile nothing is trusted only if it is the user's own folder.
        if package.is_wheel or (is_local_folder and not files.compiles):
            continue
        is_required = is_for_gpu and package.name not in judged
        titles.setdefault(is_required, []).append(f"{package.name} {package.version}")
    for is_required, names in titles.items():
        why = f"the binaries of {', '.join(names)}, which only the built image shows"
        yield NotChecked("source-build", why, required=is_required)


def build_tools(
    job: LockJob, source: Source, packages: Resolution, resolver: Resolver, framework: GpuPackage | None
) -> Mapping[str, ResolvedPackage]:
    """Resolve the wheels, such as setuptools and ninja, that must be installed to build a source.

    The framework and NumPy are not among them: the source is compiled against the image's own.
    """
    wanted = [
        line.text for line in _tool_lines(job, source) if not _is_the_images_own(line.name or "", packages)
    ]
    if not wanted:
        return {}
    # A backend such as setuptools-scm must not replace what the package is compiled against either.
    kept = [
        f"{name}=={each.version}" for name, each in packages.items() if _is_the_images_own(name, packages)
    ]
    caps = caps_of(framework.name, framework.version, "lock") if framework else []
    limits = [cap.requirement for cap in caps if source.files.extends_torch]
    earlier = [f"{tool.name}=={tool.version}" for tool in job.earlier_tools(source.package.name)]
    query = demands.Query(wanted, [*map(exactly, kept), *limits], earlier)
    try:
        tools = _resolve_tools(query, replace(resolver, overrides=()))
    except NoSolution as why:
        raise Failed(_tools_failure(source, "cannot be resolved").with_evidence("uv", str(why))) from None
    for tool in tools.values():
        if tool.direct:  # The lock would hold only its name, and the build would take a namesake.
            raise Failed(_tools_failure(source, f"name {tool.name} by its address"))
    return {name: tool for name, tool in tools.items() if not _is_already_installed(tool, packages)}


def unmet_build_needs(
    job: LockJob, sources: Sequence[Source], packages: Resolution, python: str
) -> Iterator[Finding]:
    """Report each source that asks to be built with another framework or NumPy than the image's own.

    It is built with the image's all the same, since that is what its binaries must load beside.
    """
    machine = MACHINES[job.request.platform]
    for source in sources:
        for line in _tool_lines(job, source):
            present = packages.get(line.name or "")
            if present is None or not _is_the_images_own(present.name, packages):
                continue
            if line.applies(with_patch(python), machine) and not _is_met(line, present):
                yield _unmet_need(source.package.name, line, present)


def _is_met(line: PipRequirement, present: ResolvedPackage) -> bool:
    if line.url:
        return line.url.partition("#")[0] == present.url
    if "+" in present.version:
        return satisfies(present.version, line.specifier)
    # The default index's PyTorch does not name its build, so only the releases can be compared.
    return satisfies(present.version, re.sub(r"\+[\w.]+", "", line.specifier))


def _unmet_need(name: str, line: PipRequirement, present: ResolvedPackage) -> Finding:
    asked = mask(line.with_marker(None).text)
    message = f"{name} asks to be built with {asked}, and is built with the image's {present.version}"
    fix = f"if it does not build or load, change the release of {present.name}, or its [build-system]"
    # A build often names a NumPy only so that its wheel serves many, and works with the one that it runs on.
    severity: Severity = "note" if present.name == "numpy" else "warning"
    return Finding("package-mismatch", severity, message, fix, about=name, involves=(present.name,))


def _resolve_tools(query: demands.Query, resolver: Resolver) -> Resolution:
    """An old setuptools is only envspec's precaution, so it gives way to the index and to the source."""
    try:
        return query.resolve(resolver)
    except NoSolution:
        if OLD_SETUPTOOLS not in query.requirements:
            raise
    any_release = ["setuptools" if text == OLD_SETUPTOOLS else text for text in query.requirements]
    return query._replace(requirements=any_release).resolve(resolver)


def _tool_lines(job: LockJob, source: Source) -> list[PipRequirement]:
    """List a source's build requirements: those it declares, and the usual ones for PyTorch or CMake."""
    texts = list(source.files.build_requires)
    if source.files.extends_torch:
        texts += _FOR_TORCH_EXTENSIONS
    if source.files.uses_cmake:
        texts += ["cmake", "ninja"]
    try:
        return [parse_requirement(text, job.location_of(source.package.name)) for text in texts]
    except InvalidInput:  # The fault is in the source, and not on the line that names it.
        raise Failed(_tools_failure(source, "are not all valid requirements")) from None


def _tools_failure(source: Source, problem: str) -> Finding:
    name = source.package.name
    fix = "change its [build-system], or give a wheel's address"
    return Finding("build-failed", "error", f"the tools that build {name} {problem}", fix, about=name)


def _is_the_images_own(name: str, packages: Resolution) -> bool:
    """Whether a build must use the image's copy of this package: the framework, CUDA's wheels or NumPy."""
    known = known_package(name)
    is_compiled_against = known.framework or known.layer in ("cuda", "framework") or name == "numpy"
    return name == "oldest-supported-numpy" or (name in packages and bool(is_compiled_against))


def _is_already_installed(tool: ResolvedPackage, packages: Resolution) -> bool:
    present = packages.get(tool.name)
    return present is not None and present.version == tool.version and not present.sdist
