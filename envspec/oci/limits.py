"""How much of an untrusted image is read before it is refused. The manual states these limits."""

import threading
from collections.abc import Callable

from envspec.core.errors import InvalidInput

MAX_LAYERS = 512
MAX_ENTRIES = 2_000_000
MAX_PATH_BYTES = 4096
MAX_PATH_DEPTH = 256
MAX_NAME_BYTES = 256 << 20  # All paths, link targets and extended headers together.
MAX_LINK_STEPS = 10_000_000  # Path components followed through links while layers are applied.
MAX_FILE_BYTES = 128 << 30
MAX_IMAGE_BYTES = 512 << 30
MAX_SUMMARY_BYTES = 256 << 20
MAX_DOCUMENT_BYTES = 8 << 20
# Real layers inflate 2 to 10 times. The allowance is for small ones that are mostly zeros.
MAX_INFLATION = 100
INFLATION_ALLOWANCE = 4 << 30

# Called with the subject's name, the bytes read so far, and the bytes to read (None if unknown).
Progress = Callable[[str, int, int | None], None]


class OverLimit(InvalidInput):
    def __init__(self, what: str) -> None:
        super().__init__(f"refused: {what}, which is past envspec's limit")


class Damaged(InvalidInput):
    """Corrupt or truncated bytes. The text is a clause, which the catcher puts after "NAME is damaged:"."""


class Cancelled(Exception):
    """Stops the thread that reads one layer, because another layer of the same image has failed."""


class Meter:
    """Counts what has been read of one image, across threads, to enforce the limits and show progress.

    Stored bytes are those that come from the disk or the network, before they are inflated.
    """

    def __init__(self, subject: str = "", progress: Progress | None = None) -> None:
        self._subject = subject
        self._progress = progress
        self._lock = threading.Lock()
        self.restart()

    def restart(self) -> None:
        """Reset the counts, before the same image is read once more."""
        self._stored = self._inflated = self._entries = self._name_bytes = self._summary_bytes = 0
        self._progress_start: int | None = None
        self._progress_total: int | None = None
        self._cancelled = False

    def fresh(self) -> "Meter":
        """Return a new meter for the same subject, which leaves this one's threads cancelled."""
        return Meter(self._subject, self._progress)

    def start_progress(self, total: int | None) -> None:
        """Report progress from here on, out of `total` stored bytes."""
        self._progress_start = self._stored
        self._progress_total = total

    def cancel(self) -> None:
        """Make every thread raise Cancelled at its next chunk."""
        self._cancelled = True

    def stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise Cancelled

    def count_stored(self, size: int) -> None:
        """Count bytes read from the disk or the network, enforce the size limits, and report progress."""
        with self._lock:
            self._stored += size
            self._check_bytes()
            if self._progress and self._progress_start is not None:
                done, total = self._stored - self._progress_start, self._progress_total
                # `done` can pass the total, which is an estimate and ignores a layer that is read twice.
                self._progress(self._subject, done, max(total, done) if total else total)

    def count_inflated(self, size: int) -> None:
        with self._lock:
            self._inflated += size
            self._check_bytes()

    def count_entries(self, count: int) -> None:
        with self._lock:
            self._entries += count
        check_entries(self._entries)

    def count_name_bytes(self, size: int) -> None:
        with self._lock:
            self._name_bytes += size
        if self._name_bytes > MAX_NAME_BYTES:
            raise OverLimit(f"its paths and headers take more than {size_text(MAX_NAME_BYTES)}")

    def count_summary_bytes(self, size: int) -> None:
        """Add to the memory that the scanner's summaries take, and raise OverLimit if it is too much."""
        with self._lock:
            self._summary_bytes += size
        if self._summary_bytes > MAX_SUMMARY_BYTES:
            raise OverLimit(f"its libraries and metadata need over {size_text(MAX_SUMMARY_BYTES)} of notes")

    def _check_bytes(self) -> None:
        """Stop a reader if the reading was cancelled, or the image is too large or a compression bomb."""
        self.stop_if_cancelled()
        check_image_size(max(self._stored, self._inflated))
        if self._inflated > INFLATION_ALLOWANCE + MAX_INFLATION * self._stored:
            raise OverLimit(f"it inflates to more than {MAX_INFLATION} times its size")


def check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise OverLimit(f"it has more than {MAX_ENTRIES:,} files and folders")


def check_image_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise OverLimit(f"it is larger than {size_text(MAX_IMAGE_BYTES)}")


def size_text(size: int) -> str:
    return f"{size >> 30} GiB" if size >= 1 << 30 else f"{size >> 20} MiB"
