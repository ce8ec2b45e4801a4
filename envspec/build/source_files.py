"""What a package needs in order to be built, as the files of its source show. Nothing of it is run."""

import re
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from envspec.build.copying import files_to_build
from envspec.build.git import ask_git, run_git
from envspec.core.errors import InvalidInput
from envspec.core.secrets import mask
from envspec.index import http
from envspec.index.http import IndexUnavailable, new_session
from envspec.index.resolve import ResolvedPackage
from envspec.knowledge.nvidia import libraries_with
from envspec.spec.projects.project import LooseData, ProjectFolder
from envspec.spec.projects.setuptools import setup_requires

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "build.py", "hatch_build.py")
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx")
_CODE_SUFFIXES = (*_C_SUFFIXES, ".cuh", ".h", ".hpp")
# Many pure packages ship C files that nothing builds, so a build file must speak of compiling too.
_BUILDS_C_FILES = re.compile(r"ext.modules|Extension\b|build_ext|(?i:cmake|cython)|scikit.build|meson")
# These need no C file in the source's own folder.
_ALWAYS_COMPILES = re.compile(r"cffi_modules|mypycify|hatch.mypyc|cythonize\(|CUDAExtension\(")
_IMPORTS_TORCH = re.compile(r"(?m)^\s*(import|from) torch\b")
_INCLUDE = re.compile(r"#\s*include\s*[<\"](cu[a-z]+|nvrtc)")
# From setuptools 82 on there is no pkg_resources, which many an old setup.py imports.
OLD_SETUPTOOLS = "setuptools<82"
# What a backend asks for only once it runs. Without isolation, pip does not install that.
_ASKED_BY_BACKEND = {"setuptools": ("wheel",), "mesonpy": ("ninja", "patchelf")}
_MAX_FILE_BYTES = 1 << 20


class SourceFiles(NamedTuple):
    build_requires: tuple[str, ...] = ()
    compiles: bool = False
    has_cuda_files: bool = False
    extends_torch: bool = False  # It is built against PyTorch.
    uses_cmake: bool = False
    cuda_libraries: tuple[str, ...] = ()  # whose headers its code includes, such as cublas


def read_local_source(path: Path, spec_folder: Path) -> SourceFiles:
    """Read what a local folder or archive needs to be built, skipping files that the build will not get."""
    if path.is_dir():
        return _summarise(_read_files(path, files_to_build(path, spec_folder)))
    if path.suffix == ".whl":
        return SourceFiles()
    return _summarise(_read_archive(path, ""))


def read_remote_source(package: ResolvedPackage) -> SourceFiles:
    """Fetch an archive or a commit into a temporary folder, and read it there."""
    with tempfile.TemporaryDirectory(prefix="envspec-") as scratch:
        if package.commit:
            _check_out(package, Path(scratch))
            folder = Path(scratch, package.subdirectory)
            return _summarise(_read_files(folder, folder.rglob("*")))
        archive = Path(scratch, "source")
        with (
            new_session() as session,
            http.fetch(session, package.url, http.UNCOMPRESSED) as response,
            archive.open("wb") as stream,
        ):
            stream.writelines(response.iter_content(1 << 20))
        return _summarise(_read_archive(archive, package.subdirectory))


def _check_out(package: ResolvedPackage, folder: Path) -> None:
    """Get a commit with its submodules, as pip will."""
    commit = str(package.commit)
    try:
        run_git(folder, "clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", package.url, ".")
        ask_git(folder, "fetch", "--quiet", "origin", commit)  # A pull request's commit is on no branch.
        run_git(folder, "checkout", "--quiet", commit)
        run_git(folder, "submodule", "--quiet", "update", "--init", "--recursive")
    except subprocess.CalledProcessError as error:
        why = error.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise IndexUnavailable(mask(f"git cannot fetch {package.name}: {why}")) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise IndexUnavailable(mask(f"git cannot fetch {package.name}: {error}")) from None


