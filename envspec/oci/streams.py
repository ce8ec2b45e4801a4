"""Bytes as a run of large chunks, so that reading, hashing and inflating can each have a thread."""

import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

CHUNK = 512 << 10
_CHUNKS_AHEAD = 4


class ByteStream:
    """Forward-only reads over chunks. Once the source has failed, every later read raises the same error."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._chunk = b""
        self._chunk_offset = 0  # Where the current chunk starts in the stream.
        self._at = 0  # The position within the current chunk.
        self._failure: Exception | None = None

    def tell(self) -> int:
        return self._chunk_offset + self._at

    def read(self, size: int) -> bytes:
        end = self._at + size
        if end <= len(self._chunk):
            data = self._chunk[self._at : end]
            self._at = end
            return data
        return b"".join(self.chunks(size))

    def skip(self, size: int) -> int:
        """Go forward `size` bytes. Return the number skipped, which is smaller if the stream ends first."""
        left = size
        while left > len(self._chunk) - self._at:
            left -= len(self._chunk) - self._at
            if not self._advance():
                return size - left
        self._at += left
        return size

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes without consuming them. Chunks are joined as needed."""
        while len(self._chunk) - self._at < size and (more := self._fetch_chunk()):
            self._chunk_offset += self._at
            self._chunk = self._chunk[self._at :] + more
            self._at = 0
        return self._chunk[self._at : self._at + size]

    def chunks(self, size: int = sys.maxsize) -> Iterator[bytes]:
        """Yield the next `size` bytes in pieces, without joining them."""
        while size and (self._at < len(self._chunk) or self._advance()):
            piece = self._chunk[self._at : self._at + size]
            self._at += len(piece)
            size -= len(piece)
            yield piece

    def readinto(self, buffer: memoryview) -> int:
        """Fill a buffer from the current chunk. isal's gzip reader calls this."""
        if self._at == len(self._chunk) and not self._advance():
            return 0
        piece = memoryview(self._chunk)[self._at : self._at + len(buffer)]
        buffer[: len(piece)] = piece
        self._at += len(piece)
        return len(piece)

    def drain(self) -> None:
        """Read to the end, so that the source finishes its hashes and checksums."""
        while self._advance():
            pass

    def _advance(self) -> bool:
        """Move to the next chunk. Return False at the end of the stream."""
        following = self._fetch_chunk()
        self._chunk_offset += len(self._chunk)
        self._chunk = following
        self._at = 0
        return bool(following)

    def _fetch_chunk(self) -> bytes:
        """Return the source's next chunk that is not empty, or b"" at its end."""
        if self._failure:
            raise self._failure
        try:
            for chunk in self._chunks:
                if chunk:
                    return chunk
        except Exception as error:
            self._failure = error
            raise
        return b""


@contextmanager
def read_ahead(chunks: Iterator[bytes]) -> Iterator[Iterator[bytes]]:
    """Give the same chunks, produced by a thread that stays a few chunks ahead of the caller."""
    ready: queue.Queue[bytes | Exception | None] = queue.Queue(_CHUNKS_AHEAD)  # None marks the end.
    stop = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if stop.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    def consume() -> Iterator[bytes]:
        while (item := ready.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    interrupted = False
    try:
        yield consume()
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        stop.set()
        # Empty the queue, since the thread may be blocked on putting a chunk into it.
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
        # After Ctrl-C, do not wait for a thread that may itself be waiting on a silent server.
        if not interrupted:
            thread.join()


def tap(chunks: Iterable[bytes], observe: Callable[[bytes], object]) -> Iterator[bytes]:
    """Yield the same chunks, and pass each one to `observe` first."""
    for chunk in chunks:
        observe(chunk)
        yield chunk
