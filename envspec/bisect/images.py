"""The mixtures of two images: one of them, with some packages and variables of the other, as a new layer."""

import io
import json
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib import resources
from pathlib import Path
from typing import Any

from docker import DockerClient
from docker.models.containers import Container

from envspec.bisect import in_image
from envspec.bisect.in_image import STAGE, Installed
from envspec.bisect.mixtures import (
    BASE,
    CannotAssemble,
    End,
    Ends,
    Mixture,
    Part,
    Place,
    Value,
    differences,
    package,
    texts_of,
    variable_parts,
)
from envspec.bisect.releases import resolver_of, wheel_line
from envspec.bisect.running import run_to_end
from envspec.bisect.trials import fingerprint
from envspec.core.errors import Unavailable
from envspec.core.privacy import redact
from envspec.index.resolve import NoSolution, Resolver
from envspec.spec.load import SpecFile
from envspec.subjects.subject import Subject
from envspec.verify.container import removing, uninterrupted

LABEL = "envspec.bisect"  # on all that a search makes, so that a killed one can be cleaned up after


@contextmanager
def sweeping(client: DockerClient, search: str) -> Iterator[None]:
    """Remove this search's containers and images before the block, as a killed run leaves them, and after."""

    def sweep() -> None:
        labelled: dict[str, Any] = {"label": f"{LABEL}={search}"}
        with uninterrupted():
            for container in client.containers.list(all=True, filters=labelled, ignore_removed=True):
                container.remove(force=True, v=True)
            for image in client.images.list(filters=labelled):
                client.images.remove(str(image.id), force=True, noprune=True)

    sweep()
    try:
        yield
    finally:
        sweep()