def _read_files(folder: Path, paths: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    """The build files and the code among these paths, by their names from the folder."""
    for path in paths:
        name = path.relative_to(folder).as_posix()
        if _is_build_or_code_file(name) and path.is_file():
            with path.open("rb") as stream:
                yield name, stream.read(_MAX_FILE_BYTES)


def _read_archive(path: Path, subdirectory: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each build file and code file in a zip or tar archive."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                for member, name in _members_to_read(zipped.namelist(), subdirectory).items():
                    with zipped.open(member) as stream:
                        yield name, stream.read(_MAX_FILE_BYTES)
            return
        with tarfile.open(path) as archive:
            entries = {entry.name: entry for entry in archive if entry.isfile()}
            for member, name in _members_to_read(entries, subdirectory).items():
                if content := archive.extractfile(entries[member]):
                    yield name, content.read(_MAX_FILE_BYTES)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise InvalidInput(f"this is not the archive of a package: {error}", path=str(path)) from None


def _members_to_read(members: Iterable[str], subdirectory: str) -> dict[str, str]:
    """Map each archive member that is a build or code file to its path within the package's folder.

    If the archive has a single top folder, that is dropped, as pip does.
    """
    paths = {member: PurePosixPath(member) for member in members}
    tops = {path.parts[:1] for path in paths.values()}
    top = tops.pop() if len(tops) == 1 else ()
    folder = PurePosixPath(*top, subdirectory.strip("/"))
    inside = {member: path.relative_to(folder) for member, path in paths.items() if folder in path.parents}
    return {member: str(path) for member, path in inside.items() if _is_build_or_code_file(str(path))}


def _is_build_or_code_file(name: str) -> bool:
    return name in _BUILD_FILES or name.endswith(_CODE_SUFFIXES)


class _BuildFiles(ProjectFolder):
    """The build files of a source, which may have been read from an archive."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        super().__init__(".")
        self._build_files = texts

    def _load(self, path: str) -> str | None:
        return self._build_files.get(path)

    @property
    def instructions(self) -> str:
        """The text of the build scripts, and of the tables of pyproject.toml that configure the build."""
        manifest = self.loosely("pyproject.toml")
        tools = manifest["tool"]
        tables = [manifest["build-system"], tools["setuptools"]]
        tables += [tools[backend]["build"] for backend in ("hatch", "pdm", "poetry")]
        scripts = [text for name, text in self._build_files.items() if name != "pyproject.toml"]
        return "\n".join([*scripts, *(repr(table.value) for table in tables)])


def _summarise(files: Iterable[tuple[str, bytes]]) -> SourceFiles:
    """Work out from a source's build files and code whether it compiles, and with which tools."""
    texts, suffixes, included = {}, set(), set()
    for name, content in files:
        if name in _BUILD_FILES:
            texts[name] = content.decode("utf-8-sig", errors="replace")
        else:
            suffixes.add(PurePosixPath(name).suffix)
            included.update(_INCLUDE.findall(content.decode("latin-1")))
    build_files = _BuildFiles(texts)
    instructions = build_files.instructions
    builds_c_files = bool(suffixes.intersection(_C_SUFFIXES) and _BUILDS_C_FILES.search(instructions))
    if not builds_c_files and not _ALWAYS_COMPILES.search(instructions):
        return SourceFiles(_build_requires(build_files), extends_torch="cpp_extension" in instructions)
    return SourceFiles(
        build_requires=_build_requires(build_files),
        compiles=True,
        has_cuda_files=".cu" in suffixes or "CUDAExtension(" in instructions,
        extends_torch="cpp_extension" in instructions or bool(_IMPORTS_TORCH.search(instructions)),
        uses_cmake=bool(re.search("cmake|scikit.build", instructions, re.IGNORECASE)),
        cuda_libraries=tuple(each.name for each in libraries_with("runtime") if each.name in included),
    )


def _build_requires(build_files: _BuildFiles) -> tuple[str, ...]:
    """What [build-system] lists, and what its backend would go on to ask for, or fetch with no hash."""
    manifest = build_files.loosely("pyproject.toml")
    backend = manifest["build-system"]["build-backend"].text().partition(".")[0]
    requires = [*manifest["build-system"]["requires"].strings(), *_ASKED_BY_BACKEND.get(backend, ())]
    requires += setup_requires(build_files)
    requires += _asked_by_hatch(manifest["tool"]["hatch"]["build"])
    if not backend or "pkg_resources" in (build_files.read("setup.py") or ""):
        requires += [OLD_SETUPTOOLS, "wheel"]
    return tuple(requires)


def _asked_by_hatch(build: LooseData) -> Iterator[str]:
    """Yield the build dependencies in [tool.hatch.build], its wheel target and their enabled hooks."""
    for table in (build, build["targets"]["wheel"]):
        yield from table["dependencies"].strings()
        for hook in table["hooks"].names():
            if table["hooks"][hook]["enable-by-default"].value is not False:
                yield from table["hooks"][hook]["dependencies"].strings()
