"""Containers that are never started, through which the engine sends folders of its storage.

`docker cp` reads a container's mounts whether or not it runs. So a user who has only the engine's API, which
would send the same bytes through `docker save`, gets each layer by itself and at once.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from tempfile import TemporaryFile

from envspec.core.errors import Unavailable
from envspec.oci import tar
from envspec.oci.blobs import Chunks
from envspec.oci.engine import connect, download
from envspec.oci.limits import Damaged, Meter
from envspec.oci.streams import CHUNK, ByteStream, tap

_MOUNTS = "/.envspec"


class IdleContainers:
    """They are created as needed, with `folders` of the engine's machine mounted read-only.

    The engine sends one archive at a time from a container, so each reading thread has its own.
    """

    def __init__(self, image_id: str, folders: Sequence[str], meter: Meter) -> None:
        self._image_id = image_id
        self._folders = folders
        self._meter = meter
        self._names: list[str] = []
        self._in_use: set[str] = set()
        # One thread creates and removes them all. Ctrl-C does not interrupt it, and exit waits for it.
        self._manager = ThreadPoolExecutor(1)

    def download(self, path: str) -> Chunks:
        """Yield a tar archive of a file or folder of the engine's machine."""
        name = self._manager.submit(self._take).result()
        try:
            with closing(download(f"containers/{name}/archive", path=_MOUNTS + path)) as chunks:
                yield from tap(chunks, lambda chunk: self._meter.stop_if_cancelled())
        finally:
            self._in_use.discard(name)

    def read_file(self, path: str) -> Iterator[bytes]:
        with closing(self.download(path)) as chunks:
            stream = ByteStream(chunks)
            for member in tar.members(stream):
                yield from stream.chunks(member.stored_size)

    def remove(self) -> None:
        """Remove the containers, if there are any. A later download creates another."""
        self._manager.submit(self._remove_all).result()

    def _take(self) -> str:
        """Return the name of a container that is sending nothing."""
        self._meter.stop_if_cancelled()  # Otherwise a late thread could create one after `remove`.
        name = next((name for name in self._names if name not in self._in_use), None)
        if name is None:
            name = f"envspec-read-{os.urandom(6).hex()}"
            self._names.append(name)
            self._create(name)
        self._in_use.add(name)
        return name

    def _remove_all(self) -> None:
        while self._names:
            name = self._names.pop()
            with suppress(Unavailable), connect() as client:
                client.api.remove_container(name, v=True, force=True)

    def _create(self, name: str) -> None:
        from docker.types import Mount

        mounts = [Mount(_MOUNTS + folder, folder, type="bind", read_only=True) for folder in self._folders]
        with connect() as client:
            # The engine would fill a new volume for each one that the image declares, but not a tmpfs.
            volumes = client.images.get(self._image_id).attrs["Config"].get("Volumes") or ()
            settings = client.api.create_host_config(
                mounts=mounts, tmpfs=dict.fromkeys(volumes, ""), network_mode="none"
            )
            client.api.create_container(
                self._image_id,
                name=name,
                entrypoint=[f"{_MOUNTS}/never-started"],
                host_config=settings,
            )


class DownloadedFolder:
    """The files in a tar stream of one folder, in any order. Those that come too early wait on disk."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._stream = ByteStream(chunks)
        self._members = tar.members(self._stream)
        self._spool = TemporaryFile()  # noqa: SIM115
        self._spooled: dict[str, tuple[int, int]] = {}  # Each file's offset and size, by its path.

    def read(self, path: str) -> Iterator[bytes]:
        """Yield the content of the file at an absolute path within the folder."""
        while path not in self._spooled:
            member = next(self._members, None)
            if member is None:
                raise Damaged(f"the engine's storage lacks {path}")
            name = _within_folder(member.path)
            if member.kind == "file" and name == path:
                yield from self._stream.chunks(member.size)
                return
            if member.kind == "file" and member.size:
                self._spooled[name] = self._spool.seek(0, os.SEEK_END), member.size
                self._spool.writelines(self._stream.chunks(member.size))
            elif member.kind == "hardlink" and _within_folder(member.target) in self._spooled:
                self._spooled[name] = self._spooled[_within_folder(member.target)]
        offset, size = self._spooled[path]
        self._spool.seek(offset)
        for done in range(0, size, CHUNK):
            yield self._spool.read(min(CHUNK, size - done))

    def close(self) -> None:
        self._chunks.close()
        self._spool.close()


def _within_folder(path: str) -> str:
    """Drop the folder's own name, with which the archive starts every path."""
    return "/" + path[1:].partition("/")[2]
