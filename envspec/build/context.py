"""A build context: gathering it, writing it whole, and comparing a written one."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from envspec.build.copying import FOLDER, children, is_build_file, is_folder
from envspec.build.dockerignore import DockerIgnore
from envspec.build.render import HEADER, Content, UserFiles, render
from envspec.core.errors import InvalidInput
from envspec.core.findings import Evidence
from envspec.files import write_atomically
from envspec.spec.load import SpecFile
from envspec.spec.lock import Lock

# What envspec writes in its folder. macOS's Finder adds .DS_Store wherever it looks.
_EXPECTED_NAMES = ("apt", "compiler-apt", "conda", "files", "probe", "requirements", ".DS_Store")


class BuildContext(NamedTuple):
    entries: Mapping[str, Content]  # by their paths in the context
    remarks: tuple[Evidence, ...]  # what was skipped or copied without being asked to


def make_context(
    spec_file: SpecFile,
    lock: Lock,
    probe: Mapping[str, bytes],
    secrets: Collection[str],
    output: Path | None,
    *,
    as_cloned: bool = False,
) -> BuildContext:
    """Gather the probe's files, the user's files and the rendered Dockerfile. Nothing is written yet.

    `secrets` are the ids of the build's secrets, and `output` is the folder that `generate` will write.
    With `as_cloned`, the Dockerfile is that of a fresh clone, which has nothing that git ignores.
    """
    files = UserFiles()
    if spec_file.spec.copies or spec_file.spec.project or any(wheel.link for wheel in lock.wheels):
        from envspec.build.placing import place_user_files  # Many specs name no file, and start sooner.

        files = place_user_files(spec_file, lock, output, as_cloned)
    entries: dict[str, Content] = {f"{FOLDER}/probe/{name}": data for name, data in probe.items()}
    entries |= files.entries
    entries |= {path: text.encode() for path, text in render(spec_file, lock, files, secrets).items()}
    if output:
        _refuse_to_be_hidden(entries, output)
    return BuildContext(entries, tuple(files.remarks))


def _refuse_to_be_hidden(entries: Mapping[str, Content], output: Path) -> None:
    """The builder would fail later, with only the name of a file that it cannot find."""
    dockerignore = DockerIgnore(output)
    for name, content in entries.items():
        is_needed = name.startswith(FOLDER) and (isinstance(content, bytes) or is_build_file(content))
        if is_needed and dockerignore.ignores(output / name):
            fix = f"add the line !{FOLDER}/** at its end"
            raise InvalidInput(f"it hides {name} from the build", fix, str(output / ".dockerignore"))


def write_context(context: BuildContext, folder: Path) -> None:
    """Replace the Dockerfile and envspec's own folder. The old ones stay until the new ones are whole."""
    try:
        _refuse_to_overwrite_users_files(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".envspec-") as scratch:
            for name, content in context.entries.items():
                _write_entry(Path(scratch, name), content)
            if (folder / FOLDER).exists():
                (folder / FOLDER).rename(Path(scratch, "old"))
            Path(scratch, FOLDER).rename(folder / FOLDER)
            if ".dockerignore" in context.entries:  # There was none, and from now on it is the user's.
                Path(scratch, ".dockerignore").rename(folder / ".dockerignore")
            write_atomically(folder / "Dockerfile", Path(scratch, "Dockerfile").read_bytes())
    except OSError as error:
        path = str(error.filename or folder)
        raise InvalidInput(f"cannot write the context: {error.strerror}", path=path) from None


def _refuse_to_overwrite_users_files(folder: Path) -> None:
    dockerfile, own_folder = folder / "Dockerfile", folder / FOLDER
    if dockerfile.exists() and HEADER.encode() not in dockerfile.read_bytes():
        raise InvalidInput(
            "envspec did not write this file", "rename it, or choose another -o", str(dockerfile)
        )
    if not os.path.lexists(own_folder):
        return
    for path in children(own_folder) if own_folder.is_dir() else [own_folder]:
        if path.name not in _EXPECTED_NAMES:
            problem = f"envspec did not write this, and would replace all of {FOLDER}"
            raise InvalidInput(problem, fix="move it, or choose another -o", path=str(path))


def _write_entry(path: Path, content: Content) -> None:
    """Write with a fixed mode, so that no umask reaches the image.

    The time is not fixed: BuildKit would take a changed file of the same size and time for the old one.
    """
    _make_folder(path.parent)
    if isinstance(content, bytes):
        path.write_bytes(content)
        path.chmod(0o644)
    elif is_folder(content):
        _make_folder(path)
    else:
        shutil.copyfile(content, path, follow_symlinks=False)
        if not content.is_symlink():
            path.chmod(_file_mode(content))


def _make_folder(path: Path) -> None:
    if not path.exists():
        _make_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)


def _file_mode(path: Path) -> int:
    """755 for a file that its owner may execute, and otherwise 644."""
    return 0o755 if path.stat().st_mode & 0o100 else 0o644


def stale_paths(context: BuildContext, folder: Path) -> list[str]:
    """The paths that are missing, changed or left over in a written context."""
    paths = [folder / "Dockerfile"]
    folders = [folder / FOLDER] if (folder / FOLDER).is_dir() else []
    while folders:
        found = children(folders.pop())
        paths += found
        folders += filter(is_folder, found)
    expected = context.entries
    written = {path.relative_to(folder).as_posix(): path for path in paths if os.path.lexists(path)}
    names = sorted(expected.keys() | written.keys())
    return [name for name in names if _comparable(expected.get(name)) != _comparable(written.get(name))]


def context_digest(context: BuildContext) -> str:
    """A hash of every name, mode and byte that the builder would be given."""
    entries = [(name, _comparable(content)) for name, content in sorted(context.entries.items())]
    return hashlib.sha256(ascii(entries).encode()).hexdigest()


def _comparable(content: Content | None) -> tuple[int, bytes] | str | None:
    """What is compared of an entry: a file's mode and the hash of its bytes, or a link's target.

    A folder gives None, as a missing entry does, since Git keeps no empty folder.
    """
    if isinstance(content, bytes):
        return 0o644, hashlib.sha256(content).digest()
    if content is None or is_folder(content):
        return None
    if content.is_symlink():
        return os.readlink(content)
    digest = hashlib.sha256()
    with content.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return _file_mode(content), digest.digest()
