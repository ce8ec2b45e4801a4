"""Rebuilds a layer's tar archive as `docker save` does, from what Docker's classic store keeps of it.

The store keeps the layer's files unpacked in a folder. It keeps every other byte of the archive in a
tar-split record, which is gzipped JSON with one line for each run of headers and one for each file.
"""

import json
from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import IO, cast

from isal import igzip, isal_zlib

from envspec.oci import tar
from envspec.oci.blobs import Chunks
from envspec.oci.limits import Damaged
from envspec.oci.streams import CHUNK

_ZLIB_ERROR = cast(type[Exception], isal_zlib.error)
_RAW_BYTES = 2  # The type of a line that holds headers and padding. Any other line names a file.


def assemble(record: IO[bytes], read_file: Callable[[str, int], Iterator[bytes]]) -> Chunks:
    """Yield the archive. `read_file` is given a file's path in the layer and its size."""
    # Most pieces are small, and each chunk costs a switch between threads, so they are joined.
    pending: list[bytes] = []
    pending_size = 0
    for part in _parse(record):
        pieces = (part,) if isinstance(part, bytes) else read_file(*part)
        for piece in pieces:
            if pending_size + len(piece) > CHUNK:
                yield b"".join(pending)
                pending, pending_size = [], 0
            pending.append(piece)
            pending_size += len(piece)
    yield b"".join(pending)


def _parse(record: IO[bytes]) -> Iterator[bytes | tuple[str, int]]:
    """Yield each run of raw bytes, and the path and size of each file that has content."""
    try:
        with igzip.open(record) as lines:  # type: ignore[no-untyped-call]
            for line in lines:
                entry = json.loads(line)
                if entry["type"] == _RAW_BYTES:
                    yield b64decode(entry["payload"] or "")
                elif entry.get("size"):
                    name = b64decode(entry["name_raw"]) if "name_raw" in entry else entry["name"].encode()
                    yield tar.normalise_path(name), int(entry["size"])
    except (EOFError, ValueError, LookupError, TypeError, _ZLIB_ERROR):
        raise Damaged("the engine's record of its tar headers is corrupt") from None
