"""Listing, packing and replacing installed packages, by their RECORD files.

This file also runs by itself in an image, so it uses only the standard library of Python 3.6.
"""

import compileall
import csv
import glob
import hashlib
import json
import os
import re
import shutil
import sys
import sysconfig
import tarfile
from contextlib import suppress
from typing import BinaryIO, Dict, Iterator, List, NamedTuple, Sequence

STAGE = "/.envspec-bisect"
# RECORD names a script as ../../../bin/NAME, so a staged site folder lies as deep as a real one.
_STAGED_SITE = "lib/python/site"


class Installed(NamedTuple):
    version: str
    record: str  # the path of its RECORD
    requires: List[str]  # with the Pythons that it runs on, as a requirement of "python"
    tags: List[str]
    content: str  # a hash of its modules and libraries
    module: str  # to import it by; empty where that is not clear
    from_conda: bool


def list_packages(folders: Sequence[str]) -> Dict[str, Installed]:
    """By its normalised name, the first copy of each package that has a RECORD."""
    packages: Dict[str, Installed] = {}
    for folder in filter(None, folders):
        for record in sorted(glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD"))):
            for name in _fields(record, "METADATA", "Name")[:1]:
                name = re.sub(r"[-_.]+", "-", name).lower()
                packages.setdefault(name, _read_package(name, record))
    return packages


def _read_package(name: str, record: str) -> Installed:
    # An installer writes the bytecode, the scripts and the records, so those differ between two installs.
    own = sorted(row[:2] for row in _rows(record) if not re.search(r"^\.\.|\.pyc$|\.dist-info/", row[0]))
    modules = re.findall(r"^(\w+)/__init__\.py$", "\n".join(row[0] for row in own), re.MULTILINE)
    if len(modules) > 1:
        modules = [module for module in modules if module == name.replace("-", "_")]
    pythons = ["python" + versions for versions in _fields(record, "METADATA", "Requires-Python")]
    return Installed(
        version="".join(_fields(record, "METADATA", "Version")[:1]),
        record=record,
        requires=_fields(record, "METADATA", "Requires-Dist") + pythons,
        tags=_fields(record, "WHEEL", "Tag"),
        content=hashlib.sha256(json.dumps(own).encode()).hexdigest(),
        module="".join(modules),
        from_conda=_text_beside(record, "INSTALLER").strip() == "conda",
    )


def is_for_one_python(package: Installed) -> bool:
    return any(re.match(r"cp\d+-cp", tag) for tag in package.tags)


def _text_beside(record: str, name: str) -> str:
    try:
        with open(os.path.join(os.path.dirname(record), name), encoding="utf-8", errors="replace") as stream:
            return stream.read()
    except OSError:
        return ""


def _fields(record: str, file: str, field: str) -> List[str]:
    header = _text_beside(record, file).partition("\n\n")[0]
    return [value.strip() for value in re.findall(rf"^{field}:(.*)", header, re.MULTILINE)]


def _rows(record: str) -> List[List[str]]:
    return [row for row in csv.reader(_text_beside(record, "RECORD").splitlines()) if row]


def _site_of(package: Installed) -> str:
    return os.path.dirname(os.path.dirname(package.record))


def _files(package: Installed) -> Iterator[str]:
    """The paths of those of its files that are there."""
    for row in _rows(package.record):
        path = os.path.normpath(os.path.join(_site_of(package), row[0]))
        if os.path.islink(path) or os.path.isfile(path):
            yield path


def pack(name: str, package: Installed, stream: BinaryIO) -> None:
    """Write a tar archive that puts the package's files below STAGE."""
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        for path in _files(package):
            staged = os.path.normpath(os.path.join(_STAGED_SITE, os.path.relpath(path, _site_of(package))))
            if not staged.startswith(".."):
                archive.add(path, f"{STAGE}/{name}/{staged}")


def replace(names: Sequence[str], installed: Dict[str, Installed]) -> None:
    """Remove these packages, and install those of them that are below STAGE."""
    removed = [path for name in names if name in installed for path in _remove(installed[name])]
    for name in names:
        site = _site_of(installed[name]) if name in installed else sysconfig.get_path("purelib")
        for path in _unstage(name, site):
            # Without the bytecode that the image had, a mixture would start more slowly than either end.
            if path.endswith(".py") and any(each.endswith(".pyc") for each in removed):
                compileall.compile_file(path, quiet=2)
    shutil.rmtree(STAGE, ignore_errors=True)


def _remove(package: Installed) -> List[str]:
    paths = list(_files(package))
    for path in paths:
        os.remove(path)
    # An empty folder could still be imported, as a namespace package.
    for folder in sorted(set(map(os.path.dirname, paths)), reverse=True):
        if folder.startswith(_site_of(package) + "/"):
            shutil.rmtree(os.path.join(folder, "__pycache__"), ignore_errors=True)
            with suppress(OSError):
                os.removedirs(folder)
    return paths


def _unstage(name: str, site: str) -> Iterator[str]:
    """Move a staged package's files into place, and yield their paths."""
    for folder, _, files in os.walk(f"{STAGE}/{name}"):
        target = os.path.normpath(
            os.path.join(site, os.path.relpath(folder, f"{STAGE}/{name}/{_STAGED_SITE}"))
        )
        for file in files:
            os.makedirs(target, exist_ok=True)
            path = shutil.move(os.path.join(folder, file), os.path.join(target, file))
            if folder == f"{STAGE}/{name}/bin" and not os.path.islink(path):
                _point_at_this_python(path)
            yield path


def _point_at_this_python(script: str) -> None:
    with open(script, "r+b") as stream:
        if re.match(rb"#!.*python", stream.readline(1024)):
            rest = stream.read()
            stream.seek(0)
            stream.write(b"#!" + os.fsencode(sys.executable) + b"\n" + rest)
            stream.truncate()


def main(sites: str, action: str, *names: str) -> None:
    """Act on the packages in these folders. The result goes to a file, since a sitecustomize may print."""
    packages = list_packages(sites.split(":"))
    if action == "replace":
        replace(names, packages)
        return
    with open(STAGE, "wb") as stream:
        if action == "pack":
            pack(names[0], packages[names[0]], stream)
        else:
            stream.write(json.dumps(packages).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
