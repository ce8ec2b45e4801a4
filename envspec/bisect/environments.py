"""The mixtures of two locks, each a virtual environment that uv links together from its cache."""

import os
import platform
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from envspec.bisect.in_image import list_packages
from envspec.bisect.mixtures import (
    PYTHON,
    CannotAssemble,
    End,
    Ends,
    Mixture,
    Part,
    Place,
    Value,
    package,
    texts_of,
    variable_parts,
)
from envspec.bisect.releases import resolver_of, wheel_line
from envspec.bisect.trials import fingerprint
from envspec.build.local_sources import copy_source
from envspec.build.render import requirement_for
from envspec.build.sources import link_id
from envspec.build.variables import nvidia_env
from envspec.core.errors import InvalidInput, Unavailable
from envspec.core.versions import shorten
from envspec.index.resolve import NoSolution, Resolver, exactly
from envspec.model import MACHINES
from envspec.spec.load import SpecFile
from envspec.spec.lock import LockedWheel, site_folder
from envspec.spec.schema import EXTENDED_PATHS
from envspec.spec.uv import run_uv
from envspec.spec.wanted import spec_project, spec_requirements
from envspec.subjects.listings import Listing, setting_item
from envspec.subjects.lock import LockSubject

_APART = " (apart)"  # marks the second copy of one of NVIDIA's wheels, which is not in site-packages


