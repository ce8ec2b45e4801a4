"""Reads an image from the engine's own storage, since `docker save` would first copy all of it.

The classic store has a folder of files for each layer, and containerd's has the blobs. Every byte is checked
against the image's ID, so what is read is either the image that `docker save` gives, or an error.
"""

import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from envspec.oci import tar_split
from envspec.oci.blobs import Blob, Chunks, check_digest, digest_of
from envspec.oci.cache import Cache
from envspec.oci.engine import LocalImage, connect
from envspec.oci.idle_container import DownloadedFolder, IdleContainers
from envspec.oci.layers import Image, Layer
from envspec.oci.layout import folder_blob_finder, read_by_digest
from envspec.oci.limits import Damaged, Meter
from envspec.oci.manifests import CheckedConfig
from envspec.oci.streams import CHUNK, tap

_CONTENT_STORE = "io.containerd.content.v1.content"
_SYSTEM_CONTAINERD = "/var/lib/containerd"


def containerd_image(local: LocalImage, platform: str | None, meter: Meter) -> Image:
    """Find the image in containerd's content store, whose blobs lie as in an OCI layout."""
    with connect() as client:
        root = f"{client.info().get('DockerRootDir')}/containerd/daemon"
    if not os.path.isdir(root):  # Docker did not start a containerd of its own.
        root = _SYSTEM_CONTAINERD
    return read_by_digest(folder_blob_finder(Path(root, _CONTENT_STORE), meter), local.id, platform)


class ClassicStore:
    """One image in the overlay2 store. What this user cannot read from the disk, the engine sends."""

    def __init__(self, local: LocalImage, meter: Meter) -> None:
        self._local = local
        self._meter = meter
        # A layer's folder is ROOT/overlay2/NAME/diff.
        self._records = posixpath.normpath(f"{local.layer_folders[0]}/../../../image/overlay2")
        self._containers = IdleContainers(local.id, [self._records, *local.layer_folders], meter)

    def image(self, platform: str | None, cache: Cache) -> Image:
        """Return the image, with no layer read yet."""
        local = self._local
        config = CheckedConfig(self._config(cache), len(local.layer_folders), platform)
        mean_size = (local.size or 0) // len(local.layer_folders)  # It serves only to show progress.
        layers = []
        chain_id = None  # The store knows a layer by the digest of it and all the layers below.
        for number, (diff_id, folder) in enumerate(zip(config.diff_ids, local.layer_folders, strict=True), 1):
            chain_id = digest_of(f"{chain_id} {diff_id}".encode()) if chain_id else diff_id
            # The engine computed the diff ID as it stored the layer, so one that is indexed is not read.
            blob = Blob(mean_size, partial(self._layer_chunks, chain_id, folder), digest=diff_id)
            layers.append(Layer(f"layer {number}", blob))
        return replace(config.make_image(layers), close=self.close)

    def close(self) -> None:
        self._containers.remove()

    def _config(self, cache: Cache) -> bytes:
        """The image's ID is the digest of its config."""
        key = f"config {self._local.id}"
        if cached := cache.get(key):
            return cached
        with self._open_record(f"imagedb/content/{self._local.id.replace(':', '/')}") as record:
            data = record.read()
        check_digest(digest_of(data), expected=self._local.id)
        cache.put(key, data)
        return data

    @contextmanager
    def _open_record(self, name: str) -> Iterator[IO[bytes]]:
        """Open one of the store's own files, or else a copy of it from the engine."""
        path = f"{self._records}/{name}"
        is_readable = os.access(path, os.R_OK)
        with open(path, "rb") if is_readable else TemporaryFile() as record:
            if not is_readable:
                record.writelines(self._containers.read_file(path))
                record.seek(0)
            yield record

    def _layer_chunks(self, chain_id: str, folder: str) -> Chunks:
        with (
            self._open_record(f"layerdb/{chain_id.replace(':', '/')}/tar-split.json.gz") as record,
            closing(_LayerFolder(folder, self._containers)) as files,
        ):
            archive = tar_split.assemble(record, files.read)
            yield from tap(archive, lambda chunk: self._meter.count_stored(len(chunk)))


class _LayerFolder:
    """A layer's files: from the disk, and from the engine once one of them cannot be opened."""

    def __init__(self, folder: str, containers: IdleContainers) -> None:
        self._folder = folder
        self._is_on_this_machine = os.path.isdir(folder)
        self._real_folder = os.path.realpath(folder)
        self._checked_parent = folder  # Most files lie in the same folder as the one before.
        self._containers = containers
        self._download: DownloadedFolder | None = None

    def read(self, path: str, size: int) -> Iterator[bytes]:
        if self._download is None:
            if self._is_on_this_machine:
                with suppress(OSError):
                    return _read_regular_file(self._open(path), size)
            self._download = DownloadedFolder(self._containers.download(self._folder))
        return self._download.read(path)

    def _open(self, path: str) -> int:
        """Open a file, but not through a link, since the layer's links may lead anywhere on this machine."""
        parent = self._folder + path.rpartition("/")[0]
        if parent != self._checked_parent:
            if os.path.realpath(parent) != self._real_folder + parent.removeprefix(self._folder):
                raise Damaged(f"it writes {path} through a link")
            self._checked_parent = parent
        return os.open(self._folder + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def close(self) -> None:
        if self._download:
            self._download.close()


def _read_regular_file(descriptor: int, size: int) -> Iterator[bytes]:
    """Yield `size` bytes, or none if it is no regular file. The layer's digest then shows the lack."""
    try:
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            while size and (chunk := os.read(descriptor, min(size, CHUNK))):
                size -= len(chunk)
                yield chunk
    finally:
        os.close(descriptor)
