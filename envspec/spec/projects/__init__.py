"""Reading a Python project: pyproject.toml with any lock, requirements files, or environment.yml."""

import posixpath
import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from envspec.core.errors import InvalidInput
from envspec.core.versions import may_satisfy
from envspec.spec.projects import lines, pyproject
from envspec.spec.projects.declared import declared_requirements, read_declared, read_listed
from envspec.spec.projects.discovery import find_project_file
from envspec.spec.projects.markers import for_linux
from envspec.spec.projects.project import Choices, LooseData, Project, ProjectFolder
from envspec.spec.projects.pylock import read_pylock
from envspec.spec.projects.setuptools import read_manifest
from envspec.spec.projects.uv_lock import read_uv_lock
from envspec.spec.projects.uv_settings import Workspace
from envspec.spec.requirements import PipRequirement
from envspec.spec.unread import find_unread, is_never_read, refuse_unread

__all__ = ["Choices", "Project", "ProjectFolder", "find_project_file", "preferred_python", "read_project"]

_MANIFESTS = (pyproject.FILE, "setup.py", "setup.cfg")


def read_project(folder: ProjectFolder, file: str | None = None, choices: Choices = Choices()) -> Project:  # noqa: B008
    """What the project needs in a Linux image. `file` is its lock or list, and by default the best one."""
    name = file or find_project_file(folder)
    if name is None and (unread := find_unread(folder.path)):
        raise refuse_unread(unread)
    if name is None or not folder.has(name):
        fix = "a project has a pyproject.toml, setup.py, lock, requirements.txt or environment.yml"
        raise InvalidInput("there is no Python project here", fix, folder.path_of(name or "."))
    choices = Choices(*(tuple(dict.fromkeys(map(canonicalize_name, names))) for names in choices))
    project = _read_file(folder, name, choices, was_named=file is not None)
    project = _with_own_package(project, folder, choices)
    return _for_linux(project, folder, choices._replace(extras=project.extras))


def preferred_python(folder: ProjectFolder, allowed: str) -> str:
    """The range of Pythons to use: the series in .python-version if `allowed` has it, else `allowed`."""
    # This finds the 3.12 in a line such as `3.12.4` or `cpython@3.12`, and not in a comment.
    match = re.search(r"(?m)^[^#\d\n]*(3\.\d\d?)\b", folder.read(".python-version") or "", re.ASCII)
    return f"=={match[1]}.*" if match and may_satisfy(match[1], allowed) else allowed


def _read_file(folder: ProjectFolder, name: str, choices: Choices, *, was_named: bool) -> Project:
    """Read a project with the reader for this kind of file. `was_named` says that the user chose the file.

    The readers for Poetry and conda are imported only when needed, since their libraries are slow to import.
    """
    kind = posixpath.basename(name)
    if kind == "uv.lock":
        return read_uv_lock(folder, name, choices)
    if kind == "poetry.lock":
        from envspec.spec.projects.poetry_lock import read_poetry_lock

        return read_poetry_lock(folder, name, choices)
    if re.fullmatch(r"pylock\.([^.]+\.)?toml", kind):
        return read_pylock(folder, name, choices)
    if kind in _MANIFESTS:
        # A user who names the manifest wants only that, and not the pins of a requirements.txt beside it.
        return read_declared(folder, name, choices, with_pins=not was_named)
    if is_never_read(kind):
        raise refuse_unread(folder.path_of(name))
    if kind.endswith((".yml", ".yaml")):
        from envspec.spec.projects.conda import read_conda_project

        return read_conda_project(folder, name, choices)
    if kind.endswith((".lock", ".toml", ".json")) and not kind.startswith("requirements"):
        raise refuse_unread(folder.path_of(name))
    return read_listed(folder, name, choices)


def _with_own_package(project: Project, folder: ProjectFolder, choices: Choices) -> Project:
    """Fill in what the manifest says of the project's own package: its Pythons, scripts and extras.

    A line that installs the project itself, such as `-e .[gpu]`, is removed. It marks the project as a
    package, and its extras count as chosen.
    """
    manifest, _ = read_manifest(folder)
    is_package = pyproject.is_package(folder, manifest)

    def is_itself(line: PipRequirement) -> bool:
        return line.url == "." or (is_package and line.name == pyproject.own_name(manifest))

    wanted = project.requirements.wanted
    itself = list(filter(is_itself, wanted))
    is_package = is_package or bool(itself)
    extras = tuple(dict.fromkeys([*choices.extras, *(extra for line in itself for extra in line.extras)]))
    requirements = replace(project.requirements, wanted=[line for line in wanted if not is_itself(line)])
    is_plain_list = not project.relock and posixpath.basename(project.file) not in _MANIFESTS
    if is_plain_list and (is_package or choices.extras or choices.groups):
        # The project is installed beside what the list names, so its own dependencies are needed too.
        requirements.extend(declared_requirements(folder, choices._replace(extras=extras)))
    is_unread = not pyproject.own_name(manifest) or pyproject.is_dynamic(manifest, "dependencies")
    if extras and pyproject.is_dynamic(manifest, "optional-dependencies"):
        is_unread = True
    return project._replace(
        requirements=requirements,
        python=lines.parse_pythons(project.python or _pythons(manifest, project.manifest), project.manifest),
        is_package=is_package,
        has_unread_dependencies=is_package and is_unread and not project.relock,
        scripts=pyproject.console_scripts(manifest),
        extras=extras,
    )


def _pythons(manifest: LooseData, path: str) -> str:
    """The range of Pythons that the manifest allows: `requires-python`, or else Poetry's `python`."""
    standard = manifest["project"]["requires-python"].text()
    if standard or not pyproject.is_poetry(manifest):
        return standard
    from envspec.spec.projects.poetry import poetry_pythons

    return poetry_pythons(manifest["tool"]["poetry"]["dependencies"]["python"].text(), path)


def _for_linux(project: Project, folder: ProjectFolder, choices: Choices) -> Project:
    """Leave out the lines for other systems, and check those that are left."""
    requirements = project.requirements
    # Overrides are only validated, and none is dropped: one whose marker never holds removes its package.
    for_linux(requirements.overrides, project.python, choices)
    requirements = replace(
        requirements,
        wanted=lines.without_twins(for_linux(requirements.wanted, project.python, choices)),
        constraints=for_linux(requirements.constraints, project.python, choices),
    )
    requirements = lines.with_indexes_placed(requirements, Workspace(folder).flat_indexes())
    lines.require_plain(requirements)
    lines.require_one_source_each(requirements.wanted, project.python)
    return project._replace(requirements=requirements)
