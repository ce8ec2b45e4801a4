"""The project and the local folders and archives among a spec's packages, made ready for the resolver.

A build backend writes into the folder that it is run in, so the resolver only ever sees copies.
"""

import json
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envspec.build.copying import files_to_build, is_folder
from envspec.build.git import ask_git
from envspec.build.wheels import LockJob
from envspec.core.errors import Failed
from envspec.core.findings import Finding, Location
from envspec.index.resolve import NoSolution, with_patch
from envspec.model import MACHINES
from envspec.spec.load import SpecFile
from envspec.spec.projects import ProjectFolder
from envspec.spec.projects.project import LooseData
from envspec.spec.projects.pyproject import FILE, own_name
from envspec.spec.requirements import PipRequirement, parse_requirement
from envspec.spec.wanted import spec_project

_VERSION_FROM_GIT = re.compile(r"[-_](scm|vcs)\b|dynamic.versioning")  # in the name of a build tool


class LocalPackage(NamedTuple):
    name: str
    version: str
    path: Path  # that the resolver is given
    is_version_guessed: bool = False


def with_local_sources(job: LockJob, scratch: Path) -> LockJob:
    """Return the job with each local requirement named, and pointed at a copy of it in `scratch`."""
    lines = [*job.requirements.wanted, *_line_of_project(job.spec_file)]
    if not any(line.is_local for line in lines):
        return job
    lines = [line for line in lines if not line.is_local or _may_apply(job, line)]
    local = [line for line in lines if line.is_local]
    packages: dict[Path, LocalPackage] = {}
    # A folder may be named twice. A line that is not locked comes first, since it needs the dependencies.
    for line in sorted(local, key=lambda line: line.is_locked):
        source = job.spec_file.resolve(str(line.url))
        if source not in packages:
            packages[source] = _prepare(job, line, scratch / str(len(packages)))

    wanted, overrides = [], list(job.requirements.overrides)
    for line in lines:
        if not line.is_local:
            wanted.append(line)
            continue
        package = packages[job.spec_file.resolve(str(line.url))]
        at_copy = line._replace(name=package.name).at_address(package.path.as_uri())._replace(url=line.url)
        wanted.append(at_copy)
        if package.is_version_guessed:  # A guess must not conflict with the range that a plugin asks for.
            overrides.append(at_copy)
    for line in local:
        _refuse_unlisted_sources(job, line, listed={each.name for each in wanted if each.url})
    job = job.with_requirements(replace(job.requirements, wanted=wanted, overrides=overrides))
    return job._replace(local_versions={package.name: package.version for package in packages.values()})


def _line_of_project(spec_file: SpecFile) -> Iterator[PipRequirement]:
    """Yield a requirement line for the project itself, if it is an installable package.

    The line is marked as locked if the project's dependencies are among the other lines already.
    """
    found = spec_project(spec_file)
    if found is None or not found.project.is_package:
        return
    project = found.project
    extras = f"[{','.join(project.extras)}]" if project.has_unread_dependencies and project.extras else ""
    line = parse_requirement(f".{extras}", Location(project.manifest))
    yield line._replace(url=found.folder, is_locked=not project.has_unread_dependencies)


def _may_apply(job: LockJob, line: PipRequirement) -> bool:
    """Whether the line's marker holds for any Python that the job may choose."""
    machine = MACHINES[job.request.platform]
    return any(line.applies(with_patch(python), machine) for python in (job.python_to_try, *job.pythons))


def _prepare(job: LockJob, line: PipRequirement, folder: Path) -> LocalPackage:
    """Find a local package's name and version, and give it a path that the resolver can safely read.

    An archive is used where it is. For a source folder, `folder` gets a minimal pyproject.toml if the
    metadata is static, and otherwise a full copy in which the build backend can run.
    """
    source = job.spec_file.resolve(str(line.url))
    if source.is_file():
        with suppress(InvalidWheelFilename):  # The resolver would refuse a wheel for another Python.
            wheel_name, wheel_version, _, _ = parse_wheel_filename(source.name)
            return LocalPackage(wheel_name, str(wheel_version), source)
        return LocalPackage(*_ask_resolver(job, line, source), source)
    fix = "paths are relative to the spec; a submodule needs `git submodule update --init`"
    if not source.is_dir():
        raise line.error(f"there is no {line.url}", fix)
    if not (source / FILE).is_file() and not (source / "setup.py").is_file():
        raise line.error(f"{line.url} has no pyproject.toml or setup.py", fix)

    manifest = ProjectFolder(str(source)).toml(FILE)
    name = own_name(manifest)
    stated = manifest["project"]["version"].text() or manifest["tool"]["poetry"]["version"].text()
    folder.mkdir()
    if name and (line.is_locked or _needs_no_backend(manifest)):
        package = LocalPackage(name, stated or _tagged_version(source), folder, is_version_guessed=not stated)
        # All that a locked package depends on is among the lines already.
        _write_manifest(package, LooseData() if line.is_locked else manifest["project"])
        return package
    copy_source(source, folder, job.spec_file.folder)
    name, _ = _ask_resolver(job, line, folder)
    return LocalPackage(name, stated or _built_version(folder) or _tagged_version(source), folder)


