"""uv.lock. uv chooses the packages, and exports them in the form of a pylock.toml."""

import json
import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomli

from envspec.core.errors import InvalidInput
from envspec.core.findings import Location
from envspec.spec.projects import pyproject
from envspec.spec.projects.lines import is_remote, named, parse_dependency, parse_pythons, with_declared
from envspec.spec.projects.markers import NEVER
from envspec.spec.projects.project import Choices, LooseData, Project, ProjectFolder, require_known
from envspec.spec.projects.pylock import lines_of_package, require_linux
from envspec.spec.projects.uv_settings import Workspace
from envspec.spec.requirements import PipRequirement, Requirements
from envspec.spec.uv import run_uv

_MAX_EXPLANATION_CHARS = 500


def read_uv_lock(folder: ProjectFolder, name: str, choices: Choices) -> Project:
    """Read uv.lock as a project: the pins that the folder's own project needs.

    If the folder is a workspace's root and no project itself, they are the pins of all the members.
    """
    lock, path, manifest = folder.toml(name), folder.path_of(name), folder.toml(pyproject.FILE)
    pythons = parse_pythons(lock["requires-python"].text(), path)
    require_linux(lock["supported-markers"].strings(), pythons, path)
    entries = folder.entries(name, "package")
    packages = [package for package, _ in entries]
    root = _root(packages, pyproject.own_name(manifest))
    direct = _direct_dependencies(lock, root, choices, path)

    by_name: dict[str, list[tuple[LooseData, Location]]] = {}
    for package, location in entries:
        by_name.setdefault(package["name"].text(), []).append((package, location))
    pins = []
    for exported in _export(lock, root, choices, path):
        package, location = _entry_of(exported, by_name.get(exported["name"].text(), []), path)
        for line in lines_of_package(package, location, posixpath.dirname(name), pythons):
            pins.append(line._replace(is_indirect=line.name not in direct))

    # Leave out the declared lines that no pin has to satisfy: those of overridden and of virtual packages.
    overrides = list(_overrides(lock, pins, Location(path)))
    settled = {line.name for line in overrides}
    settled |= {package["name"].text() for package in packages if package["source"]["virtual"].text()}
    declared = [
        line for line in pyproject.declared_lines(folder, manifest, choices) if line.name not in settled
    ]
    workspace = Workspace(folder)
    requirements = Requirements(
        wanted=with_declared(pins, workspace.sourced(declared, choices)),
        # Each pin names its own index, so further ones have nothing to add.
        options=[option for option in workspace.options() if option.name in ("--index-url", "--pre")],
        overrides=overrides,
    )
    return Project(path, folder.path_of(pyproject.FILE), requirements, relock="uv lock", python=pythons)


def _root(packages: Sequence[LooseData], name: str) -> LooseData | None:
    """The lock's entry for the project: the member with this name, or else the one in the lock's folder."""
    beside = None
    for package in packages:
        own_folder = package["source"]["editable"].text() or package["source"]["virtual"].text()
        if own_folder and package["name"].text() == name:
            return package
        if own_folder == ".":
            beside = package
    return beside


def _direct_dependencies(lock: LooseData, root: LooseData | None, choices: Choices, path: str) -> set[str]:
    """The names that the project itself asks for. A choice that it does not offer is refused."""
    if root:
        members, root_groups = [root], LooseData()
    else:
        names = lock["manifest"]["members"].strings()
        members = [package for package in lock["package"].items() if package["name"].text() in names]
        root_groups = lock["manifest"]["dependency-groups"]
    extras, groups = [], root_groups.names()
    lists = [root_groups[group] for group in choices.groups]
    for member in members:
        extras += member["optional-dependencies"].names() + member["metadata"]["provides-extras"].strings()
        groups += member["dev-dependencies"].names() + member["metadata"]["requires-dev"].names()
        lists.append(member["dependencies"])
        lists += [member["optional-dependencies"][extra] for extra in choices.extras]
        lists += [member["dev-dependencies"][group] for group in choices.groups]
    if not members and not groups:
        raise InvalidInput("this is not a lock of uv's for a project", "run `uv lock`", path)
    require_known("extra", choices.extras, extras, path)
    require_known("group", choices.groups, groups, path)
    packages = members + [dependency for dependencies in lists for dependency in dependencies.items()]
    return {package["name"].text() for package in packages}


