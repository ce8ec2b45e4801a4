"""Opens what a user names: an image in a file, an engine or a registry, a root folder or an environment."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from envspec.core.errors import EnvspecError, InvalidInput, Unavailable
from envspec.oci import tar
from envspec.oci.archive import ForwardArchive, IsRootFileSystem, read_plain_archive
from envspec.oci.blobs import file_blob, unreadable
from envspec.oci.cache import Cache
from envspec.oci.compression import detect_compression
from envspec.oci.config import Config
from envspec.oci.engine import LocalImage, find_local_image, save_image
from envspec.oci.folder import FolderTree
from envspec.oci.indexer import Indexer
from envspec.oci.layered import LayeredTree
from envspec.oci.layers import FETCH_AGAIN, Image, Layer
from envspec.oci.layout import MissingBlob, folder_blob_finder, is_layout, read_layout
from envspec.oci.limits import Damaged, Meter, Progress
from envspec.oci.platforms import asked_platform, choose_platform
from envspec.oci.reference import as_reference, parse_reference, without_login
from envspec.oci.scanner import Scanner
from envspec.oci.tree import Tree

_PATH_PREFIXES = ("oci:", "oci-archive:", "docker-archive:")
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".gz", ".zst", ".xz", ".bz2")


@dataclass(frozen=True)
class Filesystem:
    """For "venv" and "conda" the tree is this machine's file system, and `prefix` is the environment in it.

    Only an "image" has a digest, a platform ("linux/amd64") and a config that is not empty.
    """

    name: str
    kind: Literal["image", "rootfs", "venv", "conda"]
    tree: Tree
    digest: str | None = None
    platform: str | None = None
    config: Config = field(default_factory=Config)
    prefix: str | None = None
    # The config's digest. Unlike `digest`, it stays the same when an engine pushes or saves the image.
    image_id: str | None = None


def open_filesystem(
    name: str,
    scanner: Scanner,
    *,
    platform: str | None = None,
    offline: bool = False,
    progress: Progress | None = None,
    hash_files: bool = False,
) -> Filesystem:
    """Open one image or folder. `scanner` chooses the files whose content is read, and summarises them.

    Raises InvalidInput for what is unreadable or damaged, and Unavailable for a silent engine or registry.
    `hash_files` spares `compare_files` a second reading of the layers that are read now.
    """
    [opened] = open_filesystems(
        [name], scanner, platform=platform, offline=offline, progress=progress, hash_files=hash_files
    )
    if isinstance(opened, EnvspecError):
        raise opened
    return opened


def open_filesystems(
    names: Iterable[str],
    scanner: Scanner,
    *,
    platform: str | None = None,
    offline: bool = False,
    progress: Progress | None = None,
    hash_files: bool = False,
) -> Iterator[Filesystem | EnvspecError]:
    """Yield each subject in turn, or why it cannot be opened. A layer that several share is read once."""
    platform = asked_platform(platform)
    cache = Cache()
    indexer = Indexer(scanner, cache, hash_files=hash_files)
    for name in names:
        try:
            if not name:
                raise InvalidInput("the subject is empty", fix="give a path or an image's name")
            if os.path.isdir(name) and not is_layout(Path(name)):
                yield _open_folder(name, scanner)
            else:
                meter = Meter(name, progress)
                yield _ImageOpener(indexer, cache, meter, platform=platform, offline=offline).open(name)
        except EnvspecError as error:
            yield error


def _open_folder(name: str, scanner: Scanner) -> Filesystem:
    """Open a conda or virtual environment within this machine's files, or any other folder as a root."""
    prefix = os.path.realpath(name)
    try:
        names = os.listdir(prefix)
    except OSError as error:
        raise unreadable(Path(name), error) from None
    if "conda-meta" in names or "pyvenv.cfg" in names:
        tree = FolderTree(Path("/"), scanner, scope=prefix)
        return Filesystem(name, "conda" if "conda-meta" in names else "venv", tree, prefix=prefix)
    return Filesystem(name, "rootfs", FolderTree(Path(name), scanner))