def _needs_no_backend(manifest: LooseData) -> bool:
    """Whether [project] states the dependencies, and the version is there too or in git's tags."""
    project = manifest["project"]
    dynamic = project["dynamic"].strings()
    if not project.names() or manifest["tool"]["poetry"]["dependencies"].names():
        return False
    if "dependencies" in dynamic or "optional-dependencies" in dynamic:
        return False
    tools = " ".join(manifest["build-system"]["requires"].strings())
    return "version" not in dynamic or bool(_VERSION_FROM_GIT.search(tools))


def _write_manifest(package: LocalPackage, project: LooseData) -> None:
    """A pyproject.toml with only the package's name, its version, and the needs that `project` states."""
    values = {
        "name": package.name,
        "version": package.version,
        "requires-python": project["requires-python"].text(),
        "dependencies": project["dependencies"].strings(),
    }
    extras = project["optional-dependencies"]
    lines = ["[project]", *(f"{key} = {json.dumps(value)}" for key, value in values.items() if value)]
    lines.append("[project.optional-dependencies]")
    lines += [f"{json.dumps(name)} = {json.dumps(extras[name].strings())}" for name in extras.names()]
    (package.path / FILE).write_text("\n".join(lines))


def copy_source(source: Path, folder: Path, spec_folder: Path) -> None:
    """Copy a source into `folder` without its ignored files, with a link to its git repository."""
    for path in files_to_build(source, spec_folder):
        target = folder / path.relative_to(source)
        if is_folder(path):
            target.mkdir()
        else:
            # A README.md at the top often links to one outside the package.
            shutil.copy(path, target, follow_symlinks=path.parent == source and path.is_file())
    if (source / ".git").exists() and (repository := ask_git(source, "rev-parse", "--absolute-git-dir")):
        (folder / ".git").write_text(f"gitdir: {repository}")  # A version may come from its tags.
    if (folder / FILE).exists():  # Its own sources and indexes must not steer this resolution.
        text = (folder / FILE).read_bytes()
        (folder / FILE).write_bytes(re.sub(rb"\[tool\.uv(?=[.\]])", b"[tool.unused-uv", text))


def _refuse_unlisted_sources(job: LockJob, line: PipRequirement, listed: Collection[str | None]) -> None:
    """Refuse a local package whose [tool.uv.sources] gives a path or address that the spec does not list.

    The resolver does not follow those sources, and would take a package of the same name from the index.
    """
    if line.is_locked:
        return
    folder = ProjectFolder(str(job.spec_file.resolve(str(line.url))))
    manifest = folder.toml(FILE)
    extras = manifest["project"]["optional-dependencies"].by_normal_name()
    lists = [manifest["project"]["dependencies"], *(extras[name] for name in line.extras if name in extras)]
    sources = manifest["tool"]["uv"]["sources"].by_normal_name()
    for text in [text for each in lists for text in each.strings()]:
        needed = parse_requirement(text, Location(folder.path_of(FILE)))
        if needed.name not in sources or needed.name in listed or not _may_apply(job, needed):
            continue
        if not any(source["index"].text() for source in sources[needed.name].one_or_more()):
            message = f"{line.url} takes {needed.name} from its [tool.uv.sources], and not from an index"
            raise line.error(message, f"list {needed.name} under `packages` too, by its path or address")


def _ask_resolver(job: LockJob, line: PipRequirement, path: Path) -> tuple[str, str]:
    """Ask uv for the name and version of the package at `path`. Only an archive's version is real."""
    job.progress(f"reading the metadata of {line.url}")
    resolver = job.resolver(job.python_to_try)
    alone = replace(resolver, options=(*resolver.options, "--no-deps"), overrides=())
    try:
        (package,) = alone.resolve([path.as_uri()]).values()
    except NoSolution as why:
        message = f"{line.url} does not give its name and dependencies on this machine"
        fix = "state them in the [project] table of its pyproject.toml, which needs no build"
        finding = Finding("build-failed", "error", message, fix, location=line.location)
        raise Failed(finding.with_evidence("log", str(why))) from None
    return package.name, package.version


def _built_version(folder: Path) -> str:
    """Read the version from the .egg-info that setuptools left in the folder. Empty if there is none."""
    for path in (*folder.glob("*.egg-info/PKG-INFO"), *folder.glob("*/*.egg-info/PKG-INFO")):
        if match := re.search(r"(?m)^Version: ([\w.+!]+)$", path.read_text(errors="replace")):
            return match[1]
    return ""


def _tagged_version(folder: Path) -> str:
    """The release in the nearest tag, or else 0."""
    match = re.search(r"\d+(\.\d+)+", ask_git(folder, "describe", "--tags", "--abbrev=0"))
    return match[0] if match else "0"
