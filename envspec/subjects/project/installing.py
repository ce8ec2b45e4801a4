"""What a project's own installer would install, and on which Python."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envspec.core.errors import InvalidInput
from envspec.core.versions import describe
from envspec.knowledge.builds import pythons_in
from envspec.knowledge.nvidia import sonames_of
from envspec.knowledge.releases import is_in_tables, matching_releases
from envspec.spec.projects import preferred_python
from envspec.spec.requirements import Requirements
from envspec.subjects.pinned.frameworks import identify_frameworks
from envspec.subjects.pinned.pins import CONDA, Installation, Pin, Prediction
from envspec.subjects.pinned.predicting import predict
from envspec.subjects.project.files import ProjectFiles

_PYTHONS_TRIED = 4  # Each costs a run of the resolver.


class Installed(NamedTuple):
    python: str
    why_this_python: str
    prediction: Prediction
    conda_libraries: tuple[str, ...] = ()  # sonames


def install(files: ProjectFiles, platform: str, *, offline: bool) -> Installed:
    """Predict the installation on the first Python that the project allows and its packages support.

    If none of those tried will do, return the attempt that came closest.
    """
    project = files.project
    allowed = preferred_python(files.folder, project.python)
    pythons = pythons_in(allowed)
    if not pythons:
        raise InvalidInput(f"no Python that envspec knows is in {describe(allowed)}", path=project.manifest)
    why = "which the project leaves open (.python-version names one)"
    if allowed != project.python:
        why = "from .python-version"
    elif allowed:
        why = f"within the project's {describe(allowed)}"
    asked = Installation(
        project.requirements,
        pythons[0],
        platform,
        first_index_wins=files.name == "pyproject.toml",  # as with uv
        installed=files.earlier_pins,
    )
    if _misfit(asked) != (False, 0):
        pythons.sort(key=lambda python: _misfit(asked._replace(python=python)))
    tried = []
    for python in pythons[:_PYTHONS_TRIED]:
        here = asked._replace(python=python)
        if files.is_conda:
            installed = Installed(python, why, *_with_conda(files, here, offline))
        else:
            installed = Installed(python, why, predict(here, offline=offline))
        if not installed.prediction.conflict and not installed.prediction.without_file:
            return installed
        tried.append(installed)
    return min(tried, key=lambda each: (bool(each.prediction.conflict), len(each.prediction.without_file)))


def unknown_packages(files: ProjectFiles, pins: Mapping[str, Pin]) -> list[str]:
    """The packages that may hold or bring GPU code for all that the tables and the project's lock tell.

    A source is not among them, since it is reported as such whether or not an index is asked.
    """
    pure = _pure_packages(files.folder.read(files.name) or "") if files.project.relock else set()
    return [name for name, pin in pins.items() if not (pin.is_source or name in pure or is_in_tables(name))]


def _pure_packages(lock_text: str) -> set[str]:
    """The packages whose wheels in a lock are all pure Python. Each lock's format lists their file names."""
    pure, compiled = set(), set()
    for name, tags in re.findall(r"[/\"'](\w[\w.]*)-(\d[^/\"'\s]*)\.whl", lock_text):
        if tags.endswith("-none-any"):
            pure.add(str(canonicalize_name(name)))
        else:
            compiled.add(str(canonicalize_name(name)))
    return pure - compiled


def _misfit(installation: Installation) -> tuple[bool, int]:
    """A sort key for how badly this Python suits the project, by the tables. (False, 0) is best.

    It holds whether the markers leave no GPU package at all, and how many have no wheel for this Python.
    """
    python, pins = installation.python, predict(installation, offline=True).pins
    frameworks = [framework for framework, _ in identify_frameworks(pins, installation.platform)]
    rows = [matching_releases(pin.name, f"=={pin.release}") for pin in pins.values() if pin.release]
    supported_pythons = [framework.pythons for framework in frameworks]
    supported_pythons += [row[0].pythons for row in rows if row]
    lacking = [pythons for pythons in supported_pythons if pythons and python not in pythons]
    without_release = sum(not framework.version for framework in frameworks)
    return not supported_pythons, len(lacking) + without_release


def _with_conda(
    files: ProjectFiles, asked: Installation, offline: bool
) -> tuple[Prediction, tuple[str, ...]]:
    """Predict an environment.yml's packages, and return them with the sonames of conda's CUDA libraries.

    conda's packages are looked up in the tables as if they were wheels. The `pip` section is resolved on top.
    """
    from envspec.spec.projects.conda import read_environment

    environment, requirements = read_environment(files.folder, files.name), asked.requirements
    of_conda = [line for line in requirements.wanted if line in environment.wheels]
    of_pip = replace(requirements, wanted=[line for line in requirements.wanted if line not in of_conda])
    names = {"torch", *(line.name for line in of_conda)}
    tabled = predict(asked._replace(requirements=Requirements(of_conda)), offline=True).pins
    pins = {
        name: pin._replace(index_url=pin.index_url or CONDA) for name, pin in tabled.items() if name in names
    }

    present = [f"{name}=={pin.release}" for name, pin in pins.items() if pin.release]
    prediction = predict(
        asked._replace(requirements=of_pip, installed=present, leaves=tuple(pins)), offline=offline
    )
    for name, pin in prediction.pins.items():
        if name not in pins or (of_pip.limits(name) and pin.release != pins[name].release):
            pins[name] = pin
    return prediction._replace(pins=pins), tuple(sonames_of(environment.cuda, environment.cudnn))