@dataclass
class _ImageOpener:
    """Finds one image and reads its layers. A `selector` picks one of several images in an archive."""

    indexer: Indexer
    cache: Cache
    meter: Meter
    platform: str | None
    offline: bool

    def open(self, name: str) -> Filesystem:
        """Find the named image, index its layers, and stack them into a Filesystem."""
        try:
            with closing(self._find_image(name)) as image:
                tree = LayeredTree(image, self.indexer.index_all(image.layers, self.meter), self.meter)
        except InvalidInput as error:
            if error.findings[0].location:  # It already names a file.
                raise
            # The readers below do not know the subject's name, so add it here.
            raise InvalidInput(str(error), fix=error.fix, path=without_login(name)) from None
        finally:
            self.indexer.release_memory()
        return Filesystem(
            name=name,
            kind="image" if image.digest else "rootfs",  # Only an archived root file system has no digest.
            tree=tree,
            digest=image.digest,
            platform=image.platform,
            config=image.config,
            image_id=image.id,
        )

    def _find_image(self, name: str) -> Image:
        """Find an image where its prefix says, or else as a path, in the engine, or in its registry."""
        if name.startswith("docker://"):
            return self._from_registry(name.removeprefix("docker://"), self.platform)
        if name.startswith("docker-daemon:"):
            name = name.removeprefix("docker-daemon:")
            local = find_local_image(name, offline=self.offline)
            if local is None:
                raise InvalidInput(f"the local engine has no image {name}", fix="see `docker images`")
            return self._from_engine(local, may_use_registry=False)
        if name.startswith(_PATH_PREFIXES):
            return self._from_path(*_split_selector(name.partition(":")[2]))
        if os.path.lexists(name) or _is_meant_as_path(name):
            return self._from_path(name, selector=None)
        return self._from_engine_or_registry(name)

    def _from_engine_or_registry(self, name: str) -> Image:
        """Read the image from the local engine if that answers and has it, or else from its registry."""
        try:
            local = find_local_image(name, offline=self.offline)
            why_not_local = "the local engine does not have it"
        except Unavailable as error:
            local, why_not_local = None, str(error)
        if local:
            return self._from_engine(local, may_use_registry=True)
        try:
            return self._from_registry(name, self.platform)
        except Unavailable as error:
            raise Unavailable("registry", f"{error} (it is not a path, and {why_not_local})") from None

    def _from_registry(self, name: str, platform: str | None) -> Image:
        from envspec.oci.registry import registry_image  # Late, since `requests` is slow to load.

        return registry_image(parse_reference(name), platform, self.cache, self.meter, offline=self.offline)

    def _from_engine(self, local: LocalImage, *, may_use_registry: bool) -> Image:
        """Read the image from the engine's storage, else through `docker save`, else from its registry.

        containerd's store can run an image without holding every blob. Such a platform is called incomplete.
        On every route, the result has the engine's ID as its digest.
        """
        platform = choose_platform(local.platforms, self.platform) if local.platforms else self.platform
        # The archive would lack an incomplete platform, and another one must not be judged in its place.
        if platform not in local.incomplete_platforms:
            try:
                return replace(self._from_storage(local, platform), digest=local.id)
            except (EnvspecError, OSError):
                # If the image itself is at fault, the next route says so. The old meter has been cancelled.
                self.meter = self.meter.fresh()
            chunks = partial(save_image, local.id, self.meter)
            archive = ForwardArchive(chunks, size=local.size, stamp=local.stamp, meter=self.meter)
            with suppress(MissingBlob), _report_damage_as("what the engine saved"):
                return replace(self._from_forward_archive(archive, selector=None), digest=local.id)
        why = "the engine can run this image, but its containerd store lacks blobs that `docker save` needs"
        if not may_use_registry or not local.repo_digests:
            name = local.repo_digests[0] if local.repo_digests else "NAME"
            raise Unavailable("engine", f"{why}; read it from its registry, as docker://{name}")
        for pinned_name in local.repo_digests:
            try:
                return replace(self._from_registry(pinned_name, platform), digest=local.id)
            except (InvalidInput, Unavailable) as error:
                last_problem = str(error)
        raise Unavailable("engine", f"{why}, and it cannot be read from its registry: {last_problem}")

    def _from_storage(self, local: LocalImage, platform: str | None) -> Image:
        """Index the layers now, so that another route can be taken if one of them cannot be read."""
        from envspec.oci.storage import ClassicStore, containerd_image  # Late, since few subjects need it.

        with ExitStack() as resources:
            if local.layer_folders:
                store = resources.enter_context(closing(ClassicStore(local, self.meter)))
                image = store.image(platform, self.cache)
            else:
                image = containerd_image(local, platform, self.meter)
            self.indexer.index_all(image.layers, self.meter)
        return image

    def _from_path(self, name: str, selector: str | None) -> Image:
        """Read a layout folder, an archive of images, or else an archived root file system as one layer."""
        path = Path(name)
        if os.path.isdir(name):
            return read_layout(folder_blob_finder(path, self.meter), selector, self.platform)
        file = file_blob(path, self.meter) if name else None
        if file is None:
            raise InvalidInput("there is no such file or folder", path=name)
        with closing(file.chunks()) as chunks:
            head = next(chunks, b"")[: tar.BLOCK]
        if not tar.is_header(head) and not detect_compression(head):
            fix = "give an archive from `docker save`, an OCI layout, a folder or an image's name"
            raise InvalidInput(
                "it is not a tar archive" if head else "the file is empty", fix=fix, path=str(path)
            )
        with suppress(IsRootFileSystem), _report_damage_as("the archive"):
            # An uncompressed archive can be read at any offset, and a compressed one only forward.
            if tar.is_header(head):
                return read_layout(read_plain_archive(path, file, self.meter), selector, self.platform)
            archive = ForwardArchive(file.chunks, size=file.size, stamp=file.stamp, meter=self.meter)
            return self._from_forward_archive(archive, selector)
        return Image(layers=(Layer("the archive", file),))

    def _from_forward_archive(self, archive: ForwardArchive, selector: str | None) -> Image:
        """Pick the image from an archive that can only be read from start to end."""
        with closing(archive):
            image = read_layout(archive.read(self.indexer, self.cache), selector, self.platform)
        # Reading a layer later opens the archive again, so the image must be able to close it.
        return replace(image, close=archive.close)


def _is_meant_as_path(name: str) -> bool:
    """Tell whether a name that is not on disk looks like a path, and so must not be sent to a registry."""
    if name.endswith(_ARCHIVE_SUFFIXES) and ":" not in name:
        return True
    if as_reference(name):  # It is a valid name for an image.
        return False
    # Any other text with a colon is taken for an image's name, mistyped.
    return name.startswith(("/", ".", "~")) or ":" not in name


def _split_selector(text: str) -> tuple[str, str | None]:
    """Split PATH[:NAME]. Either part may have colons of its own, so the longest path that exists wins."""
    parts = text.split(":")
    count = len(parts)
    while count > 1 and not os.path.lexists(":".join(parts[:count])):
        count -= 1
    return ":".join(parts[:count]), ":".join(parts[count:]) or None


@contextmanager
def _report_damage_as(label: str) -> Iterator[None]:
    """Turn a Damaged error, which gives only the reason, into "LABEL is damaged: REASON"."""
    try:
        yield
    except Damaged as error:
        raise InvalidInput(f"{label} is damaged: {error}", fix=FETCH_AGAIN) from None