def _export(lock: LooseData, root: LooseData | None, choices: Choices, path: str) -> list[LooseData]:
    """Run `uv export` to list the packages that the choices need, as entries of a pylock.toml.

    uv gets a copy of the lock in a scratch folder, beside a stub pyproject.toml that only names the chosen
    extras and groups.
    """
    arguments = ["export", "--frozen", "--offline", "--no-cache", "--no-default-groups"]
    arguments += ["--format=pylock.toml", *(f"--extra={extra}" for extra in choices.extras)]
    arguments += [f"--group={group}" for group in choices.groups]
    manifest: dict[str, object] = {"dependency-groups": {group: [] for group in choices.groups}}
    if root:
        name = str(named(root["name"].text(), Location(path)).name)
        extras: dict[str, list[str]] = {extra: [] for extra in choices.extras}
        manifest["project"] = {"name": name, "version": "0", "optional-dependencies": extras}
        arguments.append(f"--no-emit-package={name}")
    else:
        manifest["tool"] = {"uv": {"workspace": {"members": []}}}
        arguments.append("--all-packages")
    copy = {key: lock[key].value for key in lock.names()}
    copy["package"] = list(map(_without_index_files, lock["package"].items()))
    with tempfile.TemporaryDirectory(prefix="envspec-") as scratch:
        try:
            _write_toml(Path(scratch, "uv.lock"), copy)
        except RecursionError:
            raise InvalidInput("its values nest too deeply", path=path) from None
        _write_toml(Path(scratch, pyproject.FILE), manifest)
        process = run_uv([*arguments, "--no-header"], scratch)
    if process.returncode:
        why = " ".join(process.stderr.rpartition("error:")[2].split())
        raise InvalidInput(f"uv cannot export it: {why[-_MAX_EXPLANATION_CHARS:]}", path=path)
    return LooseData(tomli.loads(process.stdout))["packages"].items()


def _without_index_files(package: LooseData) -> dict[str, object]:
    """A package's entry without its lists of files, if it comes from an index.

    Those lists are most of a lock's size, and uv would download any file that has no hash.
    """
    left_out = ("wheels", "sdist") if package["source"]["registry"].text() else ()
    return {key: package[key].value for key in package.names() if key not in left_out}


def _write_toml(path: Path, table: dict[str, object]) -> None:
    path.write_text("\n".join(map(_toml_pair, table.items())), encoding="utf-8")


def _toml_pair(pair: tuple[str, object]) -> str:
    return " = ".join(map(_toml_value, pair))


def _toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(map(_toml_pair, value.items())) + "}"
    if isinstance(value, list):
        return "[\n" + ",\n".join(map(_toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _entry_of(
    exported: LooseData, namesakes: Sequence[tuple[LooseData, Location]], path: str
) -> tuple[LooseData, Location]:
    """Match an exported package to its entry in uv.lock, and return it with that entry's location.

    A package from an index gets back the files that were left out of the export. `namesakes` are the lock's
    entries of the same name.
    """
    index, version = exported["index"].text().rstrip("/"), exported["version"].text()
    places = [location for package, location in namesakes if package["version"].text() == version]
    for package, location in namesakes:
        registry = package["source"]["registry"].text()
        # uv exports a local folder as an address, from where the copy was.
        is_same_index = index == registry.rstrip("/") if is_remote(registry) else index.startswith("file:")
        if registry and is_same_index and package["version"].text() == version:
            entry = {key: exported[key].value for key in ("name", "version", "marker")}
            files = [*package["wheels"].items(), *package["sdist"].one_or_more()]
            wheels = [_as_pylock_file(file, registry) for file in files]
            return LooseData({**entry, "index": registry, "wheels": wheels}), location
    places += [location for _, location in namesakes]
    return exported, next(iter(places), Location(path))


def _as_pylock_file(file: LooseData, registry: str) -> dict[str, object]:
    algorithm, _, digest = file["hash"].text().partition(":")
    path = file["path"].text() and posixpath.join(registry, file["path"].text())
    return {"url": file["url"].text(), "path": path, "hashes": {algorithm: digest}}


def _overrides(lock: LooseData, pins: Sequence[PipRequirement], place: Location) -> Iterator[PipRequirement]:
    """The lock's overrides and exclusions, as override lines.

    An override would replace the lock's own pin too. So for a package that has pins, the pins are the
    overrides.
    """
    for name in lock["manifest"]["excludes"].strings():
        yield named(name, place).with_marker(NEVER)
    entries = []
    for entry in lock["manifest"]["overrides"].items():
        # An override that applies within one package holds a list of overrides under `dependencies`.
        entries += entry["dependencies"].items() or [entry]
    done = set()
    for entry in [entry for entry in entries if entry["name"].text()]:
        name = str(named(entry["name"].text(), place).name)
        own_pins = [pin._replace(hashes=()) for pin in pins if pin.name == name]
        if not own_pins:
            line = parse_dependency(f"{name}{entry['specifier'].text()}", place)
            yield line.with_marker(entry["marker"].text())
        elif name not in done:
            yield from (pin for pin in own_pins if not pin.is_local)
        done.add(name)
