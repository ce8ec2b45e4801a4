"""An image as its layers, each of which can be read as a tar stream and checked against its digests."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from envspec.core.errors import InvalidInput, Unavailable
from envspec.oci.blobs import Blob, Digester, check_digest, same_algorithm
from envspec.oci.compression import SIGNATURE_BYTES, detect_compression, inflating
from envspec.oci.config import Config
from envspec.oci.limits import Damaged, Meter
from envspec.oci.streams import ByteStream, read_ahead, tap

T = TypeVar("T")

FETCH_AGAIN = "pull, save or copy the image again"
# Hashing the inflated bytes as well is slow, so a larger layer is checked by its stored digest alone.
_DIFF_ID_UP_TO = 256 << 20
_WORKERS = 3  # Each holds some 20 MB of chunks and spools.


class DamagedLayer(InvalidInput):
    """A Damaged error, with the layer named in its text."""


class Digests(NamedTuple):
    """A layer's digests as computed from its bytes, not as the image claims them."""

    stored: str
    diff_id: str | None  # Of the inflated bytes, if they were hashed.


@dataclass(frozen=True)
class Layer:
    """`digest` and `diff_id` are what the image claims for the stored and the inflated bytes."""

    label: str
    blob: Blob
    digest: str | None = None
    diff_id: str | None = None

    def read(self, consume: Callable[[ByteStream], None], meter: Meter) -> Digests:
        """Give the tar stream to `consume`, and return the digests that were computed on the way.

        Raises DamagedLayer, afterwards, if they contradict the claimed ones.
        """
        stored_hash = Digester(like=self.digest)
        inflated_hash = None
        with (
            self._named_in_errors(),
            closing(self.blob.chunks()) as chunks,
            read_ahead(tap(chunks, stored_hash.update)) as hashed_chunks,
        ):
            stored = ByteStream(hashed_chunks)
            is_compressed = detect_compression(stored.peek(SIGNATURE_BYTES)) is not None
            with inflating(stored, meter) as inflated:
                if not is_compressed:
                    inflated_hash = stored_hash
                # A second hash is slow, so a large layer gets one only if nothing else can check it.
                elif self.digest is None or self.blob.size <= _DIFF_ID_UP_TO:
                    inflated_hash = Digester(like=self.diff_id)
                    inflated = tap(inflated, inflated_hash.update)
                stream = ByteStream(inflated)
                consume(stream)
                stream.drain()
            stored.drain()
        digests = Digests(stored_hash.digest(), inflated_hash.digest() if inflated_hash else None)
        self.check_claims(digests)
        return digests

    def hash_stored_bytes(self) -> str:
        """Compute the blob's digest without inflating it."""
        digester = Digester(like=self.digest)
        with self._named_in_errors(), closing(self.blob.chunks()) as chunks, read_ahead(chunks) as prefetched:
            for chunk in prefetched:
                digester.update(chunk)
        return digester.digest()

    def check_claims(self, computed: Digests) -> None:
        """Raise DamagedLayer if the computed digests contradict those that the image claims."""
        with self._named_in_errors():
            if self.digest:
                check_digest(computed.stored, expected=self.digest)
            if not self.diff_id or not computed.diff_id or computed.diff_id == self.diff_id:
                return
            if self.digest and not same_algorithm(computed.diff_id, self.diff_id):
                return  # These two cannot be compared, and the stored digest has already matched.
            raise Damaged(f"its tar data has the digest {computed.diff_id}, not the config's {self.diff_id}")

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        """Turn the errors of reading into ones that say which layer it was."""
        try:
            yield
        except Damaged as error:
            raise DamagedLayer(f"{self.label} is damaged: {error}", fix=FETCH_AGAIN) from None
        except OSError as error:  # Such as a scanner's scratch file, on a full disk.
            why = f"cannot finish reading {self.label}: {error.strerror or error}"
            raise Unavailable("layer", why) from None


@dataclass(frozen=True)
class Image:
    """A root file system in a tar archive is an Image too, with one layer and no digest."""

    layers: tuple[Layer, ...]
    digest: str | None = None
    id: str | None = None
    platform: str | None = None
    config: Config = field(default_factory=Config)
    # Drops any connection. A layer can still be read afterwards, over a new one.
    close: Callable[[], None] = lambda: None


def read_in_parallel(layers: Sequence[Layer], read: Callable[[Layer], T], meter: Meter) -> list[T]:
    """Call `read` on several layers at once, and return the results in order. A failure stops the rest."""
    meter.start_progress(sum(layer.blob.size for layer in layers))
    blobs = [layer.blob for layer in layers]
    # Blobs have a position only in an archive that can only be read forward. One thread reads those, in
    # that order. Otherwise the largest layer starts first.
    order = sorted(range(len(blobs)), key=lambda number: (blobs[number].position or 0, -blobs[number].size))
    is_forward_archive = any(blob.position is not None for blob in blobs)
    workers = 1 if is_forward_archive else _WORKERS
    waiting = iter(order)
    results: dict[int, T] = {}
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def work() -> None:
        """Take layers from the shared iterator. Report None for each success, or else the error."""
        try:
            for number in waiting:
                results[number] = read(layers[number])
                outcomes.put(None)
        except Exception as error:
            outcomes.put(error)

    try:
        # An executor's threads would hold up the program's exit while one of them waits on a silent server.
        for _ in range(min(workers, len(layers))):
            threading.Thread(target=work, daemon=True).start()
        for _layer in layers:
            failure = outcomes.get()
            if failure is not None:
                raise failure
    except BaseException:
        meter.cancel()  # The other threads stop at their next chunk.
        raise
    return [results[number] for number in range(len(layers))]
