"""The text files that a build step could read: those copied from the build context, and those it wrote."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from copy import copy
from fnmatch import fnmatchcase
from heapq import merge
from itertools import accumulate
from os.path import exists
from pathlib import Path
from typing import NamedTuple

from envspec.core.errors import InvalidInput
from envspec.files import read_text

_WILDCARDS = set("*?[")
_MAX_FILE_BYTES = 32 << 20  # A lock can be large.


def path_below(path: str, folder: str) -> str | None:
    """What follows the folder in the path: empty for the folder itself, None if the path lies elsewhere."""
    if path == folder:
        return ""
    prefix = folder.rstrip("/") + "/"
    return path.removeprefix(prefix) if path.startswith(prefix) else None


def absolute(path: str, folder: str) -> str:
    """Make a path in the image absolute, given the working folder. `~` is taken to be /root."""
    if path == "~" or path.startswith("~/"):
        path = "/root" + path[1:]
    return "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")


class TextFile(NamedTuple):
    text: str
    name: str  # the name that findings show
    path: Path | None = None  # on this machine, for a file of the context


class BuildContext:
    """The folder that COPY takes files from.

    A Dockerfile does not say which folder that is. Unless the user does, `roots` holds the candidates, the
    nearest first: of the folders from the Dockerfile's up to the project's top, those that have the most of
    the `sources` that its COPY instructions name.
    """

    def __init__(self, dockerfile: Path, sources: Collection[str], given: Path | None = None) -> None:
        if given and not given.is_dir():
            raise InvalidInput("--context names no folder", path=str(given))
        self.roots = [given.resolve()] if given else _folders_up_to_top(dockerfile)
        if len(self.roots) > 1:
            counts = {root: sum(bool(_matches(root, name)) for name in sources) for root in self.roots}
            self.roots = [root for root in self.roots if counts[root] == max(counts.values())]
        self.used_roots: dict[Path, None] = {}  # those that a file was read from
        self.namesakes: dict[Path, Path] = {}  # a file that was read, and another candidate's that differs

    def checkout_of(self, address: str, branch: str) -> BuildContext | None:
        """The git checkout around the context, if it is of this repository, and on `branch` unless empty."""
        top = next(
            (folder for folder in (self.roots[0], *self.roots[0].parents) if exists(folder / ".git")), None
        )
        if top is None:
            return None
        config, head = (_read(top, f".git/{name}") for name in ("config", "HEAD"))
        remotes = re.findall(r"(?m)^\s*url\s*=\s*(\S+)", config.text if config else "")
        is_on_branch = not branch or (head and head.text.strip() == f"ref: refs/heads/{branch}")
        if is_on_branch and _repository(address) in map(_repository, remotes):
            return BuildContext(top, (), given=top)
        return None

    def find(self, name: str) -> Path | None:
        """The path of a file or folder under the nearest root that has it. None if no root has it."""
        return next(filter(None, (_find(root, name) for root in self.roots)), None)

    def matches(self, pattern: str) -> list[str]:
        """Expand the wildcards in a source of COPY, under the nearest root where anything matches."""
        if not _WILDCARDS & set(pattern):
            return [pattern]
        return next(filter(None, (_matches(root, pattern) for root in self.roots)), [])

    def read(self, name: str) -> TextFile | None:
        """Read the file from the nearest root that has it. None if no root has it.

        Record which root was used, and any other root's differing copy, so that the report can mention them.
        """
        files = {root: file for root in self.roots if (file := _read(root, name))}
        if not files:
            return None
        root, nearest = next(iter(files.items()))
        self.used_roots[root] = None
        for other_root, other in files.items():
            if other.text != nearest.text:
                self.namesakes.setdefault(root / nearest.name, other_root / other.name)
        return nearest


def _repository(address: str) -> str:
    """HOST/OWNER/NAME, whether the address is for https or ssh."""
    bare = re.sub(r"^([\w+]+://)?([^/@]+@)?", "", address.lower())
    return bare.rstrip("/").removesuffix(".git").replace(":", "/")


def _folders_up_to_top(dockerfile: Path) -> list[Path]:
    """The Dockerfile's folder and those above it, up to the working folder or a checkout's top, if any."""
    folders = list(dockerfile.resolve().parents)
    tops = (n for n, folder in enumerate(folders) if folder == Path.cwd() or exists(folder / ".git"))
    return folders[: next(tops, 0) + 1]


def _find(root: Path, name: str) -> Path | None:
    """The path of `name` under the root. None if it is missing, or is a link that leads out of the root."""
    path = root / absolute(name, "/").lstrip("/")
    return path if exists(path) and path.resolve().is_relative_to(root) else None


def _matches(root: Path, pattern: str) -> list[str]:
    """The names under the root that match a source of COPY, which may have wildcards."""
    if not _WILDCARDS & set(pattern):
        return [pattern] if _find(root, pattern) else []
    try:
        return [str(path.relative_to(root)) for path in sorted(root.glob(absolute(pattern, "/").lstrip("/")))]
    except (OSError, ValueError):
        return []


def _read(root: Path, name: str) -> TextFile | None:
    """Read a text file under the root. None if it is missing, too large or not readable as text."""
    path = _find(root, name)
    if path is None or not path.is_file():
        return None
    try:
        return TextFile(read_text(path, _MAX_FILE_BYTES), name.lstrip("/"), path)
    except InvalidInput:
        return None


class _Change(NamedTuple):
    """A file or folder that a step put at a path."""

    number: int  # its place in the order of all changes
    path: str
    origin: BuildContext | ImageFiles | TextFile | None  # None if the content is unknown
    source: str  # its name in the context or the other stage


class ImageFiles:
    """The files of an image, as the changes that its steps made. A file is read only when it is asked for."""

    def __init__(self) -> None:
        self._changes: dict[str, list[_Change]] = {}  # by path
        self._count = 0

    def copy(self) -> ImageFiles:
        files = copy(self)
        files._changes = {path: list(changes) for path, changes in self._changes.items()}
        return files

    def copy_in(self, origin: BuildContext | ImageFiles, source: str, destination: str) -> None:
        """Record a COPY or a mount of `source`, from the build context or another stage's files."""
        # The destination may be a folder that exists already, so a file is looked for at both places.
        self._add(posixpath.join(destination, posixpath.basename(source)), origin, source)
        self._add(destination, origin, source)

    def write(self, path: str, text: str | None) -> None:
        """Record a file's text. None means that it is unknown."""
        self._add(path, None if text is None else TextFile(text, posixpath.basename(path)))

    def forget(self, path: str) -> None:
        """Record that what is at this path is no longer known."""
        self._add(path, None)

    def read(self, path: str) -> TextFile | None:
        """The text file at this path in the image. None if there is none, or if its content is unknown.

        The changes to the path and to the folders above it are tried from the newest to the oldest. A copied
        folder that lacks the file is passed over, since COPY adds to a folder and removes nothing from it.
        """
        places = accumulate(path.split("/"), lambda folder, name: f"{folder}/{name}")
        newest_first = merge(*(reversed(self._changes.get(place, ())) for place in places), reverse=True)
        for change in newest_first:
            below = path_below(path, change.path)
            if below is None:
                continue
            if change.origin is None:  # A step left unknown content here.
                return None
            if isinstance(change.origin, TextFile):
                if not below:  # The step wrote this very path.
                    return change.origin
            elif file := change.origin.read(posixpath.normpath(posixpath.join(change.source, below))):
                return file
        return None

    def matches(self, pattern: str) -> list[str]:
        """Expand the wildcards in an absolute path, as far as the steps show what is there."""
        depth, found = pattern.count("/") + 1, []
        for place, changes in self._changes.items():
            start = "/".join(place.split("/")[:depth])
            if start.count("/") + 1 == depth and fnmatchcase(start, pattern):  # A step wrote there, or below.
                found.append(start)
            below = path_below(pattern, place)
            for change in changes:
                if below and isinstance(change.origin, BuildContext | ImageFiles):
                    names = change.origin.matches(posixpath.normpath(posixpath.join(change.source, below)))
                    found += [f"{place}/{posixpath.relpath(name, change.source)}" for name in names]
        return list(dict.fromkeys(found))

    def _add(self, path: str, origin: BuildContext | ImageFiles | TextFile | None, source: str = "") -> None:
        self._count += 1
        self._changes.setdefault(path.rstrip("/"), []).append(_Change(self._count, path, origin, source))