class LockWorkshop:
    """`specs` has the spec of each lock, which gives its variables, indexes and addresses."""

    def __init__(
        self, subjects: Sequence[LockSubject], specs: Sequence[SpecFile | None], scratch: Path
    ) -> None:
        self._locks, self._specs, self._scratch = [each.lock for each in subjects], specs, scratch
        self.resolver_for = cache(self._make_resolver)
        self._lines: dict[tuple[Part, Value], str] = {}
        # A lock's hashes are those of the files for its own Python.
        self._hashes: dict[tuple[Part, Value, str], Sequence[str]] = {}
        # Both are read before either is installed, since a build writes into its copy of a source.
        mixtures = [self._read(subject, spec) for subject, spec in zip(subjects, specs, strict=True)]
        self._variable_names = {name for mixture in mixtures for name in texts_of("variable", mixture)}
        self.ends = Ends(*map(self._install_end, subjects, mixtures))

    def _make_resolver(self, python: str) -> Resolver:
        return resolver_of(
            self._specs[1], self._locks, python, self._locks[1].platform, platform.libc_ver()[1]
        )

    def _read(self, subject: LockSubject, spec: SpecFile | None) -> Mixture:
        lock, variables = subject.lock, spec.spec.env if spec else {}
        if MACHINES[lock.platform] != platform.machine():
            raise Unavailable(
                "platform", f"the cause: {subject.name} is for {lock.platform}, unlike this machine"
            )
        # `diff` then ranks the variables too, which a lock alone does not show.
        settings = Listing(
            {name: setting_item(name, value) for name, value in variables.items()}, complete=True
        )
        subject.listings = replace(subject.listings, settings=settings)
        python = shorten(lock.python, 2)
        mixture = {PYTHON: Value(python), **variable_parts(variables)}
        for wheel in lock.wheels:
            part = package(wheel.name + _APART if wheel.layer == "apart" else wheel.name)
            line, build = self._requirement(wheel, subject.name, spec)
            mixture[part] = Value(wheel.version, build)
            self._lines[part, mixture[part]] = line
            self._hashes[part, mixture[part], python] = wheel.hashes
        return mixture

    def _requirement(self, wheel: LockedWheel, lock_name: str, spec: SpecFile | None) -> tuple[str, str]:
        """The line that installs a package, and what tells it from others of its version."""
        if wheel.link is None:
            line = requirement_for(wheel, {})
            return (line, link_id(line)) if wheel.prebuilt else (exactly(line), "")
        addresses, folders = _sources_of(spec) if spec else ({}, {})
        if wheel.link in addresses:
            return requirement_for(wheel, addresses), wheel.commit or wheel.link
        if spec is None or wheel.link not in folders or not folders[wheel.link].exists():
            message = f"{wheel.name} is from no index, and its source was not found"
            raise InvalidInput(message, "put the lock's own spec beside it, with the same stem", lock_name)
        source = copy = folders[wheel.link]
        if source.is_dir():  # A build backend writes into its folder, so it gets a copy.
            copy = self._scratch / fingerprint(source)
            if not copy.exists():
                copy.mkdir()
                copy_source(source, copy, spec.folder)
        files = sorted(path for path in (copy, *copy.rglob("*")) if path.is_file() and path.name != ".git")
        content = [(path.relative_to(copy), zlib.crc32(path.read_bytes())) for path in files]
        return f"{wheel.name} @ {copy.as_uri()}", fingerprint(content)

    def _install_end(self, subject: LockSubject, mixture: Mixture) -> End:
        """Install a whole lock, which fills uv's cache and shows what each package asks of the others."""
        try:
            with self.assemble(mixture) as place:
                sites = Path(str(place.python)).parent.parent.glob("lib/*/site-packages")
                return End(subject, mixture, list_packages(list(map(str, sites))))
        except CannotAssemble as why:
            advice = "build both images, and bisect those"
            raise Unavailable(
                "install", f"the cause: {subject.name} cannot be installed here ({advice}): {why}"
            ) from None

    @contextmanager
    def assemble(self, mixture: Mixture) -> Iterator[Place]:
        python = mixture[PYTHON].text
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            _create_environment(python, folder)
            parts = [part for part in mixture if part.kind == "package"]
            apart = [part for part in parts if part.name.endswith(_APART)]
            targets = {
                (f"--target={folder}/apart",): apart,
                (): [part for part in parts if part not in apart],
            }
            for options, some in targets.items():
                lines = [self._line(part, mixture[part], python) for part in some]
                try:
                    self.resolver_for(python).install(lines, options, f"{folder}/bin/python")
                except NoSolution as why:
                    raise CannotAssemble(str(why)) from None
            yield Place(None, f"{folder}/bin/python", self._variables(mixture, folder))

    def _line(self, part: Part, value: Value, python: str) -> str:
        hashes = self._hashes.get((part, value, python))
        if hashes is None and not value.build:
            return wheel_line(self.resolver_for(python), part.name.removesuffix(_APART), value.text)
        return " ".join([self._lines[part, value], *(f"--hash={digest}" for digest in hashes or ())])

    def _variables(self, mixture: Mixture, folder: str) -> dict[str, str | None]:
        """The mixture's variables, with the search paths that its image would have."""
        own = texts_of("variable", mixture)
        folders = {"PATH": [f"{folder}/bin"], "LD_LIBRARY_PATH": []}
        for lock in self._locks:
            if lock.library_folders or site_folder(lock.python) in nvidia_env(lock).get(
                "LD_LIBRARY_PATH", ""
            ):
                found = [*Path(folder).glob("lib/*/*/nvidia/*/lib"), *Path(folder).glob("apart/nvidia/*/lib")]
                folders["LD_LIBRARY_PATH"] = list(map(str, found))
        variables: dict[str, str | None] = {name: own.get(name) for name in self._variable_names}
        for name in EXTENDED_PATHS:
            variables[name] = (
                ":".join(filter(None, [*folders[name], own.get(name), os.environ.get(name)])) or None
            )
        return variables | {"VIRTUAL_ENV": folder}


def _sources_of(spec: SpecFile) -> tuple[dict[str, str], dict[str, Path]]:
    """The spec's addresses and its local paths, each by the hash that a lock has in its place."""
    requirements, project = spec_requirements(spec), spec_project(spec)
    lines = [
        line
        for line in (*requirements.wanted, *requirements.constraints, *requirements.overrides)
        if line.url
    ]
    addresses = {link_id(str(line.url)): str(line.url) for line in lines if not line.is_local}
    paths = [str(line.url) for line in lines if line.is_local] + ([project.folder] if project else [])
    return addresses, {link_id(path): (spec.folder / path).resolve() for path in paths}


def _create_environment(python: str, folder: str) -> None:
    wanted = sys.executable if shorten(platform.python_version(), 2) == python else python
    if run_uv(["venv", "--no-project", folder], folder, python=wanted).returncode:
        why = f"the cause: this machine has no Python {python}; `uv python install {python}` gets one"
        raise Unavailable("python", why)