class ImageWorkshop:
    def __init__(
        self,
        client: DockerClient,
        images: Sequence[tuple[str, Subject]],
        spec: SpecFile | None,
        scratch: Path,
    ) -> None:
        """`images` has GOOD and then BAD, with their IDs. `scratch` is in a folder named for the search."""
        self._client, self._spec, self._scratch = client, spec, scratch
        self._labels = {LABEL: scratch.parent.name}
        self.resolver_for = cache(self._make_resolver)
        self._is_from_index = cache(self._compare_with_index)
        good, bad = (self._read(image, subject) for image, subject in images)
        if self._without_variables(good) == self._without_variables(bad):
            bad = bad._replace(mixture={**bad.mixture, BASE: good.mixture[BASE]})
        self.ends = Ends(_with_packages(good, other=bad), _with_packages(bad, other=good))

    def _without_variables(self, end: End) -> list[object]:
        """An image's layers, and the settings with which it runs."""
        found = self._client.images.get(end.mixture[BASE].build).attrs
        config = found.get("Config") or {}
        return [found["RootFS"], *(config.get(key) for key in ("User", "WorkingDir", "Entrypoint", "Cmd"))]

    def _make_resolver(self, python: str) -> Resolver:
        end = next(end for end in self.ends if end.python == python)
        libc = end.subject.listings.dpkg.items.get("libc6")
        return resolver_of(self._spec, (), python, end.subject.stack.platform, libc.text if libc else "")

    def _read(self, image: str, subject: Subject) -> End:
        """An end whose mixture still lacks its packages."""
        mixture = {BASE: Value(subject.name, image), **variable_parts(subject.stack.env)}
        if not _python_of(subject):  # The search is then among the variables and the base.
            return End(subject, mixture, {})
        listing = self._scratch / "listing.json"
        try:
            self._fetch(image, subject, ["list"], listing)
        except CannotAssemble as why:
            raise Unavailable(
                "packages", f"the cause: the Python of {subject.name} does not run: {why}"
            ) from None
        packages = {name: Installed(*fields) for name, fields in json.loads(listing.read_text()).items()}
        return End(subject, mixture, packages)

    @contextmanager
    def assemble(self, mixture: Mixture) -> Iterator[Place]:
        base = self.ends.base_of(mixture)
        image = self._commit(mixture, base)
        try:
            yield Place(image, _python_of(base.subject) or None)
        finally:
            with uninterrupted():  # Without `noprune`, an end that has no tag would go too.
                self._client.images.remove(image, force=True, noprune=True)

    def _commit(self, mixture: Mixture, base: End) -> str:
        """Make the image. Even an end gets one, so that its containers have this search's label."""
        image = base.mixture[BASE].build
        replaced = [part for part in differences(base.mixture, mixture) if part.kind == "package"]
        archives = [self._archive(part, mixture, base) for part in replaced if part in mixture]
        original = self._client.images.get(image).attrs.get("Config") or {}
        variables = texts_of("variable", mixture)
        unset = texts_of("variable", base.mixture).keys() - variables.keys()
        config = {
            # A name without a value unsets a variable, which the engine would otherwise take from the base.
            "Env": [*(f"{name}={value}" for name, value in variables.items()), *sorted(unset)],
            "Entrypoint": original.get("Entrypoint") or [],
            "Cmd": original.get("Cmd") or [],
            "User": original.get("User") or "",
        }
        with self._helper(image, base.subject, ["replace", *(part.name for part in replaced)]) as container:
            for archive in archives:
                with archive.open("rb") as stream:
                    container.put_archive("/", stream)
            if replaced:
                _run_helper(container)
            with uninterrupted():  # The engine would finish it after the clean-up.
                return str(container.commit(conf=config).id)

    def _archive(self, part: Part, mixture: Mixture, base: End) -> Path:
        """A package's files: from the end that has it, or else from the index, for the base's Python."""
        archive = self._scratch / f"{fingerprint((part, mixture[part], base.python))}.tar"
        if archive.exists():
            return archive
        for end in self.ends.having(part, mixture):
            if end.python == base.python or not in_image.is_for_one_python(end.packages[part.name]):
                self._fetch(end.mixture[BASE].build, end.subject, ["pack", part.name], archive)
                return archive
        # Anyone may publish under the name of a private package, and a vendor's build is not the index's.
        owners = [end for end in self.ends if part in end.mixture]
        if owners and not self._is_from_index(part.name, owners[-1].python):
            raise CannotAssemble(f"the {part.name} in {owners[-1].subject.name} is not the index's")
        with (
            self._downloaded(part.name, mixture[part].text, base.python) as installed,
            archive.open("wb") as stream,
        ):
            in_image.pack(part.name, installed, stream)
        return archive

    def _compare_with_index(self, name: str, python: str) -> bool:
        """Whether the index has the very files of this package that an end with this Python has."""
        ends = [end for end in self.ends if end.python == python and name in end.packages]
        with self._downloaded(name, ends[-1].packages[name].version, python) as installed:
            return installed.content == ends[-1].packages[name].content

    @contextmanager
    def _downloaded(self, name: str, version: str, python: str) -> Iterator[Installed]:
        """Unpack the index's wheel on this machine, which runs none of it."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as prefix:
            try:
                resolver = self.resolver_for(python)
                resolver.install(
                    [wheel_line(resolver, name, version)], [f"--prefix={prefix}", *resolver.target_options]
                )
            except (NoSolution, Unavailable) as why:
                raise CannotAssemble(str(why)) from None
            sites = [*Path(prefix).glob("lib*/*/*-packages"), *Path(prefix).glob("[Ll]ib/*-packages")]
            yield in_image.list_packages(list(map(str, sites)))[name]

    def _fetch(self, image: str, subject: Subject, arguments: Sequence[str], destination: Path) -> None:
        """Run in_image.py in an image, and copy out the file that it writes."""
        with (
            self._helper(image, subject, arguments) as container,
            tempfile.TemporaryFile(dir=self._scratch) as file,
        ):
            _run_helper(container)
            file.writelines(container.get_archive(STAGE)[0])
            file.seek(0)
            with tarfile.open(fileobj=file) as archive, destination.open("wb") as stream:
                shutil.copyfileobj(archive.extractfile(archive.getmembers()[0]) or io.BytesIO(), stream)

    def _helper(
        self, image: str, subject: Subject, arguments: Sequence[str]
    ) -> AbstractContextManager[Container]:
        """A container that, if it is started, runs in_image.py as root, with the site folders of the job."""
        source = resources.files("envspec.bisect").joinpath("in_image.py").read_text(encoding="utf-8")
        sites = subject.inventory.python.sites if subject.inventory else ()
        command = [_python_of(subject) or "python", "-I", "-B", "-c", source, ":".join(sites), *arguments]
        settings: dict[str, Any] = {
            "entrypoint": command,
            "user": "0",
            "labels": self._labels,
            "network_mode": "none",
        }
        return removing(partial(self._client.containers.create, image, **settings))


def _run_helper(container: Container) -> None:
    ran = run_to_end(container)
    if ran.exit_code:
        raise CannotAssemble(redact(ran.output.strip().rpartition("\n")[2]))


def _python_of(subject: Subject) -> str:
    return (subject.inventory and subject.inventory.python.executable) or ""


def _with_packages(end: End, other: End) -> End:
    # A package that the other image has with no RECORD, as from apt, cannot be replaced. It is of the base.
    of_base = other.subject.stack.packages.keys() - other.packages.keys()
    packages = {name: installed for name, installed in end.packages.items() if name not in of_base}
    mixture = dict(end.mixture)
    for name, installed in packages.items():
        twin = other.packages.get(name, installed)
        is_rebuilt = twin.version == installed.version and twin.content != installed.content
        # Each Python has a build of its own, and that is a change of the base.
        build = installed.content if is_rebuilt and end.python == other.python else ""
        mixture[package(name)] = Value(installed.version, build)
    return End(end.subject, mixture, packages)
